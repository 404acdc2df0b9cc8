"""Rewrites the reference tables in these pages from the code: python -m docs.generate"""

import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from stream_svc.cli.options import default_text, in_help_order
from stream_svc.forward import metrics as forward_metrics
from stream_svc.metrics import catalog
from stream_svc.model import event, lifecycle
from stream_svc.model.tables import ARROW_TYPES, TABLES
from stream_svc.serve import metrics as lake_metrics
from stream_svc.settings.loading import COMMANDS, flag_of, shown_as
from stream_svc.stream.compat import icecube, jqueuer_catalog

PAGES = sorted(Path(__file__).parent.rglob("*.md"))
_BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_TYPE_NAMES = {arrow: str(kind) for kind, arrow in ARROW_TYPES.items()}
_TYPE_NAMES |= {pa.bool_(): "boolean", pa.binary(): "bytes"}


def regenerated(page: str) -> str:
    blocks = {"fields": _fields(), "events": _events(), "limits": _limits()}
    blocks |= {"metrics": _metrics(), "settings": _settings()}
    blocks |= {"forward metrics": _forward_metrics()}
    blocks |= {"lake metrics": _lake_metrics()}
    blocks |= {"jqueuer": _jqueuer(), "icecube": _icecube()}
    blocks |= {f"table {name}": _columns(name) for name in TABLES}
    return _BLOCK.sub(lambda block: block[1] + blocks[block[2]] + block[3], page)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(c.replace('|', ', ') for c in line)} |\n" for line in lines)


def _code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def _fields() -> str:
    holds = dict.fromkeys(event.REQUIRED, "required") | dict.fromkeys(event.CARRIED, "carried")
    holds |= dict.fromkeys(event.OF_THE_RUN, "of the run")
    docs = {field["name"]: field["doc"] for field in event.EVENT_SCHEMA["fields"]}
    rows = ([_code(n), kind, holds.get(n, ""), docs[n]] for n, kind in event.FIELDS.items())
    return _table(["Field", "Type", "Kind", "Meaning"], rows)


def _events() -> str:
    def row(name: str, step: lifecycle.EventType) -> list[str]:
        if (state := lifecycle.STATE_AFTER.get(step)) is None:
            return [_code(name), "unchanged", ""]
        effect = (
            "Opens one, if none is open." if state in lifecycle.IN_A_RUN else "Ends an open one."
        )
        effect = "" if step is lifecycle.EventType.SUBMITTED else effect
        return [
            _code(name),
            _code(state.name.lower()),
            effect + " The job ends." * (state in lifecycle.ENDED),
        ]

    return _table(
        ["Event", "State after", "Run"], (row(*item) for item in lifecycle.EVENTS.items())
    )


def _limits() -> str:
    kept = f"the reject keeps its first {event.OVERSIZED_KEPT_BYTES // 2**10} KiB"
    rows = [
        ["A record, decompressed", f"{event.MAX_RECORD_BYTES // 2**20} MiB; {kept}"],
        ["A string", f"{event.MAX_STRING_BYTES // 2**10} KiB"],
        ["Entries in `labels` or `counters`", f"{event.MAX_MAP_ENTRIES:,}"],
        ["Entries in `hosts`", f"{event.MAX_HOSTS:,}"],
        ["JSON nesting", str(event.MAX_JSON_DEPTH)],
        *([_code(name), f"{most:,}"] for name, most in event.MAX_AMOUNTS.items()),
    ]
    return _table(["What", "Limit"], rows)


def _columns(name: str) -> str:
    """Columns that mean what the event's field does are only listed."""
    field_docs = {field["doc"] for field in event.EVENT_SCHEMA["fields"]}
    columns = TABLES[name].columns
    listed = [column.name for column in columns if column.doc in field_docs]
    rows = ([_code(c.name), _TYPE_NAMES[c.type], c.doc] for c in columns if c.name not in listed)
    introduction = f"From [the event](events.md#fields): {_code(*listed)}.\n\n" if listed else ""
    return introduction + _table(["Column", "Type", "Meaning"], rows)


def _metrics() -> str:
    rows = (
        [_code(m.name), m.kind, _code(*catalog.JOB_LABELS * m.per_job, *m.own_labels), m.doc]
        for m in catalog.CATALOG
    )
    buckets = ", ".join(map(str, catalog.BUCKET_SECONDS))
    table = _table([f"Name, after `{catalog.PREFIX}`", "Type", "Labels", "Meaning"], rows)
    return f"{table}\nThe histograms' buckets end at {buckets} seconds.\n"


def _forward_metrics() -> str:
    rows = ([_code(m.name), m.kind, _code(*m.own_labels), m.doc] for m in forward_metrics.CATALOG)
    return _table(["Name, after `stream_svc_forward_`", "Type", "Labels", "Meaning"], rows)


def _lake_metrics() -> str:
    rows = ([_code(m.name), _code(*m.own_labels), m.doc] for m in lake_metrics.CATALOG)
    return _table(["Name, after `stream_svc_lake_`", "Labels", "Meaning"], rows)


def _jqueuer() -> str:
    of_jobs = [m for name, m in jqueuer_catalog.OF_MEMBERS.items() if name.startswith("job_")]
    rest = [m for m in vars(jqueuer_catalog).values() if isinstance(m, catalog.Metric)]
    rows = ([_code(m.name), _code(*_more_tags(m)), m.doc] for m in of_jobs + rest)
    header = ["Name, after `jqueuer_`", "Tags, besides `experiment_id` and `service_name`", "Value"]
    return _table(header, rows) + (
        "\nEach `job_` metric has a `task_` twin, with `task_id` added. "
        "`task_failed_duration` also has `qworker_id`.\n"
    )


def _more_tags(metric: catalog.Metric) -> list[str]:
    return [tag for tag in metric.own_labels if tag not in ("experiment_id", "service_name")]


def _icecube() -> str:
    rows = (
        [_code(m.prefix + m.name), m.kind, m.doc, ", ".join(map(str, m.buckets))]
        for m in icecube.METRICS
    )
    return _table(["Name", "Type", "Meaning", "Buckets"], rows)


def _settings() -> str:
    commands: dict[tuple[str, str, str], list[str]] = {}
    for command, model in COMMANDS.items():
        for name, field in in_help_order(model):
            shown, default = shown_as(field), default_text(field)
            flag = _code(f"{flag_of(name)} {shown.metavar}" if shown else flag_of(name))
            meaning = f"{field.description}{' Repeatable.' if shown and shown.repeatable else ''}"
            key = (flag, default if field.is_required() else _code(default), meaning)
            commands.setdefault(key, []).append(command)
    rows = ([flag, ", ".join(users), *rest] for (flag, *rest), users in commands.items())
    return _table(["Flag", "Commands", "Default", "Meaning"], rows)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
