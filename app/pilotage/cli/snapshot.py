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
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import progress_bar
from pilotage.files.objects import files_of, read_objects
from pilotage.files.yaml_text import dump_yaml
from pilotage.framework import ApiError
from pilotage.framework.policy import load_policy
from pilotage.kube.listing import pages
from pilotage.model import NODE, POD, BadInput, Json, Kind
from pilotage.offline.loader import KindTable
from pilotage.offline.redaction import redacted

log = structlog.get_logger()


def snapshot(
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Where to save it. The default is standard output."),
    ] = None,
    output: options.OutputSyntax = options.Syntax.JSON,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
) -> None:
    """Save what scheduling reads of a cluster, without environments, commands or secrets.

    \b
    Example:
      pilotage snapshot cluster.json
      pilotage explain --snapshot cluster.json
    """
    source = Source(kubeconfig, context, snapshot, demo)
    # With the default policy's kinds as well, the snapshot serves to try other policies too.
    kinds = list(
        dict.fromkeys(k for path in (None, config) for k in source.engine(load_policy(path)).kinds)
    )
    as_json = output is options.Syntax.JSON

    async def write(out: BinaryIO) -> None:
        out.write(
            b'{"apiVersion":"v1","kind":"List","items":['
            if as_json
            else b"apiVersion: v1\nkind: List\nitems:\n"
        )
        separator = b"\n"
        with progress_bar("Saving the cluster", lambda: None) as advance:
            async for item in _objects(source, kinds):
                line = (
                    separator + orjson.dumps(item, option=orjson.OPT_NON_STR_KEYS)
                    if as_json
                    else dump_yaml([item]).encode()
                )
                out.write(line)
                separator = b",\n"
                advance(1)
        out.write(b"\n]}\n" if as_json else b"")

    with _destination(file) as out:
        run(write(out))


async def _objects(source: Source, kinds: list[Kind[Any]]) -> AsyncIterator[Json]:
    if source.file:
        table = KindTable(kinds)
        for raw in (each for path in files_of(source.file) for each in read_objects(path)):
            if known := table.of(raw):
                yield redacted(known, raw)
        return
    for kind in kinds:
        try:
            async for page in pages(source.client, kind):
                for raw in page.items:
                    yield redacted(kind, raw)
        except ApiError as error:
            if error.status not in (403, 404) or kind in (NODE, POD):
                raise
            if error.status == 403:
                log.warning(f"saving without {kind.plural}", error=str(error))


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
