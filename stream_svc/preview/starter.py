"""Writes a first mapping from the fields that some records have. It guesses by name and value."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from stream_svc.codecs.times import TimeReader
from stream_svc.escaping import inert
from stream_svc.preview.shapes import Field, literal

_YEAR_2000_MICROS = 946_684_800 * 10**6
_MOST_STATUSES, _LISTED_FIELDS, _TRIED_VALUES = 30, 80, 50
_OF_AN_EARLIER_VERSION = re.compile(r"\b(before|old|prev|previous|from|parent)\b")
_NOT_A_REQUEST = re.compile(
    r"\b(used|usage|peak|util\w*|percent|pct|time|seconds|hours|type|model)\b"
)
# By what a status holds: the event, and the state. The first that matches counts.
_MEANINGS = {
    "preempt|evict": ("preempted", "queued"),
    "requeue|retry|resubmit": ("requeued", "queued"),
    "cancel|abort|kill|remov|revok": ("cancelled", "cancelled"),
    "fail|error|timeout|timed|crash|oom|unsucc": ("failed", "failed"),
    r"succe|complete|done|finish|\bok\b": ("succeeded", "succeeded"),
    "suspend|pause": ("suspended", "suspended"),
    "resum": ("resumed", "running"),
    "releas": ("released", "queued"),
    "held|hold": ("held", "held"),
    r"submit|pend|queue|wait|creat|\bnew\b|accept|runnable|idle": ("submitted", "queued"),
    "schedul|assign|lease|dispatch|allocat": ("leased", "leased"),
    "starting|launch|provision|initiali": ("starting", "starting"),
    r"run|(?<!in)active|start|execut|progress": ("running", "running"),
}
# Each pattern is for the end of a field's words. An earlier one is a better match.
_STATUS = ("status|state|phase", "event|event type|event name|action|transition", "type|kind|op")
_JOB_ID = ("job u?u?id|jobid|job number", "(run|task|workload|pod) u?u?id", "uu?id|id", "job|name")
_TIME = ("(event|updated?|changed|modified|occurred) (time|at|ts)", "time|timestamp|ts|ts ms", ".*")
_MOMENTS = {
    "submitted_at": ("(submit|submitted|submission|created|creation|queued)( \\w+)?",),
    "started_at": ("(start|started|begin)( \\w+)?",),
    "ended_at": ("(end|ended|finish|finished|complete|completed|completion|stop|stopped)( \\w+)?",),
}
_TEXTS = {
    "queue": ("queue|partition|pool", "(queue|partition) name|namespace"),
    "owner": ("owner|user|username|submitter", "(owner|user) (name|id)|(submitted|created) by"),
    "account": ("account|project|team|tenant|cost cent(er|re)",),
    "name": ("job name|jobname",),
    "node": ("node|host|hostname|machine", "(node|host) name"),
}
_CPU = ("n?v?cpus?|n?cores|millicores|millicpus?|(cpus?|cores) (count|requested|millis?|m)",)
_GPU = ("n?gpus?|gpus? (count|requested)",)
_MEMORY = ("(memory|mem|ram)( requested)?( ([kmgt]i? ?b|[kmgt]i|bytes))?",)
_SIZE = re.compile(r"[\d.]+ ?[kmgt]i?b?", re.IGNORECASE)


class _Column(NamedTuple):
    sql: str
    note: str = ""


def starter_mapping(fields: list[Field], *, has_timestamps: bool) -> str:
    """It is always a valid mapping. What it cannot guess is null, with a comment."""
    guesser = _Guesser(fields)
    columns = dict(guesser.columns(has_timestamps))
    lines = ["-- A starter mapping. Each column is a guess, so check it. The records' fields are:"]
    width = min(max((len(one.name) for one in fields), default=0), 50)
    lines += (f"--   {inert(f.name):{width}}  {_examples(f)}" for f in fields[:_LISTED_FIELDS])
    lines += [f"--   and {len(fields) - _LISTED_FIELDS} more"] * (len(fields) > _LISTED_FIELDS)
    lines.append("SELECT")
    for number, (name, (sql, note)) in enumerate(columns.items(), 1):
        comma, comment = "," * (number < len(columns)), f"  -- {note}" if note else ""
        lines.append(f"    {sql} AS {name}{comma}{comment}")
    return "\n".join([*lines, *guesser.filter()])


class _Guesser:
    def __init__(self, fields: list[Field]) -> None:
        self._fields = [one for one in fields if one.distinct]
        self._count = len({number for one in fields for number in one.values})
        self._status = self._best_status()
        self._job = self._take(_JOB_ID, lambda value: not isinstance(value, bool | float))

    def columns(self, has_timestamps: bool) -> Iterator[tuple[str, _Column]]:
        moments = self._moments()
        # Beside a job's own times, another of no telling name is more likely a deadline.
        if time := self._take(_TIME[:-1] if moments else _TIME, _is_time):
            yield "time", _Column(time.sql)
        elif moments:
            latest = ", ".join(one.sql for one in reversed(moments.values()))
            yield "time", _Column(f"coalesce({latest})")
        else:
            kafkas = _Column("timestamp", "when Kafka got it")
            yield "time", kafkas if has_timestamps else _Column("NULL", "when did it happen?")
        yield "job_id", _Column(self._job.sql) if self._job else _Column("NULL", "which job is it?")
        if is_state := bool(moments) or self._tells_a_state():
            yield from ((name, _Column(one.sql)) for name, one in moments.items())
        yield "state" if is_state else "event", self._step(is_state, moments)
        for name, patterns in _TEXTS.items():
            if found := self._take(patterns, lambda value: isinstance(value, str | int)):
                yield name, _Column(found.sql)
        yield from self._requests()
        if code := self._take(("exit (code|status)|exitcode|exit|return code|rc",), _is_number):
            yield "exit_code", _Column(code.sql)

    def filter(self) -> list[str]:
        lacking = (f for f in (self._job, self._status) if f and len(f.values) < self._count)
        tests = " AND ".join(f"{one.sql} IS NOT NULL" for one in lacking)
        return [f"WHERE {tests}  -- the others are skipped"] if tests else []

    def _take(self, patterns: tuple[str, ...], fits: Callable[[Any], bool]) -> Field | None:
        """The best of those not yet taken: by its name, then by how many records have it."""
        ranked = [
            (bool(_OF_AN_EARLIER_VERSION.search(f.words)), rank, -len(f.values), len(f.path), n)
            for n, f in enumerate(self._fields)
            for rank, pattern in enumerate(patterns)
            if re.search(rf"(^| )({pattern})$", f.words)
            and sum(map(fits, some := f.distinct[:_TRIED_VALUES])) * 2 > len(some)
        ]
        return self._fields.pop(min(ranked)[-1]) if ranked else None

    def _best_status(self) -> Field | None:
        def meanings(one: Field) -> int:
            is_a_choice = len(one.distinct) <= _MOST_STATUSES
            return len(set(filter(None, map(_meaning, one.distinct)))) * is_a_choice

        # A status is told by its values, whatever its name: at least two must mean something.
        everything, most = self._fields, max(map(meanings, self._fields), default=0)
        self._fields = [one for one in everything if meanings(one) >= max(min(most, 2), 1)]
        status = self._take((*_STATUS, ".*") if most > 1 else _STATUS, lambda _: True)
        self._fields = [one for one in everything if one is not status]
        return status or self._take(_STATUS[:2], lambda _: True)

    def _tells_a_state(self) -> bool:
        """A state is safe for either kind of feed, and a repeated event would be a lost run."""
        if not self._status or re.search(rf"({_STATUS[0]})$", self._status.words):
            return True
        histories = self._by_job(self._status)
        return any(a == b for history in histories for a, b in pairwise(history))

    def _by_job(self, field: Field) -> list[list[Any]]:
        """Its values, for each job that has several."""
        jobs, histories = self._job.values if self._job else {}, defaultdict(list)
        for number in filter(jobs.__contains__, field.values):
            histories[str(jobs[number])].append(field.values[number])
        return [history for history in histories.values() if len(history) > 1]

    def _moments(self) -> dict[str, Field]:
        """A `created_at` that differs in each of a job's records is the record's own time."""
        moments = {n: f for n, names in _MOMENTS.items() if (f := self._take(names, _is_time))}
        for name, field in list(moments.items()):
            histories = self._by_job(field)
            if 2 * sum(a != b for a, b, *_ in histories) > len(histories):
                self._fields.append(moments.pop(name))
        return moments

    def _step(self, is_state: bool, moments: dict[str, Field]) -> _Column:
        if not (status := self._status):
            steps = zip(_MOMENTS, ("queued", "running", "succeeded"), strict=True)
            cases = [
                f"WHEN {moments[n].sql} IS NOT NULL THEN '{s}'" for n, s in steps if n in moments
            ]
            if not cases:
                return _Column("NULL", "queued, running, succeeded, failed or cancelled?")
            return _Column("\n        ".join(["CASE", *cases[::-1]]) + "\n    END", "or failed?")
        lines = [f"CASE {status.sql}"]
        for value in status.distinct[:_MOST_STATUSES]:
            given = literal(value if isinstance(value, str) else json.dumps(value))
            meaning = _meaning(value)
            then = f"'{meaning[is_state]}'" if meaning else "NULL  -- what does this one mean?"
            lines.append(f"    WHEN {given} THEN {then}")
        return _Column("\n    ".join([*lines, f"    ELSE {status.sql}", "END"]))

    def _requests(self) -> Iterator[tuple[str, _Column]]:
        self._fields = [one for one in self._fields if not _NOT_A_REQUEST.search(one.words)]
        if cpu := self._take(_CPU, lambda value: _is_number(str(value).removesuffix("m"))):
            is_milli = re.search(r"\bmilli|\bm$", cpu.words)
            sql = cpu.sql if all(map(_is_number, cpu.distinct)) else f"quantity({cpu.sql})"
            yield "cpu", _Column(f"({sql})::DOUBLE / 1000" if is_milli else sql, "in cores")
        else:
            yield "cpu", _Column("NULL", "in cores: without it, there are no CPU hours")
        if gpu := self._take(_GPU, _is_number):
            yield "gpu", _Column(gpu.sql)
        if memory := self._take(_MEMORY, lambda v: _is_number(v) or bool(_SIZE.fullmatch(str(v)))):
            unit = re.sub(r".*(memory|mem|ram)( requested)?| ", "", memory.words)
            if not all(map(_is_number, memory.distinct)) or unit == "bytes":
                yield "memory_bytes", _Column(f"size_bytes({memory.sql})")
            elif unit:
                sql = f"size_bytes(({memory.sql}) || '{unit}', kilo := 1024)"
                yield "memory_bytes", _Column(sql)
            else:
                yield "memory_bytes", _Column("NULL", f"{inert(memory.name)}, but in which unit?")


def _meaning(value: Any) -> tuple[str, str] | None:
    """Of its last word that has one: JobRunFailed is a failure, and run_started a start."""
    words = Field((str(value),)).words.split() if isinstance(value, str) else []
    found = (m for word in words[::-1] for signs, m in _MEANINGS.items() if re.search(signs, word))
    return None if "not" in words else next(found, None)


def _is_time(value: Any) -> bool:
    try:
        return TimeReader().micros(value) > _YEAR_2000_MICROS
    except ValueError:
        return False


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", str(value)))


def _examples(field: Field) -> str:
    values = field.distinct[:4] or list(field.values.values())[:1]
    text = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
    return inert(text if len(text) <= 60 else text[:57] + "...")
