"""A stand-in for a schema registry: the two routes of Confluent's API that are used here."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Registry:
    def __init__(self, certificate=None, client_ca=None):
        """With a certificate it speaks TLS, and with a CA it demands a client's certificate."""
        self.authorization = None
        """The header that every look-up must have."""
        self.schemas = []
        self.fault = None
        """A (status, body) pair with which to answer every look-up."""
        self.lookups = 0
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.answer(200, {"id": registry.add(body)} | body)

            def do_GET(self):
                registry.lookups += 1
                if registry.authorization not in (None, self.headers["Authorization"]):
                    self.answer(401, {"error_code": 401, "message": "Unauthorized"})
                    return
                self.answer(*(registry.fault or registry.look_up(self.path)))

            def answer(self, status, body):
                content = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            if client_ca:
                context.load_verify_locations(client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http", "https")

    def add(self, entry):
        self.schemas.append(entry)
        return len(self.schemas)

    def look_up(self, path):
        number = path.removeprefix("/schemas/ids/").partition("?")[0]
        if not number.isdigit():
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        if not 1 <= int(number) <= len(self.schemas):
            return 404, {"error_code": 40403, "message": "Schema not found"}
        return 200, self.schemas[int(number) - 1]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
