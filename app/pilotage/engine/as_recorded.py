"""Keeping an engine's claims and data as a recording has them, whatever its own policy would do."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pilotage.engine.calls import Call, Held
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import Claim, Hold, State, UpTo
from pilotage.engine.moves.trials import PLACEHOLDER, placeholder
from pilotage.engine.parts import Parts
from pilotage.engine.plan import Plan
from pilotage.engine.preemption.leaving import Leaving
from pilotage.model import POD, Kind, Pod


class _Leaving(Leaving):
    """The pods that were on their way out at the call."""

    going: Iterable[Pod] = ()
    uncounted: Iterable[Pod] = ()

    def pods(self, own: Plan | None) -> list[Pod]:  # noqa: ARG002
        return list(self.going)

    def unrecorded(self, own: Plan | None) -> list[Pod]:  # noqa: ARG002
        return list(self.uncounted)


class _Reserved(NamedTuple):
    """A reservation's hold on one place. Each call says whether it gave way."""

    uid: str
    state: "AsRecorded"

    def yields_to(self, pod: Pod) -> bool:  # noqa: ARG002
        return self.uid in self.state.lent


class AsRecorded:
    def __init__(self, parts: Parts) -> None:
        self.lent: frozenset[str] = frozenset()
        self._parts = parts
        self._claims: dict[str, Held] = {}
        # The engine ends claims by itself too, by the rules of its own policy.
        self._changed: dict[str, None] = {}
        self._victims: dict[str, Pod] = {}
        # The pods that have left since the last call by UID, and those that move by placeholder.
        self._gone: dict[str, Pod] = {}
        self._moving: dict[str, Pod] = {}
        self._expired_at = 0.0
        self._leaving = _Leaving(parts.cluster, parts.clock, parts.planner, live=True)
        parts.preemption.leaving = self._leaving
        parts.ledger.observers.append(self._note_claim)
        parts.cluster.observers.append(self._note_change)

    def restore(self, call: Call) -> None:
        parts, placed = self._parts, self._parts.cluster.placed
        if abs(call.time - self._expired_at) >= 1:
            self._expired_at = call.time
            parts.units.expire(call.time)
            parts.groups.expire(call.time)
            parts.clock.changed_outside()
        self.lent = frozenset(call.lent)
        self._restore_data(call)
        self._restore_claims(call)
        self._victims |= {uid: placed[uid] for uid in call.answer.victims if uid in placed}
        self._leaving.going = [placed[uid] for uid in call.leaving if uid in placed]
        found = (placed.get(uid) or self._victims.get(uid) for uid in call.unrecorded)
        self._leaving.uncounted = list(filter(None, found))

    def track(self, pod: Pod) -> None:
        """Know a pod that a request has named, which the watch may not have shown."""
        if not self._parts.units.is_settled(pod):
            with suppress(PluginError):
                self._parts.units.track(pod)

    def _restore_data(self, call: Call) -> None:
        for profile, pipeline in self._parts.profiles.pipelines.items() if call.data else ():
            for hook in pipeline.hooks("use_recorded_data"):
                if recorded := call.data.get(hook.plugin):
                    hook.quietly(recorded.get(profile, next(iter(recorded.values()))))

    def _restore_claims(self, call: Call) -> None:
        ledger, members = self._parts.ledger, self._parts.units.members
        for uid, held in call.claims.items():
            self._changed[uid] = None
            if held:
                self._claims[uid] = held
            else:
                self._claims.pop(uid, None)
        for uid in list(self._changed):
            if (held := self._claims.get(uid)) and (member := members.get(uid)):
                placed = (member.attempted or member.pod).on(held.node, held.annotations)
                self._make(replace(placed, reserved=True) if held.state == "held" else placed, held)
            elif held and (moved := self._moved_pod(uid)):
                self._make(self._placeholder_of(moved).on(held.node, held.annotations), held)
            elif claim := ledger.claims.get(uid):
                ledger.release(claim)
        self._moving = {uid: pod for uid, pod in self._moving.items() if uid in self._claims}
        self._changed, self._gone = dict.fromkeys(self._moving), {}

    def _moved_pod(self, uid: str) -> Pod | None:
        """The pod that this is the placeholder of. It may be gone by the first call since."""
        own = uid.removeprefix(PLACEHOLDER)
        if own != uid and (pod := self._parts.cluster.placed.get(own) or self._gone.get(own)):
            self._moving[uid] = pod
        return self._moving.get(uid)

    def _placeholder_of(self, moved: Pod) -> Pod:
        now = self._parts.cluster.placed.get(moved.uid)
        return replace(placeholder(moved), reserved=bool(now and not now.terminating))

    def _note_change(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and old and old.node_name and (new is None or new.finished):
            self._gone[old.uid] = old

    def _make(self, placed: Pod, held: Held) -> None:
        hold: Hold = _Reserved(placed.uid, self) if held.up_to is None else UpTo(held.up_to)
        self._parts.ledger.make(placed, State(held.state), hold=hold).sent = held.sent

    def _note_claim(self, claim: Claim) -> None:
        self._changed[claim.pod.uid] = None
