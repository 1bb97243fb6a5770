"""The API client against servers and proxies that a real API server on loopback never is."""

import asyncio
import gzip
import re
from contextlib import asynccontextmanager, suppress

import pytest
from yarl import URL

from pilotage.framework import ApiError
from pilotage.kube.actions import LiveApi
from pilotage.kube.client import Client, Throttled
from pilotage.kube.kubeconfig import Connection
from pilotage.kube.proxy import proxy_in_environment
from pilotage.model import POD, BadInput
from pilotage.testing import pod

pytestmark = pytest.mark.anyio

BODY = b'{"kind":"Status"}'
CLOSE, HANG = object(), object()


def reply(body=BODY, *headers, status=b"200 OK"):
    lines = b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers
    return b"\r\n".join(lines) + b"\r\n\r\n" + body


@pytest.fixture(params=["direct", "proxied"])
def talking(request):
    """A client whose peer gives these answers in turn, and the heads of the requests it got."""

    @asynccontextmanager
    async def start(*answers, prefix=""):
        left, heads = list(answers), []

        async def answer(reader, writer):
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                    if length := re.search(r"Content-Length: (\d+)", heads[-1]):
                        await reader.readexactly(int(length[1]))
                    data, *then = each if isinstance(each := left.pop(0), tuple) else (each,)
                    writer.write(data)
                    if then:
                        await (writer.drain() if then == [CLOSE] else reader.read())
                        break
            writer.close()

        async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            proxy = url if request.param == "proxied" else ""
            client = Client(Connection(url + prefix, proxy=proxy, token="secret"))
            try:
                yield client, heads
            finally:
                await client.close()

    return start


ANSWERS = {
    "with a length": reply(),
    "compressed": reply(gzip.compress(BODY), b"Content-Encoding: gzip"),
    "in chunks": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    + b"".join(b"1\r\n%c\r\n" % each for each in BODY)
    + b"0\r\n\r\n",
    "after a 100": b"HTTP/1.1 100 Continue\r\n\r\n" + reply(),
    "ended by closing": (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, CLOSE),
    "the last on its connection": (reply(BODY, b"Connection: close"), CLOSE),
}


@pytest.mark.parametrize("name", ANSWERS)
async def test_an_answer_is_read_and_so_is_the_next(talking, name):
    async with talking(ANSWERS[name], reply(b'{"next":1}')) as (client, _):
        assert await client.call("GET", "/a") == {"kind": "Status"}
        assert await client.call("GET", "/b") == {"next": 1}


FAILURES = {
    "cut short": ((reply()[:-3], CLOSE), 0, "no answer"),
    "no HTTP": ((b"SSH-2.0\r\n\r\n", CLOSE), 0, "no answer"),
    "never ends": ((reply()[:-3], HANG), 0, "it timed out"),
    "half compressed": (reply(gzip.compress(BODY)[:-15], b"Content-Encoding: gzip"), 502, "JSON"),
    "not compressed": (reply(BODY, b"Content-Encoding: gzip"), 0, "no answer.*gzip"),
    "a redirect": (reply(b"", b"Location: /b", status=b"302 Found"), 302, "HTTP 302"),
    "a login page": (reply(b"<html>"), 502, "did not answer with a JSON object"),
    "with causes": (
        reply(
            b'{"message":"a: bad.","details":{"causes":[{"message":"bad"},1,{"message":"Why."}]}}',
            status=b"422 Invalid",
        ),
        422,
        r"^a: bad. Why. \(HTTP 422\)",
    ),
    "refused": (reply(b'{"message":"no"}', status=b"403 Forbidden"), 403, r"no \(HTTP 403\)"),
}


@pytest.mark.parametrize("name", FAILURES)
async def test_a_failure_names_its_cause_and_spoils_no_later_call(talking, name):
    answer, status, text = FAILURES[name]
    async with talking(answer, reply()) as (client, _):
        with pytest.raises(ApiError, match=text) as failure:
            await client.call("GET", "/a", seconds=1 if name == "never ends" else 30)
        assert failure.value.status == status
        assert await client.call("GET", "/b") == {"kind": "Status"}


@pytest.mark.parametrize(("asked", "tries"), [(b"0", 2), (b"20", 1)])
async def test_a_throttled_binding_is_sent_again_only_after_a_short_pause(talking, asked, tries):
    throttled = reply(BODY, b"Retry-After: " + asked, status=b"429 Too Many Requests")
    async with talking(throttled, reply()) as (client, heads):
        with suppress(Throttled):
            await LiveApi(client).bind(POD.parse(pod("p")), "a", {})
    assert len(heads) == tries


async def test_a_path_stays_a_path_under_the_server_s_prefix(talking):
    async with talking(reply(), prefix="/k8s/clusters/c-1/") as (client, heads):
        await client.call("GET", "/a%2Fb/é x\r\nHost: y", {"labelSelector": "a=b,c"})
    first, *headers = heads[0].splitlines()
    target = "/k8s/clusters/c-1/a%2Fb/%C3%A9%20x%0D%0AHost:%20y?labelSelector=a%3Db%2Cc"
    assert first.endswith(f"{target} HTTP/1.1")
    assert "Authorization: Bearer secret" in headers


async def test_a_stream_gives_what_has_come_and_then_reports_its_silence(talking):
    begun = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\n{}\n\r\n"
    async with talking((begun, HANG)) as (client, _):

        async def watch():
            async with client.stream("/a", {}, silence=1) as receive:
                assert await receive() == b"{}\n"
                await receive()

        with pytest.raises(ApiError, match="silent for 1 s"):
            await watch()


@pytest.mark.parametrize("server", ["http", "https"])
@pytest.mark.parametrize("proxy", ["http", "https", "socks5"])
async def test_a_proxy_that_refuses_is_reported_without_its_password(server, proxy):
    async def refuse(reader, writer):
        await reader.read(1)
        writer.write(reply(b"", status=b"407 Proxy Authentication Required"))
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as listening:
        address = f"127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        url = f"{proxy}://me:hunter2@{address}"
        client = Client(Connection(f"{server}://{address}", proxy=url))
        with pytest.raises(ApiError) as failure:
            await client.call("GET", "/a")
        await client.close()
    assert "hunter2" not in str(failure.value)


async def test_a_header_with_a_line_break_is_not_sent():
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0) as listening:
        url = f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        client = Client(Connection(url, headers=(("Impersonate-User", "a\r\nHost: b"),)))
        with pytest.raises(ApiError, match="a header holds a line break"):
            await client.call("GET", "/a")
        await client.close()


@pytest.mark.parametrize("proxy", ["socks4://me:hunter2@127.0.0.1:1", "ftp://hunter2", "a:hunter2"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(proxy):
    with pytest.raises(BadInput, match="proxy-url or HTTPS_PROXY") as failure:
        Client(Connection("https://127.0.0.1", proxy=proxy))
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    ("spared", "used"), [("", True), ("a, 127.77.0.0/16", False), ("127.78.0.0/16", True)]
)
def test_no_proxy_takes_address_ranges(monkeypatch, spared, used):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", spared)
    assert bool(proxy_in_environment(URL("https://127.77.0.1"))) == used
