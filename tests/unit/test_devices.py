"""DynamicResources' verdicts. The differential test compares them with kube-scheduler's."""

import itertools
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.cluster.devices import selectors
from pilotage.cluster.devices.solver import Want, solve
from pilotage.model import BadInput
from pilotage.model.devices import RESOURCE_SLICE
from pilotage.model.resource_claims import CLAIM_TEMPLATE, RESOURCE_CLAIM
from pilotage.offline.redaction import redacted
from pilotage.testing import cluster, node, pod
from tests.support.devices import (
    GPU,
    NVIDIA,
    OF_GPU,
    allocated,
    ask,
    claim,
    device,
    device_class,
    gpu_node,
    gpus,
    holder,
    naming,
    resource_slice,
    template,
    using,
)
from tests.support.objects import gang, manifest
from tests.support.rig import Rig

CANNOT = ["cannot allocate all claims"]
MEMORY = f'device.capacity["{NVIDIA}"].memory'
SAME_ROOT = [{"matchAttribute": f"{NVIDIA}/root"}]
JOB = pod("job", **using("t"))


def fleet(*more, **options):
    """`small` has 2 GPUs of 16Gi. `large` has 4 of 80Gi, in pairs, of which `gpu-0` is taken."""
    pairs = [*gpus(2, memory="80Gi", root="a"), *gpus(2, 2, memory="80Gi", root="b")]
    return cluster(
        *(device_class(), node("plain"), *gpu_node("small", 2, memory="16Gi"), node("large")),
        *(resource_slice("large", pairs), *holder("old", "large", [0]), *more),
        **options,
    )


def notes(world, asked=JOB):
    return " ".join(world.explain(asked)["notes"])


@pytest.mark.parametrize(
    ("asks", "constraints", "fits"),
    [
        ([ask(2)], [], ["large", "small"]),
        ([ask(3)], [], ["large"]),
        ([ask(2), ask(2)], [], []),
        ([ask("All")], [], ["small"]),
        ([ask(4, adminAccess=True)], [], ["large"]),
        ([ask(1, f'{MEMORY}.isGreaterThan(quantity("40Gi"))')], [], ["large"]),
        ([[ask(4), ask(3)]], [], ["large"]),
        ([ask(2)], SAME_ROOT, ["large"]),
        ([ask(3)], SAME_ROOT, []),
        # The first request must leave the one device that the second can use.
        ([ask(2), ask(1, f"{OF_GPU}.?root.orValue('') == 'a'")], [], ["large"]),
        ([], [], ["large", "plain", "small"]),
    ],
)
def test_a_claim_fits_where_its_devices_are_free(asks, constraints, fits):
    world = fleet(template("t", *asks, constraints=constraints))
    assert world.fits(JOB) == fits
    assert notes(world) == ""


@pytest.mark.parametrize(("minor", "scores"), [(34, (0, 0)), (35, (200, 150))])
def test_earlier_alternatives_score_higher_from_1_35(minor, scores):
    version = manifest("pilotage/v2", "KubernetesVersion", "cluster", version=f"v1.{minor}")
    world = fleet(version, template("t", [ask(3), ask(8), ask(1)]))
    found = world.scores(JOB, "DynamicResources")
    assert (found["large"], found["small"]) == scores


def test_an_explanation_says_what_is_free_and_who_has_the_rest():
    (reason,) = fleet(template("t", ask(4))).explain(JOB)["nodes"]["large"]["reasons"]
    assert reason["detail"] == (
        f"r0 needs 4 of class {NVIDIA}: 4 match, 3 of them free; held by default/old"
    )


@pytest.mark.parametrize(
    ("objects", "spec", "text"),
    [
        ([], naming("c"), 'resourceclaim.resource.k8s.io "c" not found'),
        ([], using("t"), 'resourceclaimtemplate.resource.k8s.io "t" not found'),
        ([claim("c", ask(of="x"))], naming("c"), "request r0: device class x does not exist"),
        ([allocated("c", "small", [0], map(str, range(256)))], naming("c"), "resourceclaim in use"),
    ],
)
def test_what_is_missing_is_named(objects, spec, text):
    assert fleet(*objects).reasons(pod("job", **spec))["small"] == [text]


def test_an_allocated_claim_holds_its_pods_to_its_node():
    world = fleet()
    assert world.fits(pod("friend", **naming("old"))) == ["large"]


def test_a_running_pod_is_explained_as_if_it_had_no_devices_yet():
    assert fleet().fits(pod("old", node="large", **naming("old"))) == ["large", "small"]


