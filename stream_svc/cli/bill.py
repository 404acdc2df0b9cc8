"""The command that prints and closes bills."""

from typing import TYPE_CHECKING, Any

import click

from stream_svc.cli.options import flags_of
from stream_svc.cli.process import say
from stream_svc.cli.query import reading_settings, show_rows
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.settings.bill import BillSettings

if TYPE_CHECKING:
    import pyarrow as pa


@click.command()
@click.argument("period")
@flags_of(BillSettings)
def bill(period: str, **flags: Any) -> None:
    """Price a month, a quarter or a year, and close its bill.

    The PERIOD is such as 2026-09, 2026-Q3, 2026 or last-month. A closed bill prints the same for
    ever. What changes in it later is an adjustment in the next period that is still open.
    """
    settings = reading_settings(BillSettings, flags)
    # Closing cannot be undone, so a variable that was left set must not do it.
    settings = settings.model_copy(update={name: bool(flags[name]) for name in ("close", "force")})
    if settings.force and not settings.close:
        raise SettingsError("--force applies only to --close")
    from stream_svc.query.billing import command

    result = command.bill(settings, period)
    rows = result.statement.rows
    if settings.output == "table" and len(rows) > 1:
        rows = _with_total(rows)
    show_rows(settings, True, rows.schema, iter(rows.to_batches()))
    say(*result.said)
    if result.refusal:
        raise ServiceError(result.refusal)


def _with_total(rows: "pa.Table") -> "pa.Table":
    import pyarrow as pa
    import pyarrow.compute as pc

    total = {
        field.name: "" if field.type == pa.string() else pc.sum(rows[field.name]).as_py()
        for field in rows.schema
    }
    total[rows.schema.names[0]] = "(all)"
    return pa.concat_tables([rows, pa.Table.from_pylist([total], rows.schema)])
