"""The full simulation: python -m tests.simulation"""

import argparse
import sys
from collections import Counter
from contextlib import nullcontext

from tests.simulation.safeguards import WITHOUT
from tests.simulation.schedule import run_schedule
from tests.simulation.world import FAULTS

parser = argparse.ArgumentParser(prog="python -m tests.simulation")
parser.add_argument("--schedules", type=int, default=10_000)
parser.add_argument("--first-seed", type=int, default=0)
parser.add_argument("--without", choices=WITHOUT, help="a safeguard to take out")
parser.add_argument(
    "--every-call", action="store_true", help="instead, each fault at each call of one schedule"
)
options = parser.parse_args()

first = options.first_seed
schedules = [(seed, None) for seed in range(first, first + options.schedules)]
if options.every_call:
    calls = run_schedule(first, forced=(-1, None)).tally["calls"]
    schedules = [(first, (call, fault)) for call in range(calls) for fault in FAULTS]

tally, failed = Counter(), 0
with WITHOUT.get(options.without, nullcontext)():
    for number, (seed, forced) in enumerate(schedules, 1):
        world = run_schedule(seed, forced)
        tally += world.tally
        if world.violations:
            failed += 1
            print(f"seed {seed} {forced or ''}: {world.violations[0][:300]}", flush=True)
        if number % 500 == 0:
            print(f"{number:,} run, {failed:,} failed", flush=True)
print(", ".join(f"{count:,} {what}" for what, count in sorted(tally.items())))
print(f"{failed:,} of {len(schedules):,} schedules failed.")
sys.exit(1 if failed else 0)
