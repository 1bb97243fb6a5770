"""Writing for people. Names and messages from a cluster are shown as text, never obeyed."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import orjson
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

# Work that ends sooner needs no bar.
BAR_AFTER_SECONDS = 0.5

Advance = Callable[[float], None]


def console() -> Console:
    """Output that goes to a file or a pipe is not wrapped."""
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def show(view: RenderableType) -> None:
    """Without the blanks that tables and indents pad their lines with."""
    out = console()
    with out.capture() as captured:
        out.print(view)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def printable(text: object) -> str:
    """With control characters, such as the escapes that drive a terminal, spelt out."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in plain)


def styled(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(
        orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    )
    sys.stdout.flush()


def print_json_list(items: Iterable[object]) -> None:
    """The same text as `print_json` gives for a list, with each item written as it comes."""
    before = b"["
    for item in items:
        listed = memoryview(orjson.dumps([item], option=orjson.OPT_INDENT_2))
        sys.stdout.buffer.writelines((before, listed[len("[") : -len("\n]")]))
        sys.stdout.flush()
        before = b","
    sys.stdout.buffer.write(b"[]\n" if before == b"[" else b"\n]\n")
    sys.stdout.flush()


@contextmanager
def progress_bar(title: str, total: Callable[[], float | None]) -> Iterator[Advance]:
    """A bar on standard error, if that is a terminal and the work takes a while."""
    columns = (
        TextColumn(title, markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, done, due = bar.add_task(title), 0.0, time.monotonic() + BAR_AFTER_SECONDS

    def advance(amount: float) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() > due and sys.stderr.isatty():
            due = time.monotonic() + 0.1
            bar.update(task, completed=done, total=total())
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
