"""Lists each waiting element of a job array, although Slurm keeps one record for all of them."""

import numpy as np
import pyarrow as pa

from stream_svc.model.array_ranges import MAX_ELEMENTS_AT_ONCE, element_counts, of_each_element


def with_each_element(open_jobs: pa.Table) -> pa.Table:
    """An element gets its own id only as it starts, and the last one keeps the array's."""
    counts = element_counts(open_jobs["labels"].combine_chunks())
    is_array = counts > 1
    is_array &= np.cumsum(counts * is_array) <= MAX_ELEMENTS_AT_ONCE
    if not is_array.any():
        return open_jobs
    arrays = open_jobs.filter(is_array).combine_chunks().to_batches()
    each = [of_each_element(some, last_keeps_its_id=True) for some in arrays]
    return pa.concat_tables([open_jobs.filter(~is_array), pa.Table.from_batches(each)])
