"""Text from bytes, whichever way an editor or a shell encoded it."""

import io
from json import detect_encoding
from typing import BinaryIO

from pilotage.model import BadInput

NOT_TEXT = "is not UTF-8 or UTF-16 text"


def decode(data: bytes) -> str:
    try:
        return data.decode(detect_encoding(data))
    except UnicodeError:
        raise BadInput(NOT_TEXT) from None


def as_text(stream: BinaryIO) -> io.TextIOWrapper:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    return io.TextIOWrapper(buffered, detect_encoding(buffered.peek(4)[:4]))
