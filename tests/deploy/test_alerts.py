"""Each alert fires and clears under `promtool test rules`. A sample stands for five minutes."""

import json
import re
import subprocess
from typing import NamedTuple

import yaml

from tests.deploy.chart import ALERTS, ROOT, render, rules_in
from tests.testbed.install import installed
from tests.testbed.receivers import promtool

RULES = rules_in(yaml.safe_load(ALERTS.read_text()))


class Case(NamedTuple):
    alert: str
    series: dict[str, str]
    """Values by `name label=value ...`. The job is stream-svc and the instance a, unless given."""
    quiet_at: list[int]
    """In minutes: before it fires, and once it has cleared."""
    fires_at: int | None = None
    labels: str = ""
    summary: str = ""


def counting(*stretches):
    """A counter, from pairs of minutes and the step at each sample."""
    values = [0]
    for minutes, step in stretches:
        for _ in range(minutes // 5):
            values.append(values[-1] + step)
    return " ".join(map(str, values))


STEADY, STILL = counting((600, 10)), "7x120"
QUEUED, RUNNING = "jobs cluster=c state=queued", "jobs cluster=c state=running"
STARTS = "events_total cluster=c event=running"
ENDS = "jobs_finished_total cluster=c queue=q state="
CPU = "resource_seconds_total cluster=c resource=cpu outcome="
SET = "cluster=c job_set=s"

# fmt: off
CASES = [
    Case("Down", {"up": "1 1 0 0 0 0 0", "up instance=b": "1 1 1 0 0 0 1"}, [10, 30], 25, "",
         "No replica of stream-svc answers Prometheus."),
    Case("SourceSilent", {
        "events_total cluster=c": counting((60, 5), (90, 0), (30, 5)),
        "events_total cluster=busy": STEADY,
    }, [120, 160], 145, "cluster=c", "No events are coming from the cluster c."),
    # After a restart there are open jobs but no counters, until one appears that is already at 1.
    Case("SourceSilent", {RUNNING: STILL, "events_total cluster=c": "_x8 1x20"}, [10, 50], 30,
         "cluster=c", "No events are coming from the cluster c."),
    Case("SourceSilent", {"records_total result=accepted": "0x6 4x4"}, [10, 40], 25, "",
         "No events are coming from any cluster."),
    Case("FallingBehind", {"lag_seconds topic=t partition=0": "0 900 0 0 600x4 0 0"}, [5, 25, 50],
         40, "topic=t", "Reading of t is 10m 0s behind."),
    Case("LakeStalled", {
        "records_total": counting((5, 9), (120, 0)),
        "commit_failures_total cause=store": counting((5, 0), (30, 20), (60, 0)),
        "last_commit_timestamp_seconds partition=0": "0x6 2100x6",
    }, [10, 35, 60], 25, "instance=a",
         "a has work, but the lake has taken no commit from it for 15 minutes."),
    Case("LakeStalled", {
        "records_total": STEADY, "last_commit_timestamp_seconds partition=0": "0x6 2100+300x6",
    }, [10, 40], 25, "instance=a",
         "a has work, but the lake has taken no commit from it for 15 minutes."),
    # With no events there is nothing to commit.
    Case("LakeStalled", {"records_total": STILL, "last_commit_timestamp_seconds": "0x30"}, [120]),
    Case("NotReady", {"ready": "1 0 1 0 0 0 1"}, [10, 30], 25, "instance=a",
         "a has not been ready for 10 minutes."),
    Case("PartitionHalted", {"partition_halted topic=t partition=3": "0 1 1 0 0"}, [0, 20], 10,
         "topic=t partition=3", "Partition 3 of t is halted, and waits for an operator."),
    Case("Rejects", {
        "records_total result=rejected": "0x20 1x30", "records_total result=accepted": STEADY,
    }, [30, 100, 170], 110, "", "Records were rejected in the last hour."),
    # A gap is passed at the start, before the first scrape.
    Case("OffsetGap", {"offset_gaps_total": "0x2 _x30", "offset_gaps_total instance=b": "_x3 1x30"},
         [5, 80], 20, "", "Kafka deleted records before they were read, so the lake lacks them."),
    Case("JobsSpread", {"jobs_spread_total": "0x2 9x310"}, [5, 1500], 20, "",
         "Jobs are spread over partitions, so their hours are wrong. "
         "Key events by cluster and job id, and run `stream-svc repair`."),
    Case("NearOpenJobsCap", {"open_jobs_and_tasks": "80 80 90x2 50", "open_jobs_limit": "100x5"},
         [5, 25], 20, "instance=a", "a holds 90% of --max-open-jobs."),
    Case("LimitReached", {"limits_reached_total limit=dedup": "0 0 1x12"}, [5, 45], 15,
         "limit=dedup", "A replica reached its dedup limit in the last 30 minutes."),
    Case("SeriesFolded", {"dropped_series_total metric=jobs": "_ 3 9x12"}, [0, 45], 15,
         "metric=jobs", "The metric jobs has reached --max-series."),
    Case("PushFailing", {"push_failures_total sink=graphite": counting((30, 5), (30, 0))}, [10, 45],
         25, "sink=graphite", "Metrics are not reaching graphite."),
    *(
        Case("ForwarderStalled", {f"{metric} job=stream-svc-forward": values}, [5, 35], 20,
             "instance=a", "The forwarder at a is down, or cannot reach its source or Kafka.")
        for metric, values in (
            ("up", "1 0x4 1 1"),
            ("forward_source_up", "1 0x4 1 1"),
            ("forward_last_round_timestamp_seconds", "0x5 1800 2100"),
        )
    ),
    Case("ForwarderGap", {"forward_source_gaps_total job=stream-svc-forward source=s": "_x2 1x20"},
         [5, 80], 15, "source=s", "s may have dropped records before they were forwarded."),
    Case("SchedulerStalled", {
        QUEUED: STILL, RUNNING: STILL, ENDS + "succeeded": STEADY,
        STARTS: counting((30, 5), (60, 0), (30, 5)),
    }, [60, 100], 85, "cluster=c", "c has room and 7 queued jobs, but starts none."),
    Case("SchedulerStalled", {QUEUED: STILL, STARTS: "_x6 1x9"}, [10, 40], 25, "cluster=c",
         "c has room and 7 queued jobs, but starts none."),
    # A cluster that is full of long jobs.
    Case("SchedulerStalled", {QUEUED: STILL, RUNNING: STILL, STARTS: STILL, ENDS + "failed": STILL},
         [120]),
    Case("Starvation", {"oldest_queued_job_age_seconds cluster=c queue=q": "86100+300x6 10"},
         [15, 35], 30, "cluster=c queue=q", "A job in c/q has been queued for 1d 0h 25m 0s."),
    Case("FailureSurge", {
        ENDS + "succeeded": STEADY, ENDS + "failed": counting((60, 1), (60, 10), (60, 1)),
    }, [60, 160], 115, "cluster=c queue=q", "50% of the jobs that end in c/q fail."),
    # An array fails at once, in a queue that had no failure before.
    Case("FailureSurge", {ENDS + "succeeded": "7x40", ENDS + "failed": "_x20 500x20"}, [95, 140],
         120, "cluster=c queue=q", "100% of the jobs that end in c/q fail."),
    # A new replica's first successes count too.
    Case("FailureSurge", {ENDS + "failed": STEADY, ENDS + "succeeded instance=b": "_x20 900x20"},
         [15, 115]),
    # All fail, but they are few.
    Case("FailureSurge", {ENDS + "failed": counting((120, 1))}, [115]),
    Case("Waste", {
        CPU + "succeeded": counting((1200, 36000)),
        CPU + "preempted": counting((420, 36000), (780, 0)),
    }, [40, 700], 400, "cluster=c resource=cpu",
         "50% of the cpu time of c went to runs that failed or were interrupted."),
    # One large run, and the first with its outcome.
    Case("Waste", {CPU + "preempted": "_x4 3600000x90"}, [15, 400], 60, "cluster=c resource=cpu",
         "100% of the cpu time of c went to runs that failed or were interrupted."),
    Case("JobSetWillMissDeadline", {
        f"job_set_deadline_timestamp_seconds {SET}": "3600x8",
        f"job_set_projected_end_timestamp_seconds {SET}": "3000 4200x3 3500x3",
        f"job_set_progress_ratio {SET}": "0.5x8",
    }, [0, 30], 15, SET, "The job set c/s is set to end 10m 0s late."),
    # Its deadline passes before any job has ended. Once it has ended, nothing can be done.
    Case("JobSetWillMissDeadline", {
        f"job_set_deadline_timestamp_seconds {SET}": "600x8",
        f"job_set_progress_ratio {SET}": "0x5 1x2",
    }, [10, 35], 25, SET, "The job set c/s is set to end 15m 0s late."),
]
# fmt: on


def labels_in(text):
    return dict(pair.split("=") for pair in text.split())


def each_minute(values):
    """Prometheus must see several samples in a rule's shortest range."""
    samples = []
    for token in values.split():
        first, step, times = re.fullmatch(r"([^+x]+)(?:\+(\d+))?(?:x(\d+))?", token).groups()
        if first == "_":
            samples += ["_"] * int(times or 1)
        else:
            samples += [float(first) + int(step or 0) * n for n in range(int(times or 0) + 1)]
    return " ".join(f"{sample} " * 5 for sample in samples)


def promtool_test(case, rules):
    name = f"StreamSvc{case.alert}"
    series = []
    for text, values in case.series.items():
        metric, _, labels = text.partition(" ")
        labels = {"job": "stream-svc", "instance": "a"} | labels_in(labels)
        selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
        metric = metric if metric == "up" else f"stream_svc_{metric}"
        series.append({"series": f"{metric}{{{selector}}}", "values": each_minute(values).strip()})
    firing = {
        "exp_labels": rules[name]["labels"] | labels_in(case.labels),
        "exp_annotations": rules[name]["annotations"] | {"summary": case.summary},
    }
    expected = {minute: [] for minute in case.quiet_at}
    expected |= {case.fires_at: [firing]} if case.fires_at else {}
    checks = [
        {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": alerts}
        for minute, alerts in expected.items()
    ]
    return {"interval": "1m", "input_series": series, "alert_rule_test": checks}


def check(cases, rules, folder):
    """Each case gets only its own rule, which is many times faster."""
    files = []
    for number, case in enumerate(cases):
        rule, tests = folder / f"rule-{number}.yml", folder / f"test-{number}.yml"
        group = {"name": "one", "rules": [rules[f"StreamSvc{case.alert}"]]}
        rule.write_text(json.dumps({"groups": [group]}))
        common = {"rule_files": [str(rule)], "evaluation_interval": "5m"}
        tests.write_text(json.dumps(common | {"tests": [promtool_test(case, rules)]}))
        files.append(tests)
    done = subprocess.run(
        [installed(promtool), "test", "rules", *files], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_fires_and_clears(tmp_path):
    fired = {
        c.alert for c in CASES if c.fires_at and min(c.quiet_at) < c.fires_at < max(c.quiet_at)
    }
    assert {f"StreamSvc{alert}" for alert in fired} == RULES.keys()
    check(CASES, RULES, tmp_path)


def test_the_chart_s_rule_fires_for_a_forwarder_whose_pod_is_not_there(tmp_path):
    objects = render("forwarders", "prometheusRule: {enabled: true}")
    up = "up namespace=batch job=stream-svc-forward"
    summary = "A forwarder is down, or cannot reach its source or Kafka."
    cases = [
        Case(
            "ForwarderStalled", {up: first, f"{up} instance=b": "_x5 1x3"}, [5, 30], 20, "", summary
        )
        for first in ("1x8", "_x5 1x3")
    ]
    check(cases, rules_in(objects["PrometheusRule", "stream-svc"]["spec"]), tmp_path)


def test_every_alert_has_its_runbook_entry():
    runbook = (ROOT / "docs" / "guides" / "alerts.md").read_text()
    assert re.findall(r"^### (\w+)$", runbook, re.MULTILINE) == list(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/guides/alerts.md#{name.lower()}"
