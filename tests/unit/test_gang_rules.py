"""Which pods form a gang, and where it goes."""

import pytest

from pilotage.testing import cluster, node, pod
from tests.support.objects import GANG, RACK, SIZE, gang, manifest

KOORDINATOR = "gang.scheduling.koordinator.sh"
POD_GROUP = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "job", spec={"minMember": 3})
VOLCANO = manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "job", spec={"minMember": 3})


@pytest.mark.parametrize(
    ("marks", "objects"),
    [
        ({"labels": {"scheduling.x-k8s.io/pod-group": "job"}}, [POD_GROUP]),
        ({"labels": {GANG: "job", SIZE: "3"}}, []),
        ({"labels": {GANG.replace("sigs.", "x-"): "job", SIZE.replace("sigs.", "x-"): "3"}}, []),
        ({"annotations": {"scheduling.k8s.io/group-name": "job"}}, [VOLCANO]),
        ({"annotations": {"scheduling.volcano.sh/group-name": "job"}}, [VOLCANO]),
        (
            {
                "annotations": {
                    f"{KOORDINATOR}/name": "job",
                    f"{KOORDINATOR}/min-available": "3",
                    f"{KOORDINATOR}/waiting-time": "1m30s",
                }
            },
            [],
        ),
    ],
)
def test_every_form_of_a_gang(marks, objects):
    members = [pod(f"job-{i}", **marks) for i in range(3)]
    world = cluster(node("a"), *objects)
    assert world.schedule(*members[:2]) == [None, None]
    assert world.reasons(members[0]) == {
        "a": ["gang default/job is waiting for members: 2 of 3 exist"]
    }
    assert world.schedule(*members) == ["a"] * 3


@pytest.mark.parametrize(
    ("members", "says"),
    [
        (gang("job", "four", count=2), "min-available must be a whole number above 0, not 'four'"),
        (gang("job", 0, count=2), "must be a whole number above 0"),
        ([gang("job", 2)[0], gang("job", 3)[1]], "members disagree about its size: 2, 3"),
        (gang("job", 2, timeout="soon"), "waiting-time must be a duration"),
        (
            [pod("job-0", labels={"scheduling.x-k8s.io/pod-group": "job"})],
            "there is no PodGroup job",
        ),
        (gang("job", 2, annotations=RACK), "no node has the label rack"),
        (
            [pod("odd", annotations={"pilotage/strategy": "tight"})],
            "must be pack or spread, not 'tight'",
        ),
    ],
)
def test_a_bad_annotation_gets_a_message_and_harms_no_other_pod(members, says):
    world = cluster(node("a"))
    assert world.schedule(*members, pod("other", cpu=8)) == [None] * len(members) + ["a"]
    assert says in world.reasons(members[0])["a"][0]


def member(name, size, **each):
    return pod(name, labels={GANG: "job", SIZE: str(size), "role": name}, **each)


def test_members_may_differ_and_the_large_ones_go_first():
    world = cluster(node("big", cpu=8), node("small", cpu=2))
    assert world.schedule(member("launcher", 2, cpu=1), member("worker", 2, cpu=8)) == [
        "small",
        "big",
    ]


def test_a_gang_is_packed_where_spreading_it_would_not_fit():
    sizes = [3, 3, 2, 2, 2]
    members = [member(f"m{i}", len(sizes), cpu=cpu) for i, cpu in enumerate(sizes)]
    assert None not in cluster(node("a", cpu=6), node("b", cpu=6)).schedule(*members)


def test_a_member_may_need_another_to_be_placed_first():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"role": "launcher"}},
    }
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    placed = cluster(node("a"), node("b")).schedule(
        member("worker", 2, cpu=4, affinity=near), member("launcher", 2, cpu=1)
    )
    assert placed in (["a", "a"], ["b", "b"])


def test_members_beyond_the_minimum_go_singly_and_stay_in_the_rack():
    world = cluster(node("a", gpu=3, labels={"rack": "1"}), node("b", gpu=8, labels={"rack": "2"}))
    members = gang("job", 2, count=4, gpu=1, annotations=RACK)
    assert world.schedule(*members[:2]) == ["a", "a"]
    assert world.schedule(*members[2:]) == ["a", None]
    assert "node(s) were outside the gang's rack" in world.reasons(members[3])["b"]


def test_explain_says_how_many_fit_and_proves_a_fix_for_the_whole_gang():
    members = gang("job", 3, gpu=1)
    world = cluster(
        node("a", gpu=2),
        node("b", gpu=1, taints=["spot:NoSchedule"]),
        node("c", taints=["other:NoSchedule"]),
        *members,
    )
    explanation = world.explain(members[0])
    assert "gang default/job: 2 of 3 members fit, and the next does not" in explanation["message"]
    assert [fix["text"] for fix in explanation["fixes"]] == ["tolerate spot"]
