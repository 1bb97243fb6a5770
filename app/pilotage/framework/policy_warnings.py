"""What is valid in a policy, and still unlikely to do what its author meant."""

from collections.abc import Collection, Iterator

from pilotage.framework import extenders, upstream
from pilotage.framework.near_misses import near_misses
from pilotage.framework.points import AUDITED_HOOKS, JUDGING_POINTS, REPORTING_HOOKS, hooks_of
from pilotage.framework.policy import Policy
from pilotage.framework.profile import DEFAULTS, Profile
from pilotage.framework.wording import some_of
from pilotage.model import Json
from pilotage.model.errors import did_you_mean


def warnings_about(policy: Policy) -> Iterator[str]:
    if policy.empty_file:
        yield f"{policy.empty_file} is empty, so the default policy applies, with no caps."
    for plugin in policy.registry.loaded:
        yield from near_misses(plugin)
    for profile in policy.profiles:
        for config in profile.source.plugin_config:
            if config.name not in {
                *profile.plugins,
                *profile.audited,
                *profile.passed_on,
                *DEFAULTS,
            }:
                yield f"{config.name} has arguments, but {profile.name} does not enable it."
            if config.name == upstream.PREEMPTION:
                yield from _unknown_keys(config.args, upstream.PREEMPTION_KEYS, config.name)
        if profile.passed_on:
            yield (
                f"{profile.name} passes {some_of(profile.passed_on)} on to kube-scheduler, which "
                "must be new enough. Pilotage's plans and explanations do without them."
            )
        for name, alone in profile.audited.items():
            yield from _not_audited(name, alone)
    for i, extender in enumerate(policy.source.extenders):
        yield from _unknown_keys(extender, upstream.EXTENDER_KEYS, f"extenders[{i}]")
        for resource in extenders.managed_by([extender]):
            where = f"extenders[{i}].managedResources"
            yield from _unknown_keys(resource, ("name", "ignoredByScheduler"), where)
    yield from _beside_extenders(policy)


def _not_audited(name: str, alone: Profile) -> Iterator[str]:
    shown = (*AUDITED_HOOKS, *REPORTING_HOOKS, "decides")
    if not any(alone.points[point] for point in JUDGING_POINTS):
        yield f"{name} is audited but has no filter or score, so it is off and reports nothing."
    elif idle := [each for each in hooks_of(alone.plugins[name].plugin) if each not in shown]:
        yield f"{name} is audited, so these are neither called nor reported: {', '.join(idle)}."


def _beside_extenders(policy: Policy) -> Iterator[str]:
    ours, others = extenders.split(policy.source.extenders)
    if scope := extenders.scope_of(ours):
        names = some_of(each["name"] for each in scope)
        yield (
            f"Pilotage's own entry has managedResources ({names}), "
            "so no rule of this policy holds for pods that want none of them."
        )
    if policy.mode != "decide":
        return
    # One that binds can only be Pilotage, at another address.
    for each in (each for each in others if not each.get("bindVerb")):
        url = each.get("urlPrefix")
        if each.get("prioritizeVerb"):
            yield (
                f"The extender {url} is never asked for its scores, as in decide mode Pilotage "
                "leaves one node. Use `mode: advise` for them to count."
            )
        if each.get("filterVerb") and each.get("ignorable"):
            yield (
                f"The extender {url} is ignorable, so it is asked after Pilotage has left one "
                "node. If it rejects that node, the pod waits although another would do."
            )


def _unknown_keys(passed_on: Json, known: Collection[str], where: str) -> Iterator[str]:
    for key in passed_on:
        if key not in known:
            hint = did_you_mean(key, known)
            yield f"kube-scheduler 1.34 refuses the key {key!r} of {where}.{hint}"
