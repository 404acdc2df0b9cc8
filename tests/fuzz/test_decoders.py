"""Whatever the input, only rows and rejects come out. FUZZ_CASES=20000 makes it a long run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = int(os.environ.get("FUZZ_CASES", "200"))
# Arrow's own allocator and OpenBLAS's threads reserve memory that they never touch.
_FRUGAL = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.timeout(240 + CASES)
@pytest.mark.parametrize("kind", ["records", "files", "all-bombs" if CASES > 200 else "bombs"])
def test_only_rows_and_rejects_come_out_within_the_caps(kind):
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.capped", kind, "0", str(max(CASES, 100))],
        cwd=Path(__file__).parents[2],
        env=os.environ | _FRUGAL,
        capture_output=True,
        text=True,
    )
    last_line = done.stdout.rstrip().rpartition("\n")[2]
    assert done.returncode == 0, f"at {last_line}:\n{done.stderr[-3000:]}"
    print(kind, last_line)
    totals = {name: int(count) for name, count in (pair.split("=") for pair in last_line.split())}
    assert min(totals["rows"], totals["rejects"]) >= totals["cases"] > 10
