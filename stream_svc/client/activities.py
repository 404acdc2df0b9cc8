"""Context managers that report a job or task as running, and then how it ended."""

import asyncio
from collections.abc import Callable
from typing import Any, Self, Unpack

from stream_svc.client.fields import EventFields, EventName

Send = Callable[[str, str | int, dict[str, Any]], bool]
# A task inherits nothing from its job in the service, so the client repeats these.
_SHARED_WITH_TASKS = ("cluster", "queue", "job_set", "owner", "account")


class Activity:
    """Use it with `with` or `async with`. It never swallows or raises an exception."""

    def __init__(self, send: Send, job_id: str | int, fields: dict[str, Any]) -> None:
        self._send, self._job_id, self._fields = send, job_id, fields

    def send(self, event: EventName, **fields: Unpack[EventFields]) -> bool:
        """Send another event of this job or task, such as `usage`. False if it was dropped."""
        names = {name: self._fields.get(name) for name in ("cluster", "task_id", "job_set")}
        return self._send(event, self._job_id, names | fields)

    def __enter__(self) -> Self:
        self._send("running", self._job_id, self._fields)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        match error:
            case None | SystemExit(code=None | 0):
                self.send("succeeded", exit_code=0)
            case SystemExit(code=code):
                self.send(
                    "failed", reason="error", exit_code=int(code) if isinstance(code, int) else 1
                )
            case KeyboardInterrupt() | asyncio.CancelledError() | GeneratorExit():
                self.send("cancelled", reason="cancelled")
            case _:
                # Only the exception's type: its message can hold anything, secrets included.
                reason = "oom" if isinstance(error, MemoryError) else "error"
                self.send("failed", reason=reason, labels={"exception": type(error).__name__})

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class Job(Activity):
    def task(self, task_id: str | int, /, **fields: Unpack[EventFields]) -> Activity:
        """A task of this job, with the job's queue, job set, owner and account."""
        shared = {name: self._fields.get(name) for name in _SHARED_WITH_TASKS}
        return Activity(self._send, self._job_id, shared | fields | {"task_id": task_id})
