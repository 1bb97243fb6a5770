"""The KubeSchedulerConfiguration that suits a policy."""

from collections.abc import Collection, Mapping

from pilotage.framework import upstream
from pilotage.framework.policy import Policy
from pilotage.framework.policy_file import PluginSet, SchedulerSettings
from pilotage.framework.profile import Profile
from pilotage.model import BadInput, Json

DECISION_TIMEOUT = "10s"
# Longer than any gang may be held, so that Pilotage is the one to give up.
BIND_TIMEOUT = "15m"


def scheduler_config(
    policy: Policy, url: str, counted: Mapping[str, Collection[str]], tls: Json | None = None
) -> Json:
    """`counted` gives, by profile, the resources that Pilotage's plugins count."""
    source, shadow = policy.source, policy.mode == "shadow"
    settings = source.model_dump(
        by_alias=True, exclude_none=True, include=set(SchedulerSettings.model_fields)
    )
    taken_over = [] if shadow else source.take_over
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **settings,
        "profiles": [
            _profile(profile, taken_over, () if shadow else counted[profile.name])
            for profile in policy.profiles
        ],
        "extenders": _other_extenders(policy, url) + _extenders(policy, url, tls),
    }


def _extenders(policy: Policy, url: str, tls: Json | None) -> list[Json]:
    def entry(timeout: str, **verbs: object) -> Json:
        # With `enableHTTPS` and no authority, kube-scheduler would trust any server.
        secure = {"enableHTTPS": "caFile" in tls, "tlsConfig": tls} if tls else {}
        return {
            "urlPrefix": url,
            **verbs,
            "nodeCacheCapable": True,
            "httpTimeout": timeout,
        } | secure

    if policy.mode == "shadow":
        return [entry("1s", filterVerb="filter", ignorable=True)]
    verbs: Json = {"filterVerb": "filter", "preemptVerb": "preempt"}
    if policy.mode == "advise":
        verbs |= {"prioritizeVerb": "prioritize", "weight": policy.source.extender_weight}
    return [entry(DECISION_TIMEOUT, **verbs), entry(BIND_TIMEOUT, bindVerb="bind")]


def _other_extenders(policy: Policy, url: str) -> list[Json]:
    """They come first, so that Pilotage chooses among the nodes that they leave."""
    entries = policy.source.extenders
    ours = {url} | {
        each.get("urlPrefix")
        for each in entries
        if each.get("bindVerb") == "bind" and each.get("httpTimeout") == BIND_TIMEOUT
    }
    others = [each for each in entries if str(each.get("urlPrefix")).rstrip("/") not in ours]
    for each in others:
        if each.get("bindVerb") and policy.mode != "shadow":
            raise BadInput(
                f"extenders: {each.get('urlPrefix')} has a bindVerb, and kube-scheduler allows "
                "only one extender to bind. Remove it, or use `mode: shadow`."
            )
    return others


def _profile(profile: Profile, taken_over: list[str], counted: Collection[str]) -> Json:
    source = profile.source
    plugins = {
        point: _plugin_set(point, plugin_set, taken_over)
        for point, plugin_set in source.plugins.by_point().items()
    }
    args = {
        config.name: dict(config.args)
        for config in source.plugin_config
        if config.name in upstream.DEFAULT_PROFILE
    }
    if counted:
        fit = args.setdefault(upstream.RESOURCE_FIT, {})
        fit["ignoredResources"] = sorted({*fit.get("ignoredResources", ()), *counted})
    written = {
        "schedulerName": profile.name,
        "percentageOfNodesToScore": source.percentage_of_nodes_to_score,
        "plugins": {point: each for point, each in plugins.items() if each} or None,
        "pluginConfig": [{"name": name, "args": each} for name, each in args.items()] or None,
    }
    return {key: value for key, value in written.items() if value is not None}


def _plugin_set(point: str, plugin_set: PluginSet, taken_over: list[str]) -> Json:
    enabled = {
        each.name: each.model_dump(include={"name", "weight"}, exclude_none=True)
        for each in plugin_set.enabled
        if each.name in upstream.DEFAULT_PROFILE and each.name not in taken_over
    }
    disabled = [
        each.name for each in plugin_set.disabled if each.name in (*upstream.DEFAULT_PROFILE, "*")
    ]
    for needed_at, name in upstream.INDISPENSABLE.items():
        if point in (needed_at, "multiPoint") and {name, "*"} & {*disabled}:
            enabled.setdefault(name, {"name": name})
    if point == "multiPoint":
        disabled += (name for name in taken_over if name not in disabled)
    written = {"enabled": list(enabled.values()), "disabled": [{"name": each} for each in disabled]}
    return {key: value for key, value in written.items() if value}
