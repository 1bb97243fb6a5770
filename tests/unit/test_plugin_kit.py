"""Writing a plugin: decorators, state, the order of the points, and checks on what it returns."""

import threading
from functools import wraps

import numpy as np
import pytest

from pilotage.engine.errors import AttemptError
from pilotage.framework import SKIP, Gang, Plugin, Reject, Rejection, filter_plugin, score_plugin
from pilotage.testing import PluginError, cluster, node, pod


def plugin(name="Mine", **methods):
    return type(name, (Plugin,), methods)


def test_a_function_becomes_a_plugin():
    @filter_plugin
    def not_on_b(pod, node):
        return Reject("it is b") if node.name == "b" else None

    @score_plugin
    def long_names(pod, node):
        return len(node.name) - 1000

    nodes = node("a"), node("b"), node("cc"), node("ddddd")
    world = cluster(*nodes, plugins=[not_on_b, long_names])
    assert not_on_b.name == "NotOnB"
    assert world.reasons(pod("p")) == {"b": ["it is b"]}
    assert world.scores(pod("p"), "LongNames") == {"a": 0, "cc": 25, "ddddd": 100}


@pytest.mark.parametrize(
    "limit_of",
    [
        lambda pod, node, limit=3: limit,
        lambda pod, node, limit=3, /: limit,
        lambda pod, node, *, limit=3: limit,
        lambda pod, node, low=1, high=2: low + high,
        lambda pod, node, *more, **options: 3 + len(more),
        lambda pod, node, state, limit=3: limit,
    ],
)
def test_a_functions_own_parameters_keep_their_defaults(limit_of):
    @filter_plugin
    @wraps(limit_of, assigned=())
    def few(*args):
        return Reject(f"the limit is {limit_of(*args)}") if args[1].name == "b" else None

    scoring = type("Limit", (score_plugin(limit_of),), {"normalized": True})
    world = cluster(node("a"), node("b"), plugins=[few, scoring])
    assert world.reasons(pod("p")) == {"b": ["the limit is 3"]}
    assert world.scores(pod("p"), "Limit") == {"a": 3}


@pytest.mark.parametrize(
    ("methods", "score"),
    [
        ({"score": lambda s, p, n, limit=3: limit}, 3),
        ({"score_nodes": lambda s, p, n, limit=3: [limit]}, 3),
        ({"score": lambda s, p, n, *, limit=3: limit, "pre_score": lambda s, p, n: 7}, 3),
        ({"score": lambda s, p, n, **options: 3}, 3),
        ({"score": lambda s, p, n, state=3: state, "pre_score": lambda s, p, n: 7}, 7),
        ({"score": lambda s, p, n, limit=3: limit, "pre_filter": lambda s, p: 7}, 3),
    ],
)
def test_a_methods_default_gives_way_only_to_its_own_state(methods, score):
    world = cluster(node("a"), plugins=[plugin(normalized=True, **methods)])
    assert world.scores(pod("p"), "Mine") == {"a": score}


def test_a_gang_is_described_as_the_docs_write_it():
    assert Gang(2, 60, "rack") == Gang(size=2, timeout_seconds=60, topology="rack")


def test_a_plugin_gets_back_what_it_prepared():
    class Wanted(Plugin):
        def pre_filter(self, pod):
            return pod.labels.get("wants", SKIP)

        def filter(self, pod, node, wanted):
            return None if node.name == wanted else Reject("not wanted")

    world = cluster(node("a"), node("b"), plugins=[Wanted])
    assert world.fits(pod("p", labels={"wants": "b"})) == ["b"]
    assert world.fits(pod("p")) == ["a", "b"]


