"""The fields that are read from Armada's events.proto and Kubernetes' pod, by their numbers.

All text is declared as bytes, so that one name that is not UTF-8 does not fail its whole message.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "text": _Field.TYPE_BYTES,
    "bool": _Field.TYPE_BOOL,
    "int32": _Field.TYPE_INT32,
    "int64": _Field.TYPE_INT64,
}
MEMBERS_THAT_MOVE_NO_JOB = frozenset({2, 3, 4, 5, 6, 13, 16, 20, 21, 23, 24, 25, 26})
ERROR_KINDS = {
    "kubernetesError": 2,
    "containerError": 3,
    "executorError": 4,
    "leaseExpired": 6,
    "maxRunsExceeded": 7,
    "podError": 8,
    "podLeaseReturned": 9,
    "jobRunPreemptedError": 11,
    "gangJobUnschedulable": 12,
    "jobRejected": 13,
    "reconciliationError": 14,
}
_ERROR_TYPES = {"containerError": "ContainerError", "podError": "PodError"}
# A * marks a repeated field. On the wire, a map is a repeated key and value.
_MESSAGES = {
    "Sequence": "queue 1 text, job_set 2 text, user 3 text, events 5 *Event",
    "Event": "created 18 Timestamp, submit 1 Submit, cancelled 7 JobEnd, succeeded 8 JobEnd, "
    "job_errors 9 JobErrors, leased 10 Leased, starting 11 OnNode, running 12 OnNode, "
    "run_errors 14 RunErrors, usage 17 Utilisation, preempted 19 Preempted, requeued 22 Requeued",
    "Timestamp": "seconds 1 int64, nanos 2 int32",
    "Submit": "priority 3 int64, meta 4 Meta, main 5 Main, is_duplicate 12 bool, job_id 14 text",
    "Meta": "namespace 2 text, annotations 5 *Label, labels 6 *Label",
    "Label": "key 1 text, value 2 text",
    "Main": "with_avoid_list 2 WithAvoidList",
    "WithAvoidList": "pod 1 Pod",
    "Pod": "containers 2 *Container, deadline_seconds 5 int64, init_containers 20 *Container, "
    "node_selector 7 *Label, priority_class 24 text",
    "Container": "resources 8 Resources, restart_policy 24 text",
    "Resources": "requests 2 *Amount",
    "Amount": "key 1 text, value 2 Quantity",
    "Quantity": "text 1 text",
    "JobEnd": "job_id 3 text",
    "JobErrors": "errors 2 *Error, job_id 3 text",
    "Leased": "executor 3 text, node 4 text, job_id 10 text, run_id 11 text, pool 12 text",
    "OnNode": "resources 3 *ResourceInfo, job_id 4 text, run_id 5 text",
    "ResourceInfo": "pod 2 PodInfo",
    "PodInfo": "node 1 text",
    "RunErrors": "errors 3 *Error, job_id 4 text, run_id 5 text",
    "Utilisation": "resource 3 ResourceInfo, highest 4 *Amount, cumulative 5 *Amount, "
    "job_id 6 text, run_id 7 text",
    "Preempted": "job_id 5 text, run_id 6 text",
    "Requeued": "job_id 4 text",
    "Error": "terminal 1 bool, category 16 text, "
    + ", ".join(
        f"{kind} {n} {_ERROR_TYPES.get(kind, 'Unread')}" for kind, n in ERROR_KINDS.items()
    ),
    "PodError": "containers 5 *ContainerError, reason 6 int32",
    "ContainerError": "exit_code 2 int32, reason 9 int32",
    "Unread": "",
}


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"armada.{name}"))


@cache
def _pool() -> Any:
    """A pool of its own, so that nothing clashes with Armada's client in the same process."""
    file = descriptor_pb2.FileDescriptorProto(name="armada.proto", package="armada")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for name, number, kind in map(str.split, filter(None, fields.split(", "))):
            label = _Field.LABEL_REPEATED if kind[0] == "*" else _Field.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if kind in _SCALARS:
                field.type = _SCALARS[kind]
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".armada.{kind.lstrip('*')}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool
