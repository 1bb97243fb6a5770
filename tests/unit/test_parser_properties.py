"""Whatever a parser is fed, it gives a value or a clear refusal, and never another exception."""

import asyncio
import copy
import json
import math
from contextlib import suppress
from fractions import Fraction

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.cli.source import Source
from pilotage.files.yaml_text import dump_yaml, load_yaml
from pilotage.framework.policy import parse_policy
from pilotage.framework.scheduler_config import scheduler_config
from pilotage.model import NODE, POD, BadInput
from pilotage.model.quantity import thousandths
from pilotage.server.app import create_app
from pilotage.server.service import Service
from pilotage.testing import cluster, node, pod
from tests.support.binaries import ROOT
from tests.support.objects import GANG, SIZE

TEXT = st.text(max_size=12) | st.sampled_from(
    ["", "*", "-1", "0", "1e999", "nan", "inf", "9" * 5000, "²", "٣", "1.5", "5s", "[]", "{", "In"]
)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.just(2**63)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key != "managedFields":
                yield from places(item, (*path, key))


def spoilt(document):
    """The document with any value in the place of one of its own."""

    def replace(path, value):
        holder = root = copy.deepcopy(document)
        for step in path[:-1]:
            holder = holder[step]
        holder[path[-1]] = value
        return root

    return st.builds(replace, st.sampled_from(list(places(document))[1:]), JSON)


FACTORS = (
    {suffix: Fraction(1000) ** (i - 3) for i, suffix in enumerate([*"num", "", *"kMGTPE"])}
    | {f"{letter}i": 1024 ** (i + 1) for i, letter in enumerate("KMGTPE")}
    | {"e3": 1000, "E-4": Fraction(1, 10_000), "e+2": 100}
)


@given(st.integers(0, 10**12), st.text("0123456789", max_size=9), st.sampled_from(list(FACTORS)))
def test_a_quantity_is_exact_and_rounds_up(whole, fraction, suffix):
    exact = Fraction(f"{whole}.{fraction}0") * FACTORS[suffix]
    assert thousandths(f"{whole}.{fraction}{suffix}") == math.ceil(exact * 1000)


@given(JSON | st.text("0123456789.+-eEKMGimn ", max_size=70))
def test_anything_is_a_quantity_or_is_refused(value):
    with suppress(BadInput):
        assert isinstance(thousandths(value), int)


KEYS, VALUES = st.sampled_from("abc"), st.sampled_from(["1", "2", "10", "x"])
REQUIREMENT = st.one_of(
    st.tuples(KEYS, st.sampled_from(["In", "NotIn"]), st.lists(VALUES, min_size=1, max_size=3)),
    st.tuples(KEYS, st.sampled_from(["Exists", "DoesNotExist"]), st.just([])),
    st.tuples(KEYS, st.sampled_from(["Gt", "Lt"]), st.sampled_from([["1"], ["5"]])),
)


def holds(labels, key, operator, values):
    value = labels.get(key)
    if operator in ("Gt", "Lt"):
        sign = 1 if operator == "Gt" else -1
        return (value or "").isdigit() and sign * (int(value) - int(values[0])) > 0
    found = value in values if values else key in labels
    return found == (operator in ("In", "Exists"))


def node_affinity(requirements):
    keys = "key", "operator", "values"
    terms = [{"matchExpressions": [dict(zip(keys, each, strict=True)) for each in requirements]}]
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}


@settings(max_examples=60)
@given(st.dictionaries(KEYS, VALUES), st.lists(REQUIREMENT, min_size=1, max_size=2))
def test_a_node_selector_means_what_kubernetes_documents(labels, requirements):
    picky = pod("web", affinity={"nodeAffinity": node_affinity(requirements)})
    expected = all(holds(labels, *each) for each in requirements)
    assert cluster(node("a", labels=labels)).fits(picky) == ["a"] * expected


SELECTOR = {
    "matchLabels": {"app": "web"},
    "matchExpressions": [{"key": "tier", "operator": "In", "values": ["a"]}],
}
TERM = {"topologyKey": "zone", "labelSelector": SELECTOR, "namespaceSelector": SELECTOR}
SPREAD = {"maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule"}
RICH_POD = pod(
    "web",
    cpu=1,
    gpu=1,
    labels={"app": "web"},
    priority=1,
    tolerations=[{"key": "a", "operator": "Exists", "effect": "NoSchedule"}],
    topologySpreadConstraints=[SPREAD | {"topologyKey": "zone", "labelSelector": SELECTOR}],
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    affinity={
        "nodeAffinity": node_affinity([("a", "Gt", ["1"])]),
        "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": TERM}
            ]
        },
    },
)


@settings(max_examples=300)
@given(spoilt(RICH_POD), spoilt(node("a", gpu=1, taints=["a=b:NoSchedule"])))
def test_a_spoilt_object_is_read_or_refused_by_name(raw_pod, raw_node):
    for kind, raw in ((POD, raw_pod), (NODE, raw_node)):
        try:
            kind.parse(raw)
        except BadInput as error:
            assert str(error).startswith(f"{kind.name} ")  # noqa: PT017


