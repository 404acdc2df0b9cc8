"""A stand-in for a schema registry, with the answers that the real ones' source gives."""

import json
import ssl
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

NO_ROUTE = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
NO_SCHEMA = 404, {"error_code": 40403, "message": "Schema not found"}
NO_SUBJECT = 404, {"error_code": 40401, "message": "Subject not found"}
NO_VERSION = 404, {"error_code": 40402, "message": "Version not found"}
FORBIDDEN = 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
UNKNOWN_ID = {
    "confluent": NO_SCHEMA,
    "karapace": NO_SCHEMA,
    "redpanda": NO_SCHEMA,
    "redpanda with ACLs": FORBIDDEN,
    "apicurio": NO_SCHEMA,
    "apicurio with legacy ids": NO_SUBJECT,
    "apicurio with legacy ids, as a version": NO_VERSION,
}


def context_of(subject):
    return subject[: subject.index(":", 1) + 1] if subject.startswith(":.") else ""


def guid_of(entry):
    return uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(entry))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Registry:
    def __init__(self, certificate=None, client_ca=None):
        """With a certificate it speaks TLS, and with a CA it demands a client's certificate."""
        self.authorization = None
        """The header that every look-up must have."""
        self.product = "confluent"
        """A key of UNKNOWN_ID. Only Confluent's has contexts and GUIDs."""
        self.schemas = defaultdict(list)
        """By context, in the order of their ids."""
        self.subjects = defaultdict(list)
        """Each one's ids, in the order of their versions."""
        self.hidden = set()
        """Subjects that a follower has not yet seen, or that an ACL hides."""
        self.deleted = set()
        """Subjects that are deleted softly."""
        self.fault = None
        """A (status, body) pair with which to answer every look-up."""
        self.lookups = 0
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                subject = unquote(urlsplit(self.path).path.split("/")[2])
                number = registry.add(body, subject)
                place = {"subject": subject, "version": len(registry.subjects[subject])}
                self.answer(200, {"id": number, "guid": str(guid_of(body))} | place | body)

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

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            if client_ca:
                context.load_verify_locations(client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http", "https")

    def add(self, entry, subject="any"):
        schemas = self.schemas[context_of(subject)]
        schemas.append(entry)
        self.subjects[subject].append(len(schemas))
        return len(schemas)

    def look_up(self, target):
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        match [unquote(part) for part in url.path.split("/")[1:]]:
            case ["schemas", "ids", number] if number.isdigit():
                return self._by_id(int(number), query.get("subject"))
            case ["schemas", "guids", guid, *rest] if self.product == "confluent":
                for subject, number, entry in self._visible():
                    if str(guid_of(entry)) == guid:
                        place = {"context": context_of(subject).strip(":") or ".", "id": number}
                        return 200, [place] if rest == ["ids"] else entry
                return NO_SCHEMA
            case ["subjects", subject, "versions", version]:
                versions = [entry for name, _, entry in self._visible() if name == subject]
                if not versions or (subject in self.deleted and query.get("deleted") != "true"):
                    return FORBIDDEN if self.product == "redpanda with ACLs" else NO_SUBJECT
                at = len(versions) if version == "latest" else int(version)
                return (200, versions[at - 1]) if 1 <= at <= len(versions) else NO_VERSION
        return (404, "Not Found") if self.product == "karapace" else NO_ROUTE

    def _by_id(self, number, asked):
        found = {subject: entry for subject, n, entry in self._visible() if n == number}
        for subject, entry in found.items():
            if self.product == "confluent" and subject.removeprefix(context_of(subject)) == asked:
                return 200, entry | {"subject": subject}
        if self.product.startswith("redpanda") and asked and asked not in found:
            return UNKNOWN_ID[self.product]
        in_default = (entry for subject, entry in found.items() if not context_of(subject))
        return (200, entry) if (entry := next(in_default, None)) else UNKNOWN_ID[self.product]

    def _visible(self):
        return [
            (subject, number, self.schemas[context_of(subject)][number - 1])
            for subject, numbers in list(self.subjects.items())
            for number in numbers
            if subject not in self.hidden
        ]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
