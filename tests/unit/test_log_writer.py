"""The log's writer, on a pipe and a file of its own."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

from pilotage.server.log_writer import MAX_WAITING_BYTES, LogWriter
from tests.support.processes import wait_for


def test_lines_past_the_limit_are_counted_and_the_rest_arrive_in_order():
    lines = [f"{n:01023}\n" for n in range(2 * MAX_WAITING_BYTES // 1024)]
    writer, (reading, writing) = LogWriter(), os.pipe()
    with os.fdopen(reading) as source, ThreadPoolExecutor() as pool:
        with os.fdopen(writing, "w") as pipe, redirect_stderr(pipe), writer.running():
            for line in lines:
                writer.write(line)
            reader = pool.submit(source.readlines)
            wait_for(lambda: not writer._waiting_bytes)
            writer.write("last\n")
        *arrived, last = reader.result()
    assert 0 < writer.dropped <= len(lines) // 2
    assert len(arrived) + writer.dropped == len(lines)
    assert (arrived, last) == (sorted(set(arrived) & set(lines)), "last\n")


def test_a_line_that_a_full_disk_cut_does_not_spoil_the_next(tmp_path, monkeypatch):
    room, write, writer = 6, os.write, LogWriter()

    def write_what_fits(descriptor, data):
        nonlocal room
        if not room:
            raise OSError("no space left")
        written = write(descriptor, data[:room])
        room -= written
        return written

    monkeypatch.setattr(os, "write", write_what_fits)
    with (tmp_path / "log").open("w") as file, redirect_stderr(file), writer.running():
        for line in ("one\n", "two\n", "three\n"):
            writer.write(line)
        wait_for(lambda: writer.dropped == 2)
        room = sys.maxsize
        writer.write("four\n")
    assert (tmp_path / "log").read_text() == "one\ntw\nfour\n"
