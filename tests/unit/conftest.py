import json

import pytest
from typer.testing import CliRunner

from pilotage.cli.main import app


@pytest.fixture
def simulate(tmp_path):
    """Runs `simulate`, or another command, on a snapshot of some objects."""

    def run(cluster, applied=(), *flags, config=None, text=False, command="simulate"):
        args = [command, *flags, *([] if text else ["-o", "json"])]
        for flag, content in (("--snapshot", cluster), ("-f", applied), ("--config", config)):
            if content:
                path = tmp_path / f"{flag.strip('-')}.json"
                path.write_text(json.dumps(content))
                args += [flag, path]
        result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout if text else json.loads(result.stdout)

    return run
