"""The Kubernetes objects in a file, a folder or standard input, one at a time."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from pilotage.files.json_stream import HasComment, JsonStream
from pilotage.files.text import NOT_TEXT, as_text, decode
from pilotage.files.yaml_text import NotYaml, load_yaml
from pilotage.model import BadInput, Json
from pilotage.model.errors import quoted

SUFFIXES = (".json", ".yaml", ".yml")
# A file up to this size is read in one piece.
CHUNK = 2**20
MAX_DOCUMENT = 4 * 2**20

# Told how many bytes have been read since it was last called.
Progress = Callable[[int], None]

_GAP = r"(?:\s|//.*|/\*[\s\S]*?\*/)*+"
_JSON_START = re.compile(rf'{_GAP}(\[{_GAP})?\{{{_GAP}"')
_NOT_MANIFESTS = {
    "kustomization": ". For a kustomization, pipe `kubectl kustomize` into `-f -`",
    "chart": ". For a chart, pipe `helm template` into `-f -`",
}


def files_of(path: Path) -> list[Path]:
    """The path itself, or the manifests below it if it is a folder."""
    if not path.is_dir():
        return [path]
    found = [
        each
        for each in sorted(path.rglob("*"))
        if each.suffix.lower() in SUFFIXES
        and each.is_file()
        and each.stat().st_size
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]
    if not found:
        raise BadInput(f"{path}: the folder has no {', '.join(SUFFIXES)} file")
    return found


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_objects(path: Path, progress: Progress | None = None) -> Iterator[Json]:
    """Each object of one file, out of any list that it is in, and with its `kind`."""
    with _opened(path) as stream:
        text = as_text(_Counted(stream, progress))  # type: ignore[arg-type]
        start = text.read(CHUNK)
        if not start.strip():
            raise BadInput("is empty")
        if not _meant_as_json(path, start):
            yield from _yaml_objects(start + text.readline(), text)
        elif len(start) < CHUNK:
            yield from _json_or_yaml(start)
        else:
            yield from _json_objects(JsonStream(start, text))


def read_document(path: Path) -> Json | None:
    """A small file that holds one JSON or YAML object, such as a policy. `None` if it is empty."""
    with _opened(path) as stream:
        data = stream.read(MAX_DOCUMENT + 1)
        if len(data) > MAX_DOCUMENT:
            raise BadInput(f"is larger than {MAX_DOCUMENT >> 20} MiB")
        text = decode(data)
        documents = _json_documents(text) if _meant_as_json(path, text) else load_yaml(text)
        if len(documents) > 1:
            raise BadInput(f"holds {len(documents)} documents, where one is expected")
        if documents and not isinstance(documents[0], dict):
            raise BadInput(f"must hold keys and values, not {quoted(documents[0])}")
        return documents[0] if documents else None


def _meant_as_json(path: Path, start: str) -> bool:
    named = ".json" in path.name.lower() and start.lstrip().startswith(("{", "[", "/"))
    return bool(_JSON_START.match(start)) or (named and len(start) < CHUNK)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes. Whatever goes wrong while they are read is reported under its name."""
    try:
        if str(path) == "-":
            yield sys.stdin.buffer
        else:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
                yield stream  # type: ignore[misc]
    except UnicodeError:
        raise BadInput(f"{name_of(path)}: {NOT_TEXT}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{name_of(path)}: {getattr(error, 'strerror', None) or error}") from None
    except BadInput as error:
        hint = _NOT_MANIFESTS.get(path.stem.lower(), "")
        raise BadInput(f"{name_of(path)}: {error}{hint}") from None


class _Counted(io.RawIOBase):
    def __init__(self, stream: BinaryIO, progress: Progress | None) -> None:
        self._stream, self._progress = stream, progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        if self._progress:
            self._progress(len(data))
        return len(data)


def _json_or_yaml(text: str) -> list[Json]:
    try:
        return list(_json_objects(JsonStream(text, io.StringIO())))
    except BadInput as error:
        return [found for document in _forgiven(text, error) for found in _flat(document)]


def _json_documents(text: str) -> list[Any]:
    try:
        documents = list(JsonStream(text, io.StringIO()).values())
    except BadInput as error:
        return _forgiven(text, error)
    # For its limit on nesting, and its refusal of a key that is given twice.
    with suppress(NotYaml):
        load_yaml(text)
    return documents


def _forgiven(text: str, error: BadInput) -> list[Any]:
    """YAML forgives JSON its `#` comments and trailing commas, but JSON names its errors better."""
    if not isinstance(error, HasComment):
        with suppress(NotYaml):
            return load_yaml(text)
    raise error


def _json_objects(stream: JsonStream) -> Iterator[Json]:
    while mark := stream.peek():
        if mark != "{":
            for item in stream.elements():
                yield from _flat(item)
            continue
        outer: Json = {}
        for key in stream.members():
            if key == "items" and stream.peek() == "[":
                outer[key] = yield from _typed_items(stream.elements(), outer)
            else:
                outer[key] = stream.value()
        yield from _flat(outer)


def _typed_items(items: Iterable[Any], outer: Json) -> Any:
    """Yield the items whose kind is known by now, and return those that need the list's."""
    waiting = []
    for item in items:
        if "kind" in outer or (isinstance(item, dict) and "kind" in item):
            yield from _flat(item, outer)
        else:
            waiting.append(item)
    return waiting


def _yaml_objects(start: str, rest: TextIO) -> Iterator[Json]:
    if more := rest.read(16 * CHUNK):
        start += more + rest.readline()
    # kubectl's layout has no anchors and starts each item in column 0, so it can be cut anywhere.
    head = re.match(r"(?:(?:apiVersion|kind): .*\n)*items:\n(?=- )", start)
    if head and len(start) > 16 * CHUNK:
        yield from _yaml_dump(head[0], start[head.end() :], rest)
    else:
        for document in load_yaml(start + rest.read()):
            yield from _flat(document)


def _yaml_dump(head: str, text: str, rest: TextIO) -> Iterator[Json]:
    outer, waiting = load_yaml(head)[0], []
    while (cut := text.find("\n- ", CHUNK)) > 0 and "\n---" not in text[:cut]:
        waiting += yield from _typed_items(load_yaml(text[:cut] + "\n")[0], outer)
        text = text[cut + 1 :] + rest.read(max(0, cut + 8 * CHUNK - len(text)))
    last, *others = load_yaml(head + text + rest.read())
    last["items"] = waiting + last["items"]
    for document in (last, *others):
        yield from _flat(document)


def _flat(document: Any, outer: Json | None = None) -> Iterator[Json]:
    if isinstance(document, list):
        for item in document:
            yield from _flat(item, outer)
        return
    if not isinstance(document, dict):
        raise BadInput(f"holds {quoted(document)} where a Kubernetes object is expected")
    if outer and not document.get("kind"):
        document["kind"] = str(outer.get("kind") or "").removesuffix("List")
        document.setdefault("apiVersion", outer.get("apiVersion"))
    kind = document.get("kind")
    if "items" in document and (not kind or str(kind).endswith("List")):
        yield from _flat(document["items"] or [], document)
    elif kind and isinstance(kind, str):
        yield document
    elif document:
        metadata = document.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        raise BadInput(f"{f'object {quoted(name)}' if name else 'an object'}: kind: is missing")
