"""List, then watch: keeping one kind of object in the cache."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import Any

import orjson
import structlog

from pilotage.cluster import Cluster
from pilotage.framework import ApiError
from pilotage.kube.client import Client, Throttled, path_of, selectors_of
from pilotage.kube.listing import Page, is_from_the_future, pages
from pilotage.model import BadInput, Json, Kind
from pilotage.model.resource_claims import DEVICE_KINDS

FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10.0
ABSENT_SECONDS = 5.0

log = structlog.get_logger()


class Watcher:
    """With no `version` it lists, and with one it watches from there.

    The API server is asked to end each watch after `watch_seconds`. An orderly end proves that a
    quiet watch was alive, and a watch that outstays it by half has gone silent and is replaced.
    """

    def __init__(
        self, client: Client, cluster: Cluster, kind: Kind[Any], watch_seconds: int
    ) -> None:
        self.kind = kind
        self.listed = asyncio.Event()
        # Its lists go into the cache only once this watcher has listed.
        self.after: Watcher | None = None
        # Shown each object that differs from the cache's, before it goes in.
        self.on_read: Callable[[Kind[Any], Json], None] | None = None
        # When the API server last showed that the cache was up to date, by the monotonic clock.
        self.heard = time.monotonic()
        # Called when the API server is behind the cache. If `outdated`, it lists after this watch.
        self.on_restored: Callable[[], None] = self.outdate
        self.outdated = False
        self.error = ""
        self.relists = 0
        self.failures = 0
        self.unreadable: dict[str, str] = {}
        self._client, self._cluster, self._watch_seconds = client, cluster, watch_seconds
        self._version = ""

    def start_over(self) -> None:
        """Make the next `run` begin with a list, and clear `listed` until it has."""
        self._version = ""
        self.listed.clear()

    def outdate(self) -> None:
        self.outdated = True

    async def run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            try:
                await self._step()
            except Exception as error:
                if isinstance(error, ApiError) and error.status in (404, 410):
                    self._version = ""
                if isinstance(error, ApiError) and error.status == 403:
                    self._cluster.set_access(self.kind, forbidden=True)
                self.error, self.failures = str(error), self.failures + 1
                log.warning("watch failed", kind=self.kind.name, error=self.error)
                asked = error.seconds if isinstance(error, Throttled) else 0
                await asyncio.sleep(max(asked, pause * random.uniform(0.5, 1)))  # noqa: S311
                pause = min(pause * 2, LONGEST_PAUSE_SECONDS)
            else:
                if self.error == "":
                    pause = FIRST_PAUSE_SECONDS

    async def relist(self, on_page: Callable[[Page], None] | None = None) -> None:
        """Fill a buffer, and swap it in whole."""
        store, started = self._cluster.objects(self.kind), time.monotonic()
        listed: dict[str, Any] = {}
        version, refusal, self.unreadable = "", 0, {}
        try:
            async for page in pages(self._client, self.kind):
                for raw in page.items:
                    if new := self._parse(raw) or store.get(self.kind.key_of(raw)):
                        old = store.get(new.key)
                        listed[new.key] = old if old == new else new
                version = page.version
                if on_page:
                    on_page(page)
        except ApiError as error:
            if self.kind.optional and error.status >= 500:
                # A custom resource's own trouble, such as its webhook, must not stop every pod.
                self.listed.set()
            if not (self.kind.optional and error.status in (403, 404)):
                raise
            self._warn_of(error)
            refusal = error.status
        self._cluster.set_access(self.kind, forbidden=refusal == 403, undefined=refusal == 404)
        if self.after:
            await self.after.listed.wait()
        self._cluster.replace(self.kind, listed)
        self._version, self.heard = version, started
        self.relists += bool(version)
        self.listed.set()

    def _warn_of(self, refusal: ApiError) -> None:
        """The kinds of DRA come and go together, so they share one warning."""
        if self.kind in DEVICE_KINDS:
            if all(self._cluster.objects(each).readable for each in DEVICE_KINDS):
                log.warning("resource claims may be left to kube-scheduler", error=str(refusal))
        elif refusal.status == 403 and not self.listed.is_set():
            log.warning("cannot list", kind=self.kind.name, error=str(refusal))

    async def _step(self) -> None:
        # A watch from the future is accepted, and stays empty. A restore breaks the connection.
        broken = self.error and self._version
        if broken and await is_from_the_future(self._client, self.kind, self._version):
            self.on_restored()
        if self.outdated:
            self._version, self.outdated = "", False
        if self._version:
            # After a failure, a short watch shows soonest that all is well again.
            await self._watch(1 if self.error else self._watch_seconds)
            self.error = ""
            self._cluster.set_access(self.kind)
            return
        await self.relist()
        if not self._version:  # It cannot be watched: its definition may be installed later.
            self.error = ""
            await asyncio.sleep(ABSENT_SECONDS)

    async def _watch(self, seconds: int) -> None:
        params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
            **selectors_of(self.kind),
        }
        started, rest = time.monotonic(), b""
        async with self._client.stream(path_of(self.kind), params, seconds * 1.5 + 1) as receive:
            while chunk := await receive():
                # Split as bytes: text has other line ends, which an annotation may hold.
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    self._apply(orjson.loads(line))
        if time.monotonic() - started < min(seconds, 1) / 2:
            raise ApiError(0, "the watch ended at once")
        self.heard = time.monotonic()

    def _apply(self, event: Json) -> None:
        action, raw = event["type"], event["object"]
        if action == "ERROR":
            message = str(raw.get("message"))
            # A version from the future, after etcd was restored, needs a new list as well.
            lost = raw.get("code") == 410 or "Too large resource version" in message
            raise ApiError(410 if lost else int(raw.get("code") or 500), message)
        if action == "DELETED":
            key = self.kind.key_of(raw)
            self.unreadable.pop(key, None)
            self._cluster.delete(self.kind, key)
        elif action != "BOOKMARK" and (new := self._parse(raw)):
            self._cluster.put(self.kind, new)
        self._version, self.heard = raw["metadata"]["resourceVersion"], time.monotonic()

    def _parse(self, raw: Json) -> Any:
        """An object that cannot be read is reported, and keeps its last readable form."""
        try:
            parsed = self.kind.parse(raw)
        except BadInput as error:
            key = self.kind.key_of(raw)
            if self.unreadable.get(key) != str(error):
                log.warning("unreadable object", error=str(error))
            self.unreadable[key] = str(error)
            return None
        self.unreadable.pop(parsed.key, None)
        store = self._cluster.objects(self.kind)
        if self.on_read and store.get(parsed.key) != self._cluster.resolved(parsed):
            self.on_read(self.kind, raw)
        return parsed
