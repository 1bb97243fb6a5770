"""Starting servers on loopback, and waiting for conditions."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.support import forking

PILOTAGE = Path(sys.executable).with_name("pilotage")
PORTS_A_BLOCK = 100
# Browsers refuse some of the ports below.
LOWEST_PORT = 11000


def ephemeral_ports():
    """Those that the kernel gives to outgoing connections, and to servers that ask for port 0."""
    setting = Path("/proc/sys/net/ipv4/ip_local_port_range")
    low, high = map(int, setting.read_text().split()) if setting.exists() else (49152, 65535)
    return range(low, high + 1)


def _bound(port):
    """A socket that holds the port, or None if it is in use."""
    holder = socket.socket()
    try:
        holder.bind(("127.0.0.1", port))
    except OSError:
        holder.close()
        return None
    return holder


def _own_ports():
    """A process owns a block of ports for as long as it lives, by holding the first of them."""
    ephemeral, held = ephemeral_ports(), []
    starts = range(LOWEST_PORT, 2**16 - PORTS_A_BLOCK, PORTS_A_BLOCK)
    # Ephemeral blocks come last, for a machine that has no others.
    for start in sorted(starts, key=lambda s: s in ephemeral or s + PORTS_A_BLOCK in ephemeral):
        if holder := _bound(start):
            held.append(holder)
            yield from range(start + 1, start + PORTS_A_BLOCK)


_ports, _ports_lock = _own_ports(), threading.Lock()


def free_port():
    """A port that neither another test process nor the kernel will hand out, even while idle."""
    with _ports_lock:
        for port in _ports:
            if probe := _bound(port):
                probe.close()
                return port
    raise OSError("no port is left on 127.0.0.1")


def wait_for(condition, what="", seconds=40):
    """The condition's first true value. `what` may be a function, to describe a failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {seconds} s for: {what() if callable(what) else what}")
        time.sleep(0.03)
    return value


def isolated_env(folder, **more):
    """An environment in which no program can find the machine's own cluster."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("KUBE")}
    return env | {"HOME": str(folder), **more}


class Process:
    """A child whose output goes to a file. It can be started again with the same command."""

    def __init__(self, command, log, env=None):
        self.command, self.log = [str(part) for part in command], Path(log)
        self.env = env or isolated_env(self.log.parent)
        self.start()

    def start(self):
        if self.command[0] == str(PILOTAGE) and forking.suits(self.env):
            self.log.touch()
            files = os.devnull, self.log, self.log
            self.child = forking.Forked(self.command[1:], Path.cwd(), self.env, files)
            return
        with self.log.open("ab") as out:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=self.env
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, what, seconds=90):
        def check():
            assert self.child.poll() is None, f"{self.command[0]} ended:\n{self.output()[-3000:]}"
            return condition()

        return wait_for(check, lambda: f"{what}\n{self.output()[-3000:]}", seconds)

    def stop(self, how=signal.SIGKILL):
        if self.child.poll() is None:
            self.child.send_signal(how)
        try:
            return self.child.wait(30)
        except subprocess.TimeoutExpired:
            self.child.kill()
            raise
