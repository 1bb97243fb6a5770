"""Starting the servers that the benchmarks measure."""

import base64
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import orjson

from loadtest import generate
from loadtest.generate import Json
from tests.support.control_plane import ControlPlane
from tests.support.processes import Process, wait_for
from tests.support.serving import Server

NODES = 5000
_ETCD_FOLDERS = {"Node": "minions", "Pod": "pods", "ReplicaSet": "replicasets", "Job": "jobs"}


def snapshot(
    folder: Path, nodes: int, pods: int, more: Iterable[Json] = (), name: str = ""
) -> Path:
    path = folder / f"cluster-{nodes}-{pods}{name}.json"
    if not path.exists():
        with path.open("wb") as out:
            generate.write_snapshot(out, itertools.chain(generate.cluster(nodes, pods), more))
    return path


@contextmanager
def serving(folder: Path, *flags: object, **policy: Any) -> Iterator[Server]:
    server = Server(folder, *flags, config=policy, wait=False)
    try:
        server.wait_ready(600)
        yield server
    finally:
        server.stop()


def mebibytes(server: Server, field: str) -> float:
    """`VmRSS` is the resident memory now, and `VmHWM` its peak."""
    status = Path(f"/proc/{server.process.child.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) / 1024


def processor_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def control_plane(folder: Path, objects: Iterable[Json]) -> Iterator[ControlPlane]:
    folder.mkdir()
    plane = ControlPlane(folder)
    try:
        plane.apiserver.stop()
        store(plane, objects)
        plane.apiserver.start()
        plane.wait_ready()
        for i in range(generate.NAMESPACES):
            plane.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{i}"}}
            )
        wait_for(
            lambda: (
                plane.http.get(
                    "/api/v1/pods?limit=1&resourceVersion=1&resourceVersionMatch=NotOlderThan"
                ).is_success
            ),
            "the API server's cache",
            600,
        )
        yield plane
    finally:
        plane.stop()


def store(plane: ControlPlane, objects: Iterable[Json], at_once: int = 100) -> None:
    """Write straight to etcd, which is many times faster than creating each through the API.

    While a scheduler runs, write one `at_once`: a watch that resumes would miss the rest of the
    objects that share a revision.
    """
    left = iter(objects)
    with httpx.Client(base_url=plane.etcd_url, trust_env=False, timeout=60) as etcd:
        while batch := list(itertools.islice(left, at_once)):
            puts = [
                {"requestPut": {"key": _encoded(_key(each)), "value": _encoded(orjson.dumps(each))}}
                for each in batch
            ]
            etcd.post("/v3/kv/txn", content=orjson.dumps({"success": puts})).raise_for_status()


def erase(plane: ControlPlane, folder: str) -> None:
    span = {
        "key": _encoded(f"/registry/{folder}/".encode()),
        "range_end": _encoded(f"/registry/{folder}0".encode()),
    }
    httpx.post(f"{plane.etcd_url}/v3/kv/deleterange", json=span, trust_env=False).raise_for_status()


def _key(manifest: Json) -> bytes:
    metadata = manifest["metadata"]
    steps = (
        "/registry",
        _ETCD_FOLDERS[manifest["kind"]],
        metadata.get("namespace"),
        metadata["name"],
    )
    return "/".join(filter(None, steps)).encode()


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
