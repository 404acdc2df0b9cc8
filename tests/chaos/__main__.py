"""The full chaos run: python -m tests.chaos"""

import argparse
import os
import shutil
import signal
import tempfile
import threading
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tests.chaos.cluster import Patient
from tests.chaos.run import Size, chaos_run
from tests.testbed.servers import Kafka, Minio


class PatientKafka(Patient, Kafka):
    pass


class PatientMinio(Patient, Minio):
    pass


parser = argparse.ArgumentParser(
    prog="python -m tests.chaos", epilog="SIGUSR1 ends the faults early. The rest still runs."
)
for name, default in asdict(Size()).items():
    parser.add_argument(f"--{name}", type=int, default=default)
size = Size(**vars(parser.parse_args()))

for name in [name for name in os.environ if name.startswith(("AWS_", "STREAM_SVC_"))]:
    del os.environ[name]
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
print(f"{size}. Logs and lakes are in {folder}, which is kept if the run fails.")
enough = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: enough.set())
(folder / "kafka").mkdir()
with PatientKafka(folder / "kafka") as kafka, PatientMinio(folder / "minio") as minio:
    os.environ.update(minio.variables)
    chaos_run(kafka, minio, folder, size, partial(print, flush=True), enough.is_set)
shutil.rmtree(folder)
print(f"Passed in {(time.monotonic() - began) / 60:.0f} minutes.")
