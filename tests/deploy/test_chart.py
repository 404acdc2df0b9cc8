import json
import tomllib

import pytest
import yaml

from stream_svc import __version__
from stream_svc.kafka.connection import CONTACT_TIMEOUT_SECONDS
from stream_svc.service.replica import LAST_FLUSH_SECONDS
from stream_svc.settings.commands import RunSettings
from stream_svc.settings.loading import COMMANDS
from tests.deploy.chart import (
    ALERTS,
    CHART,
    DASHBOARDS,
    EXAMPLES,
    pods_in,
    render,
    rules_in,
    template,
)


def settings_in(objects, name="stream-svc"):
    return tomllib.loads(objects["ConfigMap", name]["data"]["config.toml"])


def memory_in(objects):
    resources = pods_in(objects)["stream-svc"]["spec"]["containers"][0]["resources"]
    return resources["requests"]["memory"], resources["limits"]["memory"]


def test_settings_reach_the_file_as_they_were_written():
    given = {
        "brokers": ["a:1", "[::1]:2"],
        "topic": "my.topic",
        "lake": "s3://bucket/é",
        "max_open_jobs": 20_000_000,
        "memory_thresholds": [3560026112, 5506691072, 9640591360],
        "flops_thresholds": [0.5, 2.25, 8],
        "incarnation": {"my.topic": 2},
        "skip_gaps": True,
        "cluster": 'a "b" \\ <c>\n# {{ d }} 🙂',
        "a_setting_of_a_later_release": "5s",
    }
    values = yaml.safe_dump({"config": given | {"log_format": None}})
    settings = settings_in(render(None, values))
    assert json.dumps(settings, sort_keys=True) == json.dumps(
        given | {"http": "0.0.0.0:9464"}, sort_keys=True
    )  # as text, since 2e7 == 20000000


def test_the_defaults_agree_with_the_service():
    objects = render("minimal")
    pod = pods_in(objects)["stream-svc"]["spec"]
    defaults = RunSettings(brokers="b", topic="t", lake="l")
    request = 512 + defaults.memory_budget // 2**20
    assert memory_in(objects) == (f"{request}Mi", f"{request + defaults.max_open_jobs // 1024}Mi")
    assert pod["terminationGracePeriodSeconds"] > LAST_FLUSH_SECONDS + CONTACT_TIMEOUT_SECONDS
    assert pod["containers"][0]["image"] == f"stream-svc:{__version__}"
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == __version__


@pytest.mark.parametrize(
    ("values", "memory"),
    [
        ("config: {memory_budget: 1.5 GB, max_open_jobs: 1024}", ("1943Mi", "1944Mi")),
        ("config: {memory_budget: 4294967296, max_open_jobs: '10240'}", ("4608Mi", "4618Mi")),
        ("resources: {limits: {memory: 2Gi}}", ("1536Mi", "2Gi")),
        ("resources: {requests: {memory: 8Gi}}", ("8Gi", "8192Mi")),
    ],
)
def test_memory_follows_the_budget_unless_it_is_given(values, memory):
    assert memory_in(render("minimal", values)) == memory


