"""`pilotage replay`."""

from pathlib import Path
from typing import Annotated, Any

import structlog
from typer import Argument, Exit, Option

from pilotage.cli import options
from pilotage.cli.replay_view import render
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, progress_bar, show
from pilotage.cluster import Cluster
from pilotage.model import Kind

log = structlog.get_logger()


def replay(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder of `serve --record`.")],
    config: options.Config = None,
    output: options.Output = options.Format.TEXT,
    strict: Annotated[
        bool, Option("--strict", help="Exit with status 1 if an answer would change.")
    ] = False,
    recorded_with: Annotated[
        Path | None,
        Option(metavar="FILE", help="The policy that ran, for a recording with no replies."),
    ] = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    seed: options.Seed = None,  # noqa: ARG001 - a tie is no change, however it is broken
) -> None:
    """List what a policy would change in a recording.

    Each call is judged on the cluster as it then was. A cluster is read only if one is named, and
    only for what the recording lacks.

    \b
    Example:
      pilotage replay recording --config new-policy.yaml
      pilotage replay recording --config new-policy.yaml --strict -o json
    """
    # Building the reader takes a while, and no other command needs it.
    from pilotage.recording import reading  # noqa: PLC0415
    from pilotage.recording import replay as replaying  # noqa: PLC0415

    source, files = Source(kubeconfig, context, snapshot, demo), reading.Files.in_folder(folder)
    policy, before = source.policy(config), source.policy(recorded_with)

    async def fill(cluster: Cluster, kinds: list[Kind[Any]]) -> None:
        await source.fill(cluster, kinds)

    named = fill if source.file or kubeconfig or context else None
    size = sum(each.stat().st_size for each in files.journals or files.requests.values())
    with progress_bar("Replaying", lambda: size) as advance:
        found = run(replaying.replay(files, policy, before, named, advance))
    found["notes"] += source.contents.notes
    if output is options.Format.JSON:
        print_json(found)
        if not found["complete"]:
            log.warning("a part of the recording could not be replayed: the notes say why")
    else:
        show(render(found))
    if strict and found["changed"]:
        raise Exit(1)
