"""Timing calls with as little of the client's own time in them as can be."""

import random
import re
import socket
import statistics
import time
from collections.abc import Sequence

import orjson

from loadtest import generate

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class Caller:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(2**24))
        self.reply = b""

    def call(self, verb: str, body: bytes) -> float:
        """Milliseconds until the last byte of the reply."""
        head = f"POST /{verb} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n"
        request, size, end = head.encode() + body, 0, None
        start = time.perf_counter()
        self._socket.sendall(request)
        while end is None or size < end:
            if not (received := self._socket.recv_into(self._buffer[size:])):
                raise ConnectionError("the server closed the connection")
            size += received
            if (
                end is None
                and (split := (top := bytes(self._buffer[: min(size, 512)])).find(b"\r\n\r\n")) > 0
            ):
                end = split + 4 + int(_LENGTH.findall(top)[0])
        elapsed = time.perf_counter() - start
        self.reply = bytes(self._buffer[split + 4 : end])
        if not top.startswith(b"HTTP/1.1 200") or re.search(rb'"Error":"[^"]', self.reply[-2000:]):
            raise RuntimeError(f"/{verb} failed: {self.reply[-300:]!r}")
        return elapsed * 1000

    def median(self, verb: str, bodies: Sequence[bytes]) -> float:
        return statistics.median(self.call(verb, body) for body in bodies)


def requests(shape: str, nodes: int, count: int, offered: int | None = None) -> list[bytes]:
    """Each has a pod of its own and the nodes in a new order, so caching requests cannot help."""
    dice, names = random.Random(0), [generate.node_name(i) for i in range(nodes)]
    return [
        orjson.dumps(
            {
                "Pod": generate.pod(f"new-{shape}-{i}", i % 20 * 5, shape),
                "Nodes": None,
                "NodeNames": dice.sample(names, offered or nodes),
            }
        )
        for i in range(count)
    ]
