"""What the client needs from a connection to the API server."""

from typing import NamedTuple, Protocol

CONNECT_SECONDS = 5.0
# Below the time after which load balancers drop an idle connection without a word.
IDLE_SECONDS = 30.0


class Request(NamedTuple):
    """`target` is the path and the query. `silence` is the longest wait for more of the answer."""

    method: str
    target: str
    headers: list[tuple[str, str]]
    body: bytes
    silence: float | None


class Head(NamedTuple):
    """The names of the headers are in lower case."""

    status: int
    headers: dict[bytes, bytes]


class Silence(TimeoutError):
    """Nothing came for as long as the request allows."""


class Transport(Protocol):
    """One request at a time. It connects when it has to, and every failure is an `OSError`."""

    async def send(self, request: Request) -> Head: ...

    async def receive(self) -> bytes:
        """The next piece of the answer's body, or nothing at its end."""

    async def close(self) -> None: ...
