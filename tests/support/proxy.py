"""A proxy on loopback in front of the test's API server, which sees requests and can spoil them."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

LOSE_REPLY = "lose the reply"
GO_SILENT = "go silent"


class Seen(NamedTuple):
    method: str
    path: str
    params: dict
    time: float

    @property
    def watch(self):
        return "watch" in self.params


class Proxy(ThreadingHTTPServer):
    """`fault(seen)` gives None to pass a request on, an HTTP status, or one of the faults above.

    Watches wait while `flowing` is clear, and each of their lines goes through `rewrite`, as do
    other replies.
    """

    request_queue_size = 128

    def __init__(self, plane):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(
            base_url=plane.url, verify=plane.tls, timeout=None, trust_env=False
        )
        self.seen, self.watches = [], set()
        self.fault, self.rewrite = lambda seen: None, lambda content: content
        self.flowing, self.closed = threading.Event(), threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def cut_watches(self):
        for handler in list(self.watches):
            with suppress(OSError):
                handler.connection.shutdown(2)

    def stop(self):
        self.closed.set()
        self.flowing.set()
        self.cut_watches()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, httpx.HTTPError):
            super().handle()

    def relay(self):
        proxy, url = self.server, httpx.URL(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.seen.append(seen := Seen(self.command, url.path, dict(url.params), time.monotonic()))
        fault = proxy.fault(seen)
        if isinstance(fault, int):
            self.reply(fault, json.dumps({"message": "spoilt by the proxy"}).encode())
            return
        if fault == GO_SILENT:
            self.head(200, {"Transfer-Encoding": "chunked"})
            proxy.closed.wait()
            return
        names = "Authorization", "Content-Type"
        headers = {name: self.headers[name] for name in names if name in self.headers}
        with proxy.upstream.stream(self.command, url, content=body, headers=headers) as response:
            if fault == LOSE_REPLY:
                self.close_connection = True
            elif seen.watch and response.is_success:
                self.stream(response)
            else:
                self.reply(response.status_code, proxy.rewrite(response.read()))

    do_GET = do_POST = do_PATCH = relay  # noqa: N815

    def stream(self, response):
        self.server.watches.add(self)
        self.head(200, {"Transfer-Encoding": "chunked"})
        rest = b""
        for chunk in response.iter_bytes():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in map(self.server.rewrite, lines):
                self.server.flowing.wait()
                self.wfile.write(b"%x\r\n%s\n\r\n" % (len(line) + 1, line))
        self.wfile.write(b"0\r\n\r\n")
        self.server.watches.discard(self)

    def reply(self, status, content):
        retry = {"Retry-After": 1} if status == 429 else {}
        self.head(status, {"Content-Length": len(content), **retry})
        self.wfile.write(content)

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
