"""JSON read piece by piece, so that a dump of any size takes little memory.

With ijson's C parser, loading a snapshot of 15,000 pods takes half as long again. It also refuses
integers beyond 64 bits, which a CustomResourceDefinition may hold.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import orjson

from pilotage.model import BadInput

# Small enough for what is parsed to be still in the processor's cache when it is used.
CHUNK = 2**16
# etcd stores no object above a few MiB.
MAX_OBJECT = 32 * 2**20

_SPACE = re.compile(r"[\s\ufeff]*")
_NEXT_ELEMENT = re.compile(r',\s*\{\s*"\w+"')


class HasComment(BadInput):
    """YAML must not be tried on such a file: it would take the comment for a key or a value."""


class JsonStream:
    def __init__(self, start: str, rest: TextIO) -> None:
        self._text, self._rest = start, rest
        self._at = 0
        self._guessed = ""
        self._lines_dropped = 0
        self._decode = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise self._error(error.msg, error.pos) from None
            except RecursionError:
                raise self._error("it nests too deeply", self._at) from None
            except ValueError:
                raise self._error("a number is too long", self._at) from None
            else:
                # A number that ends the buffer may go on in the next piece.
                if end < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def values(self) -> Iterator[Any]:
        while self.peek():
            yield self.value()

    def members(self) -> Iterator[str]:
        """The keys of an object. The caller reads each one's value."""
        for _ in self._separated("{", "}"):
            if self.peek() != '"':
                raise self._error("Expecting a key in double quotes", self._at)
            key = self.value()
            self._expect(":")
            yield key

    def elements(self) -> Iterator[Any]:
        for _ in self._separated("[", "]"):
            yield self.value()
            yield from self._batch()

    def _batch(self) -> list[Any]:
        """All of the array's next elements that are in the buffer, in one fast call.

        The last place that looks like the start of the next element is a guess at where one ends.
        Only a right guess parses, and after a wrong one the rest of this buffer is read slowly.
        """
        text, start = self._text, self._at
        if text is self._guessed or not (opening := _NEXT_ELEMENT.match(text, start)):
            return []
        self._guessed, end = text, text.rfind(opening[0], start)
        try:
            batch: list[Any] = orjson.loads(f"[{text[start + 1 : end]}]")
        except orjson.JSONDecodeError:
            return []
        self._at = end
        return batch

    def _separated(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._error(f"Expecting {mark!r}", self._at)
        self._at += 1

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        more = self._rest.read(max(CHUNK, held)) if held < MAX_OBJECT else ""
        if more:
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _error(self, problem: str, position: int) -> BadInput:
        line = self._lines_dropped + self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        where = f"at line {line} column {column}"
        if self._text.startswith(("//", "/*"), position):
            return HasComment(f"is not valid JSON: it has a comment {where}, and JSON allows none")
        return BadInput(f"is not valid JSON: {problem}, {where}")
