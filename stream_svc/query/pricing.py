"""Which of the site's rates applies to each piece of a run."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from decimal import Decimal

from stream_svc.errors import SettingsError
from stream_svc.escaping import inert
from stream_svc.model.event import MICROS_PER_HOUR as HOUR
from stream_svc.query.formatting import amount, plural
from stream_svc.query.pieces import pieces_of
from stream_svc.query.scope import Scope, is_among, micros
from stream_svc.settings.site import KNOWN_ENDINGS, MATCHED, RESOURCES, misspelling_of

SIZE_COLUMNS = dict(
    zip(RESOURCES, ("cpu", "gpu", "memory_bytes", "num_nodes", "billing_units"), strict=True)
)
"""The column that says how much of each resource a run had."""
NEEDED = [resource for resource in RESOURCES if resource != "gpu"]
"""Most jobs have no GPU and do not say so. Any other size that is null is unknown."""
UNITS = dict.fromkeys(RESOURCES, 1) | {"gib": 2**30}
_MOST_LISTED = 10


class UnpricedError(SettingsError):
    """Some usage has no rate."""


def _text(prices: Iterable[Decimal]) -> str:
    return " ".join(f"{price.normalize():f}" for price in prices)


def priced_pieces(scope: Scope, units: Sequence[str] = (), reads: Set[str] | None = None) -> str:
    """`pieces_of`, cut where rates change. `prices` has one for each of RESOURCES, as exact text.
    It is null if no rate matches."""
    site = scope.site
    if not site.rates:
        return f"SELECT *, NULL::VARCHAR AS prices FROM ({pieces_of(scope, units, (), reads)})"
    _check_free(scope)
    is_free = " OR ".join(is_among(column, site.free) for column in ("reason", "outcome"))
    cases = [f"WHEN {is_free} THEN '{_text([Decimal(0)] * len(RESOURCES))}'"]
    for rate in reversed(site.rates):
        conditions = [is_among(*condition) for condition in rate.conditions.items()]
        conditions += [f"slice_start >= {micros(site.midnight(rate.first_day))}"] * bool(rate.first)
        cases.append(f"WHEN {' AND '.join(conditions) or 'true'} THEN '{_text(rate.prices)}'")
    changes = (site.midnight(rate.first_day) for rate in site.rates if rate.first)
    pieces = pieces_of(scope, units, changes, reads)
    return f"SELECT *, CASE {' '.join(cases)} END AS prices FROM ({pieces})"


def price_of(resource: str) -> str:
    """SQL, from `prices`."""
    return f"split_part(prices, ' ', {RESOURCES.index(resource) + 1})::DOUBLE"


def unpriced_error(scope: Scope, pieces: str) -> UnpricedError:
    """For pieces of which some have no rate."""
    rows = scope.rows(f"""
        SELECT {", ".join(MATCHED)}, sum(micros) / {HOUR} AS hours, count(*) OVER () AS kinds,
            make_timestamptz(min(greatest(first, slice_start)))::DATE AS since,
            make_timestamptz(max(least(last, slice_end)) - 1)::DATE AS until, min(job_id) AS job_id
        FROM ({pieces}) WHERE prices IS NULL AND micros > 0
        GROUP BY {", ".join(MATCHED)} ORDER BY hours DESC, job_id LIMIT {_MOST_LISTED}""")
    lines = [
        "  "
        + inert(", ".join(f"{name} {row[name]!r}" for name in MATCHED if row[name] is not None))
        + f": {amount(row['hours'])} wall hours from {row['since']} to {row['until']}, "
        f"such as job {inert(row['job_id'])}"
        for row in rows
    ]
    if (more := rows[0]["kinds"] - len(rows)) > 0:
        lines.append(f"  and {plural(more, 'other kind')}")
    remedy = "Add a [[rate]] for it. One with no conditions, put first, covers what others do not."
    return UnpricedError(
        "\n".join(["no rate of the site file matches this usage:", *lines, remedy])
    )


def _check_free(scope: Scope) -> None:
    """Producers may send any reason, so only the lake can tell a misspelling from a rare one."""
    strange = [name for name in scope.site.free if name not in KNOWN_ENDINGS]
    if not strange or scope.database.prepared.get("free") == strange:
        return
    sent = scope.table("SELECT DISTINCT reason FROM runs WHERE reason IS NOT NULL")["reason"]
    valid = [*KNOWN_ENDINGS, *sent.to_pylist()]
    for name in strange:
        if name not in valid and (meant := misspelling_of(name, valid)):
            raise SettingsError(
                f"the site file's `free`: no run has ended with {name!r}; "
                f"did you mean {inert(meant)}?"
            )
    scope.database.prepared["free"] = strange


def doubtful_rates(scope: Scope) -> Iterator[str]:
    """A misspelt condition matches nothing, so an earlier rate would apply without a word."""
    named = [name for name in MATCHED if any(name in r.conditions for r in scope.site.rates)]
    if not named or scope.viewer:  # it would name what others use
        return
    lists = ", ".join(f"list(DISTINCT {n}) FILTER ({n} IS NOT NULL) AS {n}" for n in named)
    seen = scope.rows(f"SELECT {lists} FROM alike_runs WHERE {scope.period.dates()}")[0]
    if "gpu_type" in named and (runs := _runs_with_untyped_gpus(scope)):
        yield (
            f"The type of GPU is unknown for {plural(runs, 'run')} of the period, so no rate for a "
            "gpu_type applies there."
        )
    for name in named:
        in_rates = {value for rate in scope.site.rates for value in getattr(rate, name)}
        unnamed = set(seen[name] or ()) - in_rates
        for value in sorted(in_rates - set(seen[name] or ())):
            if meant := misspelling_of(value, unnamed):
                yield (
                    f"A rate names the {name} {value!r}, which no run of the period has. "
                    f"Did you mean {meant!r}?"
                )
                unnamed.remove(meant)
        for other in sorted(unnamed):
            if alike := [value for value in sorted(in_rates) if _stands_for(name, value, other)]:
                yield (
                    f"The rate for the {name} {alike[0]!r} does not apply to runs with {other!r}, "
                    "since names are compared exactly. Name that in a rate too."
                )


def _runs_with_untyped_gpus(scope: Scope) -> int | None:
    runs: int | None = scope.rows(f"""
        SELECT sum(counted)::BIGINT AS runs FROM ({pieces_of(scope, reads=set())})
        WHERE gpu > 0 AND gpu_type IS NULL AND micros > 0""")[0]["runs"]
    return runs


def _stands_for(name: str, value: str, other: str) -> bool:
    """Schedulers call one model of GPU a100, A100 and NVIDIA A100-SXM4-40GB."""
    word = rf"(?<![a-z0-9]){re.escape(value.lower())}(?![a-z0-9])"
    return bool((re.search if name == "gpu_type" else re.fullmatch)(word, other.lower()))
