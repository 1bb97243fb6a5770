"""Running a plugin that has `audit: true` apart from the others, where it can change nothing."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NoReturn, cast

from pilotage.cluster import Cluster, ClusterView
from pilotage.cluster.groups import Groups
from pilotage.cluster.tally import Holdings, Shelves, Tally
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.framework import SKIP, Api, ApiError
from pilotage.framework.plugin import Host
from pilotage.framework.profile import Enabled, Profile
from pilotage.model import Json, Kind, Node


def audited_pipelines(profile: Profile, host: Host, cluster: Cluster) -> list[Pipeline]:
    """One for each audited plugin. The engine calls only `points.AUDITED_HOOKS` of them."""
    pipelines = []
    for alone in profile.audited.values():
        [enabled] = alone.plugins.values()
        view = cast(ClusterView, _OwnView(cluster, enabled))
        own = Host(view, _ReadOnlyApi(host.api), host.now, lambda: None, set(host.counted))
        pipelines.append(Pipeline(alone, own, cluster))
    return pipelines


class _OwnView:
    """The cluster under another identity, since plugins file what they share by that.

    The cache calls a plugin's functions at each event, so those are given its deadline.
    """

    def __init__(self, cluster: Cluster, enabled: Enabled) -> None:
        self._cluster, self._enabled = cluster, enabled
        self._tallies: dict[Hashable, Tally[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cluster, name)

    def groups(self, name: Hashable, read: Callable[[Node], Any]) -> Groups[Any]:
        hook = Hook(replace(self._enabled, skip_on_error=False), "groups", read)
        return self._cluster.groups((self, name), hook)

    def tally(
        self, holdings: Holdings[Any], shelves: Shelves[Any] | None = None, **options: bool
    ) -> Tally[Any]:
        if holdings not in self._tallies:
            hook = Hook(self._enabled, "tally", lambda pod: list(holdings(pod)))
            self._tallies[holdings] = self._cluster.tally(
                lambda pod: () if (held := hook(pod)) is SKIP else held, shelves, **options
            )
        return self._tallies[holdings]


class _ReadOnlyApi:
    def __init__(self, api: Api) -> None:
        self._api, self.live = api, api.live

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        return await self._api.get(path, params)

    async def read(self, kind: Kind[Any], key: str) -> Any:
        return await self._api.read(kind, key)

    async def _refuse(self, *_args: object, **_options: object) -> NoReturn:
        raise ApiError(403, "an audited plugin may only read the cluster")

    patch = bind = evict = record_event = _refuse
