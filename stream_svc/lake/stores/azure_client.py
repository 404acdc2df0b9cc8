"""The client of an Azure container. obstore knows the identity variables, but not the CLI's."""

import os
from typing import Any

from obstore.store import AzureStore

from stream_svc.errors import SettingsError

_CONNECTION_STRING = "AZURE_STORAGE_CONNECTION_STRING"
_VARIABLES = {
    "AZURE_STORAGE_ACCOUNT": "account_name",
    "AZURE_STORAGE_ACCOUNT_NAME": "account_name",
    "AZURE_STORAGE_KEY": "account_key",
    "AZURE_STORAGE_SERVICE_ENDPOINT": "endpoint",
    "AZURE_STORAGE_ENDPOINT": "endpoint",
    "AZURE_ENDPOINT": "endpoint",
}
_PARTS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}


def connect(container: str, options: dict[str, Any]) -> AzureStore:
    config: Any = {key: os.environ[name] for name, key in _VARIABLES.items() if os.getenv(name)}
    if text := os.environ.get(_CONNECTION_STRING):
        config |= _from_connection_string(text)
    if not (config.keys() & {"account_name", "use_emulator"} or _obstore_uses_the_emulator()):
        raise SettingsError(f"an az:// lake needs AZURE_STORAGE_ACCOUNT or {_CONNECTION_STRING}")
    if "endpoint" in config:
        config["endpoint"] = config["endpoint"].rstrip("/")
    if config.get("endpoint", "").startswith("http://"):
        options["client_options"]["allow_http"] = True
    return AzureStore(container, config=config, **options)


def _obstore_uses_the_emulator() -> bool:
    return "AZURE_STORAGE_USE_EMULATOR" in os.environ


def _from_connection_string(text: str) -> dict[str, str]:
    pairs = (part.strip().partition("=") for part in text.strip().strip("\"'").split(";"))
    parts = {name.lower(): value for name, _, value in pairs}
    config = {key: parts[name] for name, key in _PARTS.items() if parts.get(name)}
    if account := config.get("account_name"):
        scheme = parts.get("defaultendpointsprotocol", "https")
        suffix = parts.get("endpointsuffix", "core.windows.net")
        config.setdefault("endpoint", f"{scheme}://{account}.blob.{suffix}")
    elif "endpoint" in config:
        config["account_name"] = "unnamed"  # obstore wants one, though only a key signs with it
    elif "use_emulator" not in config:
        raise SettingsError(f"{_CONNECTION_STRING} has neither an AccountName nor a BlobEndpoint")
    return config
