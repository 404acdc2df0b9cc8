"""Finds the jobs that have ended twice. It needs no events, so it works behind their horizon."""

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Keys, as_ints
from stream_svc.corrections.twins import SAME_MOMENT
from stream_svc.engine.identity import job_keys

ENDING_COLUMNS = ["cluster", "job_id", "submitted_at", "ended_at"]
_EXAMPLES = 3


class Endings:
    """Takes the `jobs` table date by date, in order, and keeps only what is near midnight."""

    def __init__(self) -> None:
        self._carried: list[pa.Table] = []

    def ended_twice(self, of_one_date: list[pa.Table]) -> tuple[Keys, list[str]]:
        """The job of each second ending, and the first few of them in words."""
        if not of_one_date:
            return np.empty(0, np.uint64), []
        earlier = sum(map(len, self._carried))
        table = pa.concat_tables([*self._carried, *of_one_date]).combine_chunks()
        batches = table.to_batches()
        keys = np.concatenate([job_keys(batch) for batch in batches])
        ended, submitted = (
            np.concatenate([as_ints(batch[name]) for batch in batches])
            for name in ("ended_at", "submitted_at")
        )
        self._carried = [table.filter(ended >= ended.max() - SAME_MOMENT)]
        order = np.lexsort((submitted, ended, keys))
        first, second = order[:-1], order[1:]
        close = (keys[first] == keys[second]) & (ended[second] - ended[first] <= SAME_MOMENT)
        reused = (submitted[second] != UNKNOWN) & (submitted[second] > ended[first])
        rows, examples = second[close & ~reused & (second >= earlier)], []
        for row in rows[np.argsort(ended[rows], kind="stable")[:_EXAMPLES]].tolist():
            cluster, job_id = (table[name][row].as_py() for name in ("cluster", "job_id"))
            at = np.datetime64(int(ended[row]), "us").astype("datetime64[s]")
            examples.append(f"job {job_id} of cluster {cluster}, at {at}Z")
        return keys[rows], examples
