"""Start Pilotage on a generated cluster, run locust headless against it, and write the report.

python -m loadtest.run [--nodes 500] [--mode advise] [--form names] [--seconds 20]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from loadtest import generate
from tests.support.serving import Server


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--mode", choices=("advise", "decide"), default="advise")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--payloads", help="replay this folder against the demo cluster instead")
    parser.add_argument("--report", type=Path, default=Path("reports/locust"))
    options, passed_on = parser.parse_known_args()
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        snapshot = Path(folder, "cluster.json")
        with snapshot.open("wb") as out:
            generate.write_snapshot(out, generate.cluster(options.nodes, options.nodes * 10))
        source = ["--demo"] if options.payloads else ["--snapshot", snapshot]
        server = Server(folder, *source, config={"mode": options.mode})
        command = [
            *(sys.executable, "-m", "locust", "-f", str(Path(__file__).with_name("locustfile.py"))),
            *("--headless", "--only-summary", "--users=1", f"--run-time={options.seconds}s"),
            *(
                f"--host={server.url}",
                f"--nodes={options.nodes}",
                f"--payloads={options.payloads or ''}",
            ),
            *(f"--html={options.report}.html", f"--json-file={options.report}", *passed_on),
        ]
        try:
            return subprocess.run(command, check=False).returncode
        finally:
            server.stop()


if __name__ == "__main__":
    sys.exit(main())