def recorders(calls, **answers):
    """Two plugins that note each call. The second gives `answers`."""

    def method(name, hook, answer):
        def record(self, pod, subject=None):
            calls.append(f"{name}.{hook}")
            return 0 if hook == "score" else answer

        return record

    hooks = (
        *("pre_filter", "filter", "pre_score", "score", "reserve", "unreserve"),
        *("permit", "pre_bind", "bind", "post_bind"),
    )
    return [
        plugin(name, **{hook: method(name, hook, given.get(hook)) for hook in hooks})
        for name, given in (("A", {}), ("B", answers))
    ]


def test_the_points_run_in_order():
    calls = []
    assert cluster(node("a"), plugins=recorders(calls)).schedule(pod("p")) == ["a"]
    assert calls == [
        *("A.pre_filter", "B.pre_filter", "A.filter", "B.filter"),
        *("A.pre_score", "A.score", "B.pre_score", "B.score", "A.reserve", "B.reserve"),
        *("A.permit", "B.permit", "A.pre_bind", "B.pre_bind", "A.bind", "B.bind"),
        *("A.post_bind", "B.post_bind"),
    ]


@pytest.mark.parametrize("hook", ["reserve", "permit", "pre_bind", "bind"])
def test_a_refusal_unreserves_in_reverse_and_frees_the_room(hook):
    calls = []
    world = cluster(node("a", cpu=1), plugins=recorders(calls, **{hook: Reject("no")}))
    with pytest.raises(AttemptError, match="B refused"):
        world.schedule(pod("p", cpu=1))
    assert calls[-3:] == [f"B.{hook}", "B.unreserve", "A.unreserve"]
    assert world.fits(pod("other", cpu=1)) == ["a"]


def test_annotations_reach_the_bound_pod():
    async def pre_bind(self, pod, node_name):
        return {"late": node_name}

    marking = plugin(assign=lambda self, pod, node: {"early": node.name}, pre_bind=pre_bind)
    world = cluster(node("a"), plugins=[marking])
    world.schedule(pod("p"))
    assert world.plugin("Mine").cluster.pods["default/p"].annotations == {"early": "a", "late": "a"}


def test_a_plain_refresh_runs_in_a_thread_and_an_async_one_does_not():
    threads = {}

    def refresh(self):
        threads[self.name] = threading.current_thread()

    async def awaited(self):
        refresh(self)

    cluster(plugins=[plugin("Plain", refresh=refresh), plugin("Async", refresh=awaited)]).refresh()
    assert threads["Async"] is threading.current_thread()
    assert threads["Plain"] is not threading.current_thread()


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"filter": lambda s, p, n: True}, "it returned True"),
        ({"filter": lambda s, p, n: False}, "it returned False"),
        ({"filter": lambda s, p, n: Reject("")}, "must say why"),
        (
            {"filter_nodes": lambda s, p, n: [Rejection(np.ones(9, bool), "x")]},
            "one boolean a node",
        ),
        ({"filter_nodes": lambda s, p, n: [Reject("x")]}, "must yield Rejections"),
        ({"score": lambda s, p, n: None}, "it returned None"),
        ({"score": lambda s, p, n: float("nan")}, "NaN or infinite"),
        ({"score": lambda s, p, n: float("inf")}, "NaN or infinite"),
        ({"score": lambda s, p, n: 101, "normalized": True}, "beyond 0-100"),
        ({"score_nodes": lambda s, p, n: [1]}, "one number for each node"),
        ({"assign": lambda s, p, n: {"count": 1}}, "annotations must be text"),
    ],
)
def test_nonsense_is_named(methods, words):
    world = cluster(node("a"), node("b"), plugins=[plugin(**methods)])
    with pytest.raises(PluginError, match=f"plugin Mine failed in .*{words}"):
        world.fits(pod("p"))


def test_a_test_sees_the_plugins_own_exception():
    world = cluster(node("a"), plugins=[plugin(filter=lambda self, pod, node: node.labels["rack"])])
    with pytest.raises(PluginError) as failure:
        world.fits(pod("p"))
    assert isinstance(failure.value.__cause__, KeyError)
