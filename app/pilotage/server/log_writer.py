"""Writing the server's log from a thread, so that a stuck or broken log never holds up a call.

`logging`'s own queue bounds records and not bytes, wakes its thread for every line, and waits for
ever at the end.
"""

import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import RLock, Thread

MAX_WAITING_BYTES = 4 * 2**20
EXIT_SECONDS = 2
# Each write takes the interpreter from the deciding thread, so lines go out in batches.
PAUSE_SECONDS = 0.02


class LogWriter:
    """A file for structlog. `dropped` counts the lines that found no room, or failed to go out."""

    def __init__(self) -> None:
        self.dropped = 0
        self._lines: SimpleQueue[bytes | None] = SimpleQueue()
        self._waiting_bytes = 0
        self._counting = RLock()
        self._encoding = "utf-8"
        self._mid_line = False
        # A plain file waits for no reader, so it gets each line at once, and a kill loses none.
        self._file: int | None = None

    def write(self, line: str) -> None:
        data = line.encode(self._encoding, "backslashreplace")
        with self._counting:
            if self._file is not None:
                self.dropped += self._send(self._file, data).count(b"\n")
            elif self._waiting_bytes + len(data) > MAX_WAITING_BYTES:
                self.dropped += 1
            else:
                self._waiting_bytes += len(data)
                self._lines.put(data)

    def flush(self) -> None:
        """Nobody waits for the log."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Writes to standard error. At the end, the last lines get `EXIT_SECONDS` to go out."""
        # A socket would be given the number of a closed stream, and the log would go into it.
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if stream is None:
                os.open(os.devnull, os.O_RDONLY)
        descriptor = 2
        if sys.stderr:
            descriptor, self._encoding = sys.stderr.fileno(), sys.stderr.encoding
        self._file = descriptor if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
        thread = Thread(target=self._drain, args=[descriptor], name="log", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._lines.put(None)
            thread.join(EXIT_SECONDS)

    def _drain(self, descriptor: int) -> None:
        while True:
            batch = [self._lines.get()]
            batch += [self._lines.get() for _ in range(self._lines.qsize())]
            data = b"".join(filter(None, batch))
            unwritten = self._send(descriptor, data)
            with self._counting:
                self._waiting_bytes -= len(data)
                self.dropped += unwritten.count(b"\n")
            if None in batch:
                return
            time.sleep(PAUSE_SECONDS)

    def _send(self, descriptor: int, data: bytes) -> bytes:
        """Returns what could not be written. A line that was cut does not spoil the next."""
        with suppress(OSError):
            if self._mid_line:
                os.write(descriptor, b"\n")
                self._mid_line = False
            while data:
                written = os.write(descriptor, data)
                self._mid_line, data = not data.endswith(b"\n", 0, written), data[written:]
        return data


log_writer = LogWriter()
