"""The KubeSchedulerConfiguration that suits a policy."""

from collections.abc import Collection, Mapping

from pilotage.framework import extenders, upstream
from pilotage.framework.policy import Policy
from pilotage.framework.policy_file import PluginSet, SchedulerSettings
from pilotage.framework.profile import Profile
from pilotage.model import Json


def scheduler_config(
    policy: Policy, url: str, counted: Mapping[str, Collection[str]], tls: Json | None = None
) -> Json:
    """`counted` gives, by profile, the resources that Pilotage's plugins count."""
    source, shadow = policy.source, policy.mode == "shadow"
    settings = source.model_dump(
        by_alias=True, exclude_none=True, include=set(SchedulerSettings.model_fields)
    )
    taken_over = [] if shadow else source.take_over
    ours = set() if shadow else {name for names in counted.values() for name in names}
    ignored = ours | {name for profile in policy.profiles for name in _ignored_by(profile)}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        **settings,
        "profiles": [
            _profile(profile, taken_over, () if shadow else counted[profile.name])
            for profile in policy.profiles
        ],
        "extenders": extenders.written(source, url, tls, ignored, ours),
    }


def _ignored_by(profile: Profile) -> list[str]:
    """Only extended resources can be ignored, and an extender may name no other."""
    configs = (each for each in profile.source.plugin_config if each.name == upstream.RESOURCE_FIT)
    names = (name for each in configs for name in each.args.get("ignoredResources") or ())
    return [name for name in names if "/" in name and "kubernetes.io/" not in name]


def _profile(profile: Profile, taken_over: list[str], counted: Collection[str]) -> Json:
    source, theirs = profile.source, {*upstream.DEFAULT_PROFILE, *profile.passed_on}
    plugins = {
        point: _plugin_set(point, plugin_set, theirs, taken_over)
        for point, plugin_set in source.plugins.by_point().items()
    }
    args = {
        config.name: dict(config.args) for config in source.plugin_config if config.name in theirs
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


def _plugin_set(point: str, plugin_set: PluginSet, theirs: set[str], taken_over: list[str]) -> Json:
    enabled = {
        each.name: each.model_dump(include={"name", "weight"}, exclude_none=True)
        for each in plugin_set.enabled
        if each.name in theirs and each.name not in taken_over
    }
    disabled = [each.name for each in plugin_set.disabled if each.name in (*theirs, "*")]
    for needed_at, name in upstream.INDISPENSABLE.items():
        if point in (needed_at, "multiPoint") and {name, "*"} & {*disabled}:
            enabled.setdefault(name, {"name": name})
    if point == "multiPoint":
        disabled += (name for name in taken_over if name not in disabled)
    written = {"enabled": list(enabled.values()), "disabled": [{"name": each} for each in disabled]}
    return {key: value for key, value in written.items() if value}
