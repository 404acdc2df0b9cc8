"""A command's peak memory: python -m tests.support.peaks ARGUMENT... prints it last."""

import os
import resource
import subprocess
import sys
from pathlib import Path

_MOST_BYTES = 4 * 2**30


def peak_mib(*arguments):
    """Run the command, which must succeed. Returns its peak resident memory and its output."""
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
        cwd=Path(__file__).parents[2],
    )
    assert done.returncode == 0, done.stdout
    output, _, peak = done.stdout.rstrip().rpartition("\n")
    return int(peak), output


def _exit_with_the_peak(status=0, exit_now=os._exit):
    """getrusage would count the peak of the process that started this one."""
    kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"\n{int(kib) // 1024}", flush=True)
    exit_now(status)


if __name__ == "__main__":
    from stream_svc.cli.main import main

    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    os._exit = sys.exit = _exit_with_the_peak
    main()
