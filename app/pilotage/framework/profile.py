"""Which plugins a profile runs at each point, by kube-scheduler's rules for merging them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from pilotage.framework import counterparts, upstream
from pilotage.framework.plugin import Plugin
from pilotage.framework.points import POINTS, points_of
from pilotage.framework.policy_file import PluginEntry, PluginSet, ProfileEntry
from pilotage.framework.registry import Registry, describe
from pilotage.framework.validation import validated
from pilotage.model import BadInput
from pilotage.model.errors import did_you_mean

DEFAULTS = {**upstream.DEFAULT_PROFILE, "Coscheduling": 1}
DEFAULT_TIMEOUT = 1.0
# kube-scheduler gives up on a call after 10 s, and an audited plugin must never be the cause.
LONGEST_AUDITED_TIMEOUT = 1.0


@dataclass(frozen=True)
class Enabled:
    """A plugin, as one profile has set it up."""

    name: str
    plugin: type[Plugin]
    args: BaseModel
    weight: int
    skip_on_error: bool
    timeout_seconds: float
    audited: bool = False


@dataclass(frozen=True)
class Profile:
    """`points` lists the names of the plugins at each extension point, in order.

    A plugin with `audit: true` is in neither. `audited` has a profile of that plugin alone.
    `passed_on` has the plugins of kube-scheduler that it names, and that Pilotage does not know.
    """

    name: str
    plugins: dict[str, Enabled]
    points: dict[str, list[str]]
    preempts: bool
    source: ProfileEntry = field(repr=False)
    audited: dict[str, "Profile"] = field(default_factory=dict)
    passed_on: Collection[str] = ()


def resolve_profile(entry: ProfileEntry, registry: Registry, path: str) -> Profile:
    whole = as_if_enforced(entry, registry, path)
    audited = _audited_names(entry, whole.passed_on, f"{path}.plugins")
    enforcing = _only(whole, {n: each for n, each in whole.plugins.items() if n not in audited})
    alone = {name: _only(whole, {name: _harmless(whole.plugins[name])}) for name in audited}
    return replace(enforcing, audited=alone)


def as_if_enforced(entry: ProfileEntry, registry: Registry, path: str) -> Profile:
    """The profile as it would be without any `audit: true`."""
    sets = entry.plugins.by_point()
    passed_on = _passed_on(entry, registry)
    known = {*registry.names, *upstream.LEFT_TO_SCHEDULER, *passed_on}
    for point, plugin_set in sets.items():
        _check_set(plugin_set, point, known, registry, f"{path}.plugins.{point}")
    everywhere = _with_defaults(sets["multiPoint"])
    listed = {point: _at_point(sets[point], everywhere) for point in POINTS}
    running = [name for name in everywhere if name not in upstream.LEFT_TO_SCHEDULER]
    running += (each.name for point in POINTS for each in sets[point].enabled)
    classes = {name: registry.get(name) for name in running if name in registry.names}
    args = _arguments(entry, known, registry, f"{path}.pluginConfig")

    plugins = {}
    for name, plugin in classes.items():
        # What stands at `score` wins, then any other point, then `multiPoint`.
        mentions = [e for p in ("score", *POINTS) for e in sets[p].enabled if e.name == name]
        mentions += [everywhere[name]] if name in everywhere else []
        weighed = listed["score"].get(name)
        if name not in args:
            args[name] = _parse_args(plugin, {}, f"{path}.pluginConfig[name={name}].args")
        plugins[name] = Enabled(
            name,
            plugin,
            args[name],
            weight=(weighed and weighed.weight) or 1,
            skip_on_error=next((e.on_error for e in mentions if e.on_error), None) == "skip",
            timeout_seconds=next(
                (e.timeout_seconds for e in mentions if e.timeout_seconds), DEFAULT_TIMEOUT
            ),
        )
    points = {
        point: [name for name in names if name in classes and point in points_of(classes[name])]
        for point, names in listed.items()
    }
    preempts = upstream.PREEMPTION in listed["postFilter"]
    return Profile(entry.scheduler_name, plugins, points, preempts, entry, passed_on=passed_on)


def _passed_on(entry: ProfileEntry, registry: Registry) -> list[str]:
    """Any name may stand at a point that Pilotage does not have. A user's plugin keeps its name."""
    named = {config.name for config in entry.plugin_config} & registry.of_the_scheduler
    for point, each in entry.plugins.by_point().items():
        names = {one.name for one in (*each.enabled, *each.disabled)}
        named |= names & registry.of_the_scheduler if point in (*POINTS, "multiPoint") else names
    return sorted(named - {"*", *registry.names, *upstream.DEFAULT_PROFILE})


def _only(profile: Profile, plugins: dict[str, Enabled]) -> Profile:
    points = {point: [n for n in names if n in plugins] for point, names in profile.points.items()}
    return replace(profile, plugins=plugins, points=points)


