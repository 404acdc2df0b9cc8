"""How far a forwarder has come, on disk. Every later release must be able to open these files."""

import fcntl
import hashlib
import os
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.kafka.sender import Message
from stream_svc.model.topic_identity import TopicIdentity

VERSION = 1
_CALLS_KEPT_SECONDS = 90 * 86400
T = TypeVar("T")


class SentFiles(msgspec.Struct):
    """What the last call that had only whole files sent, or found sent."""

    ended_at: dict[int, int]
    fingerprints: bytes


class Position(msgspec.Struct, kw_only=True):
    """All that a forwarder needs to go on where it stopped."""

    version: int = VERSION
    topic: str
    identity: TopicIdentity = TopicIdentity()
    """Of the topic that the offsets here, and those of a pending round, belong to."""
    round: int = 0
    sources: dict[str, Any] = {}
    adapters: dict[str, msgspec.Raw] = {}
    job_keys: Any = None
    since: Any = None
    files_began_at: dict[int, int] | None = None
    """The topic's end offsets from before whole files were sent, until they all have been."""
    files_sent: SentFiles | None = None


class PendingRound(msgspec.Struct, kw_only=True):
    """A round that is written to disk before it is sent, so that no source need replay it."""

    version: int = VERSION
    offsets: dict[int, int]
    """Whichever of the messages are in the topic are at or after these."""
    messages: list[Message]
    then: Position
    """The position to save once the messages are in the topic."""


class _Versioned(msgspec.Struct):
    version: int


class PositionFile:
    """Raises ServiceError if the disk fails it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pending = path.with_name(f"{path.name}.pending")
        self._lock_path = path.with_name(f"{path.name}.lock")
        self._lock: IO[bytes] | None = None

    def lock(self) -> None:
        if self.path.is_dir():
            raise SettingsError(f"--position-file: {self.path} is a directory")
        while self._lock is None:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._lock = self._locked()
            except BlockingIOError:
                raise ServiceError(
                    f"another forwarder is using the position {self.path}. Stop it or, if the two "
                    "read different things, give each its own --position-file."
                ) from None
            except OSError as error:
                raise self._cannot("write", error) from None

    def unlock(self) -> None:
        if self._lock:
            with suppress(OSError):
                self._lock_path.unlink()
            self._lock.close()
            self._lock = None

    def load(self, topic: str) -> tuple[Position, PendingRound | None]:
        position = self._read(self.path, Position) or Position(topic=topic)
        pending = self._read(self._pending, PendingRound)
        if pending and pending.then.round <= position.round:
            pending = None
        if (theirs := (pending.then if pending else position).topic) != topic:
            raise SettingsError(
                f"the position {self.path} is that of the topic {theirs!r}: give another "
                f"--position-file for {topic!r}"
            )
        return position, pending

    def write_pending(self, pending: PendingRound) -> None:
        self._write(self._pending, pending)

    def write(self, position: Position) -> None:
        self._write(self.path, position)
        self._pending.unlink(missing_ok=True)

    def _locked(self) -> IO[bytes] | None:
        """None if its last holder deleted the file while it was being locked."""
        lock = self._lock_path.open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            lock.close()
            raise
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(lock.fileno()), self._lock_path.stat()):
                return lock
        lock.close()
        return None

    def _read(self, path: Path, kind: type[T]) -> T | None:
        try:
            content = path.read_bytes()
            if (version := msgspec.json.decode(content, type=_Versioned).version) > VERSION:
                raise ServiceError(
                    f"the position {path} has version {version}, and this release reads up to "
                    f"{VERSION}: upgrade stream-svc"
                )
            return msgspec.json.decode(content, type=kind)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._cannot("read", error) from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise damaged(path, error) from None

    def _write(self, path: Path, value: Position | PendingRound) -> None:
        temporary = self.path.with_name(f"{self.path.name}.tmp")
        try:
            with open(temporary, "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(msgspec.json.encode(value) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise self._cannot("write", error) from None

    def _cannot(self, verb: str, error: OSError) -> ServiceError:
        return ServiceError(
            f"cannot {verb} the position {self.path}: {error.strerror}. Put that right, or choose "
            "another place with --position-file."
        )


def damaged(path: Path | str, cause: Exception) -> ServiceError:
    return ServiceError(
        f"the position {path} is damaged, or is no position ({cause}). Restore it, or delete it "
        "to read the sources from their start, with --since to skip what the lake has."
    )


def default_path(first_source: str, identity: list[str], *, of_whole_files: bool) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        try:
            state = Path.home() / ".local" / "state"
        except RuntimeError:
            raise ServiceError("there is no home for the position: set --position-file") from None
    hint = re.sub(r"[^A-Za-z0-9]+", "-", first_source.rstrip("/").rpartition("/")[2]).strip("-")
    digest = hashlib.sha256(os.fsencode("\0".join(identity))).hexdigest()[:16]
    folder = state / "stream-svc" / ("whole-files" if of_whole_files else "")
    return folder / f"forward-{hint[:40] or 'stdin'}-{digest}.json"


def forget_old_calls(folder: Path) -> None:
    """Each call with other whole files leaves a position of its own."""
    for path in folder.glob("forward-*.json"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _CALLS_KEPT_SECONDS:
                path.unlink()
