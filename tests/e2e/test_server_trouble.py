"""`pilotage serve` goes on answering when what is around it breaks."""

import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.support.processes import free_port, isolated_env, wait_for
from tests.support.serving import PILOTAGE

POD = {"metadata": {"name": "p" * 200, "namespace": "default", "uid": "u"}, "spec": {}}


class Served:
    """The demo cluster, served by way of a shell, which sets the limits and redirections."""

    def __init__(self, folder, script):
        port, self.probe_port = free_port(), free_port()
        flags = "--demo", "--port", str(port), "--probe-port", str(self.probe_port)
        self.child = subprocess.Popen(
            ["sh", "-c", script, "sh", PILOTAGE, "serve", *flags],
            stderr=subprocess.PIPE,
            cwd=folder,
            env=isolated_env(folder),
        )
        self.port = port
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Connection": "close"},
            timeout=30,
            trust_env=False,
        )

    def ready(self):
        assert self.child.poll() is None
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def filter(self):
        reply = self.http.post("/filter", json={"Pod": POD, "NodeNames": ["gone"]})
        assert reply.status_code == 200, reply.text

    def dropped(self):
        text = self.http.get("/metrics").text
        return float(text.partition("\npilotage_log_lines_dropped_total ")[2].split()[0])

    def terminate(self):
        self.child.send_signal(signal.SIGTERM)
        return self.child.wait(30)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(script='exec "$@"'):
        started.append(Served(tmp_path, script))
        wait_for(started[-1].ready, "Pilotage to be ready")
        return started[-1]

    yield start
    for server in started:
        server.http.close()
        with server.child:
            server.child.kill()


@pytest.mark.parametrize(
    "script",
    ['exec "$@"', 'ulimit -f 0; exec "$@" 2>log', 'exec "$@" 2>&-', 'exec "$@" <&- >&- 2>&-'],
    ids=["reader gone", "file full", "stderr closed", "all closed"],
)
def test_a_broken_log_fails_no_call(start, script):
    server = start(script)
    server.child.stderr.close()
    for _ in range(20):
        server.filter()
    wait_for(lambda: server.dropped() >= 20, "the lines to be counted")
    assert server.terminate() == 0


def test_a_log_that_nobody_reads_holds_up_neither_calls_nor_the_exit(start):
    server = start()
    for _ in range(500):
        server.filter()
    assert server.terminate() == 0
    assert 0 < server.child.stderr.read().count(b"\n") < 500, "the pipe never filled"


def test_the_last_lines_are_written_at_the_exit(start):
    server = start()
    for _ in range(20):
        server.filter()
    assert server.terminate() == 0
    lines = server.child.stderr.readlines()
    assert sum(POD["metadata"]["name"].encode() in line for line in lines) == 20
    assert b"shutting down" in lines[-1]


@contextmanager
def idle_connections(port, count):
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        yield


def test_a_crowd_on_the_probe_port_locks_out_neither_calls_nor_probes(start):
    server = start('ulimit -n 64; exec "$@"')
    with idle_connections(server.probe_port, 300):
        probe = httpx.get(f"http://127.0.0.1:{server.probe_port}/healthz", trust_env=False)
        assert probe.is_success
        server.filter()
    assert server.terminate() == 0
    assert b"file descriptors" not in server.child.stderr.read()


def test_running_out_of_file_descriptors_is_logged_and_passes(start, tmp_path):
    server, log = start('ulimit -n 64; exec "$@" 2>log'), tmp_path / "log"
    with idle_connections(server.port, 100):
        wait_for(lambda: "out of file descriptors" in log.read_text())
    wait_for(lambda: "file descriptors are free again" in log.read_text())
    server.filter()
