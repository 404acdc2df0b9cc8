"""A replica in the test's own process."""

from stream_svc.codecs.decoder import Decoder
from stream_svc.lake.store import Store
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.service.replica import Replica


def replica_of(settings, backend, thread, group):
    store, recorder = Store(backend, lambda _: None), Recorder((), 100, 100)
    pool = OperatorPool(settings, recorder, RecordDecoder(Decoder("c")), thread)
    return Replica(settings, store, recorder, pool, group)
