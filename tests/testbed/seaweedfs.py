"""SeaweedFS's S3 gateway, on loopback."""

import json
import os
import urllib.request
import uuid
from pathlib import Path

from obstore.store import S3Store

from tests.testbed import install
from tests.testbed.process import Process, free_port, http_get


@install.once
def weed():
    """It answers 400 to a copy whose source is gone."""
    return install.from_conda_forge("seaweedfs=4.18", "weed", "SeaweedFS 4.18")


@install.once
def racy_weed():
    """Its put-if-absent is not atomic."""
    return install.from_conda_forge("seaweedfs=4.09", "weed", "SeaweedFS 4.09", "seaweedfs-4.09")


def dummy_aws(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class SeaweedFs(Process):
    def __init__(self, folder, program=weed):
        ports = {
            f"{part}.port{kind}": free_port()
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
        self._filer, self._s3 = (f"http://127.0.0.1:{ports[f'{p}.port']}" for p in ("filer", "s3"))
        self.variables = dummy_aws(self._s3)
        keys = [{"accessKey": "dummy-key", "secretKey": "dummy-secret"}]
        users = {"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]}
        (folder / "s3.json").write_text(json.dumps(users))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "s3": "true",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [program(), "server", *(f"-{name}={value}" for name, value in options.items())]
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
        self._ports = ports.values()
        super().__init__(command, folder / "weed.log", environment)

    def is_ready(self):
        """Once it has stored an object. A folder in /buckets is a bucket."""
        mkdir = urllib.request.Request(f"{self._filer}/buckets/lakes/", method="POST")
        if http_get(f"{self._s3}/status")[0] != 200 or http_get(mkdir)[0] not in (201, 409):
            return False
        keys = {"access_key_id": "dummy-key", "secret_access_key": "dummy-secret"}
        http = {"allow_http": True}
        bucket = S3Store("lakes", endpoint=self._s3, client_options=http, **keys)
        for _ in range(3):  # a later upload waits for the master to make the other volumes
            bucket.put("ready", b"1")
        return True

    def kill(self):
        super().kill()
        for port in self._ports:  # no option moves all of its sockets
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def new_lake(self):
        return f"s3://lakes/{uuid.uuid4().hex[:10]}"
