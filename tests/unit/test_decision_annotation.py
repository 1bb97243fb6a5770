"""`pilotage/decision`, and counting rejections by plugin."""

import json

import pytest

from pilotage.engine.placement import rankings
from pilotage.insight.explainer import Explainer
from pilotage.model import POD, decision
from pilotage.model.decision import DECISION
from pilotage.testing import node, pod
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

NODES = [node(name, cpu=cpu) for name, cpu in zip("abcde", (64, 16, 8, 4, 2), strict=True)]
GOOD = {"v": 1, "policy": "3f9a1c2e", "node": "a", "scores": {"Fit": 1}, "runnerUp": None}


def explained(rig, name="web"):
    with Explainer(rig.engine).explaining(rig.pod(name)) as found:
        return found.as_json()


def advise(rig, name="web"):
    rig.engine.prioritize(rig.pod(name), rig.filter(name))


async def test_a_decided_pod_keeps_the_scores_that_explain_gave_before():
    rig = Rig(*NODES, pod("web", cpu=1, annotations={DECISION: json.dumps(GOOD)}))
    before = explained(rig)
    assert "decision" not in before
    await rig.schedule("web")
    assert explained(rig)["decision"] == {
        "policy": rig.engine.policy.id,
        "node": "a",
        "scores": before["nodes"]["a"]["scores"],
        "runnerUp": {"node": "b", "scores": before["nodes"]["b"]["scores"]},
    }


@pytest.mark.parametrize(("taken", "other"), [("a", "b"), ("b", "a"), ("e", "a")])
async def test_an_advised_pod_says_whether_our_best_was_taken(taken, other):
    rig = Rig(*NODES, pod("web", cpu=1), mode="advise")
    scores = explained(rig)["nodes"][taken]["scores"]
    advise(rig)
    await rig.bind("web", taken)
    found = explained(rig)["decision"]
    assert (found["scores"], found["runnerUp"]["node"]) == (scores, other)
    assert found["tookBest"] == (taken == "a")


async def test_what_is_not_known_is_left_out(monkeypatch):
    monkeypatch.setattr(rankings, "MAX_WHOLE", 1)
    pods = pod("old", cpu=1), pod("new", cpu=1), pod("unasked"), pod("one", cpu=32)
    rig = Rig(*NODES, *pods, mode="advise")
    advise(rig, "old")
    advise(rig, "new")
    rig.filter("one")
    for name, node_name, took_best in (
        ("old", "e", False),
        ("unasked", "b", None),
        ("one", "a", True),
    ):
        await rig.bind(name, node_name)
        found = explained(rig, name)["decision"]
        assert (found["scores"], found.get("tookBest")) == ({}, took_best)


async def test_a_policy_key_turns_it_off():
    rig = Rig(*NODES, pod("web"), annotateDecisions=False)
    await rig.schedule("web")
    assert (rig.pod("web").decision, rig.pod("web").annotations) == ("", {})


def test_it_stays_under_a_kilobyte_and_keeps_the_totals_and_what_decided():
    scores = {f"Plügin{i:040}": 10 for i in range(40)}
    place = {"node": "n" * 253, "scores": scores | {"Decider": 1}}
    other = {"node": "m" * 253, "scores": scores | {"Decider": 0}}
    text = decision.written({"policy": "3f9a1c2e", **place, "runnerUp": other, "tookBest": True})
    found = decision.read(text, place["node"])
    assert len(text.encode()) < 1000
    assert [sum(each["scores"].values()) for each in (found, found["runnerUp"])] == [401, 400]
    assert found["scores"]["Decider"] == 1


@pytest.mark.parametrize(
    "forged",
    [
        *("{", "[]", "7", "[" * 900, "x" * 200_000),
        *({"v": 2}, {"node": "b"}, {"policy": 1}, {"tookBest": "yes"}, {"runnerUp": []}),
        *({"scores": []}, {"scores": {"Fit": "1"}}, {"scores": {"Fit": 1e308}}),
    ],
    ids=lambda forged: str(forged)[:30],
)
def test_one_that_a_tenant_broke_is_ignored(forged):
    text = forged if isinstance(forged, str) else json.dumps(GOOD | forged)
    found = explained(Rig(*NODES, pod("web", node="a", annotations={DECISION: text})))
    assert "decision" not in found
    assert any("pilotage/decision is ignored" in note for note in found["notes"])


def test_plugins_never_see_it_and_replicas_stay_alike():
    one, two = (POD.parse(pod(name, annotations={"a": "b", DECISION: name})) for name in "xy")
    assert one.annotations is two.annotations
    assert one.annotations == {"a": "b"}


def test_a_plugin_counts_once_an_attempt_in_which_it_rejected_a_node():
    rig = Rig(*NODES, node("t", cpu=64, taints=["x"]), pod("web", cpu=10), pod("small"))
    rig.filter("web")
    history = rig.engine.history
    assert history.recent[-1].rejected_by == {"TaintToleration": 1, "NodeResourcesFit": 3}
    rig.filter("small")
    assert history.rejections == {"TaintToleration": 2, "NodeResourcesFit": 1}
