"""The server does what its OpenAPI page says, for generated requests both good and bad."""

import subprocess

from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error_and_no_hang(serve, tmp_path):
    server = serve("--demo", "--log-level", "error")
    command = [
        *(PILOTAGE.with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *(f"--checks={CHECKS}", "--seed=1", "--max-examples=30", "--request-timeout=20"),
        *("--phases=coverage,fuzzing", "--suppress-health-check=all", "--max-redirects=0"),
    ]
    env = isolated_env(tmp_path, NO_PROXY="127.0.0.1")
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert server.metric("decisions_total", verb="bind") > 0
