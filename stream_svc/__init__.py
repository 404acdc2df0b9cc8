"""Batch job events from Kafka to live metrics and an exactly-once Parquet lake.

The public Python surface is `open_lake` and `stream_svc.client`. Every other module is internal.
"""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

__version__ = "0.1.0"
__all__ = ["__version__", "open_lake"]


def open_lake(url: str | os.PathLike[str]) -> "DuckDBPyConnection":
    """A DuckDB connection with the lake's tables and `open_jobs`, as they are now.

    `url` is a directory or a bucket's URL. Nothing is written there, and times are in UTC.
    Call it again to see newer rows, or if a compaction has since replaced the files.
    """
    # By name, so that importing the client loads none of it.
    answers = importlib.import_module("stream_svc.query.command")
    connection: DuckDBPyConnection = answers.open_lake(os.fspath(url))
    return connection
