"""Replaying the journal of one run of a server."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.calls import Call
from pilotage.framework import ApiError, some_of
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import NODE, POD, BadInput, Kind, Node, Pod
from pilotage.model.resource_claims import DEVICE_KINDS
from pilotage.offline.loader import Loader
from pilotage.recording import format as entries
from pilotage.recording.edits import Edits
from pilotage.recording.reading import JournalReader
from pilotage.recording.report import Report
from pilotage.recording.stage import Fill, Stage

_NOT_RUN = ("reserve", "permit", "pre_bind", "bind", "post_filter", "broken_gang")


class Run:
    """One journal. A server that starts knows nothing of the last one's claims, nor does this."""

    def __init__(self, start: entries.Start, report: Report) -> None:
        self.requests: set[str] = set()
        self.first, self.cut_off = start.first, False
        self._start, self._report = start, report
        self._stage = stage = Stage(report.policy, start.time)
        self._fed: list[list[Kind[Any]]] = [[] for _ in start.watches]
        self._loader: Loader | None = None
        self._sent: tuple[Pod | None, list[Node]] = None, []
        self._last_sent: dict[str, Pod] = {}
        self._asked, self._judged = False, 0
        self._edits = Edits(start.plugins, report.policy)
        report.recorded_policies[start.policy] = None
        stage.cluster.observers.append(self._observe)

    @property
    def calls(self) -> int:
        """A request is written after its reply, so a cut may fall between the two."""
        return max(len(self.requests), self._judged)

    async def prepare(self, fill: Fill | None) -> None:
        """Each kind follows one watch that has all of it. Others come from a snapshot, if any."""
        stage, watches, lacking = self._stage, self._start.watches, []
        for kind in stage.engine.kinds:
            whole = [
                i for i, each in enumerate(watches) if each.covers(kind) or _is_core(each, kind)
            ]
            partly = [i for i, each in enumerate(watches) if each.is_of(kind) and not fill]
            for i in whole[:1] or partly:
                self._fed[i].append(kind)
            lacking += [] if whole else [kind]
        if lacking and fill:
            await fill(whole_cluster := Cluster(), [NODE, *lacking])
            for kind in lacking:
                stage.cluster.replace(kind, whole_cluster.objects(kind))
        # A release that did not watch devices did not judge them either.
        for kind in [each for each in lacking if each not in DEVICE_KINDS]:
            users = some_of(dict.fromkeys(p.name for p in stage.engine.plugins if kind in p.kinds))
            remedy = "they come from the snapshot" if fill else "--snapshot can supply them"
            self._report.note(
                f"The recording lacks {kind.title}, which {users} would read, so the answers may "
                f"be wrong: {remedy}"
            )

    async def play(self, entry: entries.Entry) -> None:
        if isinstance(entry, entries.Load):
            kinds = [kind for each in self._fed for kind in each]
            self._loader = self._loader or Loader(self._stage.cluster, kinds, on_error=self._skip)
            self._loader.add({"kind": "", **entry.object}, "the recording")
            return
        if self._loader:
            self._loader.finish()
            self._loader = None
        match entry:
            case entries.Change():
                self._change(entry)
            case entries.Act():
                with suppress(ApiError):
                    await self._act(entry)
            case entries.Sent():
                self._sent = POD.parse(entry.pod), list(map(NODE.parse, entry.nodes))
            case entries.Request():
                self.requests.add(entry.file)
            case Call():
                await self._judge(entry)

    def finish(self) -> None:
        report, old, new = self._report, self._start.mode, self._report.policy.mode
        report.calls += self.calls
        report.unjudged += self._stage.rerun.unjudged
        if new == "shadow":
            report.note("The policy is in shadow mode, which keeps every node and scores none")
        elif old == "shadow":
            report.note(
                "The server was in shadow mode: it kept every node and held no room, so in a "
                "burst a cap or a gang may be judged too kindly"
            )
        elif old != new:
            report.note(f"The mode was {old} and is {new}, which by itself counts as no change")
        if self._stage.engine.profiles.queueing:
            report.note(
                "The queue's order, its reservations and its evictions are as recorded. "
                "`pilotage simulate --jobs` tries others"
            )
        hooks = (self._stage.engine.profiles.hooks(name) for name in _NOT_RUN)
        if idle := sorted(
            {each.plugin for found in hooks for each in found} & {*self._edits.plugins}
        ):
            report.note(
                f"A replay reserves, binds and evicts nothing, so {some_of(idle)} may do more"
            )

    def _change(self, change: entries.Change) -> None:
        self._stage.time, cluster = change.time, self._stage.cluster
        for kind in self._kinds(change.watch):
            try:
                new = kind.parse(change.object) if change.object else None
            except BadInput as error:
                self._skip(error)
                continue
            if new and kind.selects(new):
                cluster.put(kind, new)
            else:
                cluster.delete(kind, change.key)

    async def _act(self, act: entries.Act) -> None:
        stage = self._stage
        stage.time, pod = act.time, stage.cluster.pods.get(act.key)
        if act.act == "patch":
            for kind in self._kinds(act.watch):
                await stage.api.patch(kind, act.key, act.patch)
        elif act.act == "evict" and pod:
            await stage.api.evict(pod)
        elif act.act == "bind" and (pod := self._last_sent.pop(act.key, pod)):
            await stage.api.bind(
                pod, act.node, act.patch.get("metadata", {}).get("annotations", {})
            )

    async def _judge(self, call: Call) -> None:
        stage, (sent, nodes) = self._stage, self._sent
        stage.time = call.time
        if not self._asked:
            self._asked = True
            await stage.fetch_data(self._report, call.data)
        if call.verb != "plan":
            self._sent, self._judged = (None, []), self._judged + 1
        if sent and call.verb == "filter":
            self._last_sent[sent.key] = sent
        for answers in stage.rerun.answers(call, sent, nodes):
            self._report.differences.add(call, answers, self._edits)

    def _kinds(self, watch: int) -> list[Kind[Any]]:
        if not 0 <= watch < len(self._fed):
            raise BadInput(f"there is no watch {watch}")
        return self._fed[watch]

    def _observe(self, kind: Kind[Any], _old: Any, new: Any) -> None:
        if kind is POD and new and new.node_name:
            self._report.differences.note_bound(new.key, new.uid, new.node_name)
            self._last_sent.pop(new.key, None)

    def _skip(self, error: BadInput) -> None:
        self._report.note(f"An object was left out: {error}")


def _is_core(watch: entries.Watch, kind: Kind[Any]) -> bool:
    """A later release may read more of pods and nodes, and still replays what it is given."""
    return (
        kind in (POD, NODE)
        and watch.is_of(kind)
        and not (watch.namespace or watch.name or watch.labels)
    )


async def replay_journal(
    path: Path, report: Report, fill: Fill | None, progress: Callable[[float], None]
) -> Run | None:
    """`None` if not even its first line can be read."""
    reader, run = JournalReader(path, progress), None
    for entry in reader.entries():
        if isinstance(entry, entries.Start):
            run = Run(entry, report)
            await run.prepare(fill)
        elif run:
            try:
                await run.play(entry)
            except BadInput as error:
                reader.damaged(str(error))
                break
    if reader.problem:
        report.complete = False
        replayed = counted(run.calls if run else 0, "call")
        report.note(f"{path.name} {reader.problem}. It was replayed as far as it goes: {replayed}")
    if run:
        run.cut_off = bool(reader.problem)
        run.finish()
    return run
