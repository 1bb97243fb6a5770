"""The Dockerfile's steps, replayed in an empty folder, as no container engine is at hand."""

import json
import os
import shutil
import subprocess
import sys

import httpx

from pilotage.testing import pod
from tests.support.binaries import ROOT
from tests.support.processes import Process, free_port


def copy(context, sources, target):
    for source in (context / each for each in sources):
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)


def test_the_install_steps_give_an_entry_point_that_serves(tmp_path):
    build, image = tmp_path / "build", tmp_path / "image"
    (source := build / "src").mkdir(parents=True)
    allowed = (ROOT / ".dockerignore").read_text().split()
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    lines = (ROOT / "Dockerfile").read_text().replace("/opt/", f"{build}/opt/").splitlines()
    steps = [line.split(" ", 1) for line in lines if line and line[0] != "#"]
    for instruction, rest in steps:
        if instruction == "RUN":
            subprocess.run(
                rest, shell=True, cwd=source, env=os.environ | {"PATH": path}, check=True
            )
        elif instruction == "COPY" and rest.startswith("--from"):
            _, kept, target = rest.split()
            shutil.move(kept, image)
            shutil.rmtree(build)
            shutil.copytree(image, target, symlinks=True, copy_function=os.link)
        elif instruction == "COPY":
            *sources, target = rest.split()
            assert all(f"!{each}" in allowed for each in sources)
            copy(ROOT, sources, source / target)

    last, port = dict(steps), free_port()
    assert last["USER"] == "65532:65532"
    env = dict(each.split("=") for each in last["ENV"].replace(":$PATH", "").split())
    command = [*json.loads(last["ENTRYPOINT"]), *json.loads(last["CMD"]), "--demo", "--port", port]
    before = set(build.rglob("*"))
    process = Process(command, tmp_path / "log", env | {"HOME": str(build)})
    try:
        process.wait_until(lambda: '"ready"' in process.output(), "the entry point")
        body = {"Pod": pod("web"), "NodeNames": []}
        reply = httpx.post(f"http://127.0.0.1:{port}/filter", json=body, trust_env=False)
    finally:
        process.stop()
    assert reply.json()["Error"] == ""
    assert set(build.rglob("*")) == before
