"""Finds each server, or installs it under .testbed/ without root."""

import fcntl
import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HOME = (Path(__file__).parents[2] / ".testbed").resolve()
POM = Path(__file__).with_name("pom.xml")


class NotInstalledError(Exception):
    """The message says what to install."""


def installed(make):
    try:
        return make()
    except NotInstalledError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        output = (done.stdout + done.stderr)[-1500:]
        raise NotInstalledError(f"{Path(command[0]).name} failed:\n{output}")


def once(install):
    """Parallel test workers take turns, so that only one installs."""

    @functools.cache
    @functools.wraps(install)
    def locked():
        HOME.mkdir(exist_ok=True)
        with (HOME / f"{install.__name__}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return install()

    return locked


def from_conda_forge(package, program, otherwise, folder=None):
    path = HOME / (folder or package.partition("=")[0]) / "bin" / program
    if not path.exists():
        tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if not tool:
            raise NotInstalledError(f"install {otherwise}, or micromamba to have it fetched")
        run(tool, "create", "-y", "-p", path.parents[1], "-c", "conda-forge", package)
    return str(path)


def from_debian(package, program):
    """Unpacks the package with lists of its own, which needs no root."""
    root = HOME / f"{package}-deb"
    path = root / "usr" / "bin" / program
    if not path.exists():
        (root / "lists" / "partial").mkdir(parents=True, exist_ok=True)
        apt = ["apt-get", "-o", f"Dir::State::lists={root / 'lists'}", "-o", f"Dir::Cache={root}"]
        run(*apt, "update")
        run(*apt, "download", package, cwd=root)
        run("dpkg", "-x", next(root.glob(f"{package}_*.deb")), root)
    return str(path)


@once
def java():
    if path := shutil.which("java"):
        banner = subprocess.run([path, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= 17:
            return path
    return from_conda_forge("openjdk=17", "java", "Java 17 or later")


@once
def kafka_classpath():
    jars, stamp = HOME / "kafka", HOME / "kafka" / "pom.xml"
    if not stamp.exists() or stamp.read_bytes() != POM.read_bytes():
        shutil.rmtree(jars, ignore_errors=True)
        maven = shutil.which("mvn") or from_conda_forge("maven", "mvn", "Maven")
        environment = os.environ | {"JAVA_HOME": str(Path(java()).resolve().parents[1])}
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        run(maven, "-B", "-q", "-f", POM, *goal, env=environment)
        shutil.copy(POM, stamp)
    return f"{jars}/*"


@once
def minio():
    return shutil.which("minio") or from_conda_forge("minio-server", "minio", "MinIO")


@once
def prometheus():
    if path := shutil.which("prometheus"):
        return path
    if shutil.which("apt-get"):
        return from_debian("prometheus", "prometheus")
    return from_conda_forge("prometheus", "prometheus", "Prometheus")
