"""One chaos run, and the comparison of its lake with the oracle."""

import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from stream_svc.lake import format as fmt
from tests.chaos.cluster import Cluster, Replica, command
from tests.chaos.traffic import FIRST_KEYED_DATE, Traffic
from tests.support.oracle import Oracle
from tests.support.rows import JOB_TABLES, SOURCE, lake_rows

# Each kind comes once among the first six.
_MIX = [*Cluster.FAULTS, *["kill", "freeze", "abort"] * 4, "kill", "store_outage"]
_FAULTS_PER_UPKEEP = 25
_SENDING_SECONDS = 3


@dataclass(frozen=True)
class Size:
    replicas: int = 3
    partitions: int = 12
    events: int = 1_000_000
    faults: int = 100
    flush_seconds: int = 4
    seed: int = 1


def chaos_run(kafka, minio, folder, size, say=print, is_enough=lambda: False):
    topic, lake = kafka.create_topic(size.partitions), minio.new_lake()
    traffic = Traffic(kafka, topic, size.seed)
    flags = ["--flush-interval", size.flush_seconds]
    replicas = [Replica(kafka, topic, lake, folder, *flags) for _ in range(size.replicas)]
    with ExitStack() as stack:
        for replica in replicas:
            stack.enter_context(replica)
        rng = random.Random(size.seed)
        cluster = Cluster(kafka, minio, lake, replicas, size.partitions, traffic, rng)
        faults = _disturb(cluster, traffic, _plan(size.faults, rng), size, say, is_enough)
        for replica in replicas:
            replica.end(signal.SIGTERM)
    say(f"Faults: {dict(faults)}. Writers fenced: {sum(one.fenced for one in replicas)}.")
    say(
        f"Sent {len(traffic.sent):,} events, {traffic.repeats:,} repeats and {traffic.junk:,} junk."
    )

    source = ["--brokers", kafka.address, "--topic", topic, "--http", "127.0.0.1:0"]
    command("run", *source, "--lake", lake, "--exit-when-idle", "1s")
    say(command("repair", "--lake", lake))
    say(command("verify", "--lake", lake))
    copy = minio.download(lake, folder / "lake")
    assert max(_corrected_dates(copy)) < FIRST_KEYED_DATE, "a repair has hidden a replica's fault"
    say(f"Every table equals the oracle's: {_check_rows(copy, traffic)}.")


def _plan(count, rng):
    """Each step, with how far into the sending of its events it strikes."""
    faults = [_MIX[number % len(_MIX)] for number in range(count)]
    rng.shuffle(faults)
    steps = []
    for start in range(0, count, _FAULTS_PER_UPKEEP):
        some = faults[start : start + _FAULTS_PER_UPKEEP]
        third = len(some) // 3
        steps += [
            *some[:third],
            "upkeep",
            *some[third : 2 * third],
            "correction",
            *some[2 * third :],
        ]
    return [(step, rng.uniform(0.2, 0.9) * _SENDING_SECONDS) for step in steps]


def _disturb(cluster, traffic, plan, size, say, is_enough):
    """A fault does not wait for the replicas to recover from the one before."""
    done, sendings = Counter(), []
    with ThreadPoolExecutor(1) as sender:
        for number, (step, delay) in enumerate(plan):
            began, share = time.monotonic(), (size.events + number) // len(plan)
            sendings.append(
                sender.submit(traffic.send, share, 0 if is_enough() else _SENDING_SECONDS)
            )
            if not is_enough():
                time.sleep(delay)
                getattr(cluster, step)()
                done[step] += 1
                took = f"{time.monotonic() - began:.0f} s, {len(traffic.sent):,} events so far"
                say(f"{number + 1}/{len(plan)} {step}: {took}")
    for sending in sendings:
        sending.result()
    cluster.wait_until_shared()
    return done


def _check_rows(lake, traffic):
    """Compare plain globs, in every column, and return each table's count of rows."""
    oracle, counts = Oracle.of_one_arrival(traffic.sent), {}
    for table in JOB_TABLES:
        ours = Counter(map(_hashable, lake_rows(lake, table, SOURCE)))
        due = Counter(map(_hashable, oracle.tables[table]))
        extra, lacking = list(ours - due), list(due - ours)
        assert not extra and not lacking, (table, len(extra), extra[:2], len(lacking), lacking[:2])
        counts[table] = ours.total()
    rejects = [(r["source_partition"], r["source_offset"]) for r in lake_rows(lake, "rejects")]
    assert len(rejects) == len(set(rejects)) == traffic.junk
    sql = "SELECT cluster, job_id, state FROM open_jobs"
    found = json.loads(command("query", sql, "--lake", lake, "--output", "json"))
    due = [(job.ids["cluster"], job.ids["job_id"], job.state) for job in oracle.open_jobs()]
    assert sorted(tuple(row.values()) for row in found) == sorted(due)
    return counts | {"rejects": len(rejects), "open_jobs": len(found)}


def _hashable(value):
    if isinstance(value, dict):
        return tuple(sorted((name, _hashable(one)) for name, one in value.items()))
    return tuple(value) if isinstance(value, list) else value


def _corrected_dates(lake):
    intents = lake.glob("_meta/compaction/*/date=*/*.json")
    return {fmt.date_of(str(p)) for p in intents if json.loads(p.read_bytes())["correction"]}
