"""Accounts for every record and file of a lake, one date at a time. It writes nothing."""

import asyncio
import time
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Keys, as_ints
from stream_svc.corrections.job_index import union
from stream_svc.engine.identity import IDENTIFYING_COLUMNS, identify
from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import Downloaded, Downloads
from stream_svc.lake.encoding import from_parquet
from stream_svc.lake.findings import (
    Finding,
    FindingKind,
    acknowledged_counts,
    damage_of,
    ended_twice_text,
    unreadable,
)
from stream_svc.lake.folder_audit import (
    FolderAudit,
    FolderAuditor,
    ProgressBar,
    is_stream,
    present_folders,
    stray,
)
from stream_svc.lake.format import Published
from stream_svc.lake.listing import stream_names
from stream_svc.lake.rewrite_log import newest_correction
from stream_svc.lake.store import Store
from stream_svc.lake.survey import DateSurvey, surveys_to_read
from stream_svc.maintenance.bill_audit import audit_bills
from stream_svc.maintenance.endings import ENDING_COLUMNS, Endings
from stream_svc.maintenance.job_audit import audit_jobs
from stream_svc.maintenance.offsets import Pages, mark_seen
from stream_svc.maintenance.stream_audit import StreamAudit, audit_streams
from stream_svc.model.tables import EVENT, EVENTS, JOBS, REJECTS, TABLES, conformed

_KEPT_OF_A_KIND = 100
_KEPT_FOR_THE_REPLAY_BYTES = 64 * 2**20
_RECHECK_SECONDS, _FOLDERS_PER_WAIT = 0.2, 50
_SECONDS_TO_PUBLISH_A_FILE = 0.05
POSITION_COLUMNS = ["source", "source_partition", "source_offset"]


@dataclass
class VerifyReport:
    streams: list[StreamAudit] = field(default_factory=list)
    files: Counter[str] = field(default_factory=Counter)
    rows: Counter[str] = field(default_factory=Counter)
    """Like `files`, by table, and only of files that are whole."""
    without_checksum: int = 0
    acknowledged: int = 0
    """Jobs that ended twice, and are no finding because they are acknowledged."""
    counts: Counter[FindingKind] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    """The first of each kind."""
    warnings: list[str] = field(default_factory=list)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.counts[finding.kind] += 1
            if self.counts[finding.kind] <= _KEPT_OF_A_KIND:
                self.findings.append(finding)


@dataclass
class _FolderPass:
    """What one pass over a folder found. It is dropped if the folder changed meanwhile."""

    seen: ChainMap[tuple[str, int], bytes]
    fanned_out: set[str]
    """The streams in which a mapping has made several rows of one record."""
    event_keys: dict[str, list[Keys]] = field(default_factory=dict)
    """Of their events, each hashed with its offset. Equal ones have one time, and so one folder."""
    endings: list[pa.Table] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    files: int = 0
    rows: int = 0


