"""Starting `pilotage` by a fork, which spares each of a thousand runs its second of imports.

The tests of installing it, of the image and of the docs' shell commands start the real program.
"""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
from importlib.metadata import entry_points

_context = multiprocessing.get_context("forkserver")
# What the fork server's imports may have read. Without it nothing is forked.
_settings = None


def enable():
    """Only pytest calls it. A benchmark measures a process that shares no memory."""
    global _settings
    plugins = [each.module for each in entry_points(group="pilotage.plugins")]
    _context.set_forkserver_preload(
        ["pilotage.cli.main", "pilotage.server.run", *plugins, __name__]
    )
    _settings = _settings_in(os.environ)


def suits(env):
    """A program with other settings, such as a PYTHONPATH, has to start afresh."""
    return _settings_in(env) == _settings


def _settings_in(env):
    return {k: v for k, v in env.items() if not k.startswith(("HOME", "KUBE", "PYTEST"))}


def _run(args, folder, env, files):
    from pilotage.cli.main import main  # noqa: PLC0415 - the fork server has it

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(files):
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY
        os.dup2(os.open(path, flags), number)
    sys.stdin, sys.argv = os.fdopen(0, closefd=False), ["pilotage", *args]
    try:
        main()
    finally:
        atexit._run_exitfuncs()


class Forked:
    """As much of `subprocess.Popen` as tests use. `files` are its stdin, stdout and stderr."""

    def __init__(self, args, folder, env, files):
        self.args = args
        self._process = _context.Process(target=_run, args=(args, folder, env, files), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
