"""Replaying a recording's folder: each run of the server, and the requests that are in none."""

import math
from collections.abc import Callable

from pilotage.framework.policy import Policy
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import BadInput, Json
from pilotage.recording.bare import replay_bare
from pilotage.recording.reading import Files
from pilotage.recording.report import Report
from pilotage.recording.runs import replay_journal
from pilotage.recording.stage import Fill


async def replay(
    files: Files,
    policy: Policy,
    before: Policy,
    fill: Fill | None,
    progress: Callable[[float], None] = lambda _: None,
) -> Json:
    """`before` stands in for the policy that ran, where the recording has no replies."""
    report, covered = Report(policy), []
    bare = {path.name: number for number, path in files.requests.items()}
    for path in files.journals:
        if run := await replay_journal(path, report, fill, progress):
            covered.append((run.first, run.cut_off))
            for name in run.requests:
                bare.pop(name, None)
    # The requests past a journal's cut are of a cluster that no snapshot shows either.
    ends = [*(first for first, _ in covered), math.inf][1:]
    lost = [(first, end) for (first, cut_off), end in zip(covered, ends, strict=True) if cut_off]
    paths = [files.requests[n] for n in bare.values() if not any(a <= n < b for a, b in lost)]
    if past := len(bare) - len(paths):
        report.note(f"Left out {counted(past, 'request')} that came after a journal's end")
    if paths and fill:
        await replay_bare(paths, before, report, fill, progress)
    elif paths and not covered:
        raise BadInput(
            f"{paths[0].parent}: the recording has requests and no cluster. Give one with "
            "--snapshot FILE, which `pilotage snapshot` saves"
        )
    elif not covered:
        raise BadInput(f"{files.journals[0]}: was cut off or damaged before its first line ended")
    elif paths:
        report.complete = False
        report.note(f"Left out {counted(len(paths), 'request')} with no cluster: give --snapshot")
    return report.as_json()