def test_only_a_pools_newest_generation_counts():
    world = fleet(template("t", ask(2)))
    world.add(newer := resource_slice("small", gpus(1), name="newer", generation=2))
    assert world.fits(JOB) == ["large"]
    world.delete(newer)
    assert world.fits(JOB) == ["large", "small"]


def test_devices_that_serve_several_nodes_are_taken_for_all():
    links = resource_slice("fabric", gpus(1), driver="fabric", allNodes=True)
    world = fleet(links, device_class("link", 'device.driver == "fabric"'))
    world.add(template("t", ask(of="link")))
    assert world.fits(JOB) == ["large", "plain", "small"]
    assert [bool(each) for each in world.schedule(JOB, pod("late", **using("t")))] == [True, False]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("consumesCounters", [{"counterSet": "gpu-0"}]),
        ("allowMultipleAllocations", True),
        ("taints", [{"key": "broken", "effect": "NoSchedule"}]),
        ("bindingConditions", ["attached"]),
    ],
)
def test_what_is_not_modelled_rejects_no_node_and_is_said(field, value):
    odd = resource_slice("plain", [device("gpu-0", type="gpu", more={field: value})])
    world = fleet(odd, template("t", ask(1)))
    assert "plain" in world.fits(JOB)
    assert f"devices of {NVIDIA} have {field}" in notes(world)


def test_all_in_a_later_alternative_is_unknown():
    world = fleet(template("t", [ask(8), ask("All")]))
    assert world.fits(JOB) == ["large", "small"]
    assert "All in a later alternative" in notes(world)


def test_a_device_for_several_claims_is_never_full():
    shareable = [device("gpu-0", type="gpu", more={"allowMultipleAllocations": True})]
    world = cluster(device_class(), node("a"), resource_slice("a", shareable))
    world.add(template("t", ask(1)), *holder("old", "a", [0]))
    assert world.schedule(JOB) == ["a"]


LOOP = str(list(range(90)))


@pytest.mark.parametrize(
    ("expression", "rejects", "message"),
    [
        ("device.driver ==", True, "does not compile: Syntax error"),
        (f"{OF_GPU}.colour == 'red'", True, 'fails: Key not found in map : "colour"'),
        ("url(device.driver).getHost() == ''", False, "does not compile: undeclared reference"),
        (f"{OF_GPU}.type", False, "it gives no boolean"),
        (f"{LOOP}.all(a, {LOOP}.all(b, {LOOP}.all(c, true)))", False, "budget exceeded"),
        ("true || " * 2000 + "true", True, "is longer than 10240 characters"),
    ],
    ids=["syntax", "missing attribute", "unknown function", "no boolean", "endless", "huge"],
)
def test_a_bad_selector_affects_only_its_own_claim(expression, rejects, message):
    world = fleet(template("t", ask(1, expression)), template("good", ask(1)))
    assert world.fits(JOB) == ([] if rejects else ["large", "small"])
    assert message in notes(world)
    assert world.fits(pod("other", **using("good"))) == ["large", "small"]


def test_a_selector_whose_time_is_up_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(selectors, "BUDGET_SECONDS", -1)
    world = fleet(template("t", ask(1, "device.driver == 'slow'")))
    assert world.fits(JOB) == ["large", "small"]
    assert "takes over" in notes(world)


@pytest.mark.parametrize(
    ("expression", "runs", "chosen"),
    [
        (f"{OF_GPU}.model == 'm1'", 2, 4),
        (f"cel.bind(g, {OF_GPU}, g.model in ['m1', 'm7'])", 2, 4),
        (f"{OF_GPU}.uuid == 'u3'", 8, 1),
        (f"{OF_GPU}['uu' + 'id'] == 'u3'", 8, 1),
        (f"{OF_GPU}.exists(k, {OF_GPU}[k] == 'u3')", 8, 1),
    ],
)
def test_a_selector_runs_once_for_devices_that_it_cannot_tell_apart(expression, runs, chosen):
    listed = [device(f"gpu-{i}", uuid=f"u{i}", model=f"m{i % 2}") for i in range(8)]
    selector = selectors.DeviceSelector(expression)
    answers = selector.answers(NVIDIA, RESOURCE_SLICE.parse(resource_slice("a", listed)).devices)
    assert (len(selector._answers), answers.count(True)) == (runs, chosen)


