"""Which connections time out. The clock is the test's, and the application is a stand-in."""

import asyncio

import pytest

from pilotage.server import connections, run

pytestmark = pytest.mark.anyio

HEAD = b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
GO_IDLE_SECONDS = 90


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Port:
    def __init__(self):
        self.now, self.calls, self.release, self.writers = 0, 0, asyncio.Event(), []
        config = run._config(
            self.app,
            connections.TimedProtocol,
            run.KEEP_ALIVE_SECONDS,
            lifespan="off",
            interface="asgi3",
        )
        self.server, self.listener = run._SideServer(config), run.listen("127.0.0.1", 0)
        self.open = self.server.server_state.connections

    async def app(self, scope, receive, send):
        self.calls += 1
        while (await receive()).get("more_body"):
            pass
        if scope["path"] == "/held":
            await self.release.wait()
        await send({"type": "http.response.start", "status": 200})
        body = b"x" * 2**25 if scope["path"] == "/large" else b"done"
        await send({"type": "http.response.body", "body": body})

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(*self.listener.getsockname())
        self.writers.append(writer)
        writer.write(data)
        await until(lambda: self.open and all(hasattr(each, "url") for each in self.open if data))
        return reader, writer

    def wait(self, seconds):
        self.now += seconds
        self.server.each_second()


@pytest.fixture
async def port(monkeypatch):
    port = Port()
    monkeypatch.setattr(connections, "monotonic", lambda: port.now)
    serving = asyncio.create_task(port.server.serve([port.listener]))
    yield port
    for writer in port.writers:
        writer.close()
    port.server.should_exit = port.server.force_exit = True
    await serving


@pytest.mark.parametrize(
    "sent",
    [b"", b"POST /filter HTTP/1.1\r\nHo", HEAD % b"/" + b"{", HEAD % b"/large" + b"{}"],
    ids=["nothing", "half a head", "half a body", "a reply that is not read"],
)
async def test_a_connection_that_waits_on_its_client_is_closed(port, sent):
    reader, _ = await port.connect(sent)
    await until(lambda: b"large" not in sent or port.server.server_state.total_requests)
    port.now += run.KEEP_ALIVE_SECONDS + 1
    await until(lambda: not port.open)
    assert len(await reader.read()) < 2**25


async def test_a_trickle_of_bytes_does_not_keep_a_connection(port):
    await port.connect(HEAD % b"/")
    port.wait(run.KEEP_ALIVE_SECONDS - 1)
    (connection,) = port.open
    connection.data_received(b"{")
    port.wait(2)
    assert not port.open


async def test_a_held_call_is_not_cut_and_its_connection_stays_for_the_next(port):
    reader, writer = await port.connect(HEAD % b"/held" + b"{}")
    port.wait(15 * 60)
    port.now += 60
    port.release.set()
    await reader.readuntil(b"done")
    port.wait(GO_IDLE_SECONDS)
    writer.write(HEAD % b"/" + b"{}")
    await reader.readuntil(b"done")


async def test_a_request_that_begins_late_has_its_whole_time(port):
    reader, writer = await port.connect()
    port.wait(GO_IDLE_SECONDS)
    writer.write(HEAD % b"/")
    await until(lambda: port.calls)
    port.wait(run.KEEP_ALIVE_SECONDS - 1)
    writer.write(b"{}")
    await reader.readuntil(b"done")
