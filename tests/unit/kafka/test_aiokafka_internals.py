import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import aiokafka
import pytest

import stream_svc
from stream_svc.kafka import aiokafka_internals

PACKAGE = Path(stream_svc.__file__).parent
INTERNALS = set(Path(aiokafka_internals.__file__).parent.glob("*.py"))
PUBLIC_MODULES = {"aiokafka", "aiokafka.errors", *(f"aiokafka.{n}" for n in aiokafka.__all__)}
PRIVATE_NAMES = {
    name
    for path in Path(aiokafka.__file__).parent.rglob("*.py")
    for name in re.findall(r"(?:self\.|def )(_[a-z]\w*)", path.read_text())
}


def internals_used_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        modules = []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module == "aiokafka":
            modules = [f"aiokafka.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules = [node.module]
        elif isinstance(node, ast.Attribute) and node.attr in PRIVATE_NAMES:
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            yield from [] if is_own else [node.attr]
        yield from (m for m in modules if m.startswith("aiokafka") and m not in PUBLIC_MODULES)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_one_package_uses_the_internals():
    used = {path: set(internals_used_in(path)) for path in PACKAGE.rglob("*.py")}
    assert {"_batch_ttl", "aiokafka.conn"} <= {
        name for path in INTERNALS for name in used.pop(path)
    }
    assert {path: names for path, names in used.items() if names} == {}


def test_all_that_it_uses_is_checked():
    checked = set(re.findall(r"\w+", str(aiokafka_internals._USED)))
    for path in INTERNALS:
        used = {name for name in internals_used_in(path) if name[0] == "_"}
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("aiokafka."):
                used |= {alias.name for alias in node.names if node.module not in PUBLIC_MODULES}
        assert used <= checked


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("del aiokafka.conn.create_conn", "create_conn"),
        ("del aiokafka.AIOKafkaClient._get_conn", "AIOKafkaClient._get_conn"),
        (
            "aiokafka.producer.message_accumulator.MessageAccumulator.__init__ = lambda self: None",
            "MessageAccumulator._batch_ttl",
        ),
    ],
)
def test_a_missing_internal_fails_the_import_and_names_both_versions(change, named):
    done = python(
        f"import aiokafka; aiokafka.__version__ = '9.9'; {change}; import stream_svc.client"
    )
    message = done.stderr.splitlines()[-1]
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (required,) = (one for one in project["dependencies"] if one.startswith("aiokafka"))
    assert "aiokafka 9.9 is installed" in message
    assert named in message
    assert f"pip install '{required}'" in message


def test_the_client_leaves_aiokafka_as_it_was():
    done = python(
        "from aiokafka.consumer import fetcher\n"
        "def look(): return [dict(vars(o)) for o in "
        "(fetcher, fetcher.FetchResult, fetcher.PartitionRecords)]\n"
        "before = look()\n"
        "import stream_svc.client\n"
        "assert look() == before"
    )
    assert done.returncode == 0, done.stderr
