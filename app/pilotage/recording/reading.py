"""Reading a recording's folder, as far as it goes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import orjson
from pydantic import Field, TypeAdapter, ValidationError

from pilotage.files.text import as_text
from pilotage.model import BadInput
from pilotage.model.errors import quoted
from pilotage.recording.format import JOURNAL_FILE, REQUEST_FILE, VERSION, End, Entry, Start
from pilotage.recording.node_numbers import Unpacker

_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="type")])


@dataclass
class Files:
    """Each in the order in which it was written. `requests` are by their numbers."""

    journals: list[Path]
    requests: dict[int, Path]

    @classmethod
    def in_folder(cls, folder: Path) -> "Files":
        try:
            paths = list(folder.iterdir())
        except NotADirectoryError:
            raise BadInput(f"{folder}: is a file. Name the folder of `serve --record`") from None
        except OSError as error:
            raise BadInput(f"{folder}: {error.strerror}") from None
        journals, requests = (
            sorted((int(found[1]), each) for each in paths if (found := form.fullmatch(each.name)))
            for form in (JOURNAL_FILE, REQUEST_FILE)
        )
        if not (journals or requests):
            raise BadInput(f"{folder}: holds no recording. `pilotage serve --record` makes one")
        return cls([path for _, path in journals], dict(requests))


class JournalReader:
    """After reading, `problem` says why the journal ended early, if it did."""

    def __init__(self, path: Path, progress: Callable[[float], None]) -> None:
        self.path, self._progress = path, progress
        self.line, self._unpacker = 0, Unpacker()
        self.problem = "was cut off, or is still being written"

    def entries(self) -> Iterator[Entry]:
        """The first is a `Start`."""
        with self.path.open("rb") as stream:
            # A bad byte then spoils its own line, and not those that were read with it.
            (lines := as_text(stream)).reconfigure(errors="surrogateescape")
            try:
                yield from self._entries(lines)
            except UnicodeError:
                self.problem = f"was cut off, or is damaged, after line {self.line:,}"

    def damaged(self, why: str) -> None:
        self.problem = f"is damaged at line {self.line:,} ({why[:200]})"

    def _entries(self, lines: Iterator[str]) -> Iterator[Entry]:
        started = False
        for self.line, text in enumerate(lines, 1):
            self._progress(len(text))
            if not text.strip():
                continue
            try:
                entry = self._parse(text)
            except (
                orjson.JSONDecodeError,
                ValidationError,
                LookupError,
                TypeError,
                AttributeError,
            ):
                if text.endswith("\n"):
                    self.damaged("it is not a line of a journal")
                return
            if isinstance(entry, Start) == started:
                self.damaged("a journal has one start, on its first line")
                return
            if isinstance(entry, End):
                self.problem = entry.why and f"stopped early, as {entry.why}"
                return
            started = True
            yield entry

    def _parse(self, text: str) -> Entry:
        line = orjson.loads(text)
        if (version := line.get("version", VERSION)) != VERSION:
            problem = f"its format {quoted(str(version))} needs a later release of Pilotage"
            raise BadInput(f"{self.path}: {problem}")
        if line.get("type") == "call":
            self._unpacker.unpack(line)
        return _ENTRY.validate_python(line)
