"""Files of messages, each after its length as a varint."""

from collections.abc import Iterator
from io import BufferedReader

from google.protobuf.message import DecodeError

from stream_svc.adapters.armada.messages import message_class
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

_LONGEST_VARINT = 4  # enough for any length that is allowed
_NAME_TAGS, _EVENT_TAG = b"\x0a\x12\x1a\x22", b"\x2a"
_MESSAGES_TRIED = 4
_LOST_FRAME = "a message's length is over 8 MiB: the file is damaged, and nothing after it is read"


def is_a_message(data: bytes) -> bool:
    """Whether it starts as a sequence does: with names, and then a dated event."""
    at = names = 0
    while at < len(data) and data[at] in _NAME_TAGS:
        at, names = _span(data, at + 1)[1], names + 1
    if data[at : at + 1] != _EVENT_TAG:
        return False
    start, end = _span(data, at + 1)
    if end > len(data):
        return names >= 2 and data[start : start + 1] == b"\x0a"  # a large submission
    try:
        return bool(message_class("Event").FromString(data[start:end]).created.seconds)
    except DecodeError:
        return False


def is_delimited(head: bytes) -> bool:
    end = 0
    for _ in range(_MESSAGES_TRIED):
        start, end = _span(head, end)
        if is_a_message(head[start:end]):
            return True
    return False


def whole_messages(data: bytes) -> int:
    at = 0
    while True:
        start, end = _span(data, at)
        if end - start > MAX_RECORD_BYTES:
            return len(data)  # for `messages` to refuse
        if end > len(data):
            return at
        at = end


def messages(stream: BufferedReader) -> Iterator[bytes | Reject]:
    """No reject has a payload: a submission holds its pod's arguments and environment."""
    while prefix := stream.read(1):
        while prefix[-1] >= 128 and len(prefix) < _LONGEST_VARINT and (more := stream.read(1)):
            prefix += more
        start, end = _span(prefix, 0)
        if end - start > MAX_RECORD_BYTES:
            yield Reject(_LOST_FRAME, None)
            return
        message = stream.read(end - start)
        is_whole = len(prefix) + len(message) == end
        yield message if is_whole else Reject("the file ends within a message", None)


def _span(data: bytes, at: int) -> tuple[int, int]:
    """Where the bytes whose length is written at `at` start and end, perhaps beyond the data."""
    length = 0
    for index, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        length |= (byte & 127) << 7 * index
        if byte < 128:
            return at + index + 1, at + index + 1 + length
    is_cut = len(data) < at + _LONGEST_VARINT
    return len(data) + 1, len(data) + 1 + (0 if is_cut else MAX_RECORD_BYTES + 1)