@pytest.mark.parametrize(
    ("example", "values", "message"),
    [
        (None, "config: {brokers: b, topic: t}", "config.lake is required"),
        ("local-lake", "replicaCount: 2", "only one replica"),
        ("minimal", "config: {lake: 'file:///lake'}", "only one replica"),
        ("production", "config: {lake: /lake}", "only one replica"),
        ("local-lake", "config: {lake: lake}", "config.lake"),
        ("minimal", "config: {lake: 'hdfs://bucket'}", "config.lake"),
        ("minimal", "config: {brokers: 'PLAINTEXT://kafka:9092'}", "config.brokers"),
        ("minimal", "config: {http: '127.0.0.1:9464'}", "config.http"),
        ("minimal", "config: {flushInterval: 5s}", "flushInterval"),
        ("minimal", "config: {kafka: {brokers: b}}", "config.kafka"),
        ("minimal", "config: {exit_when_idle: 0}", "restart for ever"),
        ("minimal", "config: {schema_registry: 'https://me:pw@host'}", "password in a URL"),
        ("site", "serve: {trustedProxy: []}", "go together"),
        ("minimal", "publish: {enabled: true}", "config.delta, config.iceberg or both"),
        ("minimal", "ingress: {enabled: true}", "ingress.host is required"),
        ("minimal", "replicas: 3", "replicas"),
        ("minimal", "terminationGracePeriodSeconds: 10", "terminationGracePeriodSeconds"),
        ("minimal", "resources: {limits: {memory: 1Gi}}", "at least 1536Mi"),
        ("local-lake", "config: {merge_memory: 4GiB}", "at least 4608Mi"),
        ("minimal", "autoscaling: {enabled: true}", "prometheusUrl is required"),
        ("production", "autoscaling: {minReplicas: 20}", "above autoscaling.maxReplicas"),
        ("production", "prometheusRule: {alerts: {Waste: {for: 1h}}}", "Waste is not an alert"),
        ("forwarders", "config: {topic: [a, b]}", "must choose one"),
        ("forwarders", "forwarders: {celery: {sources: ['redis://:pw@r']}}", "password in a URL"),
    ],
)
def test_what_is_plainly_wrong_is_refused(example, values, message):
    assert message in template(example, values, fails=True).replace("/config/", "config.")


def test_no_secret_setting_can_go_into_the_config_map():
    secrets = {
        name
        for model in COMMANDS.values()
        for name, field in model.model_fields.items()
        if "Secret" in str(field.annotation)
    }
    assert "sasl_password" in secrets
    for name in secrets:
        refusal = template("minimal", f"config: {{{name}: hunter2}}", fails=True)
        assert f"STREAM_SVC_{name.upper()}" in refusal
        assert "hunter2" not in refusal


def test_a_change_of_config_restarts_only_the_pods_that_read_it():
    def checksums(values):
        pods = pods_in(render("forwarders", values))
        return {name: pod["metadata"]["annotations"] for name, pod in pods.items()}

    before = checksums("")
    after = checksums("forwarders: {celery: {config: {cluster: other}}}")
    assert [name for name in before if before[name] != after[name]] == ["stream-svc-forward-celery"]
    after = checksums("config: {log_level: debug}")
    assert all(before[name] != after[name] for name in before)


def test_a_forwarder_that_adds_a_group_keeps_the_rest_of_the_security_context():
    values = "forwarders: {htcondor: {podSecurityContext: {supplementalGroups: [64]}}}"
    pods = pods_in(render("forwarders", values))
    service, celery, htcondor = (pods[name]["spec"]["securityContext"] for name in sorted(pods))
    assert htcondor == service | {"supplementalGroups": [64]}
    assert celery == service != htcondor


def test_maintenance_takes_the_place_of_compaction():
    def jobs(values):
        pods = pods_in(render("minimal", values))
        return {n: p["spec"]["containers"][0]["args"] for n, p in pods.items() if n != "stream-svc"}

    compaction = "compaction: {enabled: true, olderThan: 2d}\n"
    assert jobs(compaction) == {"stream-svc-compact": ["compact", "--older-than=2d"]}
    both = jobs(compaction + "maintenance: {enabled: true}")
    assert both == {"stream-svc-maintain": ["maintain", "--older-than=1d"]}


def test_init_containers_are_in_every_pod_and_sidecars_only_where_they_are_given():
    values = """
        initContainers: [{name: first, image: i}]
        extraContainers: [{name: beside, image: i}]
        forwarders: {a: {sources: [/a]}, b: {sources: [/b], extraContainers: [{name: own}]}}
    """
    pods = {name: pod["spec"] for name, pod in pods_in(render("platform", values)).items()}
    assert all(pod["initContainers"] == [{"name": "first", "image": "i"}] for pod in pods.values())
    sidecars = {name: one["name"] for name, pod in pods.items() for one in pod["containers"][1:]}
    assert sidecars == {
        "stream-svc": "beside",
        "stream-svc-site": "login",
        "stream-svc-forward-b": "own",
    }
    assert pods["stream-svc-publish"]["restartPolicy"] == "Always"


