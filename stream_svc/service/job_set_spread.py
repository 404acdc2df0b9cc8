"""Notices a declared job set whose jobs are not all in the partition of its declaration."""

import math

import pyarrow as pa

from stream_svc.kafka.aiokafka_internals.clients import murmur2
from stream_svc.logs import log
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.trackers.job_sets import JobSets, SetKey

_UNLIKELY_BITS = 24


class SpreadWatch:
    """Warns once of each set. Call it from the engine's thread."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._warned: set[SetKey] = set()

    def check(
        self, own: StreamOperator, siblings: list[StreamOperator], partition: int, partitions: int
    ) -> None:
        ours, theirs = _declared(own), {key for operator in siblings for key in _declared(operator)}
        self._warned &= ours | theirs
        ours, theirs = ours - self._warned, theirs - self._warned
        spread = set(_job_ids(own, theirs))
        for operator in siblings:
            spread |= _job_ids(operator, ours).keys()
        # Another replica's partitions cannot be seen from here, but keys by job leave a trace.
        enough = math.ceil(_UNLIKELY_BITS / math.log2(partitions)) if partitions > 1 else 0
        for (cluster, name), ids in _job_ids(own, ours).items():
            places = {_partition_of(f"{cluster}/{job}", partitions) for job in ids[:enough]}
            if len(ids) >= enough and places == {partition}:
                spread.add((cluster, name))
        for cluster, name in spread:
            self._recorder.count(catalog.SETS_SPREAD)
            log.warning(
                "a job set is spread over partitions, so its progress is wrong: key its events "
                "and its declaration by cluster/job_set",
                cluster=cluster,
                job_set=name,
            )
        self._warned |= spread


def _declared(operator: StreamOperator) -> set[SetKey]:
    return {key for one in operator.trackers if isinstance(one, JobSets) for key in one.declared}


def _job_ids(operator: StreamOperator, sets: set[SetKey]) -> dict[SetKey, list[str]]:
    if not sets:
        return {}
    members = pa.table(operator.engine.state.members_of(name for _, name in sets))
    by_set = members.group_by(["cluster", "job_set"], use_threads=False)
    groups = by_set.aggregate([("job_id", "distinct")]).to_pylist()
    ids = {(group["cluster"], group["job_set"]): group["job_id_distinct"] for group in groups}
    return {key: ids[key] for key in ids.keys() & sets}


def _partition_of(key: str, partitions: int) -> int:
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions
