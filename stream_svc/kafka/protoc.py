"""Compiles a registry's Protobuf schema, which is source text or a descriptor in base64."""

import asyncio
import base64
import binascii
import re
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError
from google.type import date_pb2  # type: ignore[import-untyped]

from stream_svc.errors import BadRecordError, UnavailableError

_BUILT_IN = (Path(__file__).with_name("protos"), Path(date_pb2.__file__).parents[2])
"""What schemas import with no reference. protoc adds google/protobuf itself."""
_PLAIN_PATH = re.compile(r"(\w[\w.+-]*/)*\w[\w.+-]*")


async def compiled(files: dict[str, str]) -> bytes:
    """A FileDescriptorSet of the first file and of what it imports, with that file last."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            return await _compiled_in(Path(folder), files)
    except OSError as error:
        raise UnavailableError(f"cannot compile a Protobuf schema: {error}. Set TMPDIR.") from None


async def _compiled_in(folder: Path, files: dict[str, str]) -> bytes:
    sources, given, out = folder / "sources", folder / "given", folder / "out"
    sources.mkdir()
    descriptors = FileDescriptorSet()
    for name, text in files.items():
        if not _PLAIN_PATH.fullmatch(name):
            raise BadRecordError(f"its reference {name[:60]!r} is not a plain relative path")
        try:
            data = base64.b64decode(text, validate=True)
            descriptors.file.add().MergeFromString(data)
            descriptors.file[-1].name = name
        except (binascii.Error, ValueError):
            (sources / name).parent.mkdir(parents=True, exist_ok=True)
            (sources / name).write_bytes(text.encode(errors="replace"))
        except DecodeError:
            raise BadRecordError("it is not valid Protobuf") from None
    given.write_bytes(descriptors.SerializeToString())
    protoc = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"),
        *(f"--proto_path={path}" for path in (sources, *_BUILT_IN)),
        *(f"--descriptor_set_in={given}", f"--descriptor_set_out={out}", next(iter(files))),
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await protoc.communicate()
    said = errors.decode(errors="replace").replace(f"{sources}/", "").strip()
    if protoc.returncode and (protoc.returncode < 0 or "Traceback" in said):
        raise UnavailableError(f"protoc did not run: {said[-200:] or protoc.returncode}")
    if protoc.returncode:
        raise BadRecordError(f"it is not valid Protobuf: {said.splitlines()[0][:200]}")
    return out.read_bytes()
