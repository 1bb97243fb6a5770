"""Questions are answered in small steps behind the verbs, and long answers are streamed."""

import asyncio
import json

import pytest
from fastapi import Response

from pilotage.cli import explain_view, terminal
from pilotage.insight.explainer import NODES_A_STEP, Explainer
from pilotage.insight.steps import finish
from pilotage.model import NODE
from pilotage.server import questions
from pilotage.testing import node, pod
from tests.support.objects import gang
from tests.support.rig import Rig
from tests.support.work import calls, filter_runs


@pytest.fixture
def clock(monkeypatch):
    """It moves only by work and by sleep."""
    times, real_sleep = {"now": 1000.0, "worked": 0.0}, asyncio.sleep

    async def sleep(seconds):
        times["now"] += max(seconds, 0)
        await real_sleep(0)

    monkeypatch.setattr(questions, "monotonic", lambda: times["now"])
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return times


@pytest.mark.anyio
@pytest.mark.parametrize(("busy", "share"), [(True, 0.1), (False, 0.5)])
async def test_all_questions_together_get_one_share(clock, busy, share):
    def steps():
        for _ in range(5):
            clock["now"] += 0.01
            clock["worked"] += 0.01
            yield
        return Response()

    asked = questions.Questions(lambda: busy)
    replies = await asyncio.gather(*(asked.answer(steps()) for _ in range(20)))
    assert {each.status_code for each in replies} == {200}
    assert clock["worked"] / (clock["now"] - 1000) == pytest.approx(share, rel=0.02)


@pytest.mark.anyio
async def test_a_question_that_cannot_begin_soon_gets_429(monkeypatch):
    monkeypatch.setattr(questions, "PATIENCE_SECONDS", 0.01)
    asked, begun, enough = questions.Questions(lambda: False), [], asyncio.Event()

    def steps(name):
        begun.append(name)
        while not enough.is_set():
            yield
        return Response()

    first = asyncio.create_task(asked.answer(steps("first")))
    await asyncio.sleep(0)
    refused = await asked.answer(steps("second"))
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "2")
    enough.set()
    assert (await first).status_code == (await asked.answer(steps("third"))).status_code == 200
    assert begun == ["first", "third"]


def full(count):
    nodes = [node(f"n{i}") for i in range(count)]
    return [*nodes, *(pod(f"low-{i}", cpu=2, node=f"n{i // 4}") for i in range(4 * count))]


def test_no_step_grows_with_the_cluster():
    def largest(count):
        rig = Rig(*full(count), *gang("job", 4, cpu=8, priority=10))
        steps, sizes, answers = (
            Explainer(rig.engine, brief=True).json_in_steps(rig.pod("job-0")),
            [],
            [],
        )

        def step():
            try:
                next(steps)
            except StopIteration as stop:
                answers.append(stop.value)

        while not answers:
            sizes.append(calls(step))
        assert len(answers[0]["nodes"]) == count
        assert answers[0]["notes"][0].startswith("it would fit by preempting")
        return max(sizes)

    assert largest(10 * NODES_A_STEP) < 1.3 * largest(NODES_A_STEP)


def test_a_search_runs_no_filter_on_nodes_that_cannot_free_enough():
    def runs(count):
        kept = (pod(f"high-{i}", memory="20Gi", node=f"n{i}", priority=99) for i in range(1, count))
        rig = Rig(*full(count), *kept, pod("p", cpu=1, memory="20Gi", priority=10))
        [victim] = rig.engine.what_if.preemption(rig.pod("p")).victims
        assert victim.node_name == "n0"
        return filter_runs(rig)

    assert runs(200) == runs(2)


@pytest.mark.parametrize("asked", [{"cpu": 1}, {"cpu": 9}, {"cpu": 8, "priority": 10}])
def test_steps_give_the_same_answer_and_leave_the_ties_alone(asked):
    rig = Rig(*full(2), *(node(f"m{i}", cpu=1 + i % 3) for i in range(60)), pod("p", **asked))
    explainer = Explainer(rig.engine)
    stepped = finish(explainer.json_in_steps(rig.pod("p")))
    with explainer.explaining(rig.pod("p")) as explanation:
        assert stepped == explanation.as_json()


@pytest.mark.parametrize("cpu", [0, 4])
def test_nodes_may_come_and_go_between_steps(cpu):
    rig = Rig(*full(60), pod("p", cpu=cpu, priority=10))

    def disturbed(steps):
        for number in range(60):
            try:
                next(steps)
            except StopIteration as stop:
                return stop.value
            for i in range(4):
                rig.delete(f"low-{4 * (59 - number) + i}")
            rig.cluster.delete(NODE, f"n{59 - number}")
            rig.add(*[node(f"new-{number}", cpu=1)] * (number % 2))
        raise AssertionError

    answer = disturbed(Explainer(rig.engine).json_in_steps(rig.pod("p")))
    assert "n0" in answer["nodes"]
    assert "n59" not in answer["nodes"]
    assert "could not say" not in json.dumps(answer)


@pytest.mark.parametrize("items", [[], [{}], [{"a": [1, {"b": "x\ny"}]}, {"c": []}, None]])
def test_a_streamed_list_is_the_same_text(capfdbinary, items):
    terminal.print_json(items)
    whole = capfdbinary.readouterr().out
    terminal.print_json_list(iter(items))
    assert capfdbinary.readouterr().out == whole


def test_explain_writes_each_pod_before_it_judges_the_next(simulate, monkeypatch):
    written, explaining = [], Explainer.explaining

    def noting(self, each):
        written.append(terminal.sys.stdout.buffer.tell())
        return explaining(self, each)

    monkeypatch.setattr(Explainer, "explaining", noting)
    assert len(simulate([node("a"), *map(pod, "pqr")], command="explain")) == 3
    assert written[0] < written[1] < written[2]


def test_plain_explain_works_out_few_details(simulate, monkeypatch):
    asked = []
    monkeypatch.setattr(explain_view, "detail_of", lambda _, each: asked.append(each) or each.name)
    text = simulate([*full(200), pod("p", cpu=1)], command="explain", text=True)
    assert "200 nodes: Insufficient cpu" in text
    assert "and 196 more" in text
    assert len(asked) == explain_view.NODES_DETAILED
