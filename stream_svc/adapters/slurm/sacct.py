"""Reads `sacct --parsable` and `--parsable2`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from io import BufferedReader, BytesIO
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stream_svc.adapters.kit.base import Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.text import BOM, as_text, numbered_lines
from stream_svc.adapters.slurm.sacct_layout import (
    COLUMN_NAMES,
    XDMOD_ORDER,
    Layout,
    delimiter_of_row,
)
from stream_svc.adapters.slurm.text_columns import KEPT, NEVER_KEPT, TextColumns
from stream_svc.columnar.arrays import count_line_ends
from stream_svc.errors import ServiceError
from stream_svc.model.event import MAX_RECORD_BYTES, Reject
from stream_svc.model.tables import TEXT

FORMAT = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,User,Group,State,ExitCode,Submit,Eligible,Start,"
    "End,Elapsed,Suspended,Timelimit,ReqTRES,AllocTRES,TotalCPU,MaxRSS,TRESUsageInTot,NodeList,"
    "JobName"
)
_REMEDY = (
    "Export with: SLURM_TIME_FORMAT=%s sacct --allusers --duplicates --parsable2 "
    f"--starttime DATE --format {FORMAT}"
)
NO_CLUSTER = (
    "no column Cluster, so the cluster is `slurm`, and a job that another file has under the real "
    "name counts twice; give --cluster"
)
_FIRST_READ_BYTES, _READ_BYTES = 2**18, 4 * 2**20
_MOST_LINES_IN_A_ROW = 100
_FILLED = re.compile(r"[^|]\|")
_DIGIT = re.compile(r"\d")
_NOT_DATA = re.compile(
    r"#|sacct: |[-=+|;,\s\"]+$|\S*[$%>](?: |$)|(?:\(\S+\) )?\[?\S+@.*[$#%>](?: |$)"
)


class Block(NamedTuple):
    texts: TextColumns
    lines: list[int]
    payloads: pa.Array | None
    """None if the rows as they came may hold secrets."""


class SacctReader:
    """Reads one piece of sacct's output. A header may come again, or change, at any line."""

    def __init__(
        self, piece: Piece, layout: Layout | None, options: Options, remarks: Remarks
    ) -> None:
        self.layout = layout
        self._piece, self._options, self._remarks = piece, options, remarks
        self._title_line: int | None = None
        self._lines: list[int] = []
        self._rows: list[str] = []
        self._divided: dict[int, list[str]] = {}
        self._broken: list[tuple[int, str]] = []
        """Lines that may be the start of one row."""

    def read(self) -> Iterator[Block | Translated]:
        stream, number = self._piece.stream, self._piece.first_line
        while data := stream.read(_READ_BYTES if self.layout else _FIRST_READ_BYTES):
            data += stream.readline(MAX_RECORD_BYTES + 1)
            if b"\n" not in data and len(data) <= MAX_RECORD_BYTES:
                data = data.replace(b"\r", b"\n")  # as some spreadsheets end their lines
            if plain := self._all_plain(data, number):
                yield from self._block()
                yield plain
            else:
                yield from self._line_by_line(data, number)
            if len(data) > MAX_RECORD_BYTES and not data.endswith(b"\n"):
                while (rest := stream.readline(_READ_BYTES)) and not rest.endswith(b"\n"):
                    pass
                number += 1
            number += count_line_ends(data)
        yield from self._give_up_joining()
        yield from self._block()
        if self._title_line and not self.layout and self._piece.first_line == 1:
            reason = f"the file has no rows of sacct's. {_REMEDY}"
            yield self._piece.reject(self._title_line, reason)

    def _all_plain(self, data: bytes, number: int) -> Block | None:
        """The quick way, if every line is a row with its fields simply between delimiters."""
        layout = self.layout
        if not layout or self._broken or b'"' in data or len(data) > MAX_RECORD_BYTES:
            return None
        if not data.isascii() and BOM in data:
            return None
        if count_line_ends(data) * len(layout.names) > len(data):  # too short to be rows
            return None
        data, wanted = data.rstrip(b"\r\n"), self._wanted(layout)
        try:
            rows, table = _lines_of(data), _split(data, layout, wanted)
        except ValueError:
            return None
        has_digits = pc.match_substring_regex(rows, "[0-9]").false_count == 0  # so is no header
        if not has_digits or len(table) != len(rows):  # a lone CR also ends a row of `table`
            return None
        columns = {name: table[str(at)].combine_chunks() for name, at in wanted.items()}
        return self._block_of(layout, rows, list(range(number, number + len(rows))), columns)

    def _line_by_line(self, data: bytes, first_line: int) -> Iterator[Block | Translated]:
        delimiter, wanted = self._plain_shape()
        part = replace(self._piece, stream=BufferedReader(BytesIO(data)), first_line=first_line)
        delimiters = b"|;,\t" + delimiter.encode()
        for number, raw in numbered_lines(part, comments=True, delimiters=delimiters):
            if isinstance(raw, Reject):
                yield self._piece.reject(number, raw.reason)
                continue
            line = as_text(raw)
            is_plain = line.count(delimiter) == wanted and '"' not in line and _DIGIT.search(line)
            if is_plain and not self._broken:
                self._lines.append(number)
                self._rows.append(line)
            else:
                yield from self._unusual(number, line)
                delimiter, wanted = self._plain_shape()
        yield from self._block()

    def _plain_shape(self) -> tuple[str, int]:
        return (self.layout.delimiter, len(self.layout.names) - 1) if self.layout else ("|", -1)

    def _unusual(self, number: int, line: str) -> Iterator[Block | Translated]:
        if header := Layout.of_header(line):
            if header != self.layout:
                yield from self._give_up_joining()
                yield from self._block()
                self.layout = header
            return
        self.layout = layout = self.layout or self._without_header(line)
        if layout is None:
            # A title or a prompt, unless it is a damaged first row.
            if len(_FILLED.findall(line)) >= len(XDMOD_ORDER) // 2 and not _NOT_DATA.match(line):
                reason = "the line is neither sacct's header nor a row with a state and a time"
                yield self._piece.reject(number, reason)
            elif not _NOT_DATA.match(line):
                self._title_line = self._title_line or number
            return
        if layout.delimiter == " ":
            raise ServiceError(
                f"{self._piece.source}: sacct cuts values short unless it is given --parsable2. "
                f"{_REMEDY}"
            )
        is_noise = _NOT_DATA.match(line) and not delimiter_of_row(line)
        if not is_noise and (fields := layout.divide(line)):
            yield from self._give_up_joining()
            self._add(number, line, fields)
        elif self._broken:
            yield from self._join(number, line, layout)
        elif is_noise:
            pass
        elif layout.breaks_in_free_text(line):
            self._broken = [(number, line)]
        else:
            yield self._misfit(number, line, layout)

    def _join(self, number: int, line: str, layout: Layout) -> Iterator[Block | Translated]:
        whole = "\n".join([*(text for _, text in self._broken), line])
        if whole.count(layout.delimiter) == len(layout.names) - 1:
            self._add(self._broken[0][0], whole, whole.split(layout.delimiter))
            self._broken = []
        elif layout.breaks_in_free_text(whole) and len(self._broken) < _MOST_LINES_IN_A_ROW:
            self._broken.append((number, line))
        else:
            yield from self._give_up_joining()
            yield from self._unusual(number, line)

    def _give_up_joining(self) -> Iterator[Translated]:
        broken, self._broken = self._broken, []
        if self.layout:
            yield from (self._misfit(number, line, self.layout) for number, line in broken)

    def _without_header(self, line: str) -> Layout | None:
        if not (delimiter := delimiter_of_row(line)):
            return None
        names = tuple(name.partition("%")[0].strip().lower() for name in self._options.columns)
        layout = Layout(names or XDMOD_ORDER, delimiter)
        fields = layout.divide(line)
        if not names and not (
            fields and delimiter_of_row(delimiter.join(fields[:1] + fields[10:17]))
        ):
            raise ServiceError(
                f"{self._piece.source}: there is no header, and the columns are not the 26 of Open "
                "XDMoD. Name them with --columns, as they were given to sacct --format."
            )
        return layout

    def _add(self, number: int, line: str, fields: list[str]) -> None:
        self._divided[len(self._rows)] = fields
        self._lines.append(number)
        self._rows.append(line)

    def _misfit(self, number: int, line: str, layout: Layout) -> Translated:
        found = line.count(layout.delimiter) + 1
        reason = f"the line has {found} fields, which do not fit the {len(layout.names)} columns"
        payload = None if layout.may_hold_secrets else line.encode()
        return self._piece.reject(number, reason, payload)

    def _block(self) -> Iterator[Block]:
        if not (layout := self.layout) or not self._rows:
            return
        lines, rows, divided = self._lines, pa.array(self._rows, pa.string()), self._divided
        self._lines, self._rows, self._divided = [], [], {}
        split = pc.split_pattern(rows, layout.delimiter)
        fields, firsts = split.values, split.offsets.to_numpy()[:-1].copy()
        if divided:
            firsts[list(divided)] = len(fields) + np.arange(len(divided)) * len(layout.names)
            added = [field for row in divided.values() for field in row]
            fields = pa.concat_arrays([fields, pa.array(added, pa.string())])
        columns = {name: fields.take(firsts + at) for name, at in self._wanted(layout).items()}
        yield self._block_of(layout, rows, lines, columns)

    def _wanted(self, layout: Layout) -> dict[str, int]:
        """The place of each column that is read."""
        kept = {name.lower(): KEPT + name for name in self._options.keep_attributes}
        return {
            wanted[name]: place
            for wanted in (COLUMN_NAMES, kept)
            for place, name in enumerate(layout.names)
            if name in wanted and name not in NEVER_KEPT
        }

    def _block_of(
        self, layout: Layout, rows: pa.Array, lines: list[int], columns: dict[str, pa.Array]
    ) -> Block:
        self._check(layout)
        texts = TextColumns({name: _trimmed(column) for name, column in columns.items()}, len(rows))
        return Block(texts, lines, None if layout.may_hold_secrets else rows)

    def _check(self, layout: Layout) -> None:
        names = set(layout.names)
        missing = [
            COLUMN_NAMES[name] for name in ("state", "submit", "start", "end") if name not in names
        ]
        if names.isdisjoint(("jobid", "jobidraw")):
            missing = ["JobID", "JobIDRaw", *missing]
        if missing:
            raise ServiceError(
                f"{self._piece.source}: there is no column {', '.join(missing)}. {_REMEDY}"
            )
        if "cluster" not in names and not self._options.cluster:
            self._remarks.warnings[NO_CLUSTER] = 1
        for needed, loss in (
            ("JobIDRaw", "array elements will not match those of other formats"),
            ("AllocTRES AllocCPUS NCPUS ReqTRES ReqCPUS", "CPU hours are unknown"),
        ):
            if names.isdisjoint(needed.lower().split()):
                name = needed.split()[0]
                self._remarks.warnings[f"no column {name}, so {loss}; add it to sacct --format"] = 1


def _lines_of(data: bytes) -> pa.Array:
    """With their ends, so that nothing is copied. Raises ValueError unless they are UTF-8."""
    starts = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    bounds = np.concatenate([[0], starts, [len(data)]], dtype=np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers).cast(TEXT)


def _split(data: bytes, layout: Layout, wanted: dict[str, int]) -> pa.Table:
    """Columns are named by their places. Raises ValueError at a misfit, or an odd delimiter."""
    names = [str(place) for place in range(len(layout.names))]
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(delimiter=layout.delimiter, quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, TEXT),
            include_columns=[names[place] for place in set(wanted.values())],
            check_utf8=False,
        ),
    )


def _trimmed(texts: pa.Array) -> pa.Array:
    has_space = (np.frombuffer(texts.buffers()[2] or b"", np.uint8) <= ord(" ")).any()
    return pc.ascii_trim_whitespace(texts) if has_space else texts
