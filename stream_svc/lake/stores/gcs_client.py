"""The client of a Google Cloud Storage bucket. obstore finds the default credentials itself."""

import os
from typing import Any

from obstore.store import GCSStore


def connect(bucket: str, options: dict[str, Any]) -> GCSStore:
    config: Any = {}
    endpoint = os.environ.get("GOOGLE_BASE_URL", "")
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):  # as in Google's own libraries
        endpoint = emulator if "://" in emulator else f"http://{emulator}"
        config = {"base_url": endpoint.rstrip("/"), "bearer_token": "emulator"}
    if endpoint.startswith("http://"):
        options["client_options"]["allow_http"] = True
    return GCSStore(bucket, config=config, **options)
