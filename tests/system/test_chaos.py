"""The chaos run in short: each kind of fault once. `python -m tests.chaos` is the full one."""

import pytest

from tests.chaos.run import Size, chaos_run


@pytest.mark.timeout(600)
def test_every_table_equals_the_oracles_after_one_repair(own_kafka, minio, tmp_path):
    size = Size(replicas=2, partitions=4, events=5000, faults=6, flush_seconds=1)
    chaos_run(own_kafka, minio, tmp_path, size)
