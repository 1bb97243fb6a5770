"""A CSV file as a program writes it, or as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path

import structlog

from pilotage.files.text import decode
from pilotage.framework import some_of
from pilotage.model import BadInput
from pilotage.model.errors import did_you_mean, quoted
from pilotage.offline.spelling import nearly

MAX_BYTES = 256 * 2**20
MAX_ROWS = 1_000_000

_WHOLE = re.compile(r"\+?([0-9]{1,18})(?:[.,](?:0{1,2}|0{4,}))?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,. '\u00a0\u202f\u2019])[0-9]{3}(?:\1[0-9]{3}){0,4}")
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]{1,18})?[eE]\+?[0-9]{1,2}")

log = structlog.get_logger()


class Row:
    def __init__(self, path: Path, line: int, columns: dict[str, int], cells: list[str]) -> None:
        self.line = line
        self._path, self._columns, self._cells = path, columns, cells

    def error(self, column: str, problem: str) -> BadInput:
        where = f"line {self.line}, column {self._columns[column] + 1} ({column})"
        return BadInput(f"{self._path}: {where}: {problem}")

    def text(self, column: str) -> str:
        """Empty if the cell is, or if the file has no such column."""
        index = self._columns.get(column, len(self._cells))
        return self._cells[index].strip() if index < len(self._cells) else ""

    def required(self, column: str) -> str:
        if text := self.text(column):
            return text
        raise self.error(column, "is empty")

    def whole(self, column: str, most: int) -> int:
        text = self.required(column)
        if match := _WHOLE.fullmatch(text):
            value = Decimal(match[1])
        elif (match := _GROUPED.fullmatch(text)) and (match[1] != "." or text.count(".") > 1):
            value = Decimal(text.replace(match[1], ""))
        elif _SCIENTIFIC.fullmatch(text):
            value = Decimal(text.replace(",", "."))
        else:
            value = Decimal(-1)
        if not 0 <= value <= most or value != int(value):
            problem = f"must be a whole number from 0 to {most}, not {quoted(text)}"
            raise self.error(column, problem)
        return int(value)


def read_rows(
    path: Path, required: Collection[str], optional: Collection[str] = ()
) -> Iterator[Row]:
    """The rows that have anything in them. Columns are found by name, in any order and case."""
    text = _text(path)
    skipped, start, head = _find_header(text, required)
    text, delimiter = text[start:], max(",;\t", key=head.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    columns: dict[str, int] = {}
    width = rows = 0
    try:
        for cells in reader:
            line = reader.line_num + skipped
            if not "".join(cells).strip():
                continue
            if not columns:
                columns, width = _header(path, line, cells, required), len(cells)
                _warn_of_unread(path, columns, (*required, *optional))
                continue
            if "".join(cells[width:]).strip():
                raise BadInput(f"{path}: line {line}: {len(cells)} cells under {width} headings")
            if (rows := rows + 1) > MAX_ROWS:
                raise BadInput(f"{path}: has over {MAX_ROWS:,} rows")
            yield Row(path, line, columns, cells)
    except csv.Error as error:
        raise BadInput(f"{path}: line {reader.line_num + skipped}: {error}") from None
    if not rows:
        raise BadInput(f"{path}: has no rows")


def _warn_of_unread(path: Path, columns: Collection[str], known: Collection[str]) -> None:
    if unread := [name for name in columns if name and name not in known]:
        absent = tuple(name for name in known if name not in columns)
        slips = (f" Is {quoted(n)} {meant!r}?" for n in unread if (meant := nearly(n, absent, 0.8)))
        names = some_of(map(quoted, unread), 20)
        log.warning(f"{path}: these columns are not read: {names}.{''.join(slips)}")


def _find_header(text: str, required: Collection[str]) -> tuple[int, int, str]:
    """How many lines come before it, where it starts, and its text. A title may stand above it."""
    start, first = 0, ""
    for number, line in enumerate(io.StringIO(text[:100_000], newline="").readlines()[:50]):
        names = {_name(cell.strip('"\r\n ')) for cell in re.split(r"[,;\t]", line)}
        if len(names.intersection(required)) > 1:
            return number, start, line
        start, first = start + len(line), first or line.strip()
    return 0, 0, first


def _name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: is over {MAX_BYTES >> 20} MiB")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise BadInput(f"{path}: is a workbook or an archive. Save it as CSV.")
    try:
        return decode(data)
    except BadInput:
        # What Excel's plain "CSV" writes on Windows. charset-normalizer takes short ones for
        # cp1250, and reads "señor" as "seńor".
        return data.decode("cp1252", "replace")


def _header(path: Path, line: int, cells: list[str], required: Collection[str]) -> dict[str, int]:
    names = [_name(cell) for cell in cells]
    for index, name in enumerate(names):
        if name and name in names[:index]:
            raise BadInput(f"{path}: line {line}: there are two columns {quoted(name)}")
    for name in required:
        if name not in names:
            hint = did_you_mean(name, (each for each in names if each and each not in required))
            nearest = hint.replace("Did you mean", "Is it").replace("Choose from", "It has")
            raise BadInput(f"{path}: line {line}: there is no column {name!r}.{nearest}")
    return {name: index for index, name in enumerate(names)}
