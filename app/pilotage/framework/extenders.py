"""The `extenders` of a policy, and those that kube-scheduler is given."""

from collections.abc import Collection, Iterable
from copy import deepcopy

from pilotage.framework.policy_file import PolicyFile
from pilotage.model import BadInput, Json

DEFAULT_URL = "http://127.0.0.1:8888"
DECISION_TIMEOUT = "10s"
# Longer than any gang may be held, so that Pilotage is the one to give up.
BIND_TIMEOUT = "15m"


def split(entries: list[Json], url: str = DEFAULT_URL) -> tuple[list[Json], list[Json]]:
    """Pilotage's own entries and the others. One that it wrote is known at any address."""
    urls = {url} | {
        _url_of(each)
        for each in entries
        if each.get("bindVerb") == "bind" and each.get("httpTimeout") == BIND_TIMEOUT
    }
    ours = [each for each in entries if _url_of(each) in urls]
    return ours, [each for each in entries if _url_of(each) not in urls]


def managed_by(entries: Iterable[Json]) -> list[Json]:
    lists = (each.get("managedResources") for each in entries)
    found = (each for listed in lists if isinstance(listed, list) for each in listed)
    return [each for each in found if isinstance(each, dict) and isinstance(each.get("name"), str)]


def ignored_by_scheduler(entries: Iterable[Json]) -> set[str]:
    return {each["name"] for each in managed_by(entries) if each.get("ignoredByScheduler") is True}


def scope_of(ours: list[Json]) -> list[Json]:
    """If there are any, kube-scheduler asks Pilotage only about pods that want one of these."""
    return managed_by(each for each in ours if each.get("filterVerb") or each.get("prioritizeVerb"))


def written(
    source: PolicyFile,
    url: str,
    tls: Json | None,
    ignored: Collection[str],
    counted: Collection[str],
) -> list[Json]:
    """`ignored` are the resources that the profiles have kube-scheduler ignore, `counted` included.

    The others come first, so that Pilotage chooses among the nodes that they leave.
    """
    given, others = split(deepcopy(source.extenders), url)
    for each in others:
        if each.get("bindVerb") and source.mode != "shadow":
            raise BadInput(
                f"extenders: {each.get('urlPrefix')} has a bindVerb, and kube-scheduler allows "
                "only one extender to bind. Remove it, or use `mode: shadow`."
            )
    # kube-scheduler lets only one entry name a resource.
    managed = {each["name"]: each for each in (*managed_by(given), *managed_by(others))}
    taken = {each["name"] for each in managed_by(others)}
    scope = {each["name"] for each in scope_of(given)}
    if scope:
        scope.update(counted)
    if scope or ignored_by_scheduler(source.extenders):
        # Any `ignoredByScheduler` replaces the profiles' `ignoredResources`, so it must hold those.
        for name in ignored:
            managed.setdefault(name, {"name": name})["ignoredByScheduler"] = True
    own = {name: each for name, each in sorted(managed.items()) if name not in taken}
    entries = _own_entries(source, url, tls, [own[name] for name in own if name in scope])
    if rest := [own[name] for name in own if name not in scope]:
        # With no verb, this entry is never called.
        entries.append({"urlPrefix": url, "managedResources": rest})
    return others + entries


def _own_entries(source: PolicyFile, url: str, tls: Json | None, scope: list[Json]) -> list[Json]:
    def entry(timeout: str, **verbs: object) -> Json:
        # With `enableHTTPS` and no authority, kube-scheduler would trust any server.
        secure = {"enableHTTPS": "caFile" in tls, "tlsConfig": tls} if tls else {}
        managed = {"managedResources": scope} if scope else {}
        common = {"nodeCacheCapable": True, "httpTimeout": timeout}
        return {"urlPrefix": url, **verbs, **common, **managed, **secure}

    if source.mode == "shadow":
        return [entry("1s", filterVerb="filter", ignorable=True)]
    verbs: Json = {"filterVerb": "filter", "preemptVerb": "preempt"}
    if source.mode == "advise":
        verbs |= {"prioritizeVerb": "prioritize", "weight": source.extender_weight}
    if scope:
        # A second entry could not name the same resources, and would be sent every pod's bind.
        return [entry(BIND_TIMEOUT, **verbs, bindVerb="bind")]
    return [entry(DECISION_TIMEOUT, **verbs), entry(BIND_TIMEOUT, bindVerb="bind")]


def _url_of(entry: Json) -> str:
    return str(entry.get("urlPrefix")).rstrip("/")
