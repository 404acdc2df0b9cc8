"""TACC Stats' raw files: each host's counters, sampled every few minutes."""

from stream_svc.adapters.tacc_stats.job_matching import match_samples_to_jobs

__all__ = ["match_samples_to_jobs"]
