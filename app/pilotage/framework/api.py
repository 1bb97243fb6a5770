"""Acting on the cluster. The API server does it when there is one, and the cache when not."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from pilotage.model import Json, Kind, Object, Pod

T = TypeVar("T", bound=Object)


class ApiError(Exception):
    """A call failed. `status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def definite(self) -> bool:
        """Whether a write that failed this way is known not to have happened."""
        return 400 <= self.status < 500 and self.status not in (408, 409)


class Api(Protocol):
    """Every method raises `ApiError` on failure. `live` is false for a snapshot or a simulation."""

    live: bool

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        """The JSON at a path of the API server."""

    async def read(self, kind: Kind[T], key: str) -> T | None:
        """An object as it is now, past the cache."""

    async def patch(self, kind: Kind[Any], key: str, patch: Json, subresource: str = "") -> None:
        """Apply a JSON merge patch."""

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str], *, dry_run: bool = False
    ) -> None: ...

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        """Evict through the Eviction API, which answers 429 where a budget forbids it."""

    async def record_event(self, pod: Pod, reason: str, message: str) -> None: ...


class Room(Protocol):
    """What `post_filter` is handed, to make room for a pod that fits nowhere.

    If the plan ends meanwhile, say because its pod is deleted, the plugin's method is cancelled.
    """

    def plan(self) -> Sequence[Pod]:
        """The cheapest victims that budgets allow, or none. Their room is kept for the pod."""

    async def confirm(self) -> bool:
        """Whether the plan still holds, by the API server's word. Await it before each eviction.

        The first call also saves the plan on its pod, so that it survives a restart.
        """

    def evicted(self, victim: Pod) -> None:
        """Say that a victim is on its way out."""

    def cancel(self, refused: Pod | None = None) -> None:
        """Give the plan up. The next plans pass over a victim whose eviction was `refused`."""
