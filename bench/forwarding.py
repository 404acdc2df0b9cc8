"""Forwarding a backlog to real Kafka: a whole file, a growing one, and a topic.

python -m bench.forwarding [--events N]
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

from bench.measuring import RATES, measure, print_table
from bench.workload import PARTITIONS, START_MICROS
from stream_svc.demo.simulator import simulate
from tests.testbed.servers import Kafka


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    count = parser.parse_args().events
    with tempfile.TemporaryDirectory() as name, Kafka(folder := Path(name)) as kafka:
        with (log := folder / "events.jsonl").open("w") as file:
            for event in itertools.islice(simulate(1, START_MICROS, jobs_per_hour=4000), count):
                print(json.dumps(event), file=file)
        sources = {
            "whole-file": [str(log)],
            "growing-file": [str(log), "--position-file", str(folder / "file.json")],
            "topic": ["kafka:///whole-file", "--position-file", str(folder / "topic.json")],
        }
        table = []
        for topic, source in sources.items():
            where = ["--brokers", kafka.address, "--topic", kafka.create_topic(PARTITIONS, topic)]
            cost = measure(["stream_svc", "forward", *source, *where])
            if (sent := sum(kafka.end_offsets(topic))) != count:
                raise SystemExit(f"{topic}: {sent} of {count} events arrived")
            table.append([topic, *cost.rates(count)])
    print_table(["Events from", *RATES], table)


if __name__ == "__main__":
    main()
