import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
from stream_svc.logs import configure_logs, log
configure_logs("info", "json")
log.warning("first")
print("still working")
"""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_log_on_a_full_disk_does_not_end_the_program():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=full)
    assert done.stdout == b"still working\n"
