"""HTCondor's event logs, and its ads of jobs and slots."""
