"""Checks the closed bills, which nothing can recompute."""

from stream_svc.errors import HaltError
from stream_svc.lake.bill_log import bill_count, closed_bill, lines_of
from stream_svc.lake.findings import Finding, FindingKind, unreadable
from stream_svc.lake.store import Store


async def audit_bills(store: Store) -> list[Finding]:
    findings = []
    for seq in range(1, await bill_count(store) + 1):
        try:
            await lines_of(store, await closed_bill(store, seq))
        except HaltError as error:
            findings.append(unreadable(error)._replace(kind=FindingKind.BILL))
    return findings
