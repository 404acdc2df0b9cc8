"""Catching up on a backlog, beside another checkout.

python -m bench.against_release --release DIR [--events N] [--runs N]
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

from bench import workload
from bench.beside import add_release, checkouts, from_checkout, records_of
from bench.measuring import RATES, Cost, measure_command, median_of, print_table
from bench.service import catch_up_command, check_applied_in_order
from tests.testbed.servers import Kafka


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_release(parser)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options, costs = parser.parse_args(), defaultdict[str, list[Cost]](list)
    records = list(records_of(islice(workload.arrivals(), options.events)))
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        topic, lake = kafka.create_topic(workload.PARTITIONS), Path(scratch, "lake")
        workload.fill(kafka.address, topic, records)
        command = catch_up_command(kafka.address, topic, lake)
        for _ in range(options.runs):
            for name, checkout in checkouts(options).items():
                arguments = command[command.index("run") :]
                costs[name].append(measure_command(from_checkout(checkout, *arguments)))
                print(f"{name}: {costs[name][-1]}", flush=True)
                check_applied_in_order(lake, len(set(records)))
                shutil.rmtree(lake)
    rows = ([name, *median_of(some).rates(options.events)] for name, some in costs.items())
    print_table(["Checkout", *RATES], rows)


if __name__ == "__main__":
    main()
