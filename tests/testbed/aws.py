"""MinIO with TLS, a key service or a region, and a stand-in for AWS's other services."""

import ssl
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import trustme
from botocore.session import Session

from tests.testbed.servers import Minio


class ConfiguredMinio(Minio):
    def __init__(self, folder, tls=False, **environment):
        super().__init__(folder)
        self.environment |= environment
        self.ca_file = None
        if tls:
            authority, self.ca_file = trustme.CA(), str(folder / "ca.pem")
            authority.cert_pem.write_to_path(self.ca_file)
            certificate = authority.issue_cert("127.0.0.1")
            (folder / "certs").mkdir()
            certificate.private_key_pem.write_to_path(folder / "certs" / "private.key")
            certificate.cert_chain_pems[0].write_to_path(folder / "certs" / "public.crt")
            self.command += ["--certs-dir", folder / "certs"]
            self.endpoint = self.endpoint.replace("http:", "https:")
            self.variables |= {"AWS_ENDPOINT_URL": self.endpoint, "AWS_CA_BUNDLE": self.ca_file}

    def is_ready(self):
        trusting = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=self.ca_file)
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        try:
            with opener.open(f"{self.endpoint}/minio/health/cluster", timeout=10):
                return True
        except OSError:
            return False

    def client(self, service="s3"):
        return Session().create_client(
            service,
            self.environment.get("MINIO_SITE_REGION", "us-east-1"),
            endpoint_url=self.endpoint,
            verify=self.ca_file,
            aws_access_key_id="dummy-key",
            aws_secret_access_key="dummy-secret",
        )


class Request(NamedTuple):
    method: str
    path: str
    headers: object
    body: str


class Mock:
    """`answer` turns a request into a status, a body and, if it likes, headers."""

    def __init__(self):
        self.answer, self.requests = lambda _: (500, ""), []
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, sent.decode("latin-1"))
                mock.requests.append(request)
                status, body, *headers = mock.answer(request)
                content = body.encode() if isinstance(body, str) else body
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **dict(*headers)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_PUT = do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
