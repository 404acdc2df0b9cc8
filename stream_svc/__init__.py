"""Batch job events from Kafka to live metrics and an exactly-once Parquet lake.

The public Python surface is `stream_svc.client`. Every other module is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
