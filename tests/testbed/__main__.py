"""Installs every server that is missing, several at a time."""

import sys
from concurrent.futures import ThreadPoolExecutor

from tests.testbed import (
    azurite,
    browser,
    celery_brokers,
    install,
    kubernetes,
    receivers,
    seaweedfs,
)

# Those of one package manager share its cache and its locks, so they go one after another.
GROUPS = [
    [receivers.statsd_exporter],
    [azurite.azurite],
    [install.java, install.kafka_classpath],
    [install.prometheus, receivers.carbon, browser.chromium],
    [
        *(install.minio, celery_brokers.redis_server, seaweedfs.weed, seaweedfs.racy_weed),
        *(kubernetes.helm, kubernetes.compose, kubernetes.etcd, kubernetes.kube_apiserver),
    ],
]


def install_all(servers):
    for server in servers:
        try:
            server()
        except install.NotInstalledError as error:
            print(f"{server.__name__} is missing: {error}", file=sys.stderr)


with ThreadPoolExecutor(len(GROUPS)) as threads:
    list(threads.map(install_all, GROUPS))
