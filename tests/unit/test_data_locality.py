import pytest

from pilotage.testing import cluster, node, pod
from tests.support.objects import manifest

A, B = {"dataset.pilotage/a": "true"}, {"fluid.io/s-default-b": "true"}


def world(*objects, **args):
    nodes = (
        node("both", zone="z1", labels=A | B),
        node("near", zone="z1", labels={"dataset.pilotage/a": "false"}),
        node("half", zone="z2", labels=B),
        node("zoneless-holder", labels=A),
        node("far", labels={"fluid.io/s-other-b": "true"}),
    )
    return cluster(*nodes, *objects, plugins=["DataLocality"], args={"DataLocality": args})


def wanting(datasets, require=""):
    return pod(
        "p", annotations={"pilotage/datasets": datasets, "pilotage/datasets-require": require}
    )


@pytest.mark.parametrize("datasets", ["a,b", " a, b,\n", "b,a,a"])
def test_holders_come_first_and_then_their_zones(datasets):
    scores = world().scores(wanting(datasets), "DataLocality")
    assert scores == {"both": 100, "near": 50, "half": 50, "zoneless-holder": 50, "far": 0}


@pytest.mark.parametrize(
    ("default", "own", "count"),
    [("none", "", 5), ("zone", "", 3), ("node", "", 2), ("node", "none", 5), ("none", "Zone", 3)],
)
def test_locality_can_be_required(default, own, count):
    nearest_first = ["both", "zoneless-holder", "near", "half", "far"]
    assert world(require=default).fits(wanting("a", own)) == sorted(nearest_first[:count])


def test_a_claim_is_a_dataset_only_if_fluid_has_cached_it():
    objects = [
        each
        for name in ("b", "plain")
        for each in (
            manifest("v1", "PersistentVolume", name, spec={}),
            manifest("v1", "PersistentVolumeClaim", name, "default", spec={"volumeName": name}),
        )
    ]
    volumes = [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in ("b", "plain")]
    assert world(*objects, require="node").fits(pod("p", volumes=volumes)) == ["both", "half"]


def test_fluid_s_claims_say_which_label_is_theirs():
    def claim(name, namespace, labels):
        return manifest("v1", "PersistentVolumeClaim", name, namespace, labels=labels)

    by_uid, refers = {"fluid.io/s-4a1c-77e0": "true"}, "fluid.io/dataset.referring-"
    made = world(
        node("far", labels=by_uid),
        claim("l" * 60, "default", by_uid),
        claim("alias", "default", {f"{refers}name": "real", f"{refers}namespace": "data"}),
        claim("real", "data", by_uid),
        require="node",
    )
    assert made.fits(wanting("l" * 60)) == made.fits(wanting("alias")) == ["far"]


def test_a_dataset_is_found_once_a_node_has_it():
    made = world(require="node")
    assert "no node holds dataset c" in made.explain(wanting("c"))["notes"][0]
    made.add(node("far", labels={"dataset.pilotage/c": ""}))
    assert made.fits(wanting("c")) == ["far"]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (wanting("a;b"), "must list names, as in a,b: not 'a;b'"),
        (wanting(",".join(f"d{i}" for i in range(33))), "more than 32 datasets"),
        (wanting("a", "yes"), "must be none, zone or node, not 'yes'"),
    ],
)
def test_a_bad_annotation_stops_only_its_pod(bad, words):
    made = world()
    assert words in made.reasons(bad)["both"][0]
    assert made.schedule(bad, pod("other"))[0] is None
    assert len(made.fits(pod("other"))) == 5
