"""A port that a test was given stays free until its server starts, and between restarts."""

import socket
import subprocess
import sys

import pytest

from tests.support.binaries import ROOT
from tests.support.processes import LOWEST_PORT, PORTS_A_BLOCK, ephemeral_ports, free_port

WORKER = """
from tests.support.processes import free_port
print(*(free_port() for _ in range(250)), flush=True)
input()
"""


def test_parallel_workers_never_get_the_same_port():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], cwd=ROOT, **pipes) for _ in "abc"]
    ports = [int(port) for each in workers for port in each.stdout.readline().split()]
    ports += (free_port() for _ in range(50))
    for each in workers:
        each.communicate(b"\n")
    assert len(set(ports)) == 800


@pytest.mark.skipif(ephemeral_ports().start < LOWEST_PORT + 5000, reason="all ports are ephemeral")
def test_the_kernel_gives_connections_other_ports():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            assert client.getsockname()[1] in ephemeral_ports()
        assert server.getsockname()[1] in ephemeral_ports()
    assert not any(free_port() in ephemeral_ports() for _ in range(PORTS_A_BLOCK + 1))


def test_a_port_in_use_is_passed_over():
    ports = iter(free_port, None)
    following = next(port + 1 for port in ports if (port + 1) % PORTS_A_BLOCK)
    with socket.create_server(("127.0.0.1", following)):
        assert free_port() > following
