"""HTCondor's event logs, and its ads of jobs and slots."""

from stream_svc.adapters.htcondor.adapter import HTCondor

__all__ = ["HTCondor"]
