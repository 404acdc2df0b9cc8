"""Keeps users' text from acting on a terminal or a page."""

import base64
import hashlib


def inert(text: str) -> str:
    """Control characters show as escapes, so they cannot drive a terminal or hide what is near."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def policy_hash(source: str) -> str:
    """How a Content-Security-Policy allows one inline script or style, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
