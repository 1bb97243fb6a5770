"""Gangs behind the real kube-scheduler, in both modes."""

import contextlib
from collections import Counter
from itertools import groupby

from pilotage.testing import node, pod
from tests.support.objects import RACK, gang, manifest
from tests.support.processes import wait_for
from tests.support.readings import settled
from tests.support.serving import RULES


def absent(member):
    """A member that exists, and that no scheduler will ever bring to Pilotage."""
    member["spec"]["schedulerName"] = "asleep"
    return member


def held(server, count):
    wait_for(lambda: server.metric("claims", state="binding") == count, f"{count} binds to be held")


@contextlib.contextmanager
def refusing_binds(plane, name, dry_runs_too):
    """The API server's own admission refuses one pod's Binding."""
    api, rule = "admissionregistration.k8s.io/v1", {"apiGroups": [""], "apiVersions": ["v1"]}
    rule |= {"operations": ["CREATE"], "resources": ["pods/binding"]}
    allowed = f"request.name != '{name}'" + ("" if dry_runs_too else " || request.dryRun")
    checks = [{"expression": allowed}, {"expression": "request.name != 'canary'"}]
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": checks}
    made = plane.create(
        manifest(api, "ValidatingAdmissionPolicy", "no", spec=spec),
        manifest(
            api,
            "ValidatingAdmissionPolicyBinding",
            "no",
            spec={"policyName": "no", "validationActions": ["Deny"]},
        ),
        pod("canary", schedulerName="asleep"),
    )

    def in_force():
        binding = manifest("v1", "Binding", "canary", target={"name": "x"})
        path = "/api/v1/namespaces/default/pods/canary/binding?dryRun=All"
        return not plane.http.post(path, json=binding).is_success

    wait_for(in_force, "the admission policy")
    yield
    plane.delete(made[1])
    wait_for(lambda: not in_force(), "the admission policy to end")


def test_of_two_interleaved_gangs_one_runs_and_the_other_holds_nothing(plane, stack, mode):
    plane.create(node("a", gpu=4), node("b", gpu=4))
    server = stack(mode)
    pairs = zip(gang("x", 6, gpu=1), gang("y", 6, gpu=1), strict=True)
    plane.create(*(member for pair in pairs for member in pair))
    plane.wait_bound(6)
    plane.wait_message(
        "2 of 6 members fit, and the next does not: Insufficient nvidia.com/gpu", count=6
    )
    (winner,) = {name[0] for name in plane.bound()}
    settled(server)
    for member in gang(winner, 6):
        plane.delete(member)
    assert {name[0] for name in plane.wait_bound(6)} == {"x", "y"} - {winner}


def test_a_gang_takes_the_tightest_rack_that_fits(plane, stack, mode):
    racks = {"tiny": 2, "small": 3, "snug": 4, "large": 8}
    plane.create(
        *(
            node(f"{rack}-{i}", gpu=1, labels={"rack": rack})
            for rack, size in racks.items()
            for i in range(size)
        )
    )
    server = stack(mode)
    plane.create(*gang("job", 4, gpu=1, annotations=RACK))
    assert sorted(plane.wait_bound(4).values()) == [f"snug-{i}" for i in range(4)]
    settled(server)


def test_a_replacement_goes_alone_and_a_short_gang_blocks_nobody(plane, stack, mode):
    plane.create(node("a", gpu=4), *gang("short", 4, count=3, gpu=1))
    server = stack(mode)
    plane.wait_message("is waiting for members: 3 of 4 exist", count=3)
    members = gang("job", 4, count=5, gpu=1)
    plane.create(*members[:4])
    plane.wait_bound(4, "job")
    plane.delete(members[0])
    plane.delete(members[1])
    plane.create(members[4])
    plane.wait_bound(1, "job-4")
    assert plane.bound("short") == {}
    settled(server)


def test_a_member_deleted_while_held_releases_the_rest(plane, stack, mode):
    plane.create(node("a", gpu=3))
    server = stack(mode)
    members = gang("job", 3, gpu=1)
    plane.create(absent(members[2]), *members[:2])
    held(server, 2)
    plane.delete(members[0])
    settled(server)
    plane.create(pod("lone", gpu=3))
    assert plane.wait_bound(1) == {"lone": "a"}


def test_a_gang_that_times_out_lets_go_and_cools_down(plane, stack, mode):
    plane.create(node("a", gpu=2))
    server = stack(mode)
    members = gang("job", 2, gpu=1, timeout="2s")
    plane.create(absent(members[1]), members[0])
    held(server, 1)
    plane.create(pod("lone", gpu=2))
    assert plane.wait_bound(1) == {"lone": "a"}
    wait_for(lambda: "only 1 of 2 members arrived in time" in server.process.output())
    settled(server)


def test_a_bind_that_would_be_refused_keeps_the_whole_gang_back(plane, stack, mode):
    plane.create(node("a", gpu=3))
    server = stack(mode)
    with refusing_binds(plane, "job-1", dry_runs_too=True):
        plane.create(*gang("job", 3, gpu=1))
        plane.wait_message("member job-1 cannot be bound", count=3)
        assert plane.bound() == {}
    plane.wait_bound(3)
    settled(server)


