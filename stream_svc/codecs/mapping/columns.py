"""Checks a mapping's columns, and writes each row as the JSON event that it stands for.

Any JSON would be read correctly. Giving each field its own type lets the fast reader take it.
"""

import difflib
import re
from collections.abc import Iterator

from stream_svc.model.event import FIELDS, RECORD_FIELDS, SNAPSHOT_TIMES, FieldType

_WHOLE = r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)"
_PLAIN = rf"VARCHAR|{_WHOLE}|ENUM\(.*\)"
_NUMBER_OR_TEXT = rf"{_PLAIN}|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)"
_ZONED = "TIMESTAMP WITH TIME ZONE"
_USUAL_NAMES = {"user": "owner", "memory": "memory_bytes", "cores": "cpu", "status": "state"}


def faults(types: dict[str, str]) -> Iterator[str]:
    """`types` is by the column's name. Each fault is the rest of a sentence about the mapping."""
    names = [name.strip().lower() for name in types]
    for options in (["time"], ["job_id"], ["event", "state"]):
        if not set(options) & set(names):
            yield (
                f"has no column {' or '.join(options)}, which is required: name one with AS. "
                f"Its columns are {', '.join(types)}"
            )
    for name in names:
        if re.search(r"[()']", name):
            yield f"has a column with no name, {name}: name it with AS"
        elif (twin := re.fullmatch(r"(.+)[_:]1", name)) and twin[1] in fields_of(
            types
        ).keys() & names:
            yield f"has two columns named {twin[1]}"  # DuckDB has numbered the second


def fields_of(types: dict[str, str]) -> dict[str, FieldType]:
    """The times of a snapshot are fields only beside `state`."""
    return RECORD_FIELDS if "state" in map(str.lower, types) else FIELDS


def labels_of(types: dict[str, str]) -> list[str]:
    return [name for name in types if name.strip().lower() not in fields_of(types)]


def doubts(types: dict[str, str]) -> Iterator[str]:
    """A field's name that is misspelt makes a label, and the field stays unknown."""
    unused = [name for name in fields_of(types) if name not in map(str.lower, types)]
    for name in labels_of(types):
        if name.lower() in SNAPSHOT_TIMES:
            yield (
                f"the mapping's column {name} becomes a label, and gives no time or hours: it "
                "counts only in a snapshot, which has state in place of event"
            )
        usual = _USUAL_NAMES.get(name.lower(), name.lower())
        for near in difflib.get_close_matches(usual, unused, n=1, cutoff=0.85):
            yield f"the mapping's column {name} is no field, and becomes a label: is it {near}?"


def as_json(types: dict[str, str]) -> str:
    """An expression over the columns."""
    fields = fields_of(types)
    members = {
        name: _member(name, type_, fields.get(name.lower())) for name, type_ in types.items()
    }
    # With `kind`, a row may be a declaration or a pool snapshot, which have fields of their own.
    if "kind" not in map(str.lower, types):
        plain = [name for name in labels_of(types) if re.fullmatch(_PLAIN, types[name])]
        if labels := {name: f"nullif({members.pop(name)}::VARCHAR, '')" for name in plain}:
            own = next((name for name in members if name.lower() == "labels"), "labels")
            given = f"coalesce(to_json({members.get(own, 'NULL')}), '{{}}')"
            members[own] = f"json_merge_patch('{{}}', {_object(labels)}, {given})"
    return _object(members)


def _object(members: dict[str, str]) -> str:
    pairs = (f"{_quoted(name)} := {expression}" for name, expression in members.items())
    return f"to_json(struct_pack({', '.join(pairs)}))"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _member(name: str, type_: str, field: FieldType | None) -> str:
    column = _quoted(name)
    number = f"try_cast({column}{'::VARCHAR' * (type_ != 'DOUBLE')} AS DOUBLE)"
    match field:
        case FieldType.TEXT if re.fullmatch(_PLAIN, type_):
            return f"{column}::VARCHAR"
        case FieldType.TIME if type_ == _ZONED:  # a smaller number would be taken for milliseconds
            typed = f"CASE WHEN epoch_us({column}) >= 1e14 THEN epoch_us({column}) END"
        case FieldType.DOUBLE if type_ == "INTERVAL" and "seconds" in name.lower():
            return f"epoch({column})"
        case FieldType.DOUBLE if type_ in ("VARCHAR", "FLOAT"):
            typed = f"CASE WHEN isfinite({number}) THEN {number} END"
        case FieldType.LONG | FieldType.INT if re.fullmatch(_NUMBER_OR_TEXT, type_):
            typed = f"CASE WHEN abs({number}) < 1e15 AND {number} % 1 = 0 THEN {number}::BIGINT END"
        case FieldType.TEXT_LIST | FieldType.TEXT_MAP | FieldType.DOUBLE_MAP if type_ == "VARCHAR":
            typed = f"CASE WHEN {column}[1] IN ('[', '{{') THEN try_cast({column} AS JSON) END"
        case _:
            return column
    return f"coalesce(to_json({typed}), to_json({column}))"
