"""The client of a lake's bucket, in whichever cloud, and what its failures mean."""

import os
import re
from datetime import timedelta
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from stream_svc.errors import SettingsError
from stream_svc.lake.stores.clouds import CLOUDS

Client = S3Store | GCSStore | AzureStore
_in_use: WeakValueDictionary[object, Client] = WeakValueDictionary()
_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_", "AZURE_")
_XML_ERROR = re.compile(r"<Code>(.*?)</Code>.*?<Message>(.*?)(?:\sRequestId:|</Message>)", re.S)
_WRONG_REGION = "Set AWS_REGION to the bucket's region"
_UNKNOWN_CA = "Set AWS_CA_BUNDLE to the PEM file of the CA that signed the certificate"
_REMEDIES = {
    "(?s)S3.*UnknownIssuer": _UNKNOWN_CA,
    "redirect without LOCATION|AuthorizationHeaderMalformed|IllegalLocation": _WRONG_REGION,
    "ExpiredToken": "Log in again, or renew AWS_SESSION_TOKEN and its keys",
    "AuthorizationPermissionMismatch": "Grant the role Storage Blob Data Contributor",
    "unknown variant `(external|impersonated)": "Use a service account's key, or the identity of "
    "the machine or pod",
}


def client_at(url: str) -> Client:
    """All who use a lake at one time get the same client."""
    key = url, frozenset(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    if (client := _in_use.get(key)) is None:
        scheme, _, place = url.partition("://")
        bucket, _, prefix = place.partition("/")
        cloud = CLOUDS[scheme]
        options: dict[str, Any] = {
            "prefix": prefix.strip("/") or None,
            "client_options": {
                "connect_timeout": timedelta(seconds=3),
                "timeout": timedelta(seconds=120),
            },
            # The caller retries: it reports while it does, and must know of each request.
            "retry_config": {"max_retries": 0},
        }
        try:
            client = _in_use[key] = import_module(cloud.module).connect(bucket, options)
        except (BaseError, OSError, ValueError) as error:
            cause = cause_of(error)
            raise SettingsError(f"the {cloud.name} settings are unusable: {cause}") from None
    return client


def says_no_such_object(error: Exception) -> bool:
    """A missing bucket is a 404 too, and so is a proxy's answer while the store is away."""
    return "NoSuchKey" in str(error) or "BlobNotFound" in str(error)


def cause_of(error: Exception) -> str:
    """The gist of obstore's message, which runs to many lines."""
    text = str(error)
    if ours := re.search(r"External AWS credential provider: \w+: (.*)", text):
        return ours[1]
    if answer := _XML_ERROR.search(text):
        cause = f"{answer[1]}: {answer[2]}"
    else:
        deepest = re.findall(r'message: "([^"]+)"|(InvalidCertificate\(\s*\w+)', text)
        detail = re.sub(r"\(\s+", ": ", "".join(deepest[-1])) if deepest else ""
        cause = text.partition("\n")[0] + (f" ({detail})" if detail else "")
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, text)), None)
    return f"{cause.rstrip('.')}. {remedy}" if remedy else cause