def _harmless(enabled: Enabled) -> Enabled:
    timeout = min(enabled.timeout_seconds, LONGEST_AUDITED_TIMEOUT)
    return replace(enabled, skip_on_error=True, timeout_seconds=timeout, audited=True)


def _audited_names(entry: ProfileEntry, passed_on: Collection[str], path: str) -> list[str]:
    """A word at one point must not switch off a limit that is enabled at another."""
    sets = entry.plugins.by_point()
    everywhere, names = _with_defaults(sets["multiPoint"]), list[str]()
    listed = [(point, i, e) for point, each in sets.items() for i, e in enumerate(each.enabled)]
    for point, i, each in (mention for mention in listed if mention[2].audit):
        name, where = each.name, f"{path}.{point}.enabled[{i}].audit"
        if name in (*upstream.DEFAULT_PROFILE, *passed_on):
            raise BadInput(
                f"{where}: {name} is kube-scheduler's own plugin, which it cannot audit. "
                "Preview a change to it with `pilotage audit` or `pilotage simulate --compare`."
            )
        inherited = name in everywhere and everywhere[name].audit
        said = [e.audit for _, _, e in listed if e.name == name]
        if False in said or not (inherited or (name not in everywhere and all(said))):
            raise BadInput(
                f"{where}: {name} is also enabled without it. A plugin is audited as a whole: "
                "say so at multiPoint, or else in each of its entries."
            )
        names.append(name)
    return names


def _with_defaults(custom: PluginSet) -> dict[str, PluginEntry]:
    disabled = {each.name for each in custom.disabled}
    defaults = {
        name: PluginEntry(name=name, weight=weight)
        for name, weight in DEFAULTS.items()
        if not disabled & {name, "*"}
    }
    return defaults | {each.name: each for each in custom.enabled}


def _at_point(own: PluginSet, everywhere: dict[str, PluginEntry]) -> dict[str, PluginEntry]:
    """Entries that override `multiPoint` come first, then `multiPoint`, then the point's own."""
    enabled = {each.name: each for each in own.enabled}
    disabled = {each.name for each in own.disabled}
    inherited = {name: each for name, each in everywhere.items() if not disabled & {name, "*"}}
    return {name: each for name, each in enabled.items() if name in inherited} | inherited | enabled


def _check_set(
    plugin_set: PluginSet, point: str, known: Collection[str], registry: Registry, path: str
) -> None:
    for i, each in enumerate(plugin_set.disabled):
        if each.name not in ("*", *counterparts.PLUGINS):
            _check_name(each.name, known, f"{path}.disabled[{i}].name")
    for i, each in enumerate(plugin_set.enabled):
        where = f"{path}.enabled[{i}].name"
        _check_name(each.name, known, where)
        if any(other.name == each.name for other in plugin_set.enabled[:i]):
            raise BadInput(f"{where}: {each.name} is listed twice")
        ours = each.name in registry.names and each.name not in upstream.DEFAULT_PROFILE
        if ours and point not in (*POINTS, "multiPoint"):
            raise BadInput(f"{where}: {each.name} cannot run at {point}, which is kube-scheduler's")
        if ours and point in ("filter", "score"):
            offered = points_of(registry.get(each.name))
            if point not in offered:
                elsewhere = ", ".join([*offered, "multiPoint"])
                raise BadInput(f"{where}: {each.name} has no {point}. Enable it at: {elsewhere}.")


def _check_name(name: str, known: Collection[str], path: str) -> None:
    if name not in known:
        advice = counterparts.PLUGINS.get(name)
        hint = f" {advice}" if advice else did_you_mean(name, {*known, *upstream.LATER})
        hint = hint or " If your kube-scheduler has it, list it in `passOn`."
        raise BadInput(f"{path}: there is no plugin {name!r}.{hint}")


def _arguments(
    entry: ProfileEntry, known: Collection[str], registry: Registry, path: str
) -> dict[str, BaseModel]:
    parsed: dict[str, BaseModel] = {}
    for i, config in enumerate(entry.plugin_config):
        _check_name(config.name, known, f"{path}[{i}].name")
        if any(other.name == config.name for other in entry.plugin_config[:i]):
            raise BadInput(f"{path}[{i}].name: {config.name} is configured twice")
        if config.name in registry.names and config.name not in upstream.LEFT_TO_SCHEDULER:
            plugin = registry.get(config.name)
            parsed[config.name] = _parse_args(plugin, config.args, f"{path}[{i}].args")
    return parsed


def _parse_args(plugin: type[Plugin], raw: dict[str, object], path: str) -> BaseModel:
    if raw.get("kind") == f"{plugin.name}Args":
        raw = {key: value for key, value in raw.items() if key not in ("apiVersion", "kind")}
    for key, value in raw.items():
        if value is not None and (advice := counterparts.ARGUMENTS.get((plugin.name, key))):
            raise BadInput(f"{path}.{key}: unknown key. {advice}")
    try:
        return validated(plugin.Args, raw, path)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"{path}: {plugin.name}.Args failed: {describe(error)}") from None
