"""`pilotage snapshot`."""

import gzip
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import orjson
import structlog
from typer import Argument

from pilotage.cli import options
from pilotage.cli.source import Source, empty_engine, run
from pilotage.cli.terminal import Advance, progress_bar
from pilotage.files.objects import files_of, read_objects
from pilotage.files.yaml_text import dump_yaml
from pilotage.framework import ApiError, some_of
from pilotage.framework.policy import load_policy
from pilotage.kube.listing import pages
from pilotage.model import NODE, POD, BadInput, Json, Kind
from pilotage.offline.contents import Contents, record_of, standard_kinds
from pilotage.offline.kinds import KindTable, is_in_scope
from pilotage.offline.redaction import redacted

log = structlog.get_logger()


def snapshot(
    file: Annotated[
        Path | None,
        Argument(metavar="FILE", help="Where to save it. Default: standard output."),
    ] = None,
    output: options.OutputSyntax = options.Syntax.JSON,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
) -> None:
    """Save what scheduling reads of a cluster.

    Environments, commands and annotations that look secret are left out.

    \b
    Example:
      pilotage snapshot cluster.json
      pilotage explain --snapshot cluster.json
    """
    source = Source(kubeconfig, context, snapshot, demo)
    kinds = dict.fromkeys((*standard_kinds(), *empty_engine(load_policy(config)).kinds))
    objects = (_from_file if source.file else _from_cluster)(source, list(kinds))
    write = _write_json if output is options.Syntax.JSON else _write_yaml
    with _destination(file) as out, progress_bar("Saving the cluster", lambda: None) as advance:
        run(write(_counting(objects, advance), out))


async def _write_json(objects: AsyncIterator[Json], out: BinaryIO) -> None:
    out.write(b'{"apiVersion":"v1","kind":"List","items":[')
    separator = b"\n"
    async for each in objects:
        out.write(separator + orjson.dumps(each, option=orjson.OPT_NON_STR_KEYS))
        separator = b",\n"
    out.write(b"\n]}\n")


async def _write_yaml(objects: AsyncIterator[Json], out: BinaryIO) -> None:
    out.write(b"apiVersion: v1\nkind: List\nitems:\n")
    async for each in objects:
        out.write(dump_yaml([each]).encode())


async def _counting(objects: AsyncIterator[Json], advance: Advance) -> AsyncIterator[Json]:
    async for each in objects:
        yield each
        advance(1)


async def _from_file(source: Source, kinds: list[Kind[Any]]) -> AsyncIterator[Json]:
    table, contents = KindTable(kinds), Contents()
    for path in files_of(source.file) if source.file else ():
        for raw in read_objects(path):
            if not (known := table.all_of(raw)):
                contents.see(None, raw)
            wanted = [kind for kind in known if is_in_scope(kind, raw)]
            for kind in wanted:
                contents.see(kind, raw)
            if wanted:
                yield _saved(wanted[0], raw)
    # A copy knows no more than its source does about which kinds are whole.
    if source.demo or contents.recorded:
        yield record_of(kind for kind in kinds if source.demo or contents.holds(kind))


async def _from_cluster(source: Source, kinds: list[Kind[Any]]) -> AsyncIterator[Json]:
    forbidden = []
    # An object may be in several narrowed kinds, and in the whole one.
    overlapping, saved = {kind.plural for kind in kinds if any(kind.scope)}, set[object]()
    for kind in kinds:
        try:
            async for page in pages(source.client, kind):
                for raw in page.items:
                    if (key := (kind.group, kind.plural, kind.key_of(raw))) not in saved:
                        saved.update([key] if kind.plural in overlapping else ())
                        yield _saved(kind, raw)
        except ApiError as error:
            if error.status not in (403, 404) or kind in (NODE, POD):
                raise
            if error.status == 403:
                forbidden.append(kind)
                log.warning(f"saving without {kind.title}", error=str(error))
    yield record_of(kind for kind in kinds if kind not in forbidden)


def _saved(kind: Kind[Any], raw: Json) -> Json:
    """A rule may need what is left out of a ConfigMap, so that is said."""
    kept = redacted(kind, raw)
    if isinstance(data := kept.get("data"), dict) and (dropped := raw["data"].keys() - data):
        keys = some_of(sorted(map(str, dropped)))
        log.warning(f"saving {kind.name} {kind.key_of(raw)} without what looks secret: {keys}")
    return kept


@contextmanager
def _destination(file: Path | None) -> Iterator[BinaryIO]:
    """An earlier snapshot is replaced only by a complete one."""
    if file is None or str(file) == "-":
        yield sys.stdout.buffer
        return
    if file.is_dir() or not file.parent.is_dir():
        raise BadInput(f"{file}: {'is a folder' if file.is_dir() else 'its folder does not exist'}")
    partial = (
        file.with_name(f".{file.name}.partial") if file.is_file() or not file.exists() else file
    )
    try:
        with gzip.open(partial, "wb") if file.suffix == ".gz" else partial.open("wb") as out:
            yield out  # type: ignore[misc]
        if partial != file:
            partial.replace(file)
    finally:
        if partial != file:
            partial.unlink(missing_ok=True)
