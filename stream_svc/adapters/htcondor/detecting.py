"""Tells HTCondor's files from all others."""

import re

_TEXT_EVENT = re.compile(
    rb"(?:^|\xbf)\d{3} \(-?\d+\.-?\d+\.-?\d+\) +[-/\d]+[ T]\d\d:\d\d:\d\d", re.MULTILINE
)
_NAME = re.compile(rb'"(\w+)"\s*:|(?:^|\xbf)[ \t]*(\w+) = ', re.MULTILINE)
_OF_A_JOB = {b"clusterid", b"procid", b"qdate", b"jobstatus", b"enteredcurrentstatus"}
_OF_A_SLOT = {b"slottype", b"slotid", b"totalslotcpus", b"partitionableslot", b"activity", b"cpus"}
_EARLY_IN_AN_AD = {b"condorversion", b"condorplatform"}


def format_of(head: bytes) -> str | None:
    if _TEXT_EVENT.search(head):
        return "htcondor-log"
    names = {(quoted or bare).lower() for quoted, bare in _NAME.findall(head)}
    if {b"job_id", b"event"} <= names and not names >= _EARLY_IN_AN_AD:
        return None  # the service's own events, with attributes as labels
    if {b"eventtypenumber", b"eventtime"} <= names:
        return "htcondor-log"
    is_slot = b"name" in names and len(names & _OF_A_SLOT) >= 2
    is_ads = is_slot or len(names & _OF_A_JOB) >= 2 or names >= _EARLY_IN_AN_AD
    return "htcondor-ads" if is_ads else None
