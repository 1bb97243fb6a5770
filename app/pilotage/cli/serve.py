"""`pilotage serve`."""

import sys
from enum import StrEnum
from typing import Annotated

from typer import Option

from pilotage.cli import options
from pilotage.cli.logs import configure_logs
from pilotage.cli.source import Source, run
from pilotage.framework.policy import load_policy
from pilotage.kube.client import is_loopback
from pilotage.kube.mirror import WATCH_SECONDS, Mirror
from pilotage.model import BadInput


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="The port to listen on.")
    ] = 8888,
    seed: options.Seed = None,
    watch_timeout: Annotated[
        int,
        Option(min=1, metavar="SECONDS", help="How long each watch lasts before it is renewed."),
    ] = WATCH_SECONDS,
    max_staleness: Annotated[
        float,
        Option(
            min=1, metavar="SECONDS", help="Answer Error when the cache may be older than this."
        ),
    ] = 90,
    log_level: Annotated[LogLevel, Option(help="info logs one line a decision.")] = LogLevel.INFO,
    log_format: Annotated[
        options.Format | None, Option(help="The default is text on a terminal, and json elsewhere.")
    ] = None,
) -> None:
    """Answer kube-scheduler's filter, prioritize, preempt and bind calls.

    \b
    Example:
      pilotage serve --demo
      pilotage serve --kubeconfig ~/.kube/config --config policy.yaml
    """
    # FastAPI takes a while to import, and no other command needs it.
    from pilotage.server import run as server  # noqa: PLC0415
    from pilotage.server.service import Service  # noqa: PLC0415

    configure_logs(log_level, log_format or ("text" if sys.stderr.isatty() else "json"))
    policy, source = load_policy(config), Source(kubeconfig, context, snapshot, demo)
    if not source.file and not is_loopback(host):
        raise BadInput(
            f"--host {host}: with a cluster's credentials, Pilotage listens only on loopback"
        )
    if max_staleness <= watch_timeout:
        raise BadInput(
            "--max-staleness must be above --watch-timeout, or a quiet cluster looks stale"
        )

    async def work() -> None:
        engine, mirror = source.engine(policy, seed, read_only=policy.mode == "shadow"), None
        if source.file:
            await source.fill(engine.cluster, engine.kinds, lenient=True)
        else:
            mirror = Mirror(source.client, engine.cluster, engine.kinds, watch_timeout)
        await server.serve(Service(engine, mirror, max_staleness), server.listen(host, port))

    run(work())
