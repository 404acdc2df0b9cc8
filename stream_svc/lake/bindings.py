"""The log of a topic's bindings. None is ever deleted, so put-if-absent alone settles a race."""

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Binding
from stream_svc.lake.store import Store


async def newest_binding(store: Store, topic: str) -> Binding | None:
    keys = [key for key in await store.list(fmt.TOPICS_FOLDER) if fmt.topic_bound_by(key) == topic]
    if not keys:
        return None
    if (data := await store.get(keys[-1])) is None:
        raise HaltError(f"{keys[-1]} is missing: put it back, under that name")
    binding = fmt.decode(keys[-1], data, Binding)
    if fmt.binding_key(binding.topic, binding.seq) != keys[-1]:
        raise HaltError(f"{keys[-1]} is damaged (it holds another): put an intact copy of it back")
    return binding


async def offer_binding(store: Store, binding: Binding) -> None:
    """Another replica's may take its number instead: read the newest afterwards."""
    await store.create(fmt.binding_key(binding.topic, binding.seq), fmt.encode(binding))
