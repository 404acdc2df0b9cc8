"""`publish`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.lake.opening import open_existing_lake, patient_store
from stream_svc.logs import log
from stream_svc.model.tables import TABLES
from stream_svc.publish.copies import Destination
from stream_svc.publish.publisher import Published, Publisher
from stream_svc.settings.publish import CopySettings, PublishSettings
from stream_svc.signals import stop_on_signals

_EXPIRY_SECONDS = 3600
"""How often a follower expires snapshots, for which it lists all the copies' files."""


async def publish(settings: CopySettings, report: Callable[[list[Published]], None]) -> None:
    """A destination that fails does not hold the other back."""
    publisher, destinations = await _opened(settings)
    failures = []
    for destination in destinations:
        try:
            report(await publisher.publish(destination, TABLES.values()))
        except ServiceError as error:
            failures.append(error)
    if failures:
        raise type(failures[0])("\n".join(dict.fromkeys(map(str, failures))))


async def follow(settings: PublishSettings) -> None:
    """Stops in the middle of a pass if it is asked to, which is always safe."""
    following = asyncio.create_task(_follow(settings))
    stopping = asyncio.create_task(stop_on_signals().wait())
    stopping.add_done_callback(lambda _: following.cancel())
    with suppress(asyncio.CancelledError):
        await following


async def _follow(settings: PublishSettings) -> None:
    publisher, destinations = await _opened(settings)
    log.info("following the lake", to=", ".join(one.name for one in destinations))
    next_expiry = 0.0
    while True:
        began = time.monotonic()
        if expire := began >= next_expiry:
            next_expiry = began + min(_EXPIRY_SECONDS, settings.keep_snapshots)
        for destination in destinations:
            for one in await publisher.publish(destination, TABLES.values(), expire=expire):
                if one.days or one.files_deleted:
                    log.info("published", **one._asdict())
        await asyncio.sleep(began + settings.publish_interval - time.monotonic())


async def _opened(settings: CopySettings) -> tuple[Publisher, list[Destination]]:
    lake = await open_existing_lake(settings.lake)
    of_the_lake = settings.lake, lake.lake_id, settings.keep_snapshots
    destinations: list[Destination] = []
    try:
        if settings.delta:
            extra = "delta"
            from stream_svc.publish.delta import DeltaFolder

            destinations.append(DeltaFolder(settings.delta, *of_the_lake))
        if settings.iceberg:
            extra = "iceberg"
            from stream_svc.publish.iceberg import IcebergNamespace

            destinations.append(IcebergNamespace(settings.iceberg, *of_the_lake))
    except ModuleNotFoundError:
        raise SettingsError(
            f"--{extra} needs the extra {extra}: pip install '.[{extra}]' in a clone, "
            "or add it to the image's build argument EXTRAS"
        ) from None
    store = patient_store(lake.backend, settings.give_up_after)
    return Publisher(store, settings.give_up_after), destinations
