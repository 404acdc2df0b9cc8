"""TACC Stats' raw files: each host's counters, sampled every few minutes."""

from stream_svc.adapters.tacc_stats.adapter import TaccStats
from stream_svc.adapters.tacc_stats.job_matching import with_samples_placed

__all__ = ["TaccStats", "with_samples_placed"]
