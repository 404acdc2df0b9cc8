"""The rows of `imports`."""

from datetime import UTC, datetime

import pyarrow as pa

from stream_svc.lake.import_log import Import
from stream_svc.model.tables import LONG, TEXT, TIMESTAMP

_FILE = pa.struct([("path", TEXT), ("format", TEXT), ("sha256", TEXT), ("size_bytes", LONG)])
_RESULTS = ("accepted", "late", "duplicate", "rejected", "expired")
_TABLES = ("events", "jobs")
_SCHEMA = pa.schema(
    [
        *(("id", LONG), ("time", TIMESTAMP), ("state", TEXT), ("files", pa.list_(_FILE))),
        ("settings", pa.map_(TEXT, TEXT)),
        *((name, LONG) for name in (*_RESULTS, *_TABLES)),
        ("overlaps", pa.list_(LONG)),
        ("replaces", LONG),
    ]
)
_SHOWN_FILES, _SHOWN_DIGITS = 2, 12


def import_rows(imports: list[Import], undone: tuple[int, ...]) -> pa.Table:
    return pa.Table.from_pylist([_row(one, one.id in undone) for one in imports], _SCHEMA)


def in_brief(rows: pa.Table) -> pa.Table:
    """For a terminal."""
    files, settings = [], []
    for row in rows.select(["files", "settings"]).to_pylist():
        shown = [
            f"{f['path']} ({f['sha256'][:_SHOWN_DIGITS]})" for f in row["files"][:_SHOWN_FILES]
        ]
        more = len(row["files"]) - len(shown)
        files.append(", ".join(shown) + f" and {more:,} more" * bool(more))
        settings.append(" ".join(f"{k}={v}" for k, v in row["settings"] if k != "mapping_sha256"))
    counts = rows.select(["id", "time", "state", *_TABLES, "duplicate", "rejected", "replaces"])
    return counts.append_column("settings", pa.array(settings, TEXT)).append_column(
        "files", pa.array(files, TEXT)
    )


def _row(one: Import, is_undone: bool) -> dict[str, object]:
    counts = {name: one.records.get(name, 0) for name in _RESULTS}
    counts |= {name: one.rows.get(name, 0) for name in _TABLES}
    return (counts if one.is_done else {}) | {
        "id": one.id,
        "time": datetime.fromtimestamp(round(one.began_at), UTC),
        "state": "undone" if is_undone else "done" if one.is_done else "unfinished",
        "files": [{name: getattr(file, name) for name in _FILE.names} for file in one.files],
        "settings": one.settings,
        "overlaps": one.overlaps,
        "replaces": one.replaces,
    }
