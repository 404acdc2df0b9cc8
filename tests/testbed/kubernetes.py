"""Helm, Compose and a Kubernetes API server. Nothing here can run a pod or a container."""

import json
import os
import secrets
import shutil
import ssl
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager

import trustme

from tests.testbed.install import from_conda_forge, once
from tests.testbed.process import Process, free_port


@once
def helm():
    return shutil.which("helm") or from_conda_forge("kubernetes-helm", "helm", "Helm")


@once
def compose():
    return from_conda_forge("docker-compose", "docker-compose", "Docker Compose")


@once
def etcd():
    return shutil.which("etcd") or from_conda_forge("etcd", "etcd", "etcd")


@once
def kube_apiserver():
    found = shutil.which("kube-apiserver")
    return found or from_conda_forge("kubernetes-server", "kube-apiserver", "kube-apiserver")


class ApiServer(Process):
    def __init__(self, folder, etcd_url):
        port, self._token, authority = free_port(), secrets.token_hex(16), trustme.CA()
        self.url, self.kubeconfig = f"https://127.0.0.1:{port}", folder / "kubeconfig"
        identity, key, tokens = authority.issue_cert("127.0.0.1"), folder / "key", folder / "tokens"
        identity.private_key_pem.write_to_path(key)
        identity.cert_chain_pems[0].write_to_path(folder / "cert")
        authority.cert_pem.write_to_path(folder / "ca")
        tokens.write_text(f"{self._token},admin,1,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(folder / "ca")}
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=folder / "ca")),
        )
        flags = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "tls-cert-file": folder / "cert",
            "tls-private-key-file": key,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.0.0.0/24",
            "token-auth-file": tokens,
            "authorization-mode": "AlwaysAllow",
            "service-account-issuer": self.url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        }
        command = [kube_apiserver(), *(f"--{name}={value}" for name, value in flags.items())]
        super().__init__(command, folder / "kube-apiserver.log")

    def is_ready(self):
        return self.call("/readyz")[0] == 200

    def call(self, path, body=None, method=None):
        """The status and the text. By default of a GET, or of a POST if there is a body."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(
                urllib.request.Request(self.url + path, data, headers, method=method)
            ) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def json(self, path, body=None, method=None):
        status, text = self.call(path, body, method)
        assert status in (200, 201), text
        return json.loads(text)


@contextmanager
def api_server(folder):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    flags = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    flags += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    flags += [f"--initial-cluster=default={peer}", f"--data-dir={folder}/etcd", "--unsafe-no-fsync"]
    with ExitStack() as stack:
        environment = {"PATH": os.environ["PATH"]}
        stack.enter_context(Process([etcd(), *flags], folder / "etcd.log", environment))
        yield stack.enter_context(ApiServer(folder, client))
