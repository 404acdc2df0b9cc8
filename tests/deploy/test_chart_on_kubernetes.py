"""A real API server refuses much that `helm lint` lets pass."""

import copy

import pytest

from tests.deploy.chart import CHART, EXAMPLES, helm, pod_of
from tests.testbed.install import installed
from tests.testbed.kubernetes import api_server, etcd, kube_apiserver

# The operators' own definitions are not here, so these take any fields.
CUSTOM_KINDS = (
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
)
LONGEST_RELEASE = "r" * 53


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    installed(etcd), installed(kube_apiserver)
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        for group, version, kind in CUSTOM_KINDS:
            define(server, group, version, kind)
        yield server


def define(api, group, version, kind):
    plural, anything = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object"} | anything}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    api.json("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    api.wait_for(lambda: plural in api.call(f"/apis/{group}/{version}")[1], kind)


class Release:
    """In a namespace of its own, which enforces the restricted profile."""

    def __init__(self, api, namespace, name):
        self._api, self._namespace, self._name = api, namespace, name
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        api.json("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def helm(self, verb, *arguments):
        call = [verb, self._name, *arguments, "--namespace", self._namespace]
        return helm(*call, kubeconfig=self._api.kubeconfig)

    def items(self, group, plural):
        return self._api.json(f"{group}/namespaces/{self._namespace}/{plural}")["items"]

    def pods(self):
        workloads = self.items("/apis/apps/v1", "deployments")
        return [pod_of(one) for one in workloads + self.items("/apis/batch/v1", "cronjobs")]

    def admit(self, pod):
        """The profile is enforced only on pods, and there is no controller to make them."""
        pod = pod | {"metadata": pod["metadata"] | {"name": "trial"}}
        return self._api.call(f"/api/v1/namespaces/{self._namespace}/pods?dryRun=All", pod)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_installs_and_upgrades_under_the_restricted_profile(api, example):
    release = Release(api, example, LONGEST_RELEASE if example == "forwarders" else "stream-svc")
    assert "rollout status" in release.helm("install", CHART, "-f", EXAMPLES[example])
    before = release.pods()
    changes = "config.flush_rows=2000000,image.tag=20270101"
    release.helm("upgrade", CHART, "-f", EXAMPLES[example], "--set", changes)

    assert before
    for old, pod in zip(before, release.pods(), strict=True):
        assert old["metadata"]["annotations"] != pod["metadata"]["annotations"]
        assert pod["spec"]["containers"][0]["image"] == "stream-svc:20270101"
        status, text = release.admit(pod)
        assert status == 201, text
        as_root = copy.deepcopy(pod)
        as_root["spec"]["securityContext"]["runAsUser"] = 0
        assert "violates PodSecurity" in release.admit(as_root)[1]


def test_three_settings_install_it_and_a_local_lake_outlives_the_release(api):
    release = Release(api, "moving", "jobs")
    release.helm(
        "install", CHART, "--set", "config.brokers=k:9092,config.topic=t,config.lake=/lake"
    )
    for changes, replicas, strategy in (
        ("config.lake=s3://bucket/lake,replicaCount=4", 4, "RollingUpdate"),
        ("config.lake=/lake,replicaCount=1", 1, "Recreate"),
    ):
        release.helm("upgrade", CHART, "--reset-then-reuse-values", "--set", changes)
        [deployment] = release.items("/apis/apps/v1", "deployments")
        assert deployment["spec"]["replicas"] == replicas
        assert deployment["spec"]["strategy"]["type"] == strategy
    release.helm("uninstall")
    assert not release.pods()
    [claim] = release.items("/api/v1", "persistentvolumeclaims")
    assert "deletionTimestamp" not in claim["metadata"]
