"""Runs a named query, or a user's SQL."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.escaping import inert
from stream_svc.query import hours, outcomes
from stream_svc.query.budgets import budgets
from stream_svc.query.database import TABLE_NAMES, Database
from stream_svc.query.grouping import Grouping
from stream_svc.query.named_queries import NAMED
from stream_svc.query.scope import Scope
from stream_svc.query.utilisation import utilisation
from stream_svc.settings.types import nearest

_SQL = {
    "waiting": outcomes.waiting,
    "oldest": outcomes.oldest,
    "waits": outcomes.waits,
    "usage": hours.usage,
    "utilisation": utilisation,
    "endings": outcomes.endings,
    "lost-hours": hours.lost_hours,
    "failures": outcomes.failures,
    "failing-nodes": outcomes.failing_nodes,
    "efficiency": outcomes.efficiency,
    "job-sets": outcomes.job_sets,
    "budgets": budgets,
}
_READS = ("SELECT", "EXPLAIN", "PRAGMA", "CALL", "MULTI")  # the last is how a PIVOT is parsed
_OF_THE_CATALOG = r"\b(show|information_schema|pg_catalog|(duckdb|pragma|sqlite|query)_\w+|query)\b"
_BATCH_ROWS = 4096


def ask(
    scope: Scope, name: str, by: Sequence[str] | None = None, rows: range | None = None
) -> pa.Table:
    grouping = Grouping(NAMED[name].by or () if by is None else by, scope.site.accounts)
    sql = _SQL[name](scope, grouping)
    sql = f"FROM ({sql}) LIMIT {len(rows)} OFFSET {rows.start}" if rows else sql
    return grouping.named_as_given(scope.table(sql))


def ask_at_most(scope: Scope, name: str, by: Sequence[str] | None, most: int | None) -> pa.Table:
    """The whole answer, or an error."""
    rows = ask(scope, name, by, range(most + 1) if most else None)
    if most and len(rows) > most:
        raise SettingsError(
            f"{name} has more than {most:,} rows here: shorten the period, add a filter, or use "
            "`stream-svc query`"
        )
    return rows


def run_sql(database: Database, sql: str) -> pa.RecordBatchReader:
    """The database is of no other use afterwards."""
    with _as_a_wrong_query(sql):
        statements = database.connection.extract_statements(sql)
    if len(statements) != 1:
        raise SettingsError(f"give one SQL statement, not {len(statements)}")
    if statements[0].type.name not in _READS:
        raise SettingsError("a query can only read: use SELECT, and > FILE to keep its result")
    named = set(re.findall(r"\w+", sql.lower()))
    needs_all = re.search(_OF_THE_CATALOG, sql, re.IGNORECASE)
    database.seal(name for name in TABLE_NAMES if needs_all or name in named)
    with _as_a_wrong_query(sql):
        return database.connection.sql(sql).to_arrow_reader(_BATCH_ROWS)


@contextmanager
def _as_a_wrong_query(sql: str) -> Iterator[None]:
    tables = f"The tables are {', '.join(TABLE_NAMES)}."
    try:
        yield
    except duckdb.PermissionException:
        raise SettingsError(f"a query can only read the lake's tables, by name. {tables}") from None
    except duckdb.ParserException as error:
        if not re.fullmatch(r"[\w-]+", word := sql.strip()):
            raise SettingsError(_message(error)) from None
        if word in TABLE_NAMES:
            raise SettingsError(f"{word} is a table: try 'FROM {word} LIMIT 10'") from None
        raise SettingsError(
            f"there is no named query {word!r}; did you mean {nearest(word, list(NAMED))}? "
            "`stream-svc query` alone lists them."
        ) from None
    except (duckdb.CatalogException, duckdb.BinderException) as error:
        if missing := re.search(r'Table with name "?(\S+?)"? does not exist', str(error)):
            hint = nearest(missing[1], list(TABLE_NAMES))
            raise SettingsError(
                f"there is no table {missing[1]}; did you mean {hint}? {tables}"
            ) from None
        if "extension" in str(error):
            cause = str(error).partition("\n")[0]
            raise SettingsError(f"{cause} Queries load no extensions.") from None
        raise SettingsError(_message(error)) from None


def _message(error: duckdb.Error) -> str:
    return "\n".join(map(inert, str(error).split("\n")))
