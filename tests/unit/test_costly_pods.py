"""A pod's size and texts are its own burden, whether it waits or runs."""

import random

import orjson
import pytest

from pilotage.engine.errors import AttemptError
from pilotage.framework import Fix, Plugin, Reject, Rejection
from pilotage.model import HOSTNAME, ZONE
from pilotage.model.affinity import PREFERRED, REQUIRED
from pilotage.model.limits import LIMITS, MAX_LABELS, MAX_VOLUMES
from pilotage.testing import cluster, node, pod
from tests.support.binaries import ROOT
from tests.support.objects import GANG, SIZE, manifest, member
from tests.support.rig import Rig
from tests.support.work import allocated, calls

NODES = [node(f"n{i}", zone=f"z{i % 2}") for i in range(4)]
LONG = "x" * 250_000


def requirement(key, operator="DoesNotExist", *values):
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}


def term(*requirements, key=HOSTNAME, **more):
    selector = {"matchExpressions": list(requirements)}
    return {"topologyKey": key, "labelSelector": selector, "namespaceSelector": {}, **more}


def avoiding(terms):
    wishes = [{"weight": 1, "podAffinityTerm": each} for each in terms]
    return {"affinity": {"podAntiAffinity": {PREFERRED: wishes}}}


def repelling(terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def node_terms(terms):
    listed = [{"matchExpressions": each} for each in terms]
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}}


def spread(i):
    return {"maxSkew": 1, "topologyKey": f"k{i}", "whenUnsatisfiable": "ScheduleAnyway"}


SIZED = {
    "pod affinity and anti-affinity terms": lambda n: avoiding(term(key=f"k{i}") for i in n),
    "topology spread constraints": lambda n: {"topologySpreadConstraints": list(map(spread, n))},
    "node affinity terms": lambda n: node_terms([requirement(f"k{i}")] for i in n),
    "requirements in its selectors": lambda n: node_terms([[requirement(f"k{i}") for i in n]]),
    "values and namespaces in its selectors": lambda n: node_terms(
        [[requirement("k", "NotIn", *map(str, n))]]
    ),
    # The first tolerates all, so that admission adds none.
    "tolerations": lambda n: {"tolerations": [{"key": "k" * i, "operator": "Exists"} for i in n]},
    "containers": lambda n: {"containers": [{"name": f"c{i}"} for i in n]},
    "kinds of resource": lambda n: {"resources": {f"example.com/r{i}": 1 for i in n}},
    "host ports": lambda n: {
        "containers": [{"name": "c", "ports": [{"hostPort": i + 1} for i in n]}]
    },
    "labels": lambda n: {"labels": {f"k{i}": "v" for i in n}},
    "volume claims and disks": lambda n: {
        "volumes": [{"name": f"v{i}", "iscsi": {"iqn": f"d{i}"}} for i in n]
    },
}
ALL_LIMITS = {**LIMITS, "labels": MAX_LABELS, "volume claims and disks": MAX_VOLUMES}


@pytest.mark.parametrize(("what", "most"), ALL_LIMITS.items())
def test_past_a_limit_that_pod_alone_gets_an_error(what, most):
    at, past = (SIZED[what](range(size)) for size in (most, most + 1))
    rig = Rig(*NODES, pod("at", **at), pod("past", **past), pod("other"))
    rig.filter("at")
    with pytest.raises(AttemptError) as error:
        rig.filter("past")
    assert str(error.value) == (
        f"pod default/past has {most + 1:,} {what}, and Pilotage's limit is {most:,}"
    )
    assert rig.filter("other")
    assert f"{most:,} {what}" in (ROOT / "docs" / "server.md").read_text()


