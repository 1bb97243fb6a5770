"""An HTTP/1.1 connection straight on the event loop.

A general HTTP client costs more for each bind and each watch event than the decision does, and on
the thread that decides.
"""

import asyncio
import ssl
from typing import cast

import httptools
import httpx

from pilotage.kube.transport import CONNECT_SECONDS, IDLE_SECONDS, Head, Request, Silence

# Reading pauses while this many pieces of a body wait for their reader.
MAX_WAITING = 64


class _Connection(asyncio.Protocol):
    """The `on_` methods are called by the parser."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._status, self._complete, self._lost = 0, False, False
        self._headers: dict[bytes, bytes] = {}
        self._pieces: list[bytes] = []
        self._completed_at = 0.0
        self._silence: float | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def reusable(self) -> bool:
        finished = self._complete and not (self._pieces or self._lost)
        return finished and self._loop.time() < self._completed_at + IDLE_SECONDS

    async def send(self, message: bytes, silence: float | None) -> Head:
        self._status, self._complete, self._headers, self._silence = 0, False, {}, silence
        if not self._lost:
            self._socket.write(message)
        while not self._status:
            await self._more()
        return Head(self._status, self._headers)

    async def receive(self) -> bytes:
        while not (self._pieces or self._complete):
            await self._more()
        pieces, self._pieces = self._pieces, []
        if len(pieces) >= MAX_WAITING and not self._lost:
            self._socket.resume_reading()
        return b"".join(pieces)

    def abort(self) -> None:
        if not self._lost:
            self._lost = True
            self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._complete:  # Nobody asked, so it must not pass for the next request's answer.
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        if len(self._pieces) >= MAX_WAITING and not self._lost:
            self._socket.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        framed = {b"content-length", b"transfer-encoding"} & self._headers.keys()
        # A body with no stated length ends with its connection.
        self._complete |= bool(self._status) and not (framed or error or self._lost)
        self._lost = True
        # Both refer back to this, and the cycle would keep every ended watch's TLS buffers.
        del self._parser, self._socket
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self._status = status if status >= 200 else 0

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def on_message_complete(self) -> None:
        self._complete, self._completed_at = bool(self._status), self._loop.time()
        if not self._parser.should_keep_alive():
            self.abort()

    async def _more(self) -> None:
        if self._lost:
            raise ConnectionError("the connection closed before the answer ended")
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(self._silence, self._give_up) if self._silence else None
        try:
            await self._waiter
        finally:
            if timer:
                timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _give_up(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(Silence())


class Direct:
    """Implements `Transport`. `server_name` is what the certificate must say, if not the host."""

    _connection: _Connection

    def __init__(self, server: httpx.URL, tls: ssl.SSLContext, server_name: str) -> None:
        self._server, self._tls, self._server_name = server, tls, server_name
        self._host = server.netloc.decode()
        self._connected = False

    async def send(self, request: Request) -> Head:
        if not (self._connected and self._connection.reusable):
            await self._connect()
        method, target, headers, body, silence = request
        lines = [f"{method} {target} HTTP/1.1", f"Host: {self._host}", *map(": ".join, headers)]
        if method != "GET":
            lines.append(f"Content-Length: {len(body)}")
        head = "\r\n".join(lines)
        if not head.count("\n") == head.count("\r") == len(lines) - 1:
            raise ConnectionError("a header holds a line break")
        return await self._connection.send(head.encode() + b"\r\n\r\n" + body, silence)

    async def receive(self) -> bytes:
        return await self._connection.receive()

    async def close(self) -> None:
        if self._connected:
            self._connected = False
            self._connection.abort()

    async def _connect(self) -> None:
        await self.close()
        host, secure = self._server.host, self._server.scheme == "https"
        async with asyncio.timeout(CONNECT_SECONDS):
            _, self._connection = await asyncio.get_running_loop().create_connection(
                _Connection,
                host,
                self._server.port or (443 if secure else 80),
                ssl=self._tls if secure else None,
                server_hostname=(self._server_name or host) if secure else None,
            )
        self._connected = True
