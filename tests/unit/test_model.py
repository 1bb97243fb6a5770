"""Quantities, and a pod's request as kube-scheduler computes it."""

import pytest

from pilotage.model import POD, BadInput, format_amount, parse_amount
from pilotage.testing import cluster, node, pod


@pytest.mark.parametrize(
    ("resource", "written", "amount"),
    [
        *(
            ("cpu", each, 500)
            for each in ("500m", "0.5", ".5", 0.5, "5e-1", "+500000u", " 500m ", "500000000n")
        ),
        *(("cpu", each, 2000) for each in ("2", 2, "2.", "002", "2E0", "0.002k")),
        ("cpu", "1n", 1),
        ("cpu", "123456789n", 124),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "1Ei", 2**60),
        ("memory", "1100m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
    ],
)
def test_every_spelling_of_a_quantity(resource, written, amount):
    assert parse_amount(resource, written) == amount


@pytest.mark.parametrize(
    "written", ["5 cores", "", "Gi", "1GB", "1K", "1gi", "1e", "1,5", "1e999", "٣", True, [1]]
)
def test_what_is_no_quantity(written):
    with pytest.raises(BadInput):
        parse_amount("memory", written)


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", 1500, "1500m"),
        ("cpu", 2000, "2"),
        ("memory", 2**30, "1Gi"),
        ("memory", 3 * 2**29 + 7, "1536Mi"),
        ("a/b", 2048, "2048"),
    ],
)
def test_amounts_for_people(resource, amount, text):
    assert format_amount(resource, amount) == text


def asks(cpu, **more):
    return {"name": "c", "resources": {"requests": {"cpu": cpu}}, **more}


SIDECAR = {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [asks(1), asks(2)]}, 3),
        ({"containers": [asks(1)], "initContainers": [asks(4), asks(2)]}, 4),
        ({"containers": [asks(1)], "initContainers": [asks(2, **SIDECAR)]}, 3),
        ({"containers": [asks(1)], "initContainers": [asks(2, **SIDECAR), asks(4)]}, 6),
        ({"containers": [asks(1)], "initContainers": [asks(4), asks(2, **SIDECAR)]}, 4),
        ({"containers": [asks(1)], "overhead": {"cpu": 1}}, 2),
        (
            {
                "containers": [asks(1)],
                "resources": {"requests": {"cpu": 5}},
                "overhead": {"cpu": 1},
            },
            6,
        ),
        ({"containers": [{"resources": {"limits": {"cpu": 3}}}]}, 3),
        ({"containers": [asks(1)], "resources": {"limits": {"cpu": 5}}}, 1),
        ({"containers": [{}], "resources": {"limits": {"cpu": 5}}}, 5),
    ],
)
def test_a_pods_request(spec, cores):
    assert POD.parse({"metadata": {"name": "p"}, "spec": spec}).requests["cpu"] == cores * 1000


@pytest.mark.parametrize(
    ("phase", "fits"), [("Succeeded", ["a"]), ("Failed", ["a"]), ("Running", [])]
)
def test_a_finished_pod_holds_nothing_and_a_terminating_one_its_share(phase, fits):
    old = pod("old", cpu=8, node="a") | {"status": {"phase": phase}}
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert cluster(node("a"), old).fits(pod("new", cpu=1)) == fits


def test_huge_amounts_neither_overflow_nor_fit():
    hogs = [pod(f"hog-{i}", memory="7Ei", node="a") for i in range(9)]
    world = cluster(node("a"), node("b", memory="3Ei"), *hogs)
    assert world.fits(pod("small", memory="1Gi")) == ["b"]
    assert world.fits(pod("huge", memory="1e30")) == []
    for hog in hogs:
        world.delete(hog)
    assert world.fits(pod("small", memory="1Gi")) == ["a", "b"]


def test_an_error_names_the_object_and_the_field():
    with pytest.raises(
        BadInput, match=r"Pod ml/p: spec.containers\[0\].resources.requests.cpu: '5 cores'"
    ):
        POD.parse(pod("p", namespace="ml", cpu="5 cores"))


@pytest.mark.parametrize(("written", "ports"), [(True, 1), ("yes", 1), ("On", 1), ("no", 0)])
def test_a_flag_is_read_as_kubectl_reads_it(written, ports):
    made = pod("p", hostNetwork=written)
    made["spec"]["containers"][0]["ports"] = [{"containerPort": 80}]
    assert len(POD.parse(made).spec.host_ports) == ports