def test_without_the_cel_library_selectors_are_unknown(monkeypatch):
    monkeypatch.setitem(sys.modules, "pilotage.cluster.devices.cel_library", None)
    selectors.device_selector.cache_clear()
    try:
        world = fleet(template("t", ask(3, "false")))
        assert world.fits(JOB) == ["large"]
        assert "cel-expr-python" in notes(world)
    finally:
        selectors.device_selector.cache_clear()


def test_the_cel_library_is_not_loaded_until_a_selector_is_met():
    script = (
        "import sys; from pilotage.testing import *; import pilotage.cli.main\n"
        "assert cluster(node('a', gpu=1)).schedule(pod('p', gpu=1)) == ['a']\n"
        "assert 'cel_expr_python' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_cluster_that_shows_no_devices_is_not_judged():
    world = cluster(node("a"))
    assert world.fits(JOB) == ["a"]
    assert "Pilotage does not judge" in notes(world)


@pytest.mark.parametrize("plugins", [[], ["GPUShare"]])
def test_a_class_serves_an_extended_resource_where_no_device_plugin_does(plugins):
    world = fleet(node("plugin", gpu=3), plugins=plugins)
    assert world.fits(pod("job", gpu=3)) == ["plugin"]
    world.add(device_class(extendedResourceName=GPU))
    assert world.fits(pod("job", gpu=3)) == ["large", "plugin"]
    placed = world.schedule(*(pod(f"job-{i}", gpu=2) for i in range(4)))
    assert sorted(map(str, placed)) == ["None", "large", "plugin", "small"]


def test_a_claim_beside_a_device_plugins_resource_is_unknown():
    cards = resource_slice("plugin", gpus(1), driver="nic")
    classes = device_class(extendedResourceName=GPU), device_class("nic", 'device.driver == "nic"')
    world = cluster(node("plugin", gpu=1), cards, *classes, template("t", ask(of="nic")))
    assert world.fits(both := pod("job", gpu=1, **using("t"))) == ["plugin"]
    assert "device plugin as well" in notes(world, both)


def test_a_class_always_serves_the_resource_of_its_own_name():
    asked = pod("job", resources={f"deviceclass.resource.kubernetes.io/{NVIDIA}": 3})
    assert fleet().reasons(asked) == {"plain": CANNOT, "small": CANNOT}


def test_a_device_plugins_gpus_do_not_serve_a_claim():
    assert fleet(node("plugin", gpu=8), template("t", ask(4))).fits(JOB) == []


def test_a_snapshot_keeps_no_drivers_configuration():
    raw = allocated("c", "a", [0], ["p"])
    opaque = [{"opaque": {"driver": NVIDIA, "parameters": {"key": "hunter2"}}}]
    raw["spec"]["devices"]["config"] = raw["status"]["allocation"]["devices"]["config"] = opaque
    saved = redacted(RESOURCE_CLAIM, raw)
    assert "hunter2" not in str(saved)
    assert RESOURCE_CLAIM.parse(saved) == RESOURCE_CLAIM.parse(raw)


@pytest.mark.parametrize(
    ("asks", "message"),
    [
        ([ask(-1)], r"requests\[0\].exactly.count: -1 is negative"),
        ([ask(allocationMode="all")], "Did you mean 'All'"),
        ([{}], "deviceClassName: is missing"),
        ([ask()] * 33, "more than the 32 entries"),
    ],
)
def test_a_claim_that_cannot_be_read_names_the_field(asks, message):
    with pytest.raises(BadInput, match=message):
        RESOURCE_CLAIM.parse(claim("c", *asks))


def test_a_claims_spec_in_a_template_is_refused_and_so_is_the_reverse():
    plain, nested = claim("c", ask()), template("t", ask())
    with pytest.raises(BadInput, match=r"spec\.devices: .* a template has spec\.spec\.devices"):
        CLAIM_TEMPLATE.parse(nested | {"spec": plain["spec"]})
    with pytest.raises(BadInput, match=r"spec\.spec: .* a claim has spec\.devices"):
        RESOURCE_CLAIM.parse(plain | {"spec": nested["spec"]})


WANTS = st.builds(
    Want, st.integers(0, 63), st.integers(1, 2), st.sampled_from([(), (0,)]), st.just(True)
)
GROUPS = (0b000111, 0b011000)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.lists(WANTS, min_size=1, max_size=2).map(tuple), max_size=3).map(tuple))
def test_the_solver_finds_a_way_whenever_trying_all_would(requests):
    def ways(want):
        bits = [1 << i for i in range(6) if want.among >> i & 1]
        return [(want, sum(each)) for each in itertools.combinations(bits, want.amount)]

    def valid(choice):
        tied = sum(devices for want, devices in choice if want.ties)
        distinct = sum(d for _, d in choice).bit_count() == sum(w.amount for w, _ in choice)
        return distinct and any(tied & ~group == 0 for group in GROUPS)

    options = [[way for want in each for way in ways(want)] for each in requests]
    picks = solve(requests, (GROUPS,)).picks
    assert (picks is not None) == any(map(valid, itertools.product(*options)))
    if picks:
        found = [(each[n], devices) for each, (n, devices) in zip(requests, picks, strict=True)]
        assert valid(found)
        assert all(way in each for way, each in zip(found, options, strict=True))


