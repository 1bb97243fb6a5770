"""`make churn`: rounds of churn for some seeds, in both modes."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.support.churn.rounds import run_round

MODES = ["advise", "decide"]


def main():
    parser = argparse.ArgumentParser(prog="make churn", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 2, 3], help="default: 1 2 3")
    parser.add_argument("--steps", type=int, default=100, help="a round's length, default: 100")
    parser.add_argument("--mode", choices=MODES, help="default: both")
    parser.add_argument("--queue", action="store_true", help="enable Backfill, and gate some pods")
    args, failed = parser.parse_args(), False
    for seed in args.seeds:
        for mode in [args.mode] if args.mode else MODES:
            folder, start = Path(tempfile.mkdtemp(prefix=f"churn-{seed}-{mode}-")), time.monotonic()
            faults, counts = run_round(folder, seed, mode, args.steps, args.queue)
            figures = ", ".join(f"{count} {what}" for what, count in counts.items())
            seconds = time.monotonic() - start
            print(f"seed {seed}, {mode}: {len(faults)} faults in {figures}, {seconds:.0f} s")
            if faults:
                print(*faults, f"The logs and the history are in {folder}", sep="\n")
            else:
                shutil.rmtree(folder)
            sys.stdout.flush()
            failed = failed or bool(faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