class Verification:
    def __init__(self, store: Store, wait_seconds: float, first_date: str = "") -> None:
        self._store, self._wait_seconds, self._first_date = store, wait_seconds, first_date
        self._report, self._endings = VerifyReport(), Endings()
        self._downloads = Downloads(store, _KEPT_FOR_THE_REPLAY_BYTES)
        self._seen: Pages = {}
        self._acknowledged: dict[str, int] = {}
        self._fanned_out_by_repair: set[str] = set()
        self._excused: list[Keys] = []
        self._deadlines: dict[fmt.Origin | str, float] = {}

    async def run(self, progress: ProgressBar, *, with_jobs: bool = True) -> VerifyReport:
        report, damaged = self._report, set()
        self._acknowledged = await acknowledged_counts(self._store)
        names = await stream_names(self._store)
        for name in names:
            if not is_stream(name) and await self._store.list(fmt.commits_folder(name)):
                report.add([Finding(FindingKind.STRAY, f"_meta/{name} is a copy, and no stream")])
        audits = await audit_streams(self._store, list(filter(is_stream, names)))
        for stream, audit in audits.items():
            if isinstance(audit, HaltError):
                damaged.add(stream)
                report.add([unreadable(audit)])
                continue
            report.streams += [audit] if audit.commit.seq else []
            report.add(audit.findings)
        commits = {audit.stream: audit.commit for audit in report.streams}
        correction = await newest_correction(self._store)
        self._fanned_out_by_repair = {
            s for s in commits if (fmt.kafka_partition(s) or "-")[0] in correction.fanned_out
        }
        auditor = FolderAuditor(self._store, commits, damaged, correction.intents)
        await auditor.load()
        committed = await auditor.committed_folders()
        present, others = await present_folders(self._store, {*TABLES, *(t for _, t in committed)})
        report.add(map(stray, others))
        folders = sorted(one for one in committed | present if one[0] >= self._first_date)
        advance = progress(len(folders))
        async for survey in surveys_to_read(auditor, folders, self._downloads):
            report.add(survey.damages)
            for folder in survey.folders:
                try:
                    await self._check_folder(survey, folder)
                except HaltError as error:
                    report.add([unreadable(error)])
                advance(1)
        # A correction may have moved a row from a date that had been read to one that had not.
        if report.counts[FindingKind.DOUBLED] and await self._is_corrected_since(correction.seq):
            again = Verification(self._store, self._wait_seconds, self._first_date)
            return await again.run(progress, with_jobs=with_jobs)
        if not report.counts[FindingKind.UNFINISHED] and await self._stays_unfinished():
            report.add([Finding(FindingKind.UNFINISHED, "the last correction is not carried out")])
        # A job cannot be judged by files that are harmed.
        if with_jobs and report.counts.keys() <= {FindingKind.ENDED_TWICE, FindingKind.UNFINISHED}:
            await self._check_jobs(progress)
        report.add(await audit_bills(self._store))
        return report

    async def _is_corrected_since(self, seq: int) -> bool:
        return (await newest_correction(self._store)).seq != seq

    async def _stays_unfinished(self) -> bool:
        """Whether a correction is under way, and still is after the wait."""
        while (correction := await newest_correction(self._store)).intents:
            work = f"correction {correction.seq}"
            patience = self._wait_seconds * (1 + len(correction.intents) / _FOLDERS_PER_WAIT)
            if time.monotonic() >= self._deadlines.setdefault(work, time.monotonic() + patience):
                return True
            await asyncio.sleep(_RECHECK_SECONDS)
        return False

    async def _check_jobs(self, progress: ProgressBar) -> None:
        report = self._report
        try:
            jobs = await audit_jobs(
                self._store, self._downloads, self._first_date, union(self._excused), progress
            )
        except HaltError as error:
            report.add([unreadable(error)])
            return
        report.findings += [
            Finding(FindingKind.WRONG, text) for wrong, text in jobs.examples if wrong
        ]
        report.counts += Counter({FindingKind.WRONG: jobs.misbilled})
        report.warnings += jobs.warnings()
        if others := jobs.changed - jobs.misbilled:
            example = next(text for wrong, text in [*jobs.examples, (False, "")] if not wrong)
            report.warnings.append(
                f"jobs that differ from their events, though not in an ended job's hours or "
                f"ending: {others:,}. Run `stream-svc repair`. {example[:1].upper()}{example[1:]}."
            )

    async def _check_folder(self, survey: DateSurvey, folder: str) -> None:
        auditor, table = survey.auditor, folder.partition("/")[0]
        audit = await survey.audit(folder)
        while True:
            if any(self._may_yet_appear(file, audit) for file in audit.unpublished):
                await asyncio.sleep(_RECHECK_SECONDS)
                audit = await auditor.audit(folder)
                continue
            to_read = audit
            if audit.replaced and audit.intent.correction:
                if await self._stays_unfinished():  # which is reported once, for all its folders
                    to_read = replace(audit, replaced=[])
                else:
                    to_read = audit = await auditor.audit(folder)
            folder_pass = await self._read(table, to_read)
            if not folder_pass.findings or audit.agrees_with(later := await auditor.audit(folder)):
                break
            audit = later
        self._seen.update(folder_pass.seen.maps[0])
        self._report.files[table] += folder_pass.files
        self._report.rows[table] += folder_pass.rows
        self._report.without_checksum += audit.without_checksum
        self._report.add(folder_pass.findings)
        self._check_endings(fmt.date_of(folder), folder_pass.endings)

    def _check_endings(self, date: str, endings: list[pa.Table]) -> None:
        keys, examples = self._endings.ended_twice(endings)
        if (count := len(keys)) > self._acknowledged.get(date, 0):
            self._report.add(
                [Finding(FindingKind.ENDED_TWICE, ended_twice_text(date, count, examples))]
            )
        else:
            self._report.acknowledged += count
            self._excused.append(keys)

    def _may_yet_appear(self, file: Published, audit: FolderAudit) -> bool:
        """Whether its writer may still be at work. Each commit or merge is waited for once."""
        origin = fmt.origin_of(file.visible)
        work: fmt.Origin | str = file.visible if origin.stream == fmt.COMPACTED else origin
        if work not in self._deadlines:
            commits = (one.commit for one in self._report.streams if one.stream == origin.stream)
            files = len(audit.replaced) + sum(len(commit.files) for commit in commits)
            patience = (
                self._wait_seconds and self._wait_seconds + files * _SECONDS_TO_PUBLISH_A_FILE
            )
            age = max(time.time() - (file.written_at or 0), 0)
            self._deadlines[work] = time.monotonic() + patience - age
        return time.monotonic() < self._deadlines[work]

    async def _read(self, table: str, audit: FolderAudit) -> _FolderPass:
        fanned_out = {one.stream for one in self._report.streams if one.records("extra")}
        fanned_out |= self._fanned_out_by_repair
        folder_pass = _FolderPass(ChainMap({}, self._seen), fanned_out)
        folder_pass.findings += audit.findings
        unpublished = [file.visible for file in audit.unpublished]
        folder_pass.findings += [
            Finding(FindingKind.UNFINISHED, f"{key} is committed, and not yet published")
            for key in unpublished
        ]
        # While a merged file is away, those that it replaces may be the only copy of its rows.
        if all(file.visible in audit.files for file in audit.intent.files):
            folder_pass.findings += [
                Finding(
                    FindingKind.DOUBLED, f"{key} is there although it was merged into another file"
                )
                for key in audit.replaced
            ]

        def inspect(portion: list[Downloaded]) -> None:
            for key, file, data in portion:
                _inspect(table, key, file, data, folder_pass)

        async for portion in self._downloads.portions_of(audit.files.items()):
            await asyncio.to_thread(inspect, portion)
        for stream, parts in folder_pass.event_keys.items():
            keys = np.concatenate(parts)
            if twice := len(keys) - len(np.unique(keys)):
                text = f"{audit.folder} has a second row for {twice:,} of the events of {stream}"
                folder_pass.findings.append(Finding(FindingKind.DOUBLED, text))
        return folder_pass


