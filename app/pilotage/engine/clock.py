"""The engine's two measures of time: seconds, and changes."""

from collections.abc import Callable
from datetime import UTC, datetime

# A deadline may be further off than a date can be.
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Clock:
    """`epoch` grows whenever a verdict might have changed. A verdict from this epoch is current.

    `eased_epoch` is that of the last change that may have freed room, which a bind or a change of
    status does not. `outside_epoch` is that of the last change that no cluster event announced.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.epoch = 0
        self.eased_epoch = 0
        self.outside_epoch = 0

    def changed(self) -> None:
        self.epoch += 1

    def eased(self) -> None:
        self.epoch = self.eased_epoch = self.epoch + 1

    def changed_outside(self) -> None:
        """A plugin has new data, or time has passed, which a rule may depend on."""
        self.epoch = self.eased_epoch = self.outside_epoch = self.epoch + 1


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(min(moment, _LATEST), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
