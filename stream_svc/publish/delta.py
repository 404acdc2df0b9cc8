"""Copies as Delta tables."""

import json
import math
import time
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from deltalake.transaction import AddAction, RemoveAction
from pyarrow.fs import FileSelector, FileType, PyFileSystem

from stream_svc.errors import HaltError
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.model.tables import LONG, Table
from stream_svc.publish import copies
from stream_svc.publish.copies import DATE, NewPart, Part
from stream_svc.publish.places import absolute, check_is_apart

_RETENTIONS = {"delta.deletedFileRetentionDuration": 7, "delta.logRetentionDuration": 30}
"""With their defaults, in days."""
_ONE_TRY = CommitProperties(max_commit_retries=0)


class DeltaFolder:
    def __init__(self, url: str, lake: str, lake_id: str, keep_seconds: float) -> None:
        self.name, self._lake, self._lake_id = absolute(url), lake, lake_id
        self._keep_hours = math.ceil(keep_seconds / 3600)

    def open(self, table: Table) -> "DeltaCopy":
        url = f"{self.name}/{table.name}"
        check_is_apart(url, self._lake)
        schema = Schema.from_arrow(copies.described(table, "comment"))
        with _failures_of(url):
            try:
                delta = self._opened(url)
            except TableNotFoundError:
                delta = self._created(url, schema, table)
            properties = delta.metadata().configuration
            copies.check_is_a_copy_of(self._lake_id, url, properties)
            present = {field.name for field in delta.schema().fields}
            if lacking := [field for field in schema.fields if field.name not in present]:
                delta.alter.add_columns(lacking, commit_properties=_ONE_TRY)
            # Delta's own limits must not end a snapshot's life sooner than ours does.
            days = math.ceil(self._keep_hours / 24)
            longer = {k: f"interval {days} days" for k, n in _RETENTIONS.items() if days > n}
            if longer.items() - properties.items():
                delta.alter.set_table_properties(longer, commit_properties=_ONE_TRY)
            return DeltaCopy(self, url, delta, table, self._keep_hours)

    def options(self) -> dict[str, str]:
        """Those that a lake at this URL would have. Keys expire, so ask anew for each use."""
        if not cloud_of(self.name):
            return {}
        from stream_svc.lake.stores.clients import client_at

        client: Any = client_at(self.name)
        self._client = client  # which keeps it in use
        options = client.config | (client.credential_provider or dict)()
        options["allow_http"] = client.client_options.get("allow_http")
        options.pop("expires_at", None)
        if endpoint := options.pop("aws_endpoint_url_s3", None):
            options["endpoint"] = endpoint
        prefix = {"s3": "aws_", "gs": "google_", "az": "azure_storage_"}[self.name[:2]]
        return {
            (key if key.startswith(prefix) or key == "allow_http" else prefix + key): str(value)
            for key, value in options.items()
            if value is not None
        }

    def files(self, url: str) -> PyFileSystem:
        return PyFileSystem(DeltaStorageHandler(url, self.options()))

    def listed(self, url: str) -> set[str]:
        """A table's files, other than its log."""
        found = self.files(url).get_file_info(FileSelector("", True, recursive=True))
        paths = (file.path for file in found if file.type == FileType.File)
        return {path for path in paths if not path.startswith("_delta_log/")}

    def _opened(self, url: str) -> DeltaTable:
        return DeltaTable(url, storage_options=self.options())

    def _created(self, url: str, schema: Schema, table: Table) -> DeltaTable:
        if not cloud_of(url):
            Path(url).mkdir(parents=True, exist_ok=True)
        try:
            if self.listed(url):
                raise HaltError(f"{url} has files, and is no Delta table: publish elsewhere")
            return DeltaTable.create(
                url,
                schema,
                partition_by=DATE,
                name=table.name,
                configuration={
                    copies.LAKE_ID_PROPERTY: self._lake_id,
                    "delta.dataSkippingStatsColumns": table.date_column,
                },
                storage_options=self.options(),
                commit_properties=_ONE_TRY,
                raise_if_key_not_exists=False,
            )
        except (HaltError, DeltaError):
            with suppress(TableNotFoundError):  # another publisher may just have made it
                return self._opened(url)
            raise


class DeltaCopy:
    def __init__(
        self, folder: DeltaFolder, url: str, delta: DeltaTable, table: Table, keep_hours: int
    ) -> None:
        self._folder, self._delta, self._table, self._keep_hours = folder, delta, table, keep_hours
        self.name, self.version, self.file_schema = url, delta.version(), table.schema
        self._sizes: dict[str, int] = {}

    def parts(self) -> list[Part]:
        with _failures_of(self.name):
            files = pa.table(self._delta.get_add_actions(flatten=True)).to_pylist()
        self._sizes = {file["path"]: file["size_bytes"] for file in files}
        return [
            Part(file["path"], str(file[f"partition.{DATE}"] or ""), file["num_records"] or 0)
            for file in files
        ]

    def path_for(self, name: str) -> str:
        return name

    def reading(self, path: str) -> IO[bytes]:
        file: IO[bytes] = self._folder.files(self.name).open_input_file(path)
        return file

    def writing(self, path: str) -> IO[bytes]:
        file: IO[bytes] = self._folder.files(self.name).open_output_stream(path)
        return file

    def commit(self, added: list[NewPart], removed: list[Part]) -> None:
        now = int(time.time() * 1000)
        actions: list[AddAction | RemoveAction] = [
            AddAction(n.part.path, n.size_bytes, {DATE: n.part.date}, now, True, self._stats(n))
            for n in added
        ]
        actions += [
            RemoveAction(part.path, True, now, self._sizes[part.path], {DATE: part.date or None})
            for part in removed
        ]
        with _failures_of(self.name):
            delta = DeltaTable(self.name, self.version, self._folder.options())
            delta.create_write_transaction(
                actions,
                "append",
                delta.schema(),
                DATE,
                commit_properties=_ONE_TRY,
                post_commithook_properties=PostCommitHookProperties(cleanup_expired_logs=False),
            )

    def expire(self) -> int:
        """Deletes the files itself: a vacuum makes commits, and may take another publisher's."""
        with _failures_of(self.name):
            delta = DeltaTable(self.name, storage_options=self._folder.options())
            version, files = delta.version(), self._folder.files(self.name)
            unused = delta.vacuum(
                self._keep_hours, dry_run=True, enforce_retention_duration=False, full=True
            )
            dead = [
                path
                for path in self._folder.listed(self.name).intersection(unused)
                if path.endswith(".parquet") and (copies.written_on(path) or 0) < version
            ]
            for path in dead:
                with suppress(FileNotFoundError):
                    files.delete_file(path)
            delta.cleanup_metadata()
        return len(dead)

    def _stats(self, new: NewPart) -> str:
        """Of the time alone, so that the log never holds a name."""
        column = self._table.date_column
        least, greatest = new.bounds
        bounds: list[Any] = [least, greatest]
        if self._table.schema.field(column).type != LONG:
            bounds = [_time_of(least // 1000), _time_of(-(-greatest // 1000))]
        return json.dumps(
            {
                "numRecords": new.part.rows,
                "minValues": {column: bounds[0]},
                "maxValues": {column: bounds[1]},
                "nullCount": {column: 0},
            }
        )


def _time_of(millis: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _failures_of(name: str) -> AbstractContextManager[None]:
    return copies.failures_of(name, CommitFailedError)