def _inspect(
    table: str, key: str, file: Published, data: bytes | None, folder_pass: _FolderPass
) -> None:
    if damage := damage_of(key, data, file):
        folder_pass.findings.append(damage)
        return
    assert data is not None
    folder_pass.files, folder_pass.rows = folder_pass.files + 1, folder_pass.rows + file.rows
    if table == JOBS.name:
        folder_pass.endings.append(from_parquet(key, data, ENDING_COLUMNS))
    elif table in TABLES and "source_offset" in TABLES[table].schema.names:
        by_event = table == EVENTS.name and folder_pass.fanned_out & {*fmt.streams_of(file)}
        rows = from_parquet(key, data, POSITION_COLUMNS + IDENTIFYING_COLUMNS * bool(by_event))
        folder_pass.findings += _doubled_positions(folder_pass, table, file, rows)


def _doubled_positions(
    folder_pass: _FolderPass, table: str, file: Published, rows: pa.Table
) -> Iterator[Finding]:
    """Add the file's offsets to those seen. Lines of files are not compared: names are reused."""
    for stream in fmt.streams_of(file):
        if not (place := fmt.kafka_partition(stream)) or fmt.kafka_incarnation(stream) == fmt.MIXED:
            continue
        ours = pc.and_(
            pc.equal(rows["source"], place[0]), pc.equal(rows["source_partition"], place[1])
        )
        if stream in folder_pass.fanned_out and table != REJECTS.name:
            for events in rows.filter(ours).to_batches() if table == EVENTS.name else ():
                sent = conformed(events, EVENT)  # an older file lacks the newer fields
                keys = identify(sent).event_key + as_ints(events["source_offset"]).view(np.uint64)
                folder_pass.event_keys.setdefault(stream, []).append(keys)
            continue
        one_row_each = table in (EVENTS.name, REJECTS.name)
        listed = rows["source_offset"].filter(ours).to_numpy()
        offsets, counts = np.unique(listed, return_counts=True)
        twice = offsets[
            mark_seen(folder_pass.seen, stream, offsets) | ((counts > 1) & one_row_each)
        ]
        if len(twice):
            more = f", and so have {len(twice) - 1:,} more" * (len(twice) > 1)
            text = f"offset {twice[0]} of {stream} has a second row in {file.visible}{more}"
            yield Finding(FindingKind.DOUBLED, text)
