"""Which plugins differ between the policy that was recorded and the one that is replayed."""

import hashlib
import sys
from pathlib import Path

from pilotage.framework import Plugin
from pilotage.framework.policy import Policy
from pilotage.recording.format import Setup


class Edits:
    """`plugins` were added, dropped or changed. `learners` are the same, and learn as they run."""

    def __init__(self, before: dict[str, Setup], policy: Policy) -> None:
        now = setups_of(policy)
        self.plugins = [name for name in now | before if now.get(name) != before.get(name)]
        self.scorers = [
            name
            for name in self.plugins
            if any(name in each and each[name].scores for each in (now, before))
        ]
        enabled = (each for profile in policy.profiles for each in profile.plugins.values())
        self.learners = {each.name for each in enabled if each.plugin.learns} - {*self.plugins}


def setups_of(policy: Policy) -> dict[str, Setup]:
    """The hash changes with a plugin's weight, arguments, extension points and file."""
    facts: dict[str, list[object]] = {}
    for profile in policy.profiles:
        for name, each in profile.plugins.items():
            points = [point for point, names in profile.points.items() if name in names]
            code = _code_of(each.plugin, policy)
            facts.setdefault(name, []).append((each.weight, each.args, points, code))
    scorers = {name for profile in policy.profiles for name in profile.points["score"]}
    return {
        name: Setup(hashlib.sha256(repr(each).encode()).hexdigest()[:8], name in scorers)
        for name, each in facts.items()
    }


def _code_of(plugin: type[Plugin], policy: Policy) -> bytes:
    """Only that of the files which the policy loads, so that a new release edits nothing."""
    path = Path(getattr(sys.modules.get(plugin.__module__), "__file__", None) or "").resolve()
    return path.read_bytes() if any(path == each.resolve() for each in policy.files) else b""
