"""A one-node Slurm cluster with accounting, and jobs that take every path through it."""

import shutil
import subprocess
import time
from pathlib import Path

from tests.testbed.process import Process

_ACCOUNTING = """DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
"""
_AS_ALICE = ("setpriv", "--reuid=alice", "--regid=alice", "--clear-groups")


def call(*command, check=True):
    done = subprocess.run(["in_cluster", *command], capture_output=True, text=True, check=False)
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def wait_until(condition, what):
    """Slowly, because each look runs a command."""
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, f"waited too long for {what}"
        time.sleep(0.5)


class Cluster:
    def __init__(self, work, plugin, brokers):
        self._work, etc = work, work / "etc"
        self.version = call("slurmd", "-V").split()[-1]
        self.has_start_records = plugin == "kafka" and self.version >= "25.05"
        shutil.copy(Path(__file__).with_name("slurm.conf"), etc)
        lines = [f"JobCompType=jobcomp/{plugin}", "JobCompLoc=/srv/jobcomp.txt"]
        if plugin == "kafka":
            starts = ",enable_job_start,topic_job_start=starts" * self.has_start_records
            lines[1:] = ["JobCompLoc=/srv/etc/rdkafka.conf", f"JobCompParams=topic=ends{starts}"]
            (etc / "rdkafka.conf").write_text(f"bootstrap.servers={brokers}\n")
        # Nothing here uses cgroups, but slurmd looks for them unless a plugin is named.
        unused = "disabled" if self.version >= "24.05" else "cgroup/v1"
        (etc / "cgroup.conf").write_text(f"CgroupPlugin={unused}\n")
        with (etc / "slurm.conf").open("a") as config:
            config.write("\n".join([*lines, ""]))
        (etc / "slurmdbd.conf").write_text(_ACCOUNTING)
        (etc / "slurmdbd.conf").chmod(0o600)

    def start(self):
        """The daemons end with the namespace."""
        call("mungekey", "--create", "--keyfile=/run/munge/key")
        files = (f"--{name}-file=/run/munge/{name}" for name in ("key", "seed", "pid"))
        self._daemon("munged", "-F", *files)
        database = ("--no-defaults", "--user=mysql", "--datadir=/srv/database")
        call("mariadb-install-db", *database, "--skip-test-db")
        socket = ("--skip-networking", "--socket=/run/mysqld/mysqld.sock")
        tuning = ("--innodb-flush-log-at-trx-commit=0", "--loose-innodb-snapshot-isolation=OFF")
        self._daemon("mariadbd", *database, *socket, *tuning)
        wait_until(lambda: "alive" in call("mariadb-admin", "ping", check=False), "MariaDB")
        self._daemon("slurmdbd", "-D", before=("env", "LD_LIBRARY_PATH=/opt/libmariadb"))
        wait_until(
            lambda: "Cluster" in call("sacctmgr", "list", "cluster", check=False), "slurmdbd"
        )
        for entity in ("cluster example", "account physics", "user alice account=physics"):
            call("sacctmgr", "--immediate", "add", *entity.split())
        self._daemon("slurmctld", "-D")
        self._daemon("slurmd", "-D")
        wait_until(lambda: "idle" in call("sinfo", check=False), "the node")

    def run_jobs(self, pause, midway):
        """`pause` lasts some polls. `midway` is called while jobs are in every state."""
        twice = _submit("requeued twice", "[ $SLURM_RESTART_COUNT = 2 ] || sleep 600")
        dropped = _submit("requeued, held, cancelled", "sleep 600")
        paused = _submit("suspended", "while [ ! -e go ]; do sleep 1; done", "-c2")
        stopped = _submit("cancelled | while=running", "sleep 600", "--mem=1G")
        held = _submit("held", "srun sleep 5", "--hold")
        later = _submit("cancelled array", "true", "--array=2-5%1", "--begin=now+1hour")
        _submit("array", "sleep 2; exit $SLURM_ARRAY_TASK_ID", "--array=0-2%1")
        _submit("exit 255", "exit 255")
        _submit("signal", "kill -9 $$")
        parts = _submit("two parts", "true", "--begin=now+1hour", "-n1", ":", "-n2")
        for job in (twice, dropped, paused, stopped):
            _wait_for(job, "RUNNING")
        pause()
        call("scontrol", "suspend", paused)
        call("scontrol", "requeue", twice)
        call("scontrol", "requeuehold", dropped)
        pause()
        midway()
        call("scontrol", "resume", paused)
        call("scontrol", "release", held)
        call("scancel", stopped, later, parts)
        _wait_for(twice, "RUNNING")
        call("scontrol", "requeue", twice)
        pause()
        (self._work / "tmp" / "go").touch()
        call("scancel", dropped)
        _wait_for_none()

        unlucky = _submit("preempted, node failed", "[ $SLURM_RESTART_COUNT = 2 ] || sleep 600")
        _wait_for(unlucky, "RUNNING")
        pause()
        _wait_for(_submit("urgent", "sleep 1", "--partition=urgent", "-c32"), "COMPLETED")
        _wait_for(unlucky, "RUNNING")
        pause()
        call("scontrol", "update", "node=node01", "state=down", "reason=test")
        pause()
        call("scontrol", "update", "node=node01", "state=resume")
        _wait_for_none()

    def _daemon(self, name, *arguments, before=()):
        Process(["in_cluster", *before, name, *arguments], self._work / f"{name}.log").start()


def _submit(name, script, *options):
    common = ("--parsable", "--chdir=/srv/tmp", "--export=NIL", f"--job-name={name}")
    script = f"export PATH=/usr/bin:/bin SLURM_EXPORT_ENV=ALL; {script}"
    return call(*_AS_ALICE, "sbatch", *common, *options, f"--wrap={script}")


def _wait_for(job, state):
    query = ("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")
    wait_until(lambda: call(*query) == state, f"job {job} to be {state}")


def _wait_for_none():
    wait_until(lambda: not call("squeue", "--noheader"), "an empty queue")
