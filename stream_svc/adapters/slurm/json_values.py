"""Values in Slurm's JSON, whose shapes differ by release. A value of another shape is unknown."""

from typing import Any

from stream_svc.adapters.kit.text import as_text
from stream_svc.adapters.slurm.values import NO_VALUE


def at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def number(value: Any) -> int | None:
    """Plain until 23.02; then often an object that says whether it is set."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        value = int(value)
    is_number = isinstance(value, int | float) and 0 <= value < 2**62
    return int(value) if is_number and value not in (NO_VALUE, NO_VALUE + 1) else None


def text(value: Any) -> str | None:
    if not isinstance(value, str):
        return None if (found := number(value)) is None else str(found)
    if value.isascii():
        return value.strip()
    try:  # bytes that were not UTF-8 were read as surrogates
        return as_text(value.encode(errors="surrogateescape")).strip()
    except UnicodeEncodeError:
        return value.encode(errors="replace").decode()


def words(value: Any) -> list[str]:
    """One word until 23.02; then a list of a state and its flags."""
    return [word.upper() for item in listed(value) or [value] if (word := text(item))]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def display_id(
    job_id: str | None, array: tuple[str | None, str | None], het: tuple[str | None, str | None]
) -> str | None:
    """As sacct shows it. Each pair is the leader's id, and this job's place."""
    for (leader, place), mark in ((array, "_"), (het, "+")):
        if leader and leader != "0" and place and place != str(NO_VALUE):
            return f"{leader}{mark}{place if place.isdecimal() else f'[{place}]'}"
    return job_id
