"""The records that are not about one job."""

from stream_svc.model.job_sets import Declaration
from stream_svc.model.pool import PoolSnapshot

Other = Declaration | PoolSnapshot
