"""Copies as Iceberg tables."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import IO, cast

import pyarrow as pa
from pyarrow.fs import FileSelector
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.conversions import to_bytes
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestFile
from pyiceberg.table import Table as IcebergTable
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from stream_svc.errors import HaltError, SettingsError
from stream_svc.model.tables import Table
from stream_svc.publish import copies
from stream_svc.publish.copies import DATE, NewPart, Part
from stream_svc.publish.places import check_is_apart

_EPOCH = date(1970, 1, 1)
# PyIceberg would repeat an append on top of another publisher's, which has the same rows.
_ONE_TRY = {"commit.retry.num-retries": "0"}
_AT_CREATION = {
    "format-version": "2",
    "commit.manifest-merge.enabled": "true",
    "commit.manifest.min-count-to-merge": "20",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "20",
}


class IcebergNamespace:
    def __init__(self, name: str, lake: str, lake_id: str, keep_seconds: float) -> None:
        self.name, self._lake, self._lake_id, self._keep_seconds = name, lake, lake_id, keep_seconds
        self._catalog_name, _, self._namespace = name.partition(".")

    @cached_property
    def _catalog(self) -> Catalog:
        try:
            return load_catalog(self._catalog_name)
        except (ValueError, exceptions.NotInstalledError) as error:
            raise SettingsError(
                f"cannot load the Iceberg catalog {self._catalog_name!r} from .pyiceberg.yaml or "
                f"PYICEBERG_CATALOG__* variables: {error}"
            ) from None

    def open(self, table: Table) -> "IcebergCopy":
        name, identifier = f"{self.name}.{table.name}", f"{self._namespace}.{table.name}"
        schema = copies.described(table, "doc")
        with _failures_of(name):
            try:
                iceberg = self._catalog.load_table(identifier)
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
                self._catalog.create_namespace_if_not_exists(self._namespace)
                self._create(identifier, schema)
                iceberg = self._catalog.load_table(identifier)
            copies.check_is_a_copy_of(self._lake_id, name, iceberg.properties)
            if [field.name for field in iceberg.spec().fields] != [DATE]:
                raise HaltError(f"{name} is no longer partitioned by {DATE} alone: drop it")
            present = iceberg.schema().as_arrow().names
            if lacking := [field for field in schema if field.name not in present]:
                iceberg.update_schema().union_by_name(pa.schema(lacking)).commit()
            if _ONE_TRY.items() - iceberg.properties.items():
                iceberg.transaction().set_properties(_ONE_TRY).commit_transaction()
            return IcebergCopy(name, iceberg, table, self._keep_seconds)

    def _create(self, identifier: str, schema: pa.Schema) -> None:
        properties = {copies.LAKE_ID_PROPERTY: self._lake_id, **_ONE_TRY, **_AT_CREATION}
        with self._catalog.create_table_transaction(
            identifier, schema, properties=properties
        ) as creation:
            check_is_apart(creation.table_metadata.location, self._lake)
            creation.update_spec().add_identity(DATE).commit()


class IcebergCopy:
    def __init__(self, name: str, iceberg: IcebergTable, table: Table, keep_seconds: float) -> None:
        self._iceberg, self._io, self._keep_seconds = iceberg, iceberg.io, keep_seconds
        self.name, self.version = name, _version_of(iceberg)
        self.file_schema = iceberg.schema().select(*table.schema.names, DATE).as_arrow()
        self._time_field = iceberg.schema().find_field(table.date_column).field_id
        # A table that was renamed or dropped leaves its files at the same location.
        self._folder = f"{iceberg.location()}/data/{iceberg.metadata.table_uuid}"
        self._files: dict[str, DataFile] = {}

    def parts(self) -> list[Part]:
        current = self._iceberg.current_snapshot()
        with _failures_of(self.name):
            self._files = self._files_in(self._manifests_of([current] if current else []))
        if any(file.content != DataFileContent.DATA for file in self._files.values()):
            raise HaltError(f"another program has deleted rows from {self.name}: drop it")
        return [
            Part(path, _date_of(file.partition[0]), file.record_count)
            for path, file in self._files.items()
        ]

    def path_for(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def reading(self, path: str) -> IO[bytes]:
        return cast(IO[bytes], self._io.new_input(path).open())

    def writing(self, path: str) -> IO[bytes]:
        return cast(IO[bytes], self._io.new_output(path).create(overwrite=True))

    def commit(self, added: list[NewPart], removed: list[Part]) -> None:
        with _failures_of(self.name), self._iceberg.transaction() as transaction:
            update = transaction.update_snapshot()
            with update.overwrite() if removed else update.merge_append() as snapshot:
                for part in removed:
                    snapshot.delete_data_file(self._files[part.path])
                for new in added:
                    snapshot.append_data_file(self._data_file(new))

    def expire(self) -> int:
        """PyIceberg forgets snapshots, but deletes no file. Rows go first, so a kill loses none."""
        with _failures_of(self.name):
            metadata = self._iceberg.refresh().metadata
            old = self._old_snapshots()
            old_ids = [snapshot.snapshot_id for snapshot in old]
            live = self._manifests_of(s for s in metadata.snapshots if s.snapshot_id not in old_ids)
            unused = {p: one for p, one in self._manifests_of(old).items() if p not in live}
            abandoned = {
                path
                for path in self._listed()
                if (version := copies.written_on(path)) is not None
                and version < _version_of(self._iceberg)
            }
            dead = {*abandoned, *self._files_in(unused)} - self._files_in(live).keys()
            deleted = self._delete(dead)
            if old:
                self._iceberg.maintenance.expire_snapshots().by_ids(old_ids).commit()
                self._delete([*unused, *(snapshot.manifest_list for snapshot in old)])
        return deleted

    def _old_snapshots(self) -> list[Snapshot]:
        """A snapshot's age counts from when the next replaced it: until then it was being read."""
        metadata, limit = self._iceberg.metadata, (time.time() - self._keep_seconds) * 1000
        named = {ref.snapshot_id for ref in metadata.refs.values()}
        in_order = sorted(metadata.snapshots, key=lambda one: one.sequence_number or 0)
        return [
            snapshot
            for snapshot, successor in pairwise(in_order)
            if successor.timestamp_ms <= limit and snapshot.snapshot_id not in named
        ]

    def _manifests_of(self, snapshots: Iterable[Snapshot]) -> dict[str, ManifestFile]:
        return {m.manifest_path: m for one in snapshots for m in one.manifests(self._io)}

    def _files_in(self, manifests: dict[str, ManifestFile]) -> dict[str, DataFile]:
        entries = (e for one in manifests.values() for e in one.fetch_manifest_entry(self._io))
        return {entry.data_file.file_path: entry.data_file for entry in entries}

    def _listed(self) -> list[str]:
        io = PyArrowFileIO(self._io.properties)
        scheme, host, path = io.parse_location(self._folder, io.properties)
        selector = FileSelector(path, allow_not_found=True, recursive=True)
        found = io.fs_by_scheme(scheme, host).get_file_info(selector)
        return [self.path_for("/".join(file.path.split("/")[-2:])) for file in found]

    def _delete(self, paths: Iterable[str]) -> int:
        count = 0
        for path in paths:
            with suppress(FileNotFoundError):
                self._io.delete(path)
                count += 1
        return count

    def _data_file(self, new: NewPart) -> DataFile:
        """It has bounds of the time alone, so that no manifest ever holds a name."""
        least, greatest = ({self._time_field: to_bytes(LongType(), n)} for n in new.bounds)
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=new.part.path,
            file_format=FileFormat.PARQUET,
            partition=Record((date.fromisoformat(new.part.date) - _EPOCH).days),
            record_count=new.part.rows,
            file_size_in_bytes=new.size_bytes,
            column_sizes={},
            value_counts={self._time_field: new.part.rows},
            null_value_counts={self._time_field: 0},
            nan_value_counts={},
            lower_bounds=least,
            upper_bounds=greatest,
        )
        file.spec_id = self._iceberg.spec().spec_id
        return file


def _version_of(iceberg: IcebergTable) -> int:
    return iceberg.metadata.next_sequence_number() - 1


def _date_of(days: int | None) -> str:
    return "" if days is None else (_EPOCH + timedelta(days)).isoformat()


def _failures_of(name: str) -> AbstractContextManager[None]:
    return copies.failures_of(
        name,
        exceptions.CommitFailedException,
        exceptions.CommitStateUnknownException,
        exceptions.TableAlreadyExistsError,
    )
