"""What a task's steps mean together. Client and workers each stamp theirs, and race."""

from collections.abc import Iterator
from typing import NamedTuple

ENDINGS = ("succeeded", "failed", "cancelled")
_SUBMISSIONS = ("sent", "received")

Step = tuple[int, str]
"""A time, and a Note's step."""


class Meaning(NamedTuple):
    cause: Step
    time: int
    event: str


def meanings(steps: list[Step]) -> Iterator[Meaning]:
    """The events of one uuid's steps, which are in order of time."""
    life: list[Step] = []
    seen: set[str] = set()
    for step in steps:
        if step[1] in _SUBMISSIONS and step[1] in seen and not seen.isdisjoint(ENDINGS):
            yield from _of_one_life(life)  # the uuid is used again
            life, seen = [], set()
        life.append(step)
        seen.add(step[1])
    yield from _of_one_life(life)


def _of_one_life(steps: list[Step]) -> Iterator[Meaning]:
    submissions = (step for name in _SUBMISSIONS for step in steps if step[1] == name)
    if submission := next(submissions, None):
        # A client stamps task-sent once the task is on its way, so a worker can be ahead of it.
        time = submission[0] if submission == steps[0] else steps[0][0] - 1
        yield Meaning(submission, time, "submitted")

    last_event = None
    resent_at: int | None = None
    retries_overtaken = 0
    for step in steps:
        time, name = step
        if name == "resent" and last_event == "running":
            resent_at = resent_at or time
        elif name == "started":
            if resent_at:  # another worker began the retry before the first one announced it
                yield Meaning(step, resent_at, "requeued")
                retries_overtaken += 1
            last_event, resent_at = "running", None
            yield Meaning(step, time, "running")
        elif name == "retried" and retries_overtaken:
            retries_overtaken -= 1
        elif name in ("retried", "returned") and last_event != "requeued":  # both may come
            last_event, resent_at = "requeued", None
            yield Meaning(step, time, "requeued")
        elif name in ENDINGS:
            yield Meaning(step, time, name)
            return  # a hard time limit is announced twice
