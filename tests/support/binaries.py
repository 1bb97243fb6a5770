"""Programs from conda-forge, fetched once into `.cache/`, with no conda on the machine."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("PILOTAGE_TEST_CACHE", ROOT / ".cache")) / "tools"
KUBERNETES_VERSION = os.environ.get("KUBERNETES_VERSION", "1.34.3")

# In a child process, because py-rattler can crash as the interpreter exits.
_INSTALL = """
import asyncio, os, pathlib, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, spec):
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)
    pathlib.Path(prefix, "complete").touch()
    os._exit(0)

asyncio.run(main(*sys.argv[1:]))
"""


class Unavailable(Exception):
    """The tests that need the program are skipped, or under CI=true they fail."""


def program(name, package, version):
    prefix = CACHE / f"{package}-{version}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            command = [sys.executable, "-c", _INSTALL, prefix, f"{package}={version}"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=600)
            if not (prefix / "complete").exists():
                cause = (result.stderr.strip().splitlines() or ["no message"])[-1]
                raise Unavailable(f"{package} {version} cannot be had from conda-forge: {cause}")
    return prefix / "bin" / name


def kubernetes(name):
    package = "kubernetes-client" if name == "kubectl" else "kubernetes-server"
    return program(name, package, KUBERNETES_VERSION)


def etcd(name="etcd"):
    return program(name, "etcd", "3.4.16")


def helm():
    return program("helm", "kubernetes-helm", "3.19.0")


def prometheus():
    return program("prometheus", "prometheus", "2.34.0")


def promtool():
    """conda-forge's Prometheus comes without it."""
    if found := shutil.which("promtool"):
        return found
    raise Unavailable("promtool is not on PATH: it comes with Prometheus")
