"""`pilotage serve`."""

import sys
import time
from contextlib import closing, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from pilotage.cli import options
from pilotage.cli.check import log_warnings
from pilotage.cli.logs import configure_logs
from pilotage.cli.source import Source, run
from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.engine.shadow import ShadowEngine
from pilotage.framework.policy import Policy
from pilotage.kube.actions import LiveApi
from pilotage.kube.client import is_loopback
from pilotage.kube.informers import MAX_STALENESS_SECONDS, WATCH_SECONDS, Informers
from pilotage.kube.lease import Lease
from pilotage.model import BadInput
from pilotage.offline.memory import MemoryApi
from pilotage.recording.folder import Folder
from pilotage.recording.journal import Journal
from pilotage.server import signals
from pilotage.server.log_writer import log_writer
from pilotage.server.tls import ReloadingContext


class LogLevel(StrEnum):
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@log_writer.running()
@signals.ending_with_a_log_line()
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
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A DNS name that requests may use. May be repeated."),
    ] = None,
    probe_port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="A port with only the probes and /metrics."),
    ] = None,
    probe_host: Annotated[
        str, Option(metavar="ADDRESS", help="That port's address.")
    ] = "127.0.0.1",
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key.")] = None,
    client_ca: Annotated[
        Path | None, Option(metavar="FILE", help="Admit only clients that this authority signed.")
    ] = None,
    lease: options.LeaseName = None,
    record: Annotated[
        Path | None,
        Option(metavar="DIR", help="Record the cluster and the calls here, for replay."),
    ] = None,
    record_limit: Annotated[
        int, Option(min=1, metavar="MIB", help="Stop recording at this size.")
    ] = 100,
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
    ] = MAX_STALENESS_SECONDS,
    log_level: Annotated[LogLevel, Option(help="info logs one line a decision.")] = LogLevel.INFO,
    log_format: Annotated[
        options.Format | None, Option(help="Default: text on a terminal, and json elsewhere.")
    ] = None,
    scheduler_host: Annotated[
        str,
        Option(
            metavar="NAME", help="kube-scheduler's host name in the Lease. Default: this host's."
        ),
    ] = "",
) -> None:
    """Answer kube-scheduler's calls.

    The verbs are /filter, /prioritize, /preempt and /bind, and the dashboard is at /.

    \b
    Example:
      pilotage serve --demo
      pilotage serve --kubeconfig ~/.kube/config --config policy.yaml
    """
    # FastAPI takes a while to import, and no other command needs it.
    from pilotage.server import run as server  # noqa: PLC0415
    from pilotage.server.leadership import Leadership  # noqa: PLC0415
    from pilotage.server.service import Service  # noqa: PLC0415

    on_terminal = sys.stderr and sys.stderr.isatty()
    configure_logs(log_level, log_format or ("text" if on_terminal else "json"), log_writer)
    source = Source(kubeconfig, context, snapshot, demo)
    policy = source.policy(config)
    log_warnings(policy)
    tls, followed = _tls(tls_cert, tls_key, client_ca), Lease.chosen(lease, policy)
    if not (source.file or client_ca or is_loopback(host)):
        raise BadInput(
            f"--host {host}: with a cluster's credentials, Pilotage listens beyond loopback only "
            "behind client certificates. Give --tls-cert, --tls-key and --client-ca."
        )
    if not max_staleness > watch_timeout:
        raise BadInput(
            "--max-staleness must be above --watch-timeout, or a quiet cluster looks stale"
        )
    recording = Folder(record, record_limit * 2**20) if record else None

    async def work() -> None:
        engine, informers, leadership = _engine(source, policy, seed), None, None
        journal = Journal(recording, engine) if recording else None
        if source.file:
            on_read = journal.loaded if journal else None
            await source.fill(engine.cluster, engine.kinds, lenient=True, on_read=on_read)
        else:
            informers = Informers(source.client, engine.cluster, engine.kinds, watch_timeout)
            if journal:
                informers.on_read(journal.read)
            leadership = (
                Leadership(followed, source.client, engine, informers, scheduler_host)
                if followed
                else None
            )
        probes = None if probe_port is None else server.listen(probe_host, probe_port)
        names = [host, *(allow_host or ())]
        sockets = server.Sockets(server.listen(host, port), probes, tls, names)
        service = Service(engine, informers, max_staleness, leadership)
        service.journal = journal
        await server.serve(service, sockets, recording)

    with closing(recording) if recording else nullcontext():
        run(work())


def _engine(source: Source, policy: Policy, seed: int | None) -> Engine:
    if policy.mode != "shadow":
        return source.engine(policy, seed, read_only=False)
    cluster = Cluster()
    if source.file:
        return ShadowEngine(policy, cluster, MemoryApi(cluster, time.time), seed)
    api = LiveApi(source.client, read_only=True, removes_gates=True)
    return ShadowEngine(policy, cluster, api, seed)


def _tls(cert: Path | None, key: Path | None, client_ca: Path | None) -> ReloadingContext | None:
    if cert and key:
        return ReloadingContext(cert, key, client_ca)
    if cert or key or client_ca:
        raise BadInput("TLS needs both --tls-cert and --tls-key")
    return None
