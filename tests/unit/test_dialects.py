"""Gangs that are inferred from what operators make."""

import json

import pytest

from pilotage.engine.shadow import ShadowEngine
from pilotage.framework import ApiError
from pilotage.framework.policy import parse_policy
from pilotage.offline.redaction import redacted
from pilotage.testing import cluster, node
from pilotage_plugins.gangs.kubeflow import Kubeflow
from tests.support import operators as made
from tests.support.objects import GANG, RACK, SIZE, created
from tests.support.operators import DIALECTS, INFER, replicated, with_job_pods
from tests.support.rig import Rig
from tests.support.serving import pilotage, policy

pytestmark = pytest.mark.anyio


def split(objects):
    """The owners, and the pods."""
    everything = with_job_pods(objects)
    pods = [each for each in everything if each["kind"] == "Pod"]
    return [each for each in everything if each["kind"] != "Pod"], pods


def world_of(objects, gpus, args=INFER):
    owners, pods = split(objects)
    return cluster(node("a", gpu=gpus), *owners, args=args), pods


def started(world, pods):
    return sum(map(bool, world.schedule(*pods)))


def said(world, pod):
    return world.reasons(pod)["a"][0]


def gang_of(objects, index=-1):
    world, pods = world_of(objects, 0)
    world.add(*pods)
    plugin, known = world.plugin("Coscheduling"), world._engine.cluster.pods
    own = known[f"default/{pods[index]['metadata']['name']}"]
    members = [each for each in known.values() if plugin.gang_name(each) == plugin.gang_name(own)]
    return plugin.gang(own, members)


def roles(gang):
    return {each.name: (each.least, len(each.members)) for each in gang.roles}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("gpus", "expected"), [(3, 0), (4, 4)])
def test_a_job_starts_whole_or_not_at_all(dialect, gpus, expected):
    assert started(*world_of(DIALECTS[dialect]("x", 4), gpus)) == expected


