"""Starting servers on loopback, and waiting for conditions."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

_handed_out = set()


def free_port():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _handed_out:
            _handed_out.add(port)
            return port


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
