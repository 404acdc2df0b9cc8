"""The commands that check, merge and correct a lake."""

import asyncio
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic import TypeAdapter, ValidationError

from stream_svc.cli.options import flags_of, settings_from
from stream_svc.cli.process import interruptible_display, say, share_one_heap
from stream_svc.cli.publish import publish_once
from stream_svc.cli.query import show_rows
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.settings import maintenance as models
from stream_svc.settings.query import Time

if TYPE_CHECKING:
    from stream_svc.files.progress import Display

T = TypeVar("T")
commands = click.Group()


def _parsed(parse: Callable[[str], T]) -> Callable[[click.Context, click.Parameter, Any], T | None]:
    def callback(_: click.Context, option: click.Parameter, value: str | None) -> T | None:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
            raise SettingsError(
                f"{option.opts[0]}: {cause.removeprefix('Value error, ')}"
            ) from None

    return callback


def _time(text: str) -> datetime:
    time: datetime = TypeAdapter(Time).validate_python(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _name(text: str) -> str:
    if not text.strip():
        raise ValueError("it needs a name")
    return text


def _once(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(values) > 1:
        raise SettingsError(f"{option.opts[0]} takes one name: run the command once for each")
    return _parsed(_name)(context, option, values[0] if values else None)


_YES = click.option(
    "--yes", is_flag=True, help="Do not ask first. With no terminal it is required."
)
_NOW = click.option(
    "--now", metavar="TIME", callback=_parsed(_time), help="Count ages from this time, in UTC."
)


def _asking(
    yes: bool, display: "Display", lines_of: Callable[[T], list[str]]
) -> Callable[[T], None]:
    def confirm(plan: T) -> None:
        display.close()
        say(*lines_of(plan), on_stderr=False)
        if yes:
            return
        if not sys.stdin.isatty():
            raise SettingsError("nothing was changed: there is no terminal to ask at, so add --yes")
        if not click.confirm("This cannot be undone. Go on?", err=True):
            raise ServiceError("nothing was changed")

    return confirm


@commands.command()
@flags_of(models.VerifySettings)
def verify(**flags: Any) -> None:
    """Account for every record, file and job of the lake. Exit 1 if any problem is found."""
    share_one_heap()
    _verify(settings_from(models.VerifySettings, flags), with_jobs=True)


def _verify(settings: models.VerifySettings, *, with_jobs: bool) -> None:
    from stream_svc.cli.maintenance_summary import report_verification
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        progress = partial(display.bar, "Verifying")
        report = asyncio.run(command.verify(settings, progress, with_jobs=with_jobs))
    report_verification(report, settings)


@commands.command()
@flags_of(models.CompactSettings)
def compact(**flags: Any) -> None:
    """Merge the lake's small files into a few sorted ones. Safe beside running replicas."""
    share_one_heap()
    _compact(settings_from(models.CompactSettings, flags))


def _compact(settings: models.CompactSettings) -> None:
    from stream_svc.cli.maintenance_summary import report_compaction
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        compacted = asyncio.run(command.compact(settings, partial(display.bar, "Compacting")))
    report_compaction(compacted)


@commands.command()
@click.option(
    "--from",
    "first_date",
    metavar="DATE",
    callback=_parsed(models.date_of),
    help="Check all jobs with events from this date on, whether they are new or not.",
)
@click.option(
    "--rejects", is_flag=True, help="Read the rejects again, and move in those that now pass."
)
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@flags_of(models.RepairSettings)
def repair(first_date: str | None, rejects: bool, dry_run: bool, **flags: Any) -> None:
    """Recompute the jobs whose rows differ from their events."""
    settings = settings_from(models.RepairSettings, flags)
    for name in ("cluster", "timezone", "mapping") if not rejects else ():
        if flags[name]:
            raise SettingsError(f"--{name} says how to read rejects again: add --rejects")
    share_one_heap()
    _repair(
        settings, first_date=first_date, dry_run=dry_run, rereading=settings if rejects else None
    )


def _repair(settings: models.ReplaySettings, *, dry_run: bool = False, **options: Any) -> None:
    from stream_svc.cli.correction_summary import repair_lines
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        progress = partial(display.bar, "Repairing")
        corrected = asyncio.run(command.repair(settings, progress, dry_run=dry_run, **options))
    say(*repair_lines(corrected, dry_run=dry_run), on_stderr=False)


@commands.group(invoke_without_command=True, subcommand_metavar="[undo ID]")
@flags_of(models.ImportsSettings)
@click.pass_context
def imports(context: click.Context, /, **flags: Any) -> None:
    """List the lake's imports, with their files, settings and counts."""
    if context.invoked_subcommand:
        return
    settings = settings_from(models.ImportsSettings, flags)
    from stream_svc.cli.import_list import import_rows, in_brief
    from stream_svc.maintenance import command

    rows = import_rows(*asyncio.run(command.imports(settings)))
    rows = in_brief(rows) if settings.output == "table" else rows
    show_rows(settings, False, rows.schema, iter(rows.to_batches()))


@imports.command()
@click.argument("import_id", metavar="ID", type=int)
@_YES
@flags_of(models.ReplaySettings)
@click.pass_context
def undo(context: click.Context, /, import_id: int, yes: bool, **flags: Any) -> None:
    """Take out what an import added, and repair the jobs that it touched."""
    before = context.parent.params if context.parent else {}
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    settings = settings_from(models.ReplaySettings, before | given)
    share_one_heap()
    from stream_svc.cli.correction_summary import undo_lines
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        confirm = _asking(yes, display, partial(undo_lines, import_id))
        progress = partial(display.bar, "Replaying")
        undone = asyncio.run(command.undo_import(settings, import_id, progress, confirm))
    say(f"Import {import_id} {'is' if undone else 'was already'} undone.", on_stderr=False)


@commands.command()
@_NOW
@_YES
@flags_of(models.ExpireSettings)
def expire(now: datetime | None, yes: bool, **flags: Any) -> None:
    """Delete the whole dates that are older than --keep says."""
    settings = settings_from(models.ExpireSettings, flags)
    if not settings.keep:
        raise SettingsError("--keep is required, such as --keep events=90d")
    _expire(settings, now, yes=yes)


def _expire(settings: models.ExpireSettings, now: datetime | None, *, yes: bool) -> None:
    from stream_svc.cli.correction_summary import expiry_lines
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        confirm = _asking(yes, display, expiry_lines)
        expired = asyncio.run(command.expire(settings, now or datetime.now(UTC), confirm))
    rows = sum(one.rows - one.retained + one.released for one in expired)
    text = (
        f"Rows deleted: {rows:,}." if expiry_lines(expired) else "Nothing is old enough to expire."
    )
    say(text, on_stderr=False)


@commands.command()
@click.option("--owner", metavar="NAME", multiple=True, callback=_once, help="This owner's jobs.")
@click.option(
    "--cluster",
    metavar="NAME",
    multiple=True,
    callback=_once,
    help="This cluster's jobs. With --owner, only the owner's jobs there.",
)
@click.option(
    "--anonymise",
    "--anonymize",
    is_flag=True,
    help="Keep the jobs, their hours and their accounts, and drop what names a person.",
)
@_YES
@flags_of(models.LakeSettings)
def erase(owner: str | None, cluster: str | None, anonymise: bool, yes: bool, **flags: Any) -> None:
    """Remove an owner's or a cluster's jobs from every table."""
    settings = settings_from(models.LakeSettings, flags)
    if owner is None and cluster is None:
        raise SettingsError("give --owner, --cluster or both")
    share_one_heap()
    from stream_svc.cli.correction_summary import erasure_lines, erasure_result
    from stream_svc.maintenance import command

    with interruptible_display() as display:
        confirm, progress = _asking(yes, display, erasure_lines), partial(display.bar, "Searching")
        erasing = command.erase(settings, owner, cluster, progress, confirm, anonymise=anonymise)
        erased = asyncio.run(erasing)
    say(erasure_result(erased), on_stderr=False)


@commands.command()
@_NOW
@flags_of(models.MaintainSettings)
def maintain(now: datetime | None, **flags: Any) -> None:
    """Run the nightly upkeep of the lake.

    That is repair, expire, publish, compact and verify.

    It expires only with --keep, and does not ask. It publishes only with --delta or --iceberg.
    """
    settings = settings_from(models.MaintainSettings, flags)
    share_one_heap()
    from stream_svc.maintenance.expire import first_dates_kept

    first_dates_kept(settings.keep, datetime.now(UTC))  # so that a mistake shows at once
    failures: list[str] = []

    def step(name: str, run: Callable[[], None]) -> None:
        try:
            run()
        except SettingsError:
            raise
        except ServiceError as error:
            failures.append(f"{name}: {error}")

    step("repair", lambda: _repair(settings))
    if settings.keep and not failures:  # a job can be repaired only while it has its events
        step("expire", lambda: _expire(settings, now, yes=True))
    if settings.delta or settings.iceberg:  # while the newest rows have files of their own
        step("publish", lambda: publish_once(settings))
    step("compact", lambda: _compact(settings))
    # The repair has just checked the jobs, and those that have come since are the next one's.
    step("verify", lambda: _verify(settings, with_jobs=False))
    if failures:
        causes = dict.fromkeys(failure.partition(": ")[2] for failure in failures)
        raise ServiceError(next(iter(causes)) if len(causes) == 1 else "; ".join(failures))
