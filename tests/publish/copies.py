"""The copies as their own libraries read them."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.catalog import load_catalog

from stream_svc.publish.delta import DeltaFolder
from stream_svc.publish.iceberg import IcebergNamespace
from tests.support.rows import in_any_order, plain_rows


class Copies:
    def rows(self, table, **options):
        return in_any_order(plain_rows(self.read(table, **options), without=["date"]))

    def files(self, pattern="*.parquet"):
        return sorted(path for path in self.folder.rglob(pattern) if path.is_file())


class Delta(Copies):
    def __init__(self, folder):
        self.folder, self.environment = Path(folder, "delta"), {}
        self.flags = ["--delta", str(self.folder)]

    def destination(self, lake_id="lake", keep=3600):
        return DeltaFolder(str(self.folder), "/no/lake", lake_id, keep)

    def table(self, name, version=None):
        return DeltaTable(self.folder / name, version)

    def read(self, table, version=None):
        query = QueryBuilder().register("t", self.table(table, version))
        return pa.table(query.execute("SELECT * FROM t").read_all())

    def version(self, table):
        return self.table(table).version()

    def live_files(self, table):
        return self.table(table).file_uris()


class Iceberg(Copies):
    def __init__(self, folder):
        self.folder, self.flags = Path(folder, "warehouse"), ["--iceberg", "test.batch"]
        self.settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": self.folder.as_uri()}
        self.environment = {
            f"PYICEBERG_CATALOG__TEST__{name.upper()}": value
            for name, value in self.settings.items()
        }
        self.catalog = load_catalog("test", **self.settings)

    def destination(self, lake_id="lake", keep=3600):
        namespace = IcebergNamespace("test.batch", "/no/lake", lake_id, keep)
        namespace._catalog = self.catalog  # PyIceberg reads its configuration once, on import
        return namespace

    def table(self, name):
        return self.catalog.load_table(f"batch.{name}")

    def read(self, table, version=None):
        return self.table(table).scan(snapshot_id=version).to_arrow()

    def version(self, table):
        return self.table(table).metadata.current_snapshot_id

    def live_files(self, table):
        return [task.file.file_path for task in self.table(table).scan().plan_files()]