@pytest.mark.parametrize(("example", "target"), [("platform", 4180), ("minimal", "http")])
def test_the_ingress_leads_to_the_site_s_proxy_or_else_to_the_service(example, target):
    objects = render(example, "ingress: {enabled: true, host: jobs.example.org}")
    [rule] = objects["Ingress", "stream-svc"]["spec"]["rules"]
    backend = rule["http"]["paths"][0]["backend"]["service"]
    [port] = objects["Service", backend["name"]]["spec"]["ports"]
    assert (port["name"], port["targetPort"]) == (backend["port"]["name"], target)


def test_each_selector_finds_the_pods_that_it_is_for():
    objects = render("production", "forwarders: {a: {sources: [/a]}, b: {sources: [/b]}}")

    def selected(labels, among=None):
        among = among or pods_in(objects)
        return {
            n for n, one in among.items() if labels.items() <= one["metadata"]["labels"].items()
        }

    def spec(kind, name="stream-svc"):
        return objects[kind, name]["spec"]

    forwarders = {"stream-svc-forward-a", "stream-svc-forward-b"}
    for name in ("stream-svc", *forwarders):
        assert selected(spec("Deployment", name)["selector"]["matchLabels"]) == {name}
    assert selected(spec("Service")["selector"]) == {"stream-svc"}
    assert selected(spec("Service", "stream-svc-forward")["selector"]) == forwarders
    assert selected(spec("PodDisruptionBudget")["selector"]["matchLabels"]) == {"stream-svc"}
    assert selected(spec("NetworkPolicy")["podSelector"]["matchLabels"]) == set(pods_in(objects))
    services = {name: one for (kind, name), one in objects.items() if kind == "Service"}
    assert selected(spec("ServiceMonitor")["selector"]["matchLabels"], services) == set(services)
    assert spec("ScaledObject")["scaleTargetRef"] == {"name": "stream-svc"}
    assert "replicas" not in spec("Deployment")


def test_only_the_proxy_may_reach_the_site_which_alone_needs_no_kafka():
    values = yaml.safe_load(EXAMPLES["site"].read_text()) | {"config": {"lake": "/lake"}}
    values |= {"replicaCount": 0, "networkPolicy": {"enabled": True}}
    objects = render(None, yaml.safe_dump(values))
    pod = pods_in(objects)["stream-svc-site"]
    [port] = pod["spec"]["containers"][0]["ports"]
    rules = (
        r
        for (kind, _), one in objects.items()
        if kind == "NetworkPolicy"
        for r in one["spec"]["ingress"]
    )
    [[peer]] = [rule["from"] for rule in rules if {"port": port["name"]} in rule["ports"]]
    assert peer["podSelector"]["matchLabels"] == {"app.kubernetes.io/name": "oauth2-proxy"}
    assert (
        objects["Service", "stream-svc-site"]["spec"]["selector"].items()
        <= pod["metadata"]["labels"].items()
    )


def test_the_rules_and_dashboards_are_the_shared_files_narrowed_to_the_release():
    objects = render("production", release="prod")
    rules = rules_in(objects["PrometheusRule", "prod-stream-svc"]["spec"])
    shared = rules_in(yaml.safe_load(ALERTS.read_text()))
    assert shared.keys() - rules.keys() == {"StreamSvcWaste"}
    for name, rule in rules.items():
        narrowed = rule["expr"].replace('namespace="batch", job="prod-stream-svc', "@")
        assert narrowed == shared[name]["expr"].replace('job="stream-svc', "@")
        assert narrowed.count("{") == narrowed.count("{@")
        assert rule["annotations"] == shared[name]["annotations"]
    starvation = rules["StreamSvcStarvation"]
    assert starvation["for"] == "2d"
    assert starvation["labels"] == {
        "severity": "info",
        "namespace": "batch",
        "service": "prod-stream-svc",
    }
    dashboards = objects["ConfigMap", "prod-stream-svc-dashboards"]["data"]
    assert list(dashboards.values()) == [path.read_text() for path in DASHBOARDS]
