"""Explains why a TLS connection to a broker or to the registry failed."""

import ssl
from collections.abc import Iterator

from stream_svc.settings.credentials import Tls

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)
_ALERTS_ABOUT_OURS = ("CERTIFICATE", "UNKNOWN_CA", "ACCESS_DENIED")


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def tls_failure(error: BaseException, tls: Tls, host: str) -> str | None:
    """None unless TLS itself said what is wrong."""
    for cause in reversed(list(causes_of(error))):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _distrust(cause, tls, host)
        reason = (isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None)) or ""
        if "ALERT" in reason:
            if any(word in reason for word in _ALERTS_ABOUT_OURS):
                return f"it {client_certificate_failure(tls)}"
            return f"it refused the TLS handshake ({reason}). {_or_else(tls)}"
    return None


def client_certificate_failure(tls: Tls) -> str:
    """Completes a sentence about a server that turns this client away."""
    if "cert" in tls.files:
        return (
            f"refuses the client certificate in {tls.name_of('cert')}. Check that it has not "
            "expired, and that the server trusts its CA."
        )
    return f"requires a client certificate. Give {tls.name_of('cert')} and {tls.name_of('key')}."


def _or_else(tls: Tls) -> str:
    ours = client_certificate_failure(tls)
    return f"Either it has no TLS version or cipher in common with this client, or it {ours}"


def _distrust(error: ssl.SSLCertVerificationError, tls: Tls, host: str) -> str:
    if error.verify_code in _WRONG_NAME:
        return (
            f"its TLS certificate is not valid for the host name {host!r}. Use a name that is in "
            "the certificate, or add this one to it."
        )
    if error.verify_code in _OUT_OF_DATE:
        return (
            f"its TLS certificate is out of date ({error.verify_message}). Renew it, or correct "
            "this machine's clock."
        )
    trusted = f"a CA in {tls.name_of('ca')}" if "ca" in tls.files else "a CA of this system"
    return (
        f"its TLS certificate is not signed by {trusted} ({error.verify_message}). Give the CA "
        f"that signed it in {tls.name_of('ca')}."
    )
