"""Small inputs of the kinds that accounting tools are known to misread.

Each folder of tests/data/faults is a case. Its `case.json` has the arguments of each `ingest` call,
a query, and the right answer. `report` links to where another tool's users met the fault.
"""

import asyncio
import json
from itertools import takewhile
from pathlib import Path

import pytest

from stream_svc import open_lake
from tests.support.scheduler_files import import_files

FOLDERS = sorted((Path(__file__).parents[1] / "data" / "faults").iterdir())


def ingest(lake, folder, arguments):
    """The files come first, and then flags that each have a value."""
    files = list(takewhile(lambda word: not word.startswith("--"), arguments))
    flags = arguments[len(files) :]
    names = (flag.removeprefix("--").replace("-", "_") for flag in flags[::2])
    settings = dict(zip(names, flags[1::2], strict=True))
    asyncio.run(import_files(lake, *(folder / name for name in files), **settings))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_answer_is_right(folder, lake):
    case = json.loads((folder / "case.json").read_text())
    for arguments in case["ingest"]:
        ingest(lake, folder, arguments)
    with open_lake(lake) as connection:
        names = [column[0] for column in connection.execute(case["sql"]).description]
        rows = [dict(zip(names, row, strict=True)) for row in connection.fetchall()]
    assert rows == [pytest.approx(row) for row in case["want"]], case["about"]
