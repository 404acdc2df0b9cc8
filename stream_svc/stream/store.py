"""A store that waits out an outage, and says so."""

from stream_svc.lake.store import Store
from stream_svc.lake.stores.backend import Backend
from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder


def retrying(store: Backend, recorder: Recorder, patience_seconds: float) -> Store:
    warn = ThrottledWarning("the lake is unavailable; retrying")

    def on_failure(cause: str) -> None:
        recorder.count(catalog.COMMIT_FAILURES, "store")
        warn(cause=cause)

    return Store(store, on_failure, patience_seconds)
