"""Defragmenter."""

from pydantic import Field

from pilotage.framework import Arguments, Move, Permission, Plugin, Pod, Unit
from pilotage.model.workloads import JOB, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET
from pilotage_plugins.shared.runtime import running_since


class Defragmenter(Plugin):
    """Moves the fewest pods to make room for a unit that has waited, holding their places first."""

    class Args(Arguments):
        after_seconds: float = Field(60, ge=0)
        min_runtime_seconds: float = Field(600, ge=0)
        max_moves: int = Field(20, ge=1, le=1000, description="In one plan.")
        cool_down_seconds: float = Field(
            600, ge=0, description="Between two plans that move pods of one workload."
        )
        replacement_seconds: float = Field(
            120, gt=0, description="For a replacement to be bound, after the grace period."
        )

    args: Args
    kinds = (REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER, JOB)
    permissions = (
        Permission("", "pods/eviction", ("create",)),
        Permission("", "events", ("create",)),
    )

    def make_room(self, unit: Unit) -> Move:
        return Move(
            self._has_run_long_enough,
            why_not="waits for minRuntimeSeconds",
            after=unit.since + self.args.after_seconds,
            limit=self.args.max_moves,
            cool_down_seconds=self.args.cool_down_seconds,
            patience_seconds=self.args.replacement_seconds,
        )

    def _has_run_long_enough(self, pod: Pod) -> bool:
        least = self.args.min_runtime_seconds
        return not least or self.now() >= running_since(pod) + least