POLICY = {
    "mode": "decide",
    "takeOver": ["PodTopologySpread"],
    "leaderElection": {"leaderElect": True},
    "extenders": [{"urlPrefix": "http://other.invalid", "bindVerb": "", "filterVerb": "filter"}],
    "profiles": [
        {
            "schedulerName": "a",
            "plugins": {"score": {"enabled": [{"name": "ImageLocality", "weight": 2}]}},
            "pluginConfig": [
                {
                    "name": "NodeResourcesFit",
                    "args": {
                        "ignoredResources": ["a/b"],
                        "scoringStrategy": {
                            "type": "MostAllocated",
                            "resources": [{"name": "cpu", "weight": 1}],
                        },
                    },
                },
                {
                    "name": "NodeAffinity",
                    "args": {"addedAffinity": node_affinity([("a", "Gt", ["1"])])},
                },
            ],
        }
    ],
}


@settings(max_examples=200)
@given(spoilt(POLICY))
def test_a_spoilt_policy_works_or_is_refused(raw):
    with suppress(BadInput):
        policy = parse_policy(raw)
        counted = dict.fromkeys(Source(demo=True).engine(policy).profiles.pipelines, ("c/d",))
        assert dump_yaml(scheduler_config(policy, "http://127.0.0.1:8888", counted))


@settings(max_examples=300)
@given(st.text("ab1:-[]{},&*<!|>?#%'\" \n\t", max_size=30))
def test_any_text_is_yaml_or_is_refused(text):
    with suppress(BadInput):
        assert isinstance(load_yaml(text), list)


@pytest.fixture(scope="module")
def post():
    """Posts to the application, on the demo cluster, with each plugin that reads annotations."""
    enabled = [{"name": name} for name in ("DataLocality", "GPUShare", "PreemptionGuard")]
    policy = parse_policy({"profiles": [{"plugins": {"multiPoint": {"enabled": enabled}}}]})
    source = Source(demo=True)
    with asyncio.Runner() as runner:
        service = Service(runner.run(source.loaded(policy)), None)
        running = service.running()
        runner.run(running.__aenter__())
        transport = httpx.ASGITransport(create_app(service))
        client = httpx.AsyncClient(transport=transport, base_url="http://localhost")

        def post(verb, body):
            reply = runner.run(asyncio.wait_for(client.post(f"/{verb}", content=body), 20))
            assert reply.status_code in (200, 400, 422), reply.text
            hooks = (
                x
                for each in service.engine.profiles.pipelines.values()
                for x in each.all_hooks.values()
            )
            assert not any(hook.failures.keys() - {"deadline"} for hook in hooks), reply.text
            return reply

        post.nodes = list(service.engine.cluster.nodes)
        yield post
        runner.run(running.__aexit__(None, None, None))


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples/payloads").glob("*.json")), ids=lambda x: x.stem
)
def test_a_spoilt_request_is_no_server_error(post, path):
    @settings(max_examples=60)
    @given(spoilt(json.loads(path.read_text())))
    def check(request):
        post(path.stem.split("-")[0], json.dumps(request))

    check()


@settings(max_examples=200)
@given(spoilt(RICH_POD), st.sampled_from(["filter", "prioritize", "explain"]))
def test_a_spoilt_pod_breaks_no_plugin(post, raw, verb):
    post(verb, json.dumps({"Pod": raw, "NodeNames": post.nodes}))


@given(st.binary(max_size=40))
def test_bytes_that_are_no_request_are_refused(post, body):
    assert post("filter", body).status_code in (400, 422)


ANNOTATIONS = (
    *(GANG, SIZE, "pilotage/gang-topology", "pilotage/datasets"),
    *(f"gang.scheduling.koordinator.sh/{key}" for key in ("name", "min-available", "waiting-time")),
    *(f"hami.io/{key}" for key in ("vgpu-devices-allocated", "node-nvidia-register")),
    *(f"nvidia.com/{key}" for key in ("use-gputype", "nouse-gputype", "use-gpuuuid")),
    "hami.io/gpu-scheduler-policy",
)


@settings(max_examples=200)
@given(
    st.dictionaries(
        st.sampled_from(ANNOTATIONS), TEXT | st.text("G1,:;_-", max_size=20) | JSON.map(json.dumps)
    )
)
def test_no_annotation_breaks_a_plugin(post, notes):
    asker = pod(
        "web",
        gpu=1,
        annotations=notes,
        labels={key: notes[key] for key in notes.keys() & {GANG, SIZE}},
    )
    stranger = node("stranger", gpu=1, annotations=notes)
    assert post("filter", json.dumps({"Pod": asker, "Nodes": {"items": [stranger]}})).is_success