@pytest.mark.parametrize("dialect", sorted(DIALECTS.keys() - {"volcano"}))
def test_nothing_is_inferred_or_watched_unless_asked(dialect):
    world, pods = world_of(DIALECTS[dialect]("x", 4), 3, args={})
    assert started(world, pods) == 3
    groups = [kind.group for kind in world.plugin("Coscheduling").kinds]
    assert groups == ["scheduling.x-k8s.io", "scheduling.volcano.sh"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_snapshot_keeps_all_that_is_read(dialect):
    objects = DIALECTS[dialect]("tokenizer", 4)
    kinds = {(k.api_version, k.name): k for k in cluster(args=INFER)._engine.kinds}
    saved = [
        each if each["kind"] == "Job" else redacted(kinds[each["apiVersion"], each["kind"]], each)
        for each in objects
    ]
    assert gang_of(saved) == gang_of(objects)
    assert gang_of(saved).size == 4


def test_a_snapshot_leaves_out_an_owner_s_pod_templates():
    owner = made.training("x", 2)[0]
    owner["spec"]["pytorchReplicaSpecs"]["Worker"]["template"] = {"env": "hunter2"}
    assert "hunter2" not in json.dumps(redacted(Kubeflow.kinds[0], owner))


FEWER = {"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}
HOSTS = {"replicas": 3, "minReplicas": 1, "numOfHosts": 2}
TREE = [
    {"name": "serve"},
    {"name": "prefill", "parent": "serve", "minMember": 2},
    {"name": "decode", "parent": "serve", "minMember": 1},
]
TASKS = {"master": 1, "worker": 2}


@pytest.mark.parametrize(
    ("objects", "size", "source", "needed"),
    [
        (made.training("x", 4), 4, "PyTorchJob x: 1 master and 3 workers", {}),
        (made.training("x", 5, **FEWER), 3, "of which minAvailable 3", {"master": (1, 1)}),
        (
            made.training("x", 5, elasticPolicy={"minReplicas": 2}),
            2,
            "of which minReplicas 2",
            {"master": (1, 1)},
        ),
        (made.training("x", 2, **FEWER), 2, "1 master and 1 worker", {}),
        (made.training("x", 3, "MPIJob", "mpi", "Launcher"), 3, "1 launcher and 2 workers", {}),
        (made.mpi("x", 5, **FEWER), 3, "MPIJob x", {"launcher": (1, 1)}),
        (made.job_set_of("x", replicated("node", 2, 3)), 6, "JobSet x: 6 nodes", {}),
        (made.train_job("x", 2), 2, "TrainJob x: 2 nodes", {}),
        (made.leader_worker_set("x", 3), 3, "LeaderWorkerSet x: 1 leader and 2 workers", {}),
        (made.ray("x", 7, HOSTS), 7, "1 head and 6 workers", {"head pod": (1, 1), "gpu": (6, 6)}),
        (
            made.ray("x", 7, HOSTS, enableInTreeAutoscaling=True),
            3,
            "by minReplicas",
            {"head pod": (1, 1), "gpu": (2, 6)},
        ),
        (made.ray("x", 1, HOSTS | {"suspend": True}), 1, "1 head", {"head pod": (1, 1)}),
        (made.yunikorn("x", 3), 3, "1 lead and 2 works", {"lead": (1, 1), "work": (2, 2)}),
        (
            made.kai("x", 0, ["prefill"] * 3 + ["decode"], subGroups=TREE),
            3,
            "2 prefills and 1 decode",
            {"prefill": (2, 3), "decode": (1, 1)},
        ),
        (
            made.kai("x", 0, ["decode"], subGroups=[TREE[0] | {"minSubGroup": 1}, *TREE[1:]]),
            1,
            "with 1 decode",
            {"decode": (1, 1)},
        ),
        (
            made.volcano("x", 4, minMember=3, minTaskMember=TASKS),
            3,
            "with 1 master and 2 workers",
            {"master": (1, 1), "worker": (2, 3)},
        ),
        (made.volcano("x", 4, minMember=2, minTaskMember=TASKS), 2, "minMember of PodGroup x", {}),
        (made.marked_job("x", 4, completions=2), 2, "Job x: the completions it has left", {}),
        (made.marked_job("x", 4, completions=9), 4, "Job x: its parallelism", {}),
        ([made.worker("x", {GANG: "x", SIZE: "2"})], 2, f"the label {SIZE}", {}),
    ],
)
def test_the_size_its_source_and_the_roles(objects, size, source, needed):
    gang = gang_of(objects)
    assert (gang.size, roles(gang)) == (size, needed)
    assert source in gang.source


EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
AFTER_FIRST = {"dependsOn": [{"name": "first", "status": "Ready"}]}
# Workloads of 2 + 4 or of 1 + 5 pods, and the names of the pods that are made first.
IN_STEPS = {
    "LeaderReady": (made.leader_worker_set("x", 6, startupPolicy="LeaderReady"), ["x-0"]),
    "an exclusive LeaderWorkerSet": (
        made.leader_worker_set("x", 6, {f"{made.LWS}exclusive-topology": "rack"}),
        ["x-0"],
    ),
    "InOrder": (
        made.job_set_of(
            "x",
            replicated("first", 1, 2),
            replicated("then", 2, 2),
            startupPolicy={"startupPolicyOrder": "InOrder"},
        ),
        ["x-first-0-0", "x-first-0-1"],
    ),
    "dependsOn": (
        made.job_set_of(
            "x",
            replicated("first", 1, 2),
            replicated("b", 1, 2, **AFTER_FIRST),
            replicated("c", 1, 2, **AFTER_FIRST),
        ),
        ["x-first-0-0", "x-first-0-1"],
    ),
    "an exclusive JobSet": (
        made.job_set_of("x", replicated("a", 2, 3), annotations=EXCLUSIVE),
        ["x-a-0-0", "x-a-1-0"],
    ),
    "Spark": (made.spark("x", 6), ["x-lead-0"]),
}


@pytest.mark.parametrize("kind", IN_STEPS)
@pytest.mark.parametrize("gpus", [5, 6])
def test_each_step_starts_whole_without_waiting_for_the_next(kind, gpus):
    objects, names = IN_STEPS[kind]
    world, pods = world_of(objects, gpus)
    first = [each for each in pods if each["metadata"]["name"] in names]
    rest = [each for each in pods if each not in first]
    assert started(world, first) == len(names)
    world.now += 30
    assert started(world, rest) == (len(rest) if gpus == 6 else 0)


@pytest.mark.parametrize("dialect", ["jobset", "mpi", "pytorch", "lws"])
def test_a_job_that_is_restarted_starts_whole_again(dialect):
    world, pods = world_of(DIALECTS[dialect]("x", 4), 4)
    assert started(world, pods) == 4
    for each in pods:
        world.delete(each)
        each["metadata"]["ownerReferences"][0]["uid"] += "-again"
    world.now += 30
    assert world.schedule(made.worker("other")) == ["a"]
    assert started(world, pods) == 0
    world.now += 30
    world.plugin("Coscheduling").changed()
    assert started(world, pods) == 0
    world.delete(made.worker("other"))
    assert started(world, pods) == 4


def test_a_launcher_that_waits_for_its_workers_is_left_out():
    objects = made.mpi("x", 4, launcherCreationPolicy="WaitForWorkersReady")
    assert started(*world_of(objects[:-1], 2)) == 0
    world, (*workers, launcher) = world_of(objects, 4)
    assert (started(world, workers), started(world, [launcher])) == (3, 1)


def test_a_task_group_that_has_no_pods_is_not_waited_for_long():
    world, (lead, *rest) = world_of(made.yunikorn("x", 3), 3)
    assert started(world, [lead]) == 0
    world.now += 6
    world.plugin("Coscheduling").changed()  # As a server does every five seconds.
    assert (started(world, [lead]), started(world, rest)) == (1, 2)


def test_task_groups_of_different_jobs_stay_one_gang():
    pods = made.yunikorn("x", 4)
    pods[0]["metadata"]["annotations"][f"{made.YUNIKORN}task-groups"] = text = json.dumps(
        [{"name": "lead", "minMember": 2}, {"name": "work", "minMember": 2}]
    )
    for each, group in zip(pods, ["lead", "lead", "work", "work"], strict=True):
        notes = {f"{made.YUNIKORN}task-groups": text, f"{made.YUNIKORN}task-group-name": group}
        each["metadata"]["annotations"] = notes
        each |= made.owned(each, made.job(group, 2))
    world, _ = world_of([], 3)
    world.add(*pods)
    world.now += 60
    assert started(world, pods) == 0


def test_a_ray_job_s_submitter_starts_while_spare_workers_wait():
    groups = [{"name": name, "minMember": 1} for name in ("headgroup", "gpu", "submittergroup")]
    world, pods = world_of(made.ray("x", 4, {"replicas": 1}), 2)
    submitter = made.worker("submit", resources={"nvidia.com/gpu": 0})
    for each in (*pods, submitter):
        labels = each["metadata"]["labels"]
        labels["applicationId"] = "x"
        each["metadata"]["annotations"] = {
            f"{made.YUNIKORN}task-groups": json.dumps(groups),
            f"{made.YUNIKORN}task-group-name": labels.get("ray.io/group", "submittergroup"),
        }
    assert (started(world, pods), started(world, [submitter])) == (2, 1)


async def test_what_a_ray_cluster_adds_later_starts_as_far_as_there_is_room():
    rig = Rig(node("a", gpu=4), args=INFER)
    owner, *pods = made.ray("x", 2)
    rig.add(owner, *created(rig.now, *pods))
    await rig.schedule("x-head-0", "x-worker-0")
    await rig.wait(600)
    owner, _, _, *added = made.ray("x", 6)
    rig.add(owner, *created(rig.now, *added))
    for i in range(1, 5):
        await rig.wait(1)
        await rig.schedule(f"x-worker-{i}")
    assert sorted(rig.bound) == ["x-head-0", "x-worker-0", "x-worker-1", "x-worker-2"]


def test_a_group_that_kueue_admits_on_its_first_pod_is_no_gang():
    pods = made.kueue("x", 3, {"kueue.x-k8s.io/pod-group-fast-admission": "true"})
    assert started(*world_of(pods[:1], 3)) == 1


@pytest.mark.parametrize(
    ("status", "spec", "left"),
    [
        ({"succeeded": 4}, {"completions": 6}, 2),
        ({"succeeded": 1, "failedIndexes": "1,3-4"}, {"completions": 6}, 2),
        ({"succeeded": 1}, {"completions": None}, 1),
    ],
)
def test_a_short_last_wave_starts_though_the_earlier_pods_were_never_seen(status, spec, left):
    (job,), pods = split(made.marked_job("x", 4))
    job["spec"] |= spec
    world = cluster(node("a", gpu=4), job | {"status": status}, args=INFER)
    assert started(world, pods[:left]) == left


def test_the_groups_and_revisions_of_a_leader_worker_set_start_separately():
    world, old = world_of(made.leader_worker_set("x", 2), 3)
    assert started(world, old) == 2
    assert started(world, made.leader_worker_set("x", 2, group=1)[1:]) == 0
    world.delete(old[0])
    assert started(world, made.leader_worker_set("x", 2, revision="b2")[1:2]) == 0


def test_an_explicit_label_wins_and_false_opts_out():
    for labels, expected in ({GANG: "mine", SIZE: "2"}, 3), ({"pilotage/gang": "false"}, 3):
        world, pods = world_of(made.training("x", 4), 3)
        for each in pods:
            each["metadata"]["labels"] |= labels
        assert started(world, pods) == expected


@pytest.mark.parametrize("field", ["schedulingGroup", "workloadRef"])
@pytest.mark.parametrize("dialect", ["volcano", "job"])
def test_a_gang_stays_one_when_its_pods_name_a_group_of_kubernetes(dialect, field):
    world, pods = world_of(DIALECTS[dialect]("x", 4), 3)
    for each in pods:
        each["spec"][field] = {"name": "x"}
    assert started(world, pods) == 0


def test_an_owner_s_topology_annotation_holds():
    owner, *pods = made.training("x", 2)
    owner["metadata"]["annotations"] = RACK
    assert gang_of([owner, *pods]).topology == "rack"


@pytest.mark.parametrize(
    ("objects", "says"),
    [
        (made.training("x", 2)[1:], "there is no PyTorchJob x (kubeflow.org)"),
        (made.leader_worker_set("x", 2)[1:2], "there is no LeaderWorkerSet x"),
        (made.ray("x", 2, {"replicas": -1}), "workerGroupSpecs[0].replicas: must be 0 or more"),
        (made.ray("x", 2, {"replicas": "two"}), "must be a whole number"),
        (made.kueue("x", 2, {"kueue.x-k8s.io/pod-group-total-count": "2.0"}), "above 0, not '2.0'"),
        (made.yunikorn("x", 2, "[{"), "task-groups is not JSON"),
        (made.yunikorn("x", 2, "[" * 100_000), "task-groups is not JSON"),
        (made.yunikorn("x", 2, "{}"), "must be a list"),
        (made.yunikorn("x", 2, '[{"name": "lead"}]'), "[0].minMember: is missing"),
        (made.yunikorn("x", 2, '[{"name": "leed", "minMember": 1}]'), "Did you mean 'leed'?"),
        (made.kai("x", 2, subGroups=[{"name": "a", "parent": "a"}]), "its parents form a loop"),
        (made.volcano("x", 2, minResources={"cpu": "lots"}), "spec.minResources.cpu"),
        ([made.job("x", 2, on_job={"pilotage/gang": "yes"})], """"true" or "false", not 'yes\'"""),
    ],
)
def test_bad_input_gets_a_message_and_harms_no_other_pod(objects, says):
    world, pods = world_of(objects, 8)
    assert world.schedule(*pods, made.worker("other")) == [None] * len(pods) + ["a"]
    assert says in said(world, pods[0])


def test_a_leader_worker_set_that_is_all_there_needs_no_owner():
    assert started(*world_of(made.leader_worker_set("x", 3)[1:], 3)) == 3


@pytest.mark.parametrize(
    ("wanted", "gpus", "expected"),
    [
        ({"nvidia.com/gpu": 4}, 3, 0),
        ({"nvidia.com/gpu": 4}, 4, 2),
        ({"requests.cpu": "8100m"}, 4, 0),
        ({"requests.cpu": "8", "limits.cpu": "99", "count/pods": 2, "pods": 2}, 2, 2),
    ],
)
def test_min_resources_must_be_free(wanted, gpus, expected):
    world, pods = world_of(made.volcano("x", 2, minResources=wanted), gpus)
    assert started(world, pods) == expected
    assert expected or "its minResources asks for" in said(world, pods[0])


def test_min_resources_does_not_hold_up_a_replacement():
    group, *pods = made.volcano("x", 2, minResources={"nvidia.com/gpu": 9})
    pods[0]["spec"]["nodeName"] = "a"
    assert cluster(node("a", gpu=2), group, pods[0]).schedule(pods[1]) == ["a"]


def early(objects, gpus):
    """A server that has seen the pods, and not yet their owners."""
    owners, pods = split(objects)
    rig = Rig(node("a", gpu=gpus), args=INFER)
    rig.add(*created(rig.now, *pods))
    return rig, owners, [each["metadata"]["name"] for each in pods]


@pytest.mark.parametrize("dialect", ["job", "template", "pytorch", "mpi", "jobset", "ray"])
async def test_pods_that_are_seen_before_their_owner_wait_for_it(dialect):
    rig, owners, names = early(DIALECTS[dialect]("x", 3), 3)
    assert await rig.schedule(*names) == {}
    rig.add(*owners)
    await rig.wait(1)
    assert rig.api.patches
    assert len(await rig.schedule(*names)) == 3


@pytest.mark.parametrize("comes", [True, False])
async def test_a_pod_of_a_plain_job_is_woken_when_that_comes_or_after_a_moment(comes):
    rig, owners, names = early([made.job("x", 3)], 2)
    assert await rig.schedule(*names) == {}
    rig.add(*owners if comes else ())
    rig.parts.clock.changed_outside()
    await rig.wait(1 if comes else 6)
    assert {key for key, _ in rig.api.patches} == {f"default/{each}" for each in names}
    assert len(await rig.schedule(*names)) == 2
    assert not (comes and rig.parts.groups.by_key)


async def test_pods_are_filed_again_when_their_owner_comes_or_is_marked():
    objects = made.leader_worker_set("x", 3, startupPolicy="LeaderReady")
    rig, owners, _ = early(objects[:2], 3)
    assert await rig.schedule("x-0") == {}
    rig.add(*owners)
    assert await rig.schedule("x-0") == {"x-0": "a"}
    rig.add(*with_job_pods([made.job("y", 3)]))
    rig.add(*made.marked_job("y", 3))
    assert await rig.schedule("y-0", "y-1", "y-2") == {"x-0": "a"}
    assert "2 of 3 members fit" in rig.reasons.pop()
    for name in ("y-0", "y-1", "y-2"):
        rig.delete(name)
    assert not rig.parts.groups._by_object


async def test_a_new_pod_is_not_judged_by_an_earlier_job_of_that_name():
    rig, (job,), names = early(made.marked_job("x", 3), 2)
    rig.add(job | {"metadata": {"name": "x", "uid": "old"}, "status": {"succeeded": 3}})
    assert await rig.schedule(*names) == {}


async def test_running_pods_that_were_listed_before_their_job_are_a_gang():
    rig, owners, names = early(made.marked_job("x", 2), 2)
    for name in names:
        rig.change(name, node_name="a")
    rig.add(*owners)
    assert len(rig.engine.status.members("default/job/x")) == 2


ENQUEUE = {"Coscheduling": {"enqueueVolcanoGroups": True}}


def enqueueing(*phases, refuses=()):
    groups = [
        made.volcano(f"g{i}", 1)[0] | {"status": {"phase": phase}} for i, phase in enumerate(phases)
    ]
    rig, written = Rig(*groups, args=ENQUEUE), []

    async def patch(kind, key, body, subresource=""):
        if (key, subresource) in refuses:
            raise ApiError(refuses[key, subresource], "refused")
        written.append((key, subresource, body["status"]["phase"]))

    rig.api.patch = patch
    return rig, written


async def test_only_pending_groups_are_enqueued_once_and_only_by_the_leader():
    rig, written = enqueueing(None, "Pending", "Running", "Inqueue")
    rig.engine.lead.held = lambda: False
    await rig.engine.loop._act_as_leader()
    assert written == []
    rig.engine.lead.held = lambda: True
    for _ in range(2):
        await rig.engine.loop._act_as_leader()
    assert written == [("default/g0", "status", "Inqueue"), ("default/g1", "status", "Inqueue")]


async def test_a_group_that_is_refused_holds_up_no_other():
    refuses = {("default/g0", "status"): 403, ("default/g1", "status"): 404}
    rig, written = enqueueing(None, None, refuses=refuses)
    for _ in range(2):
        await rig.engine.loop._act_as_leader()
    assert written == [("default/g1", "", "Inqueue")]


def test_nothing_is_enqueued_in_shadow_mode_or_unasked():
    rig = Rig(args=ENQUEUE)
    shadow = ShadowEngine(parse_policy(policy("shadow", args=ENQUEUE)), rig.cluster, rig.api)
    engines = rig.engine, shadow, Rig(args=INFER).engine
    assert [each.loop.has_work_for_a_leader for each in engines] == [True, False, False]


@pytest.mark.parametrize("dialect", ["job", "template"])
def test_explain_and_simulate_take_a_marked_job_from_a_file(tmp_path, dialect):
    files = {"nodes": node("a", gpu=3), "job": DIALECTS[dialect]("x", 4)[0]}
    for name, content in (files | {"policy": policy(args=INFER)}).items():
        (tmp_path / name).write_text(json.dumps(content))
    flags = "-f", "job", "--snapshot", "nodes", "--config", "policy", "-o", "json"
    assert b"3 of 4 members fit" in pilotage("explain", *flags, folder=tmp_path).stdout
    assert json.loads(pilotage("simulate", *flags, folder=tmp_path).stdout)["placed"] == {}
