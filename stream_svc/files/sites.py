"""Reads the table of --icecube-sites."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stream_svc.errors import SettingsError


def sites_in(path: Path | None) -> dict[str, str]:
    """By resource name or domain, in lower case."""
    if path is None:
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
        return {name.lower(): site for name, site in _entries(table, "")}
    except OSError as error:
        raise SettingsError(f"--icecube-sites: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f'--icecube-sites: {path} must hold NAME = "SITE": {error}') from None


def _entries(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        if isinstance(value, dict):  # how TOML reads a domain with no quotes around it
            yield from _entries(value, f"{prefix}{name}.")
        elif isinstance(value, str):
            yield prefix + name, value
        else:
            raise ValueError(f"the site of {prefix}{name} is not text")
