"""What `pip install` gives, outside the checkout."""

import subprocess
import sys
import sysconfig
import zipfile

import httpx
import pytest

from tests.support.binaries import ROOT
from tests.support.processes import Process, free_port


def run(*command):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves_the_demo(tmp_path, source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        (wanted,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(wanted).namelist()
        assert "pilotage/py.typed" in names
        assert {name.partition("/")[0].partition("-")[0] for name in names} == {
            "pilotage",
            "pilotage_plugins",
        }
    elif (ROOT / ".git").exists():
        wanted = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    # The dependencies come from this environment, but its editable Pilotage does not.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    (tmp_path / packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        wanted,
    )
    assert run(python, "-I", "-c", "import pilotage; print(pilotage.__file__)").startswith(packages)

    port = free_port()
    server = Process(
        [python.with_name("pilotage"), "serve", "--demo", "--port", port], tmp_path / "log"
    )
    try:
        server.wait_until(lambda: '"ready"' in server.output(), "the server")
        body = (ROOT / "examples" / "payloads" / "filter-names.json").read_bytes()
        reply = httpx.post(f"http://127.0.0.1:{port}/filter", content=body, trust_env=False)
        assert len(reply.json()["NodeNames"]) == 4
        assert "<html" in httpx.get(f"http://127.0.0.1:{port}/", trust_env=False).text
    finally:
        server.stop()
