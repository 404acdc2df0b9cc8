"""The adapters, in the order in which they are asked to detect a file's format."""

from stream_svc.adapters.armada.adapter import Armada
from stream_svc.adapters.celery.adapter import Celery
from stream_svc.adapters.events import Events
from stream_svc.adapters.gridengine.adapter import GridEngine
from stream_svc.adapters.htcondor.adapter import HTCondor
from stream_svc.adapters.kit.base import Adapter
from stream_svc.adapters.lsf.adapter import Lsf
from stream_svc.adapters.pbs.adapter import Pbs
from stream_svc.adapters.slurm.adapter import Slurm
from stream_svc.adapters.swf import Swf
from stream_svc.adapters.tacc_stats.adapter import TaccStats

ADAPTERS: tuple[type[Adapter], ...] = (
    Armada,
    TaccStats,
    Celery,
    HTCondor,
    Pbs,
    Lsf,
    Swf,
    Slurm,
    GridEngine,
    Events,
)
"""`Events` is last, because it takes any JSON."""
