"""The lake as a file system for pyarrow."""

from pathlib import Path
from typing import Any


def filesystem_at(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    if not url.startswith("s3://"):
        return fs.LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
    from stream_svc.query.bucket_files import BucketFiles

    files = BucketFiles(url)
    return fs.PyFileSystem(files), files.root
