"""Sends job events to Kafka from an application, without ever blocking or breaking it.

with Producer("localhost:9092", "job-events", cluster="lab") as producer:
    with producer.job("1234", owner="alice", cpu=4):
        ...
"""

from stream_svc.client.fields import EventFields, EventName, SnapshotFields, StateName
from stream_svc.client.producers import Activity, AsyncProducer, Job, Producer

__all__ = [
    "Activity",
    "AsyncProducer",
    "EventFields",
    "EventName",
    "Job",
    "Producer",
    "SnapshotFields",
    "StateName",
]
