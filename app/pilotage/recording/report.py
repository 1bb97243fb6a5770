"""What a replay has found."""

from collections import Counter

from pilotage.framework.policy import Policy
from pilotage.insight.diagnosis.entries import counted
from pilotage.model import Json
from pilotage.recording.differences import Differences

_UNJUDGED = {
    "queue": "waited for the units ahead in the queue",
    "gang": "came while a gang was cooling down, or shared an earlier member's answer",
    "call": "followed up on a preemption that was under way",
    "shadow": "asked about preemption, which shadow mode leaves to kube-scheduler",
    "unknown": "named a pod that the recording lacks",
}


class Report:
    """`complete` is false if a part of the recording could not be replayed."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.differences = policy, Differences()
        self.calls, self.complete = 0, True
        self.recorded_policies: dict[str, None] = {}
        self.unjudged: Counter[str] = Counter()
        self._notes: dict[str, None] = {}

    def note(self, text: str) -> None:
        self._notes[text] = None

    def as_json(self) -> Json:
        standing = (
            f"{counted(count, 'call')} {text}, and kept the recorded answer"
            for why, text in _UNJUDGED.items()
            if (count := self.unjudged[why])
        )
        changed = self.differences.as_json()
        for plugins, count in self.differences.relearnt.items():
            self.note(
                f"{counted(count, 'choice')} came out otherwise with no score edited, since "
                f"{plugins} learns from more than the calls. That counts as no change"
            )
        if changed and [*self.recorded_policies] == [self.policy.id]:
            self.note(
                "This policy made the recording, so what differs comes from something that is not "
                "in it, such as an annotation that looks secret or a plugin's own state"
            )
        return {
            "changed": changed,
            "calls": self.calls,
            "pods": len(self.differences.pods),
            "policy": self.policy.id,
            "recordedPolicies": list(self.recorded_policies),
            "complete": self.complete,
            "notes": [*self._notes, *standing],
        }
