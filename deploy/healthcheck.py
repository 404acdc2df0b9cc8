"""The image's health check: exit 0 if the given route answers 200. The image has no curl."""

import os
import sys
from http.client import HTTPConnection, HTTPException

_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}

host, _, port = os.environ["STREAM_SVC_HTTP"].rpartition(":")
connection = HTTPConnection(f"{_LOOPBACK.get(host, host)}:{port}", timeout=5)
try:
    connection.request("GET", sys.argv[1])
    response = connection.getresponse()
    print(response.read().decode(), end="")
except (OSError, HTTPException) as error:
    sys.exit(f"no answer on port {port}: {error}")
sys.exit(response.status != 200)
