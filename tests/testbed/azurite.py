"""Azurite, Microsoft's emulator of Blob Storage, on loopback."""

import base64
import hmac
import os
import shutil
import urllib.parse
import urllib.request
import uuid

from tests.testbed import install
from tests.testbed.process import Process, free_port, http_get

ACCOUNT, KEY = "dummy", base64.b64encode(b"dummy-secret").decode()
_EXPIRY, _VERSION = "2099-01-01T00:00:00Z", "2019-12-12"


@install.once
def azurite():
    """Later versions need Node.js 22."""
    root = install.HOME / "azurite"
    program = root / "node_modules" / ".bin" / "azurite-blob"
    if not (npm := shutil.which("npm")):
        raise install.NotInstalledError("install Node.js and npm, which Azurite needs")
    if not program.exists():
        quietly = ("--no-audit", "--no-fund", "--ignore-scripts")
        install.run(npm, "install", "--prefix", root, *quietly, "azurite@3.35.0")
    return program


class Azurite(Process):
    def __init__(self, folder):
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}/{ACCOUNT}"
        self.variables = {
            "AZURE_STORAGE_CONNECTION_STRING": (
                f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={self.endpoint};"
            )
        }
        command = [azurite(), "--blobHost", "127.0.0.1", "--blobPort", port, "--silent"]
        command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
        environment = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
        super().__init__(command, folder / "azurite.log", environment)

    def is_ready(self):
        return http_get(self.endpoint)[0]

    def start(self):
        super().start()
        fields = [ACCOUNT, "cw", "b", "c", "", _EXPIRY, "", "", _VERSION, ""]
        url = f"{self.endpoint}/lakes?restype=container&{_signed(fields, sp='cw', ss='b', srt='c')}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(url, method="PUT"), timeout=30).close()
        return self

    def new_lake(self):
        return f"az://lakes/{uuid.uuid4().hex[:10]}"

    def container_sas(self):
        """Azurite fails at a batch, and so at any deletion, that has the account's instead."""
        fields = ["racwdl", "", _EXPIRY, f"/blob/{ACCOUNT}/lakes", "", "", "", _VERSION, "c"]
        return _signed([*fields, *[""] * 6], sp="racwdl", sr="c")


def _signed(fields, **query):
    signature = hmac.digest(base64.b64decode(KEY), "\n".join(fields).encode(), "sha256")
    query |= {"sv": _VERSION, "se": _EXPIRY, "sig": base64.b64encode(signature)}
    return urllib.parse.urlencode(query)
