"""Whether this replica may write to the cluster."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass


async def _no_lease() -> None:
    pass


@dataclass
class Lead:
    """A server replaces both functions. An engine that follows no Lease always leads."""

    held: Callable[[], bool] = lambda: True
    # Reads the Lease again, so that `held` is current before a step that cannot be undone.
    refresh: Callable[[], Awaitable[None]] = _no_lease
