"""Passwords and certificates. The client shares these with the commands, so no pydantic here.

Files are read again for each connection, so that a renewal needs no restart. No message quotes a
value or a path: people paste the secret itself where its file's name belongs.
"""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stream_svc.errors import SettingsError

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_LONGEST_SECRET_BYTES = 64 * 2**10
_LONGEST_KEY_PASSWORD_BYTES = 1023  # OpenSSL's buffer

Spelling = Callable[[str], str]
"""How a message names a setting: as a flag, or as a keyword of the client."""


def flag_or_variable(name: str) -> str:
    if name.endswith(("password", "token")):
        return f"STREAM_SVC_{name.upper()}"
    return "--" + name.replace("_", "-")


class Secret:
    """Only `reveal` gives the text. While its file is being replaced, the last text serves."""

    def __init__(self, name: str, text: str | None = None, path: Path | None = None) -> None:
        self.name, self._given, self._path = name, text, path
        self._last: str | None = None

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def reveal(self) -> str:
        try:
            self._last = self._read()
        except SettingsError:
            if self._last is None:
                raise
        return self._last

    def _read(self) -> str:
        if self._path is None:
            content = (self._given or "").encode(errors="surrogatepass")
        elif self._last is not None and not self._path.is_file():
            return self._last  # a pipe can be read only once
        else:
            content = _start_of(self._path, self.name)
        text = content.decode("utf-8-sig", errors="replace").rstrip("\r\n")
        if not text:
            raise SettingsError(f"{self.name} is empty")
        if len(content) > _LONGEST_SECRET_BYTES or any(c < " " or c == "\ufffd" for c in text):
            raise SettingsError(f"{self.name} must hold one line of UTF-8 text, and nothing else")
        return text


@dataclass
class Tls:
    """Whom to trust, and the certificate to show. The server's name is always checked."""

    prefix: str
    spell: Spelling = field(repr=False)
    files: dict[str, Path] = field(repr=False)
    key_password: Secret | None = None
    _loaded: tuple[object, ssl.SSLContext] | None = field(default=None, repr=False)

    def name_of(self, kind: str) -> str:
        return self.spell(f"{self.prefix}{kind}_file")

    def context(self) -> ssl.SSLContext:
        """While the files are being replaced, the last context serves."""
        version = [_version_of(path) for path in self.files.values()]
        if self._loaded is None or self._loaded[0] != version:
            try:
                self._loaded = version, self._load()
            except SettingsError:
                if self._loaded is None:
                    raise
        return self._loaded[1]

    def _load(self) -> ssl.SSLContext:
        for kind, path in self.files.items():
            _start_of(path, self.name_of(kind))
        try:
            context = ssl.create_default_context(cafile=self.files.get("ca"))
        except OSError:
            raise SettingsError(
                f"{self.name_of('ca')} holds no certificate in PEM format"
            ) from None
        # From 3.13 on, Python would refuse many a home-made CA that Kafka's own clients accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if "cert" in self.files:
            self._load_certificate(context)
        return context

    def _load_certificate(self, context: ssl.SSLContext) -> None:
        cert, key = self.name_of("cert"), self.name_of("key" if "key" in self.files else "cert")
        asked: list[Secret] = []

        def password() -> bytes:  # without it, OpenSSL would prompt on the terminal
            if not self.key_password:
                name = self.spell(f"{self.prefix}key_password")
                raise SettingsError(f"the key in {key} is encrypted: set {name}")
            asked.append(self.key_password)
            return self.key_password.reveal().encode()[:_LONGEST_KEY_PASSWORD_BYTES]

        try:
            context.load_cert_chain(self.files["cert"], self.files.get("key"), password)
        except OSError as error:
            reason = getattr(error, "reason", None) or ""
            if "MISMATCH" in reason or reason == "NO_CERTIFICATE_ASSIGNED":
                problem = f"the key in {key} does not belong to the certificate in {cert}"
            elif asked:
                problem = f"{asked[0].name} does not decrypt the key in {key}"
            elif "TOO_" in reason:
                problem = f"the certificate in {cert} is too weak for OpenSSL ({reason})"
            else:
                problem = (
                    f"{cert} must hold a certificate in PEM format, and it or "
                    f"{self.name_of('key')} the private key"
                )
            raise SettingsError(problem) from None


class Options:
    """Settings by name, of which those that are None or empty count as not given."""

    def __init__(self, values: Mapping[str, Any], spell: Spelling = flag_or_variable) -> None:
        self._values = {n: value for n, value in values.items() if value not in (None, "", ())}
        self.spell = spell

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def given(self, *prefixes: str) -> list[str]:
        return [self.spell(name) for name in self._values if name.startswith(prefixes)]

    def choice(self, name: str, choices: tuple[str, ...]) -> str:
        """The first is the default."""
        if (value := str(self.get(name) or choices[0]).upper()) not in choices:
            raise SettingsError(f"{self.spell(name)} must be one of {', '.join(choices)}")
        return value

    def secret(self, name: str) -> Secret | None:
        text, path = self.get(name), self.get(f"{name}_file")
        if text and path:
            raise SettingsError(f"give {self.either(name)}, not both")
        if path:
            return Secret(self.spell(f"{name}_file"), path=Path(path).absolute())
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        return Secret(self.spell(name), str(text)) if text else None

    def either(self, name: str) -> str:
        return f"{self.spell(name)} or {self.spell(f'{name}_file')}"

    def tls(self, prefix: str) -> Tls:
        paths = {kind: self.get(f"{prefix}{kind}_file") for kind in ("ca", "cert", "key")}
        if (strays := self.given(f"{prefix}key")) and not paths["cert"]:
            raise SettingsError(f"{strays[0]} needs {self.spell(f'{prefix}cert_file')}")
        files = {kind: Path(path).absolute() for kind, path in paths.items() if path}
        return Tls(prefix, self.spell, files, self.secret(f"{prefix}key_password"))


def _start_of(path: Path, name: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LONGEST_SECRET_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = os.strerror(getattr(error, "errno", None) or 2)
        raise SettingsError(f"cannot read the file of {name}: {cause}") from None


def _version_of(path: Path) -> object:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
