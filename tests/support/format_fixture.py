"""Makes the fixture of a stored format: python -m tests.support.format_fixture tests/data/format-N

It runs the release that is in the working directory, or in the folder of a second argument.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import COMMAND
from tests.support.events import T0, json_lines, produce, simulated
from tests.testbed.process import free_port, wait_until
from tests.testbed.servers import Kafka

EVENT_COUNT, APPLIED, STORED = 260, 130, 150


def write_lake(kafka, topic, events, lake, release):
    """The first STORED events, by `ingest` and by a Kafka stream that holds the last of them."""

    def run(*arguments, **options):
        subprocess.run([*COMMAND, *arguments], cwd=release, check=True, **options)

    for some in (events[:APPLIED], events[APPLIED:STORED]):
        run("ingest", "-", "--lake", lake, "--lost-after", "5000w", input=json_lines(some))
    live = [one | {"cluster": "live"} for one in events]
    address = f"127.0.0.1:{free_port()}"
    service = ["run", "--brokers", kafka.address, "--topic", topic, "--lake", lake]
    service += ["--http", address]
    produce(kafka, topic, live[:APPLIED], timestamp=T0 * 1000)
    run(*service, "--exit-when-idle", "0.2s")
    produce(kafka, topic, live[APPLIED:STORED], timestamp=T0 * 1000)
    holding = ["--reorder-window", "1h", "--dedup-window", "2h", "--flush-interval", "0.5s"]
    with subprocess.Popen([*COMMAND, *service, *holding], cwd=release) as child:
        try:
            wait_until(lambda: _records_read(lake) == STORED, "the held events' commit")
        finally:
            child.terminate()


def correct_lake(events, lake, release):
    """Import a sample for a job that the stopped stream has running, so an amendment waits."""
    held = {one["job_id"] for one in events[APPLIED:STORED]}
    ending = {one["job_id"] for one in events[STORED:] if one["event"] == "succeeded"}
    last = {one["job_id"]: one for one in events[:APPLIED]}
    running = next(
        one for id_, one in last.items() if id_ in ending - held and one["event"] == "running"
    )
    sample = {"cluster": "live", "job_id": running["job_id"], "time": running["time"] + 1}
    sample |= {"event": "usage", "memory_used_bytes": 2**40}
    for arguments in (["compact", "--older-than", "0s"], ["ingest", "-"], ["repair"]):
        whole = [*COMMAND, *arguments, "--lake", lake]
        subprocess.run(whole, cwd=release, check=True, input=json_lines([sample]))
    return [sample]


def _records_read(lake):
    newest = max(Path(lake).glob("_meta/kafka-*/commits/*.json"))
    return json.loads(newest.read_bytes())["records"]["read"]


def main(folder, release="."):
    fixture = Path(folder).absolute()
    fixture.mkdir()
    sizes = {"gpu_type": "a100", "billing_units": 2.5}
    events = [one | sizes if one["event"] == "submitted" else one for one in simulated(EVENT_COUNT)]
    (fixture / "events.jsonl").write_bytes(json_lines(events))
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        write_lake(kafka, kafka.create_topic(name=fixture.name), events, fixture / "lake", release)
    imported = correct_lake(events, fixture / "lake", release)
    (fixture / "corrections.jsonl").write_bytes(json_lines(imported))


if __name__ == "__main__":
    main(*sys.argv[1:])
