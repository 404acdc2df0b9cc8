"""Calling Helm on the chart."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.testbed import kubernetes
from tests.testbed.install import installed

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm"
ALERTS = CHART / "files" / "alerts.yml"
DASHBOARDS = sorted((CHART / "files" / "dashboards").iterdir())
EXAMPLES = {path.stem: path for path in sorted((CHART / "examples").iterdir())}


def helm(*arguments, kubeconfig=os.devnull, stdin="", fails=False):
    """What it printed. It sees no cluster but the given one."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
    done = subprocess.run(
        [installed(kubernetes.helm), *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=environment | {"KUBECONFIG": str(kubeconfig)},
    )
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def template(example, values="", release="stream-svc", fails=False):
    """`values` is YAML, laid over the example's."""
    files = ["-f", EXAMPLES[example]] if example else []
    call = ["template", release, CHART, "--namespace", "batch", *files, "-f", "-"]
    return helm(*call, stdin=values, fails=fails)


def render(example, values="", release="stream-svc"):
    """The objects, by kind and name."""
    objects = filter(None, yaml.safe_load_all(template(example, values, release)))
    return {(one["kind"], one["metadata"]["name"]): one for one in objects}


def pod_of(workload):
    spec = workload["spec"]
    return (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]


def pods_in(objects):
    kinds = ("Deployment", "CronJob")
    return {name: pod_of(one) for (kind, name), one in objects.items() if kind in kinds}


def rules_in(file):
    return {rule["alert"]: rule for group in file["groups"] for rule in group["rules"]}