@pytest.mark.parametrize(("what", "most"), ALL_LIMITS.items())
def test_up_to_the_limit_the_cost_is_in_step_with_the_size(what, most):
    def cost(size):
        rig = Rig(*NODES, pod("p", **SIZED[what](range(size))))
        return calls(lambda: rig.filter("p"))

    assert cost(min(most, 400)) < 5 * cost(min(most, 400) // 4)


@pytest.mark.parametrize("size", [2, 3])
def test_a_gang_starts_without_a_member_past_a_limit_if_it_can(size):
    large = member("large", size, **SIZED["containers"](range(300)))
    rig = Rig(*NODES, large, member("a", size), member("b", size))
    if size == 2:
        assert rig.filter("a")
        assert set(rig.claims) == {"a", "b"}
    else:
        with pytest.raises(AttemptError, match="pod default/large has 300 containers"):
            rig.filter("a")


RUNNING = {
    **SIZED,
    "terms that select everything": lambda n: avoiding(term(requirement(f"k{i}")) for i in n),
    "terms that nearly match": lambda n: repelling(
        term(requirement("app", "In", "web"), requirement(f"k{i}", "Exists")) for i in n
    ),
    "terms by distinct keys": lambda n: repelling(term(key=f"k{i}") for i in n),
    "terms for other namespaces": lambda n: repelling(
        term(namespaceSelector={"matchLabels": {"team": str(i)}}) for i in n
    ),
}


def bystander_cost(running):
    """That of a replica after the first, although it has a label of its own."""
    replicas = (pod(name, labels={"app": "web", "pod": name}) for name in "ab")
    rig = Rig(*NODES, *running, *replicas)
    assert rig.filter("a")
    return calls(lambda: rig.filter("b"))


@pytest.mark.parametrize("what", RUNNING)
@pytest.mark.parametrize(("pods", "each"), [(2, 600), (100, 5)])
def test_running_pods_cost_a_bystander_next_to_nothing(what, pods, each):
    large = (
        pod(
            f"p{i}",
            namespace="other",
            node=f"n{i % 2}",
            **RUNNING[what](range(i * each, (i + 1) * each)),
        )
        for i in range(pods)
    )
    assert bystander_cost(large) < 1.5 * bystander_cost([])


@pytest.mark.parametrize(("address", "kept"), [("", 3), ("10.0.0.0", 3), ("10.9.9.9", 4)])
def test_a_port_on_many_addresses_costs_others_no_more_than_on_one(address, kept):
    def listening(name, addresses, **more):
        ports = [{"containerPort": 80, "hostPort": 80, "hostIP": each} for each in addresses]
        return pod(name, containers=[{"name": "main", "ports": ports}], **more)

    def cost(count):
        running = listening("p", (f"10.0.{i // 250}.{i % 250}" for i in range(count)), node="n0")
        rig = Rig(*NODES, running, *(listening(name, [address]) for name in "ab"), mode="advise")
        assert len(rig.filter("a")) == kept
        return calls(lambda: rig.filter("b"))

    assert cost(2000) < 1.1 * cost(1)


def test_a_victim_costs_in_step_with_its_resources_that_no_node_offers():
    def cost(count):
        asked = {"cpu": "1", **{f"example.com/r{i}": "1" for i in range(count)}}
        main = {"name": "main", "resources": {"requests": asked}}
        others = (pod(f"other-{i}", node="b") for i in range(count // 10))
        victim, urgent = pod("victim", node="a", containers=[main]), pod("p", cpu=1, priority=9)
        rig = Rig(node("a", cpu=1), node("b"), victim, urgent, *others)
        work = calls(lambda: rig.preempt("p", a=["victim"]))
        assert list(rig.answer) == ["a"]
        return work

    assert cost(1000) < 6 * cost(200)


def test_a_pending_pods_selectors_cost_a_bystander_nothing():
    def cost(count):
        terms = [term(requirement(f"k{i}")) for i in range(count)]
        rig = Rig(*NODES, pod("p", cpu=99, **repelling(terms)), pod("new", labels={"app": "new"}))
        assert rig.filter("p") == []
        return calls(lambda: rig.filter("new"))

    assert cost(100) < 1.1 * cost(1)


def test_keys_that_no_node_has_take_no_index():
    rig = Rig(
        *NODES, pod("first"), pod("p", **node_terms([requirement(f"k{i}")] for i in range(200)))
    )
    rig.filter("first")
    before = rig.cluster.index_count()
    assert rig.filter("p")
    assert rig.cluster.index_count() <= before + 1


def test_a_key_counts_from_when_a_node_has_it():
    terms = [term(requirement(f"k{i}"), key="rack") for i in range(20)]
    world = cluster(node("a"), node("b"), pod("there", node="a", **repelling(terms)))
    assert world.fits(pod("p")) == ["a", "b"]
    world.add(node("a", labels={"rack": "1"}))
    assert world.fits(pod("p")) == ["b"]
    world.add(node("a"))
    assert world.fits(pod("p")) == ["a", "b"]


def random_term(dice):
    def some(keys):
        operator = dice.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = dice.sample("123", dice.randint(1, 2)) if "In" in operator else ()
        return requirement(dice.choice(keys), operator, *values)

    scope = dice.choice(
        [{}, {"namespaceSelector": {"matchExpressions": [some("t")]}}]
        + [{"namespaceSelector": None, "namespaces": dice.sample("xyz", n)} for n in (1, 2)]
    )
    selector = (some("abc") for _ in range(dice.randint(1, 3)))
    return term(*selector, key=dice.choice([HOSTNAME, ZONE, "none"]), **scope)


@pytest.mark.parametrize("seed", range(5))
def test_shared_answers_are_those_of_going_through_every_term(seed):
    dice = random.Random(seed)
    world = cluster(*NODES)
    plugin = world.plugin("InterPodAffinity")
    view = plugin.cluster

    def labels(keys):
        return {key: dice.choice("1234") for key in keys if dice.random() < 0.7}

    def worth(labelled, namespace, there):
        return sum(
            weight
            for other in view.pods.values()
            for each, weight in other.spec.pod_affinity.preferred
            if (key := each.topology_key) in there.labels
            and there.labels[key] == view.nodes[other.node_name].labels[key]
            and each.selector.matches(labelled)
            and (
                namespace in each.namespaces
                or each.namespace_selector.matches(view.namespace_labels(namespace))
            )
        )

    for _ in range(60):
        terms = [random_term(dice) for _ in range(dice.choice([1, 3, 12, 80]))]
        changed = pod(f"p{dice.randrange(25)}", node=f"n{dice.randrange(4)}", **avoiding(terms))
        world.add(changed, manifest("v1", "Namespace", dice.choice("xyz"), labels=labels("t")))
        for _ in range(3):
            marks, namespace = labels("abcd"), dice.choice("xyz")
            totals = {name: worth(marks, namespace, each) for name, each in view.nodes.items()}
            low, span = min(totals.values()), max(totals.values()) - min(totals.values())
            expected = {
                name: 2 * int(100 * ((n - low) / (span or 1))) for name, n in totals.items()
            }
            asked = pod("q", namespace=namespace, labels=marks)
            assert world.scores(asked, "InterPodAffinity") == expected


def test_explaining_a_large_pod_costs_in_step_with_its_size():
    def cost(size):
        world, asked = cluster(*NODES), pod("p", nodeSelector={f"k{i}": "v" for i in range(size)})
        return allocated(lambda: world.explain(asked))

    assert cost(400) < 5 * cost(100)


class Wordy(Plugin):
    """It repeats a tenant's text wherever the pod's name says."""

    def pre_filter(self, pod):
        if pod.name == "raises":
            raise ValueError(LONG)
        return Reject(LONG, detail=LONG) if pod.name == "rejects" else None

    def filter_nodes(self, pod, nodes):
        for number in range({"filters": 1, "repeats": 100}.get(pod.name, 0)):
            yield Rejection(nodes.rows >= 0, f"{number}{LONG}", detail=lambda _: LONG)

    def reserve(self, pod, node_name):
        return Reject(LONG) if pod.name == "reserves" else None

    def fixes(self, asked, nodes):
        yield Fix(LONG, pod=self.cluster.pods["default/plain"])

    def notes(self, pod):
        return [LONG]


WORDY = [
    *(pod(name) for name in ("raises", "rejects", "filters", "repeats", "reserves")),
    pod("gang-name", annotations={"scheduling.k8s.io/group-name": LONG}),
    pod(
        "gang-topology", labels={GANG: "g", SIZE: "1"}, annotations={"pilotage/gang-topology": LONG}
    ),
]


@pytest.mark.parametrize("made", WORDY, ids=lambda each: each["metadata"]["name"])
def test_no_text_blows_up_a_reply_or_the_history(made):
    rig = Rig(*NODES, made, enabled=["Wordy"], plugins=[Wordy])
    try:
        assert rig.filter(made["metadata"]["name"]) == []
        texts = rig.reasons
    except AttemptError as error:
        texts = {str(error)}
    assert 0 < max(map(len, texts)) < 600
    assert len(repr(rig.engine.history.recent)) < 2000


@pytest.mark.parametrize("made", [WORDY[1], WORDY[2], *WORDY[-2:]], ids=range(4))
def test_nor_an_explanation(made):
    explained = cluster(*NODES, pod("plain"), made, plugins=[Wordy]).explain(made)
    assert len(orjson.dumps(explained)) < 4000 * (len(NODES) + 1)


def test_gangs_with_long_names_stay_apart():
    def member(name, middle):
        prefix = "gang.scheduling.koordinator.sh"
        return pod(
            name,
            annotations={f"{prefix}/name": LONG + middle + LONG, f"{prefix}/min-available": "2"},
        )

    world = cluster(*NODES)
    assert world.schedule(member("a", "1"), member("b", "2")) == [None, None]
    assert world.schedule(member("c", "1")) != [None]
