"""Feeds the adapter as `ingest` and `forward` do, and puts its events through the engine."""

import json
from datetime import UTC, datetime
from io import BufferedReader, BytesIO
from pathlib import Path

import pytest

from stream_svc.adapters.htcondor.adapter import HTCondor
from stream_svc.adapters.kit.base import Command, Options, Piece, Remarks
from stream_svc.model.auxiliary import PoolSnapshot
from stream_svc.model.event import Reject
from tests.support.engine import Driver
from tests.support.oracle import SECOND, Oracle

CAPTURES = Path(__file__).parents[3] / "data" / "captures"
PUBLIC = Path(__file__).parents[5] / "shared" / "data" / "public"
T0 = 1_800_000_000  # 2027-01-15 08:00:00 UTC
LATER = T0 + 86400


def capture(name, folder="htcondor"):
    return (CAPTURES / folder / name).read_bytes()


def public(name):
    if not (PUBLIC / name).exists():
        pytest.skip("the public files are not beside this checkout")
    return (PUBLIC / name).read_bytes()


def seconds(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def record(type, time, *body, job="1.0", title="Something happened."):
    """An event of a text log. A number is seconds after T0."""
    if isinstance(time, int):
        time = f"{datetime.fromtimestamp(T0 + time, UTC):%Y-%m-%d %H:%M:%S}"
    cluster, proc = map(int, job.split("."))
    lines = [f"{type:03} ({cluster:03}.{proc:03}.000) {time} {title}", *(f"\t{b}" for b in body)]
    return "\n".join([*lines, "...\n"]).encode()


def evicted(time, **where):
    usage = "\tUsr 0 00:00:01, Sys 0 00:00:00  -  Run Remote Usage"
    return record(4, time, "(0) CPU times", usage, **where)


def terminated(time, *more, **where):
    return record(5, time, "(1) Normal termination (return value 0)", *more, **where)


def ad(status, entered, job="1.0", **more):
    """Times are seconds after T0."""
    cluster, proc = map(int, job.split("."))
    values = {"ClusterId": cluster, "ProcId": proc, "Owner": "alice", "JobStatus": status}
    values |= {"QDate": 0, "EnteredCurrentStatus": entered}
    values |= ({"ExitCode": 0} if status == 4 else {}) | more
    dated = ("Date", "Status", "VacateTime", "LastSuspensionTime", "ServerTime")
    return {
        name: value + T0 if name.endswith(dated) and "JobStatus" not in name else value
        for name, value in values.items()
    }


def ran(start, count=1, **more):
    starts = {"JobStartDate": start, "JobCurrentStartDate": start}
    counts = {"NumJobStarts": count, "NumShadowStarts": count}
    return starts | {"JobCurrentStartExecutingDate": start} | counts | more


def as_json(*ads):
    return json.dumps(ads, indent=1).encode()


class Feed:
    """Each round has a new adapter, made from the last one's saved state."""

    def __init__(self, quick=False, **options):
        self.options, self.remarks, self.saved = Options(**options), Remarks(), None
        self.events, self.rejects, self.snapshots, self.commands = [], [], [], []
        self.engine = _Plain() if quick else Driver()
        self._unread, self._line = b"", 1

    def call(self, *files, written_at=LATER, format=None):
        adapter, items = self._adapter(), []
        for number, data in enumerate(files):
            kind = format or HTCondor.detect(data[: 2**16])
            items += adapter.read(piece(data, kind, f"file{number}", written_at))
        return self._finish(adapter, items)

    def round(self, more=b"", now=LATER, answer=None, format="htcondor-log"):
        """The log grows by `more`. With `answer`, a function of a command line, it also polls."""
        adapter, items = self._adapter(), []
        self._unread += more
        if size := adapter.whole_records(format, self._unread):
            data, self._unread = self._unread[:size], self._unread[size:]
            items += adapter.read(piece(data, format, "log", now, self._line))
            self._line += data.count(b"\n")
        self.wanted_poll = adapter.wants_poll
        if answer:
            items += self._poll(adapter.poll(now * SECOND), answer)
        return self._finish(adapter, items)

    def _poll(self, poll, answer):
        output = None
        while True:
            try:
                item, output = poll.send(output), None
            except StopIteration:
                return
            if not isinstance(item, Command):
                yield item
                continue
            self.commands.append(item.arguments)
            if (output := answer(item.arguments)) is None:  # the command failed
                return

    def _adapter(self):
        return HTCondor(self.options, self.remarks, self.saved)

    def _finish(self, adapter, items):
        items += adapter.flush()
        self.saved = json.loads(json.dumps(adapter.save()))
        self.rejects += [(line, *v) for _, line, v in items if isinstance(v, Reject)]
        self.snapshots += [item.value for item in items if isinstance(item.value, PoolSnapshot)]
        if events := [item.value for item in items if isinstance(item.value, dict)]:
            self.events += events
            self.engine.send(T0 * SECOND, *events)
        return self

    @property
    def jobs(self):
        rows = self.engine.tables["jobs"]
        assert len({row["job_id"] for row in rows}) == len(rows)
        return {row["job_id"]: row for row in rows}

    def runs(self, job="1.0"):
        return [row for row in self.engine.tables["runs"] if row["job_id"] == job]

    def lifecycle(self, job="1.0"):
        """Its lifecycle as the engine applied it, in seconds after T0."""
        return [
            (row["event"], row["time"] // SECOND - T0)
            for row in self.engine.tables["events"]
            if row["job_id"] == job and row["event"] != "usage"
        ]

    def assert_clean(self):
        assert not self.rejects
        assert not [row for row in self.engine.tables["events"] if row["late"]]
        assert not [row for row in self.engine.tables["runs"] if row["outcome"] == "lost"]
        return self


def translated(*files, written_at=LATER, **options):
    return Feed(quick=True, **options).call(*files, written_at=written_at)


class _Plain(Oracle):
    """Gives the engine's rows, and is far quicker for a few events at a time."""

    def send(self, stamp, *events):
        for event in events:
            self.arrive(event, stamp)
        self.finish()


def piece(data, format="htcondor-log", source="log", written_at=LATER, first_line=1):
    return Piece(
        format, source, BufferedReader(BytesIO(data), 2**16), written_at * SECOND, first_line
    )
