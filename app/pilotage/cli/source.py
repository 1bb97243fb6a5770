"""Where a command's cluster comes from: an API server, a snapshot or the demo."""

import asyncio
import gc
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import structlog

from pilotage.cli.terminal import progress_bar
from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.files.objects import files_of, name_of
from pilotage.framework import ApiError
from pilotage.framework.policy import Policy, load_policy
from pilotage.kube.actions import LiveApi
from pilotage.kube.client import Client
from pilotage.kube.kubeconfig import find_connection
from pilotage.kube.listing import Page
from pilotage.kube.watcher import Watcher
from pilotage.model import NODE, POD, BadInput, Kind
from pilotage.model.resource_claims import DEVICE_KINDS
from pilotage.offline.admission import ADMISSION_KINDS
from pilotage.offline.contents import Contents
from pilotage.offline.loader import DEMO, DEMO_POLICY, OnRead, load_snapshot
from pilotage.offline.memory import MemoryApi

R = TypeVar("R")

log = structlog.get_logger()


def run(work: Coroutine[Any, Any, R]) -> R:
    # Loading makes millions of objects that all stay, and collections would walk them in vain.
    gc.set_threshold(50_000, 20, 100)
    try:
        import uvloop  # noqa: PLC0415 - there is none for Windows
    except ImportError:
        return asyncio.run(work)
    return uvloop.run(work)


def empty_engine(policy: Policy) -> Engine:
    """For asking what a policy's plugins need."""
    cluster = Cluster()
    return Engine(policy, cluster, MemoryApi(cluster))


@dataclass
class Source:
    """`contents` describes what `fill` has read."""

    kubeconfig: Path | None = None
    context: str | None = None
    snapshot: Path | None = None
    demo: bool = False
    contents: Contents = field(default_factory=Contents, init=False)

    def __post_init__(self) -> None:
        live = "--kubeconfig" if self.kubeconfig else "--context" if self.context else ""
        given = [
            flag for flag in (live, self.snapshot and "--snapshot", self.demo and "--demo") if flag
        ]
        if len(given) > 1:
            raise BadInput(f"{' and '.join(given)} each name a cluster: give only one")

    @property
    def file(self) -> Path | None:
        return DEMO if self.demo else self.snapshot

    @cached_property
    def client(self) -> Client:
        return Client(find_connection(self.kubeconfig, self.context))

    @property
    def namespace(self) -> str:
        return "default" if self.file else self.client.connection.namespace

    def policy(self, config: Path | None) -> Policy:
        """The demo has a policy of its own: the default profile, and one more for its GPU pods."""
        return load_policy(config or (DEMO_POLICY if self.demo else None))

    def engine(
        self,
        policy: Policy,
        seed: int | None = None,
        *,
        read_only: bool = True,
        now: Callable[[], float] = time.time,
    ) -> Engine:
        """An engine whose cluster is still empty."""
        cluster = Cluster()
        api = MemoryApi(cluster, now) if self.file else LiveApi(self.client, read_only=read_only)
        return Engine(policy, cluster, api, seed, now, wakes=api.live and not read_only)

    async def loaded(
        self,
        policy: Policy,
        seed: int | None = None,
        *,
        admitting: bool = False,
        also: Iterable[Kind[Any]] = (),
    ) -> Engine:
        """An engine on the cluster as it is now, with its plugins' data and its reservations.

        With `admitting`, the cluster also has the kinds that give a manifest its defaults.
        """
        engine = self.engine(policy, seed)
        kinds = *engine.kinds, *also, *(ADMISSION_KINDS if admitting else ())
        await self.fill(engine.cluster, dict.fromkeys(kinds))
        await engine.loop.refresh()
        engine.loop.walk_queue()
        return engine

    async def fill(
        self,
        cluster: Cluster,
        kinds: Iterable[Kind[Any]],
        *,
        lenient: bool = False,
        on_read: OnRead | None = None,
    ) -> None:
        """With `lenient`, an object in a file that cannot be read is left out with a warning."""
        kinds = list(kinds)
        if (path := self.file) is None:
            await self._list(cluster, kinds)
            return
        size = sum(each.stat().st_size for each in files_of(path) if each.is_file())
        with progress_bar("Reading the snapshot", lambda: size or None) as advance:
            options: dict[str, Any] = {"on_error": _warn} if lenient else {}
            options |= {"on_read": on_read} if on_read else {}
            self.contents = load_snapshot(path, cluster, kinds, advance, **options)
        if not cluster.nodes:
            log.warning(
                f"{name_of(path)} has no nodes. `pilotage snapshot` saves all that is needed"
            )
        for kind in DEVICE_KINDS if self.contents.recorded else ():
            cluster.set_access(kind, forbidden=not self.contents.holds(kind))
        if not self.demo and (lacking := self.contents.lacking(kinds, cluster)):
            names = ", ".join(f"{kind.name} ({kind.title})" for kind in lacking)
            note = (
                f"{name_of(path)} was saved without {names}, so the answer may be wrong. "
                "`pilotage snapshot --config POLICY` saves all that a policy needs"
            )
            log.warning(note)
            self.contents.notes.append(note)

    async def _list(self, cluster: Cluster, kinds: Iterable[Kind[Any]]) -> None:
        totals: dict[Kind[Any], int] = {}

        async def fetch(kind: Kind[Any]) -> None:
            def count(page: Page) -> None:
                totals.setdefault(kind, len(page.items) + page.remaining)
                advance(len(page.items))
                for raw in page.items:
                    self.contents.see(kind, raw)

            try:
                await Watcher(self.client, cluster, kind, 0).relist(count)
            except ApiError as error:
                if error.status != 403 or kind in (NODE, POD):
                    raise
                log.warning(f"judging without {kind.title}", error=str(error))
                self.contents.notes.append(
                    f"{kind.title} may not be listed, so the answer may be wrong"
                )

        with progress_bar("Listing the cluster", lambda: sum(totals.values())) as advance:
            await fetch(NODE)  # First, so that no pod seems to be on a missing node.
            others = (fetch(kind) for kind in kinds if kind is not NODE)
            for failure in await asyncio.gather(*others, return_exceptions=True):
                if failure:
                    raise failure
        self.contents.notes.sort()


def _warn(error: BadInput) -> None:
    log.warning("unreadable object", error=str(error))