def test_a_planned_pod_keeps_the_first_alternative_that_fits():
    """kube-scheduler would give the first member all four."""
    world = cluster(device_class(), *gpu_node("a", 4), template("t", [ask(4), ask(2)]))
    assert world.schedule(*gang("job", 2, **using("t"))) == [None, None]
    world.add(resource_slice("a", gpus(6)))
    assert world.schedule(*gang("job", 2, **using("t"))) == ["a", "a"]


def test_fitting_only_by_the_luck_of_another_pods_devices_is_unknown():
    devices = [*gpus(1, memory="80Gi"), *gpus(1, 1, memory="16Gi")]
    large = ask(1, f'{MEMORY}.compareTo(quantity("40Gi")) > 0')
    objects = node("a"), resource_slice("a", devices), template("any", ask(1)), template("t", large)
    rig = Rig(device_class(), *objects, pod("first", **using("any")), JOB)
    assert rig.filter("first") == ["a"]
    (doubt,) = rig.cluster.devices.doubts(rig.pod("job"), rig.cluster.all_nodes())
    assert "gives other pods the right devices" in doubt


def test_too_many_combinations_on_a_full_node_are_unknown():
    hard = template("t", *[[ask(1)] * 8] * 4, ask(1, "false"))
    world = cluster(device_class(), *gpu_node("a", 8), *holder("old", "a", range(8)), hard)
    assert "too many ways" in notes(world)


@pytest.mark.parametrize(
    "expression",
    [
        "!device.allowMultipleAllocations",
        "!has(device.attributes.other.x)",
        'cel.bind(a, device.attributes, !has(a["other"].x))',
    ],
)
def test_a_selector_that_kubernetes_accepts_refuses_no_node(expression):
    assert fleet(template("t", ask(1, expression))).fits(JOB) == ["large", "small"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"cel.bind(g, {OF_GPU}, g.index == 0 && g.brand == 'Nvidia')", [True, False]),
        (f"cel.bind(g, {OF_GPU}, g.cuda.major() >= 9 && g.brand.startsWith('N'))", [True, False]),
        ("device.attributes[?'other.example.com'].hasValue()", [True, True]),
        ("!has(device.attributes.other.index)", [True, True]),
        ("\"device.attributes['x']\".size() == 22", [True, True]),
        (f"// it's one\n{OF_GPU}.exists(k, {OF_GPU}[k] == 'u0') // isn't it", [True, False]),
        (f"{OF_GPU}['\\x75uid'] == 'u0'", [True, False]),
        (f"{OF_GPU}.cuda.isLessThan(semver('v09.0', true))", [False, True]),
        ("isSemver('1.0.0-01') || isSemver('1.0.0-a_b') || isSemver('1.0.0-a..b')", [False, False]),
        ("isSemver('1.0.0-0.01a+01') && isSemver('v1', true)", [True, True]),
        (f"sign({MEMORY}.sub(quantity('30Gi'))) > 0", [True, False]),
        (f"{MEMORY}.add(1).isGreaterThan(quantity('80Gi'))", [True, False]),
        (f"{MEMORY}.sub(1).isLessThan(quantity('24Gi'))", [False, True]),
    ],
)
def test_a_selector_answers_as_in_kube_scheduler(expression, expected):
    listed = [
        device(f"gpu-{i}", memory, index=i, uuid=f"u{i}", brand="Nvidia", cuda={"version": cuda})
        for i, (memory, cuda) in enumerate([("80Gi", "9.0.0"), ("24Gi", "8.9.0")])
    ]
    devices = RESOURCE_SLICE.parse(resource_slice("a", listed)).devices
    assert selectors.DeviceSelector(expression).answers(NVIDIA, devices) == expected
