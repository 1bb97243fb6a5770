"""Text from bytes, whichever way an editor or a shell encoded it."""

import codecs
import io
from typing import BinaryIO, TextIO

from pilotage.model import BadInput

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
NOT_TEXT = "is not UTF-8 or UTF-16 text"


def encoding_of(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # JSON and YAML start with ASCII, so a zero byte gives away UTF-16 that has no mark.
    if start[1:2] == b"\0":
        return "utf-16-le"
    return "utf-16-be" if start[:1] == b"\0" else "utf-8-sig"


def decode(data: bytes) -> str:
    try:
        return data.decode(encoding_of(data[:4]))
    except UnicodeError:
        raise BadInput(NOT_TEXT) from None


def as_text(stream: BinaryIO) -> TextIO:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    return io.TextIOWrapper(buffered, encoding_of(buffered.peek(4)[:4]))
