"""The replicas, and each thing that is done to them or to their servers."""

import re
import signal
import subprocess
import time

from tests.chaos.traffic import FIRST_KEYED_DATE, PATIENCE_SECONDS
from tests.support.commands import COMMAND, Service
from tests.testbed.process import wait_until


def command(*arguments):
    """Run it to its end, however long that takes, and return what it printed."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Patient:
    """For a Process on a busy machine."""

    def wait_for(self, condition, what, timeout=PATIENCE_SECONDS):
        return super().wait_for(condition, what, timeout)


class Replica(Patient, Service):
    fenced = 0
    """How often, in the lives that have ended."""

    def is_ready(self):
        """Enough for the next fault. It may still be waiting for its partitions."""
        return "started" in self.log

    def start(self):
        """Like a supervisor, try again if a server was too slow for the first contact."""
        for _ in range(2):
            try:
                return super().start()
            except AssertionError:
                if "Error: cannot" not in self.log:
                    raise
        return super().start()

    def owned(self):
        time.sleep(0.2)  # scraping without a rest would starve it
        return self.get("/metrics")[1].count("\nstream_svc_lag_records{")

    def end(self, how):
        assert self.child.poll() is None, self.log
        self.child.send_signal(how)
        assert self.child.wait(PATIENCE_SECONDS) == (0 if how == signal.SIGTERM else -how), self.log
        assert "Traceback" not in self.log and "halted" not in self.log, self.log
        self.fenced += self.log.count("fenced; dropping")


class Cluster:
    FAULTS = ("kill", "freeze", "rolling_restart", "broker_restart", "store_outage", "abort")

    def __init__(self, kafka, minio, lake, replicas, partitions, traffic, rng):
        self._kafka, self._minio, self._lake, self._traffic = kafka, minio, lake, traffic
        self._replicas, self._partitions, self._rng = replicas, partitions, rng

    def wait_until_shared(self, among=None):
        """Each partition's gauges are then on one replica, and have left the others."""
        replicas = among or self._replicas

        def is_shared():
            assert all(one.child.poll() is None for one in replicas), [r.log for r in replicas]
            owned = [one.owned() for one in replicas if one.get("/readyz")[0] == 200]
            return len(owned) == len(replicas) and all(owned) and sum(owned) == self._partitions

        wait_until(lambda: time.sleep(0.2) or is_shared(), "a rebalance", PATIENCE_SECONDS)

    def kill(self):
        victim = self._rng.choice(self._replicas)
        victim.wait_for(victim.owned, "a partition to die with")
        victim.end(signal.SIGKILL)
        victim.start()

    def freeze(self):
        """For longer than the session timeout: it wakes when the others have its partitions."""
        victim, *others = self._rng.sample(self._replicas, len(self._replicas))
        victim.wait_for(victim.owned, "a partition to freeze with")
        victim.child.send_signal(signal.SIGSTOP)
        self.wait_until_shared(among=others)
        victim.child.send_signal(signal.SIGCONT)

    def rolling_restart(self):
        for replica in self._replicas:
            replica.end(signal.SIGTERM)
            replica.start()

    def broker_restart(self):
        self._kafka.kill()
        self._kafka.start()

    def store_outage(self):
        self._minio.kill()
        witness = self._rng.choice(self._replicas)
        witness.wait_for(lambda: "the lake" in witness.get("/readyz")[1], "it to be not ready")
        self._minio.start()

    def abort(self):
        self._traffic.abort_a_transaction()

    def upkeep(self):
        """Kill a compaction after its first merge, run another, and verify beside that."""
        compact = ["compact", "--older-than", "0s"]
        self._kill_after_rewrites(1, *compact)
        self._beside_a_verify(*compact)

    def correction(self):
        """Kill a repair once it has committed and `maintain` further on, and then run that."""
        maintain = ["maintain", "--older-than", "0s", "--publish-wait", PATIENCE_SECONDS]
        self._kill_after_rewrites(1, "repair")
        self._kill_after_rewrites(self._rng.randint(1, 3), *maintain)
        self._beside_a_verify(*maintain)

    def _kill_after_rewrites(self, count, *arguments):
        due = self._rewrites() + count
        with self._started(*arguments) as doomed:
            while doomed.poll() is None and self._rewrites() < due:
                time.sleep(0.01)
            time.sleep(self._rng.uniform(0, 0.1))
            doomed.kill()
            output, _ = doomed.communicate()
        assert doomed.returncode in (0, -signal.SIGKILL) or _is_of_unkeyed_jobs(output), output

    def _beside_a_verify(self, *arguments):
        """Of the keyed jobs alone, since the others are wrong again at once."""
        patience = ["--publish-wait", PATIENCE_SECONDS]
        with self._started(*arguments) as other:
            command("verify", "--lake", self._lake, "--first-date", FIRST_KEYED_DATE, *patience)
            output, _ = other.communicate()
        assert other.returncode == 0 or _is_of_unkeyed_jobs(output), output

    def _started(self, *arguments):
        whole = [*COMMAND, *map(str, arguments), "--lake", self._lake]
        return subprocess.Popen(whole, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def _rewrites(self):
        """As MinIO has them on its disk, which is quick enough to catch one halfway."""
        folder = self._minio.log_path.parent / "data" / self._lake.removeprefix("s3://")
        return len(list(folder.glob("_meta/rewrites/*.json")))


def _is_of_unkeyed_jobs(output):
    """Whether `maintain` found only that such jobs have ended twice since its own repair."""
    dates = re.findall(r"^ended twice: (\S+) has ", output, re.MULTILINE)
    problems = re.search(r"^Error: (\d+) problems? in \S+$", output, re.MULTILINE)
    return bool(problems) and int(problems[1]) == len(dates) and max(dates) < FIRST_KEYED_DATE
