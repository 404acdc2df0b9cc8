"""Runs the guide's Python blocks in the engines' own environment, and prints what each one read."""

import json
import sys
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq

_DAY = "2026-09-22"


def as_arrow(frame):
    if hasattr(frame, "sparkSession"):
        return frame.toArrow(), frame.where(f"ended_at >= '{_DAY}'").count()
    if hasattr(frame, "sink_parquet"):
        later = frame.sql(f"SELECT job_id FROM self WHERE date >= DATE '{_DAY}'").collect()
        return frame.collect().to_arrow(), len(later)
    rows = pa.table(frame.to_arrow_table())
    return rows, len(frame.filter(f"date >= '{_DAY}'").fetchall())


def main(blocks, folder):
    names, found = {}, []
    for block in blocks:
        exec(block, names)
        for name in [name for name in names if name.startswith("from_")]:
            frame = names.pop(name)
            rows, later = as_arrow(frame)
            path = tempfile.mkstemp(".parquet", dir=folder)[1]
            pq.write_table(rows, path)
            found.append([type(frame).__module__.partition(".")[0].lstrip("_"), name, path, later])
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main(json.load(sys.stdin), sys.argv[1])
