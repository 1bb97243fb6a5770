"""One HTTP/1.1 connection for httpx, straight on the event loop.

httpx's own transport parses in Python and does TLS through anyio. That costs more for each bind
and each watch event than the decision does, and on the thread that decides.
"""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncIterator
from typing import cast

import httptools
import httpx

# Reading pauses while this many pieces of a body wait for their reader.
MAX_WAITING = 64
# Below the time after which load balancers drop an idle connection without a word.
IDLE_SECONDS = 30.0


class _Connection(asyncio.Protocol, httpx.AsyncByteStream):
    """It is also the body of its current response. The `on_` methods are called by the parser."""

    def __init__(self) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self.idle_since: float | None = None
        self.lost = False
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._pieces: deque[bytes] = deque()
        self._status, self._complete = 0, False
        self._silence: float | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def send(self, message: bytes, silence: float | None) -> int:
        """Returns the status, once the headers are in."""
        self.headers, self.idle_since, self._silence = [], None, silence
        self._status, self._complete = 0, False
        if not self.lost:
            self._socket.write(message)
        while not self._status:
            await self._more()
        return self._status

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._pieces or not self._complete:
            if not self._pieces:
                await self._more()
                continue
            if len(self._pieces) >= MAX_WAITING and not self.lost:
                self._socket.resume_reading()
            body = b"".join(self._pieces)
            self._pieces.clear()
            yield body

    async def aclose(self) -> None:
        if self._complete and not self._pieces:
            self.idle_since = self._loop.time()
        else:
            self.abort()

    def abort(self) -> None:
        if not self.lost:
            self.lost = True
            self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.abort()
        if len(self._pieces) >= MAX_WAITING and not self.lost:
            self._socket.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        framed = {b"content-length", b"transfer-encoding"} & {k.lower() for k, _ in self.headers}
        # A body with no stated length ends with its connection.
        self._complete |= bool(self._status) and not (framed or error or self.lost)
        self.lost = True
        # Both refer back to this, and the cycle would keep every ended watch's TLS buffers.
        del self._parser, self._socket
        self._wake()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self._status = status if status >= 200 else 0

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)
        if not self._parser.should_keep_alive():
            self.abort()

    async def _more(self) -> None:
        if self.lost:
            raise httpx.ReadError("the connection closed before the answer ended")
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
            self._waiter.set_exception(httpx.ReadTimeout("nothing came"))


class DirectTransport(httpx.AsyncBaseTransport):
    """For one request at a time, with no proxy. It connects again when it has to."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._connection: _Connection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        timeouts = request.extensions["timeout"]
        connection = self._reusable() or await self._connect(request, timeouts["connect"])
        lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
        lines += (b"%b: %b" % header for header in request.headers.raw)
        head = b"\r\n".join(lines)
        if not head.count(b"\n") == head.count(b"\r") == len(lines) - 1:
            raise httpx.LocalProtocolError("a header holds a line break")
        try:
            status = await connection.send(head + b"\r\n\r\n" + request.content, timeouts["read"])
        except BaseException:
            connection.abort()
            raise
        return httpx.Response(status, headers=connection.headers, stream=connection)

    async def aclose(self) -> None:
        if self._connection:
            self._connection.abort()

    def _reusable(self) -> _Connection | None:
        connection, now = self._connection, asyncio.get_running_loop().time()
        if connection and not connection.lost:
            if connection.idle_since is not None and now < connection.idle_since + IDLE_SECONDS:
                return connection
            connection.abort()
        return None

    async def _connect(self, request: httpx.Request, seconds: float) -> _Connection:
        url, secure = request.url, request.url.scheme == "https"
        async with asyncio.timeout(seconds):
            _, self._connection = await asyncio.get_running_loop().create_connection(
                _Connection,
                url.host,
                url.port or (443 if secure else 80),
                ssl=self._tls if secure else None,
                server_hostname=request.extensions.get("sni_hostname", url.host)
                if secure
                else None,
            )
        return self._connection
