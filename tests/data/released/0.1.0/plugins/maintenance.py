"""Keep a pod off a node whose maintenance starts before the pod would finish.

    kubectl annotate node NODE ops/maintenance=2030-01-31T22:00:00Z

A pod's run time is its `activeDeadlineSeconds`, or else `assumedHours`.
"""

from datetime import UTC, datetime

from pydantic import Field

from pilotage.framework import Arguments, NodeInfo, Plugin, Pod, Reject


class MaintenanceWindow(Plugin):
    """Keeps a pod off nodes whose maintenance starts before it would finish."""

    class Args(Arguments):
        annotation: str = "ops/maintenance"
        assumed_hours: float = Field(24, gt=0, description="For a pod with no deadline.")

    args: Args

    def filter(self, pod: Pod, node: NodeInfo) -> Reject | None:
        if not (planned := node.annotations.get(self.args.annotation)):
            return None
        try:
            start = datetime.fromisoformat(planned.strip())
        except ValueError:
            # Raising here would let one node's typo fail every pod.
            text = f"node(s) had an unreadable {self.args.annotation}"
            return Reject(text, detail=f"{planned!r} is not a time", unresolvable=True)
        end = self.now() + (pod.spec.deadline_seconds or self.args.assumed_hours * 3600)
        if start.replace(tzinfo=start.tzinfo or UTC).timestamp() < end:
            return Reject("node(s) had maintenance planned", detail=planned, unresolvable=True)
        return None
