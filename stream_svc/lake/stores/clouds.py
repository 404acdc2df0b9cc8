"""The clouds that can hold a lake, by their URLs' scheme. Nothing slow is imported here."""

from typing import NamedTuple


class Cloud(NamedTuple):
    name: str
    module: str
    """Has `connect(bucket, options)`, which adds the cloud's settings to obstore's options."""
    remedy: str
    """For a first contact that fails."""


CLOUDS = {
    "s3": Cloud(
        "S3",
        "stream_svc.lake.stores.s3_client",
        "Check the bucket and the AWS settings with `aws s3 ls`.",
    ),
    "gs": Cloud(
        "GCS",
        "stream_svc.lake.stores.gcs_client",
        "Check the bucket with `gcloud storage ls`. Outside Google Cloud, set "
        "GOOGLE_APPLICATION_CREDENTIALS or run `gcloud auth application-default login`.",
    ),
    "az": Cloud(
        "Azure",
        "stream_svc.lake.stores.azure_client",
        "Check the container with `az storage blob list`. Outside Azure, set AZURE_STORAGE_KEY "
        "or AZURE_STORAGE_CONNECTION_STRING, or AZURE_USE_AZURE_CLI=true after `az login`.",
    ),
}


def cloud_of(url: str) -> Cloud | None:
    """None for a directory."""
    scheme, is_url, _ = url.partition("://")
    return CLOUDS.get(scheme) if is_url else None