def test_a_partly_bound_gang_goes_first_also_after_a_kill(plane, stack, mode):
    plane.create(node("a", gpu=3))
    server = stack(mode)
    with refusing_binds(plane, "job-1", dry_runs_too=False):
        plane.create(*gang("job", 3, gpu=1))
        plane.wait_bound(2)
        plane.wait_message("denied", "job-1")
        server.restart()
        plane.create(pod("lone", gpu=1))
        plane.wait_message("Insufficient nvidia.com/gpu", "lone")
    assert sorted(plane.wait_bound(3)) == ["job-0", "job-1", "job-2"]
    settled(server)


def test_a_gang_starts_whole_after_pilotage_is_killed_while_it_is_held(plane, stack, mode):
    plane.create(node("a", gpu=3))
    server = stack(mode)
    late = gang("job", 3, gpu=1)[2]
    plane.create(absent(gang("job", 3, gpu=1)[2]), *gang("job", 3, count=2, gpu=1))
    held(server, 2)
    server.process.stop()
    plane.delete(late)
    plane.create(late)
    assert plane.bound() == {}
    server.restart()
    plane.wait_bound(3)
    settled(server)


def test_a_member_whose_planned_node_is_not_offered_is_planned_again(plane, serve, scheduler, mode):
    plane.create(node("liked", labels={"favourite": "yes"}), node("plain"))
    profile = {"plugins": {"multiPoint": {"enabled": [{"name": "Favourite", "weight": 10}]}}}
    server = serve(
        "--kubeconfig",
        plane.kubeconfig,
        config={"mode": mode, "load": RULES, "profiles": [profile]},
    )
    # kube-scheduler has a rule that Pilotage was not told of.
    unloved = {"matchExpressions": [{"key": "favourite", "operator": "DoesNotExist"}]}
    added = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [unloved]}}
    config = server.scheduler_config()
    config["profiles"][0]["pluginConfig"] = [
        {"name": "NodeAffinity", "args": {"addedAffinity": added}}
    ]
    scheduler(config)
    plane.create(*gang("job", 3, cpu=1))
    assert set(plane.wait_bound(3).values()) == {"plain"}
    settled(server)


def test_a_rack_gang_is_steered_among_sampled_nodes(plane, stack, mode):
    plane.create_many(node(f"n{i}", gpu=2, labels={"rack": f"r{i // 8}"}) for i in range(1000))
    server = stack(mode, percentageOfNodesToScore=10)
    plane.create(*gang("job", 16, gpu=1, annotations=RACK))
    nodes = plane.wait_bound(16).values()
    assert list(Counter(int(name[1:]) // 8 for name in nodes).values()) == [16]
    settled(server)


def test_ranks_reach_their_racks_among_sampled_nodes(plane, stack, mode):
    def labels(i):
        return {"block": f"b{i // 32}", "rack": f"r{i // 4}"}

    plane.create_many(node(f"n{i}", gpu=8 * (i % 64 < 6), labels=labels(i)) for i in range(320))
    levels = {"Coscheduling": {"topologyLevels": ["block", "rack"]}}
    server = stack(mode, args=levels, percentageOfNodesToScore=10)
    plane.create(*gang("job", 30, gpu=8, annotations={"pilotage/gang-slices": "rack=2"}))
    bound = plane.wait_bound(30)
    racks = [int(bound[f"job-{i}"][1:]) // 4 for i in range(30)]
    assert [len(list(run)) for _, run in groupby(racks)] == [4, 2] * 5
    settled(server)


def test_a_pod_group_whose_definition_is_installed_later(plane, stack, mode):
    plane.create(node("a"))
    server, group = stack(mode), "scheduling.x-k8s.io"
    plane.create(*(pod(f"job-{i}", labels={f"{group}/pod-group": "job"}) for i in range(2)))
    plane.wait_message("there is no PodGroup job", count=2)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
    }
    spec["versions"] = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
    approved = {"api-approved.kubernetes.io": "unapproved"}
    (definition,) = plane.create(
        manifest(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            f"podgroups.{group}",
            annotations=approved,
            spec=spec,
        )
    )
    path = f"/apis/{group}/v1alpha1/namespaces/default/podgroups"
    body = manifest(f"{group}/v1alpha1", "PodGroup", "job", spec={"minMember": 2})
    wait_for(lambda: plane.http.post(path, json=body).is_success, "the definition to be served")
    plane.wait_bound(2)
    settled(server)
    plane.delete(definition)
    wait_for(lambda: plane.get(definition) is None, "the definition to go")


def test_members_that_were_rejected_before_a_restart_are_woken(plane, stack):
    plane.create(node("a", gpu=3))
    server, members = stack("decide"), gang("job", 3, gpu=1)
    plane.create(*members[:2])
    plane.wait_message("is waiting for members", count=2)
    server.restart()
    plane.create(members[2])
    plane.wait_bound(3)
    settled(server)
