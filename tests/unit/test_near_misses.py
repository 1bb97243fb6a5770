"""A misspelt hook still loads, with a warning that gives the right name."""

from functools import cached_property

import pytest

from pilotage.framework import Arguments, Plugin
from pilotage.framework.points import HOOKS
from pilotage.framework.policy import parse_policy
from pilotage.framework.policy_warnings import warnings_about
from pilotage.framework.registry import Registry
from tests.support.serving import pilotage, policy


def method(self, *args):
    return None


def warnings(*plugins):
    return list(warnings_about(parse_policy({}, plugins=plugins)))


def warnings_with(**members):
    return warnings(type("Mine", (Plugin,), {"filter": method, **members}))


@pytest.mark.parametrize(
    ("written", "value", "meant"),
    [
        ("prefilter", method, "pre_filter"),
        ("protect", method, "protects"),
        ("PreScore", staticmethod(method), "pre_score"),
        ("postBind", classmethod(method), "post_bind"),
        ("normalise_scores", method, "normalize_score"),
        ("filter_node", method, "filter_nodes"),
        ("pod_added", method, "add_pod"),
        ("bnid", method, "bind"),
        ("normalised", True, "normalized"),
        ("refreshSeconds", 5, "refresh_seconds"),
        ("resource", property(method), "resources"),
        ("args", Arguments, "Args"),
    ],
)
def test_a_near_miss_is_named(written, value, meant):
    expected = f"Mine.{written} is ignored. Did you mean {meant!r}?"
    assert warnings_with(**{written: value}) == [expected]


@pytest.mark.parametrize("hook", HOOKS)
def test_every_hook_is_recognised_through_a_slip(hook):
    for written in {hook[:-1], f"{hook}s", hook.title(), hook.replace("_", "")} - {hook}:
        (warning,) = warnings_with(**{written: method})
        assert warning.endswith(f"Did you mean {hook!r}?")


def test_a_slip_in_a_mixin_is_found():
    mixin = type("Mixin", (), {"un_reserve": method})
    (warning,) = warnings(type("Mine", (mixin, Plugin), {"filter": method}))
    assert "'unreserve'" in warning


def test_helpers_are_left_alone():
    class Mine(Plugin):
        resource = "example.com/seat"
        _prefilter = describe = method

        def score_nodes(self, pod, nodes):
            return [self.score_node(each) for each in nodes]

        def score_node(self, node):
            return self.seats

        @cached_property
        def seats(self):
            return self.find(self.resource)

        find = method

    assert warnings(Mine) == []


def test_our_own_plugins_get_no_warning():
    registry = Registry()
    assert warnings(*map(registry.get, registry.names)) == []


def test_check_and_serve_warn_and_go_on(tmp_path, serve):
    (tmp_path / "mine.py").write_text(
        "from pilotage.framework import Plugin\n"
        "class Mine(Plugin):\n"
        "    def prefilter(self, pod): pass\n"
        "    def filter(self, pod, node): pass\n"
    )
    server = serve("--demo", config=policy(enabled=["Mine"], load=["mine.py"]))
    warning = "Mine.prefilter is ignored. Did you mean 'pre_filter'?"
    server.wait_logs("listening")
    assert [each["problem"] for each in server.logs() if each["level"] == "warning"] == [warning]
    result = pilotage("check", "--config", server.config, folder=tmp_path)
    assert result.returncode == 0
    assert warning in result.stdout.decode()
