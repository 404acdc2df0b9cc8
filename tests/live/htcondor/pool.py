"""Drives the pool that `run` has prepared: jobs that end in every way, and what it says of them."""

import shutil
import subprocess
import time

from tests.testbed.process import wait_until

SECRET = "s3cr3t"
"""In every job's arguments and environment."""

_JOB = '#!/bin/sh\nsleep "$1"\n[ "$2" = signal ] && kill -9 $$\nexit "$2"\n'
_DAG = "JOB first node.sub\nJOB skipped node.sub NOOP\nJOB last node.sub\n"
_DAG += "PARENT first CHILD skipped\nPARENT skipped CHILD last\nSCRIPT POST last /bin/true\n"


def tool(*arguments, user=None, text=""):
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    prefix = [*as_user, "env", "-C", f"/srv/{user}"] if user else []
    command = ["in_pool", *prefix, *map(str, arguments)]
    return subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def until(condition, what):
    """Each check starts a process, so they are spaced."""
    wait_until(lambda: condition() or time.sleep(1), what, timeout=600)


class Pool:
    def __init__(self, work):
        self._work = work
        self.event_log = work / "condor/log/EventLog"
        (work / "job.sh").write_text(_JOB)
        (work / "job.sh").chmod(0o755)
        (work / "jobs.log").touch()
        (work / "jobs.log").chmod(0o666)
        tool("condor_master")
        until(self._is_up, "the pool")

    def start_early_jobs(self):
        """Those that are there before any forwarder."""
        self._running = self._submit("alice", 600, 0, "request_cpus = 2", "request_gpus = 1")
        self._held = self._submit("bob", 2, 0, "hold = true")
        self._wait_for_start(self._running)

    def run_the_rest(self, midway=lambda: None):
        held, vacated = self._submit("bob", 40, 0), self._submit("alice", 40, 0)
        suspended = self._submit("alice", 45, 0, "accounting_group = physics")
        idle = self._submit("bob", 1, 0, "request_cpus = 64")
        unreadable = self._submit("bob", 1, 0, "transfer_input_files = gone", *_TRANSFER)
        held_at_exit = self._submit("bob", 2, 3, "on_exit_hold = ExitCode != 0")
        self._submit("bob", 600, 0, "periodic_remove = time() - JobCurrentStartDate > 6")
        for job in (held, vacated, suspended):
            self._wait_for_start(job)
        time.sleep(4)  # so that these runs have a length
        tool("condor_hold", held)
        tool("condor_vacate_job", vacated)
        tool("condor_suspend", suspended)
        self._wait_for(suspended, "JobStatus == 7")
        self._capture_the_queue()
        self._submit("alice", 3, 0, "request_memory = 1500", '+IceProdTaskName = "a b"', count=3)
        self._submit("alice", 0, 0, "request_memory = max({300, 2 * 256})", "batch_name = quick")
        self._submit("bob", 2, 42, *_TRANSFER)
        self._submit("bob", 2, "signal")
        self._submit("bob", 2, 1, "max_retries = 2")
        self._submit("alice", 2, 0, "universe = local")
        self._submit("alice", 1, 0, "max_materialize = 1", count=2)
        self._submit_dag()
        midway()
        for job in (unreadable, held_at_exit):
            self._wait_for(job, "JobStatus == 5")
        time.sleep(4)  # the same for the holds and the suspension
        tool("condor_continue", suspended)
        tool("condor_release", held, self._held)
        tool("condor_rm", self._running, idle, unreadable, held_at_exit)
        until(lambda: not tool("condor_q", "-allusers", "-af", "ClusterId"), "an empty queue")
        self._capture("condor_history.json", "condor_history", "-json")
        self._capture("condor_history.jsonl", "condor_history", "-jsonl")
        for path in (self.event_log, self._work / "jobs.log", self._work / "condor/spool/history"):
            shutil.copy2(path, self._work / "captures")

    def _is_up(self):
        slots = subprocess.run(["condor_status", "-af", "Name"], capture_output=True).stdout
        return b"slot1" in slots and not subprocess.run("condor_q", capture_output=True).returncode

    def _submit(self, user, seconds, ending, *lines, count=1):
        text = _description(seconds, ending, *lines, count=count)
        return tool("condor_submit", "-terse", user=user, text=text).split(".")[0]

    def _submit_dag(self):
        (self._work / "alice/node.sub").write_text(_description(1, 0, count=1))
        (self._work / "alice/three.dag").write_text(_DAG)
        tool("condor_submit_dag", "three.dag", user="alice")

    def _wait_for_start(self, job):
        self._wait_for(job, "JobCurrentStartExecutingDate > 0")

    def _wait_for(self, job, condition):
        until(lambda: "true" in tool("condor_q", job, "-af", condition), f"{job}: {condition}")

    def _capture_the_queue(self):
        self._capture("condor_q.long", "condor_q", "-allusers", "-long")
        self._capture("condor_status.long", "condor_status", "-long")

    def _capture(self, name, *command):
        (self._work / "captures").mkdir(exist_ok=True)
        (self._work / "captures" / name).write_text(tool(*command))


_TRANSFER = ("should_transfer_files = YES", "skip_filechecks = true")


def _description(seconds, ending, *lines, count):
    common = [
        "executable = /srv/job.sh",
        f"arguments = {seconds} {ending} {SECRET}",
        f"environment = TOKEN={SECRET}",
        "log = /srv/jobs.log",
        "request_disk = 10MB",
    ]
    return "\n".join([*common, *lines, f"queue {count}\n"])
