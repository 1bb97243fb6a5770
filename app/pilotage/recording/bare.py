"""Replaying requests that were saved without a cluster or replies, on a snapshot.

What was answered is not known, so another policy stands in for the one that ran.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import orjson

from pilotage.engine.calls import Answer, Call
from pilotage.files.text import decode
from pilotage.framework import some_of
from pilotage.framework.policy import Policy
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import NODE, POD, BadInput, Fields, Node, Pod
from pilotage.recording.edits import Edits, setups_of
from pilotage.recording.report import Report
from pilotage.recording.stage import Fill, Stage


class _Request(NamedTuple):
    call: Call
    pod: Pod | None
    nodes: list[Node]


async def replay_bare(
    paths: Sequence[Path],
    before: Policy,
    report: Report,
    fill: Fill,
    progress: Callable[[float], None],
) -> None:
    old, new = (Stage(policy, time.time()) for policy in (before, report.policy))
    await fill(new.cluster, kinds := list(dict.fromkeys((*new.engine.kinds, *old.engine.kinds))))
    for kind in kinds:
        old.cluster.replace(kind, new.cluster.objects(kind))
    await old.engine.loop.refresh()
    await new.fetch_data(report)
    edits, unreadable = Edits(setups_of(before), report.policy), []
    leaving = [uid for uid, each in new.cluster.placed.items() if each.terminating]
    for path in paths:
        try:
            progress(len(content := path.read_bytes()))
            call, pod, nodes = _parse(path.stem.partition("-")[2], content, new.time)
        except (BadInput, OSError, orjson.JSONDecodeError):
            unreadable.append(path.name)
            continue
        report.calls += 1
        call.leaving = leaving
        if call.verb == "filter" and before.mode == "decide":
            call.answer.best = call.answer.fit
        uncached = [each for each in nodes if each.name not in new.cluster.nodes]
        if unknown := {*call.answer.fit} - new.cluster.nodes.keys() - {n.name for n in nodes}:
            report.note("Some requests name nodes that the snapshot lacks, which are left out")
        for answers in old.rerun.answers(call, pod, uncached):
            for found in new.rerun.answers(replace(call, answer=answers.now), pod, uncached):
                report.differences.add(replace(call, time=0), found, edits)
        if call.verb == "bind" and not unknown:
            report.differences.note_bound(call.pod, call.uid, call.answer.fit[0])
    report.unjudged += old.rerun.unjudged
    report.note(
        f"{counted(len(paths), 'request')} came with no cluster and no reply. Each was judged on "
        f"the snapshot as it is, and compared with the answer of policy {before.id}: give "
        "the one that ran as --recorded-with"
    )
    if unreadable:
        report.complete = False
        report.note(f"Left out, as they were cut off or cannot be read: {some_of(unreadable)}")


def _parse(verb: str, content: bytes, now: float) -> _Request:
    request = Fields(orjson.loads(decode(content)))
    if verb == "bind":
        key = f"{request.required('PodNamespace')}/{request.required('PodName')}"
        answer = Answer([request.required("Node")])
        return _Request(Call("bind", now, key, request.text("PodUID", key), answer), None, [])
    pod, nodes = POD.parse(request.child("Pod").raw), []
    if verb == "preempt":
        call = Call("preempt", now, pod.key, pod.uid, candidates=_candidates(request))
        return _Request(call, pod, [])
    if verb not in ("filter", "prioritize"):
        raise BadInput(f"there is no verb {verb}")
    for raw in request.child("Nodes").items("items"):
        with suppress(BadInput):
            nodes.append(NODE.parse(raw))
    names = list(request.texts("NodeNames")) or [each.name for each in nodes]
    call = Call(
        "filter" if verb == "filter" else "prioritize", now, pod.key, pod.uid, Answer(names)
    )
    return _Request(call, pod, nodes)


def _candidates(request: Fields) -> dict[str, tuple[list[str], int]]:
    candidates = {}
    for form in map(request.child, ("NodeNameToMetaVictims", "NodeNameToVictims")):
        for name in form.raw:
            victims = form.child(name)
            pods = victims.children("Pods")
            uids = [each.text("UID") or each.child("metadata").text("uid") for each in pods]
            candidates[name] = uids, victims.integer("NumPDBViolations", bits=64)
    return candidates
