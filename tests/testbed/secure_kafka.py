"""One Kafka node with a listener of each kind, and the certificates to go with it."""

import subprocess
from datetime import UTC, datetime

import trustme
from cryptography.hazmat.primitives import serialization

from tests.testbed import install
from tests.testbed.process import Process, free_port
from tests.testbed.servers import _KAFKA_PROPERTIES, Kafka

USER, PASSWORD, KEY_PASSWORD = "alice", "hunter2-of-alice", "hunter2-of-the-key"
_MODULE = "org.apache.kafka.common.security"
_JAAS = {
    "PLAIN": f'{_MODULE}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
    "SCRAM-SHA-256": f"{_MODULE}.scram.ScramLoginModule required;",
    "SCRAM-SHA-512": f"{_MODULE}.scram.ScramLoginModule required;",
}
_LISTENERS = {
    "tls": "SSL",
    "mutual": "SSL",
    "mutual12": "SSL",  # TLS 1.2 judges the client during the handshake, and 1.3 after it
    "expired": "SSL",
    "misnamed": "SSL",  # advertises a name that its certificate lacks
    "sasltls": "SASL_SSL",
    "sasl": "SASL_PLAINTEXT",
    "oauth": "SASL_SSL",
}


class Certificates:
    """Files in a folder. The servers' are for 127.0.0.1, and not for localhost."""

    def __init__(self, folder):
        self._folder = folder
        ca, other_ca = trustme.CA(), trustme.CA()
        self.ca = self._write("ca", ca.cert_pem.bytes())
        self.other_ca = self._write("other-ca", other_ca.cert_pem.bytes())
        self.server = self._write("server", _key_and_chain(ca.issue_cert("127.0.0.1")))
        old = ca.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC))
        self.expired = self._write("expired", _key_and_chain(old))
        self.stranger = self._write("stranger", _key_and_chain(other_ca.issue_cert("client")))
        client = ca.issue_cert("client")
        self.cert = self._write("cert", client.cert_chain_pems[0].bytes())
        self.key = self._write("key", _key(client))
        locked = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
        self.encrypted_key = self._write("encrypted-key", _key(client, locked))

    def _write(self, name, content):
        path = self._folder / f"{name}.pem"
        path.write_bytes(content)
        return path


def _key(certificate, encryption=None):
    """In PKCS #8, which is all that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*encoding, encryption or serialization.NoEncryption())


def _key_and_chain(certificate):
    return _key(certificate) + certificate.cert_chain_pems[0].bytes()


class SecureKafka(Kafka):
    """`address` is its plaintext listener, and `listeners` has all by name."""

    def __init__(self, folder, certificates, oauth):
        self.address, controller = f"127.0.0.1:{free_port()}", free_port()
        self.listeners = {name: f"127.0.0.1:{free_port()}" for name in _LISTENERS}
        self.listeners["plaintext"] = self.address
        self.data, self._admin = folder / "data", None
        properties = folder / "server.properties"
        common = _KAFKA_PROPERTIES.format(
            address=self.address, controller=controller, folder=folder
        )
        own = self._properties(controller, certificates) | oauth.listener_properties("oauth")
        properties.write_text(common + "".join(f"{key}={value}\n" for key, value in own.items()))
        java = [install.java(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += [oauth.java_option, "-cp", install.kafka_classpath()]
        storage = ["kafka.tools.StorageTool", "format", "-t", "c3RyZWFtLXN2Yy10ZXN0cw"]
        for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
            storage += ["--add-scram", f"{mechanism}=[name={USER},password={PASSWORD}]"]
        subprocess.run([*java, *storage, "-c", properties], check=True, capture_output=True)
        Process.__init__(self, [*java, "kafka.Kafka", properties], folder / "kafka.log")

    def _properties(self, controller, certificates):
        bound = {name: f"{name.upper()}://{address}" for name, address in self.listeners.items()}
        advertised = bound | {"misnamed": bound["misnamed"].replace("127.0.0.1", "localhost")}
        protocols = _LISTENERS | {"plaintext": "PLAINTEXT", "controller": "PLAINTEXT"}
        properties = {
            "listeners": ",".join([*bound.values(), f"CONTROLLER://127.0.0.1:{controller}"]),
            "advertised.listeners": ",".join(advertised.values()),
            "listener.security.protocol.map": ",".join(
                f"{name.upper()}:{protocol}" for name, protocol in protocols.items()
            ),
            "num.network.threads": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "listener.name.expired.ssl.keystore.location": certificates.expired,
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.mutual12.ssl.client.auth": "required",
            "listener.name.mutual12.ssl.enabled.protocols": "TLSv1.2",
        }
        for name, mechanisms in {"sasltls": list(_JAAS), "sasl": ["SCRAM-SHA-512"]}.items():
            properties[f"listener.name.{name}.sasl.enabled.mechanisms"] = ",".join(mechanisms)
            for one in mechanisms:
                properties[f"listener.name.{name}.{one.lower()}.sasl.jaas.config"] = _JAAS[one]
        return properties
