"""Recognises what an earlier call sent of the same files, whichever release made that call."""

import numpy as np

from stream_svc.codecs import wire
from stream_svc.columnar.arrays import Keys, Mask
from stream_svc.columnar.segments import among
from stream_svc.forward.delivery import fingerprints
from stream_svc.kafka.sender import Message


def were_sent(messages: list[Message], marks: Keys, sorted_earlier: Keys) -> Mask:
    """`marks` are the messages' own fingerprints. An event's changes when it gains a field."""
    found = among(marks, sorted_earlier)
    if len(sorted_earlier):
        for place in np.flatnonzero(~found).tolist():
            key, value = messages[place]
            if olds := [Message(key, old) for old in wire.earlier_encodings(value)]:
                found[place] = among(fingerprints(olds), sorted_earlier).any()
    return found
