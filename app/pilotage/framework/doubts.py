"""What is valid in a policy, and still unlikely to do what its author meant."""

from collections.abc import Collection, Iterator

from pilotage.framework import upstream
from pilotage.framework.near_misses import near_misses
from pilotage.framework.policy import Policy
from pilotage.framework.profile import DEFAULTS
from pilotage.model import Json
from pilotage.model.errors import did_you_mean


def doubts_about(policy: Policy) -> Iterator[str]:
    if policy.empty_file:
        yield f"{policy.empty_file} is empty, so the default policy applies, with no caps."
    for plugin in policy.registry.loaded:
        yield from near_misses(plugin)
    for profile in policy.profiles:
        for config in profile.source.plugin_config:
            if config.name not in {*profile.plugins, *DEFAULTS}:
                yield f"{config.name} has arguments, but {profile.name} does not enable it."
            if config.name == upstream.PREEMPTION:
                yield from _unknown_keys(config.args, upstream.PREEMPTION_KEYS, config.name)
    for i, extender in enumerate(policy.source.extenders):
        yield from _unknown_keys(extender, upstream.EXTENDER_KEYS, f"extenders[{i}]")


def _unknown_keys(passed_on: Json, known: Collection[str], where: str) -> Iterator[str]:
    for key in passed_on:
        if key not in known:
            hint = did_you_mean(key, known)
            yield f"kube-scheduler 1.34 refuses the key {key!r} of {where}.{hint}"
