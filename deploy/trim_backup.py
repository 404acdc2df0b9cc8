"""Makes a copy of a live lake whole, by removing from it what is newer than its commits.

python deploy/trim_backup.py COPY

Run it only on a copy: it deletes files. docs/guides/storage.md gives the order of copying.
"""

import json
import re
import shutil
import sys
from pathlib import Path


def newest_whole_commit(copy: Path, stream: Path) -> int:
    """A replica may have cleaned a commit's state away before it was copied."""
    commits = sorted(stream.glob("commits/*.json"), reverse=True)
    for commit in commits:
        state = json.loads(commit.read_bytes())["state"]
        # An older one with no state at all is the stream's start, and would empty the copy.
        if (state or commit == commits[0]) and all((copy / file["key"]).exists() for file in state):
            return int(commit.stem)
    if commits:
        sys.exit(f"no commit of {stream.name} has all of its state: take the backup again")
    return 0


def trim(copy: Path) -> int:
    """Return the number of files removed."""
    if not (copy / "_meta" / "lake.json").exists():
        sys.exit(f"{copy} has no _meta/lake.json: it is not a copy of a whole lake")
    streams = [*copy.glob("_meta/kafka-*/"), *copy.glob("_meta/ingest/")]
    kept = {stream.name: newest_whole_commit(copy, stream) for stream in streams}
    numbered = {
        "*/date=*/*.parquet": r"/(?P<stream>kafka-[^/]+|ingest)-(?P<seq>\d{10})\.parquet$",
        "_meta/manifests/*/*.json": r"/(?P<seq>\d{20})-(?P<stream>[^/]+)\.json$",
        "_meta/*/commits/*.json": r"/(?P<stream>kafka-[^/]+|ingest)/commits/(?P<seq>\d{20})\.json$",
    }
    newer = [
        path
        for files, name in numbered.items()
        for path in copy.glob(files)
        if (match := re.search(name, path.as_posix()))
        and int(match["seq"]) > kept.get(match["stream"], 0)
    ]
    for path in newer:
        path.unlink()
    # A cache, which may describe events that the copy does not have.
    shutil.rmtree(copy / "_meta" / "index", ignore_errors=True)
    return len(newer)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"Removed {trim(Path(sys.argv[1])):,} files that are newer than the commits.")
