"""One chaos run, and the comparison of its lake with that of an undisturbed run."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import duckdb

from stream_svc.model.tables import TABLES
from tests.chaos.cluster import Cluster, Replica, command
from tests.chaos.traffic import Traffic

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
    say(f"Sent {traffic.events:,} events, {traffic.repeats:,} repeats and {traffic.junk:,} junk.")

    source = ["--brokers", kafka.address, "--topic", topic, "--http", "127.0.0.1:0"]
    for target in (lake, folder / "undisturbed"):
        command("run", *source, "--lake", target, "--exit-when-idle", "1s")
    say(command("verify", "--lake", lake))
    rows = _equal_rows(minio.download(lake, folder / "disturbed"), folder / "undisturbed")
    assert (rows["events"], rows.get("rejects", 0)) == (traffic.events, traffic.junk)
    say(f"Every table equals the undisturbed run's: {rows}.")


def _plan(count, rng):
    """Each step, with how far into the sending of its events it strikes."""
    faults = [_MIX[number % len(_MIX)] for number in range(count)]
    rng.shuffle(faults)
    steps = []
    for start in range(0, count, _FAULTS_PER_UPKEEP):
        some = faults[start : start + _FAULTS_PER_UPKEEP]
        steps += [*some[: len(some) // 2], "upkeep", *some[len(some) // 2 :]]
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
                took = f"{time.monotonic() - began:.0f} s, {traffic.events:,} events so far"
                say(f"{number + 1}/{len(plan)} {step}: {took}")
    for sending in sendings:
        sending.result()
    cluster.wait_until_shared()
    return done


def _equal_rows(ours, theirs):
    """Compare plain globs, in every column, and return each table's count of rows."""
    counts = {}
    for table in TABLES:
        globs = [lake / table / "date=*" / "*.parquet" for lake in (ours, theirs)]
        if not any(any(lake.glob(f"{table}/*/*.parquet")) for lake in (ours, theirs)):
            continue
        for left, right in (globs, globs[::-1]):
            extra = duckdb.sql(f"FROM '{left}' EXCEPT ALL FROM '{right}'").to_arrow_table()
            assert not len(extra), f"{len(extra)} rows only in {left}: {extra[:3].to_pylist()}"
        [[counts[table]]] = duckdb.sql(f"SELECT count(*) FROM '{globs[0]}'").fetchall()
    return counts
