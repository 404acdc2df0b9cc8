"""What the live page shows of a replica."""

from typing import Any

from stream_svc.pipeline.context import Context
from stream_svc.pipeline.replica import Replica


async def status_of(replica: Replica, context: Context) -> dict[str, Any]:
    return {"problems": replica.problems(), "recent_rejects": list(context.recent_rejects)}
