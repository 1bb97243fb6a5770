"""Writing a recording's files from a thread, within a size, so that no call waits for a disk."""

import time
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import NamedTuple

import orjson
import structlog

from pilotage.model import BadInput
from pilotage.recording.format import JOURNAL_FILE, REQUEST_FILE, End

# A file takes up this much, however small it is.
BLOCK = 4096
MAX_WAITING_BYTES = 256 * 2**20
EXIT_SECONDS = 5
# Each write takes the interpreter from the deciding thread, so they go out in batches.
PAUSE_SECONDS = 0.005
FULL = "it has reached --record-limit"

log = structlog.get_logger()


class _Write(NamedTuple):
    """Without a `name` it adds to the journal, and without `data` too it deletes the journal."""

    name: str
    data: bytes


class Folder:
    """The files of earlier runs stay, and count. `number` is that of the last request file."""

    def __init__(self, path: Path, limit: int) -> None:
        self.open = self.has_journal = True
        self.number, run = 0, 0
        self._path, self._room = path, limit
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for each in path.iterdir():
                if request := REQUEST_FILE.fullmatch(each.name):
                    self.number = max(self.number, int(request[1]))
                if journal := JOURNAL_FILE.fullmatch(each.name):
                    run = max(run, int(journal[1]))
                if request or journal:
                    self._room -= max(each.stat().st_size, BLOCK)
        except OSError as error:
            raise BadInput(f"--record {path}: {error.strerror}") from None
        self._journal, self._first_room = path / f"journal-{run + 1:04}.jsonl", self._room
        self._has_requests = False
        self._writes: SimpleQueue[_Write | None] = SimpleQueue()
        # Each of these has one thread that changes it.
        self._queued = self._done = 0
        self._thread = Thread(target=self._drain, name="recording", daemon=True)
        self._thread.start()

    def add_line(self, line: bytes) -> None:
        self._make_room(len(line))
        if self.open and self.has_journal and self._takes(len(line)):
            self._put(_Write("", line))

    def next_name(self, verb: str) -> str:
        self.number += 1
        return f"{self.number:06}-{verb}.json"

    def add_request(self, name: str, content: bytes, line: bytes) -> None:
        """`line` says so in the journal."""
        size = max(len(content), BLOCK)
        self._make_room(size + len(line))
        self._has_requests = True
        if self.open and self._takes(size + len(line) * self.has_journal):
            if self.has_journal:
                self._put(_Write("", line))
            self._put(_Write(name, content))

    def stop(self, why: str = "") -> None:
        if not self.open:
            return
        self.open = False
        if why:
            log.warning("recording stopped", folder=str(self._path), why=why)
        if self.has_journal:
            self._writes.put(_Write("", orjson.dumps(End(time.time(), why)) + b"\n"))
        self._writes.put(None)

    def close(self) -> None:
        self.stop()
        self._thread.join(EXIT_SECONDS)

    def _make_room(self, size: int) -> None:
        """Requests alone still serve curl and locust, and a cluster alone serves nothing."""
        if self.open and self.has_journal and size > self._room and not self._has_requests:
            problem = "recording without the cluster, which --record-limit has no room for"
            log.warning(problem, folder=str(self._path))
            self.has_journal, self._room = False, self._first_room
            self._writes.put(_Write("", b""))

    def _takes(self, size: int) -> bool:
        self._room -= size
        if self._room < 0:
            self.stop(FULL)
        elif self._queued - self._done > MAX_WAITING_BYTES:
            self.stop("the disk could not keep up")
        return self.open

    def _put(self, write: _Write) -> None:
        self._queued += len(write.data)
        self._writes.put(write)

    def _drain(self) -> None:
        while True:
            batch = [self._writes.get()]
            batch += [self._writes.get() for _ in range(self._writes.qsize())]
            try:
                self._write([each for each in batch if each])
            except OSError as error:
                self.open = False
                log.warning("recording stopped", folder=str(self._path), why=str(error))
                return
            if None in batch:
                return
            time.sleep(PAUSE_SECONDS)

    def _write(self, batch: list[_Write]) -> None:
        lines = [each.data for each in batch if not each.name]
        if b"" in lines:
            self._journal.unlink(missing_ok=True)
        elif lines:
            with self._journal.open("ab") as journal:
                journal.write(b"".join(lines))
        for name, data in batch:
            if name:
                unfinished = (self._path / name).with_suffix(".partial")
                unfinished.write_bytes(data)
                unfinished.replace(self._path / name)
            self._done += len(data)
