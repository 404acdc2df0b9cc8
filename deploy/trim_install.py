"""Removes from the image's environment what no command but `demo` loads. Run it with that Python.

It ends by importing the whole product, which checks what is left and compiles only what is used.
"""

import importlib
import importlib.util
import pkgutil
import shutil
import subprocess
import sysconfig
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("platlib"))
UNUSED = (
    "confluent_kafka*",  # the demo's broker
    "grpc",  # protoc comes with it, and runs without it
    "grpcio-*",
    "pyarrow/*flight*",
    "pyarrow/include",
    "pyarrow/libarrow_python*.so",  # copies of the library that is loaded
    "pyarrow/libarrow_python*.so.*.*",
    "zstandard/_cffi*",  # for PyPy
    "**/tests",
    *(f"**/*.{source}" for source in ("c", "cc", "cpp", "h", "a", "pyx", "pxd", "pxi")),
)
# botocore describes every AWS service. These hold tables or give credentials.
AWS_SERVICES = {"s3", "glue", "dynamodb", "sts", "sso", "sso-oidc", "signin", "sqs"}
NEEDS = {
    "stream_svc.demo.command": "confluent_kafka",
    "stream_svc.publish.delta": "deltalake",
    "stream_svc.publish.iceberg": "pyiceberg",
}


def unused() -> list[Path]:
    paths = [path for pattern in UNUSED for path in PACKAGES.glob(pattern)]
    paths += [p for p in PACKAGES.glob("botocore/data/*/") if p.name not in AWS_SERVICES]
    plotly = (path for path in PACKAGES.glob("plotly/**/*") if path.is_file())
    return paths + [path for path in plotly if path.name != "plotly.min.js"]


def main() -> None:
    for path in unused():
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    # `strip` breaks the libraries that a wheel's builder has patched, which are those in *.libs.
    libraries = [path for path in PACKAGES.rglob("*.so*") if path.parent.suffix != ".libs"]
    libraries = [path for path in libraries if ".so" in path.suffixes]
    subprocess.run(["strip", "--strip-unneeded", *libraries], check=True)
    for module in pkgutil.walk_packages([str(PACKAGES / "stream_svc")], "stream_svc."):
        is_usable = importlib.util.find_spec(NEEDS.get(module.name, module.name))
        if is_usable and module.name != "stream_svc.__main__":
            importlib.import_module(module.name)


if __name__ == "__main__":
    main()
