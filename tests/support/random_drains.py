"""Random workloads for a drain, each with its own budgets, volumes and room.

Each asks for an extended resource of its own, so none takes another's room, and the outcome does
not depend on how the scheduler interleaves them.
"""

import random
from dataclasses import dataclass, field

from pilotage.testing import node, pod
from tests.support.applied import claim_spec, local_volume, storage_class, workload
from tests.support.objects import manifest

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NODES = {f"n{i}": f"z{i % 3}" for i in range(6)}
WORKLOADS = 16
_STORAGE = {
    "Deployment": ("", "", "", "ephemeral", "shared"),
    "StatefulSet": ("", "local", "zonal", "zonal", "ephemeral", "exclusive"),
    "Job": ("",),
    "Pod": ("",),
}


@dataclass
class App:
    """`room` is how many of its pods each node takes. `sick` ones get an unhealthy status."""

    name: str
    replicas: int
    room: dict
    sick: list
    ordered: bool = False
    objects: list = field(default_factory=list)
    budgets: list = field(default_factory=list)

    @property
    def resource(self):
        return f"example.com/{self.name}"


def random_drain(seed):
    """The nodes, the names of those to drain, and the apps."""
    dice = random.Random(seed)
    drained = sorted(dice.sample(sorted(NODES), dice.choice([2, 2, 3])))
    apps = [_app(dice, f"s{seed}-w{i}", drained) for i in range(WORKLOADS)]
    nodes = [
        node(name, zone=zone, resources={app.resource: app.room[name] for app in apps})
        for name, zone in NODES.items()
    ]
    return nodes, drained, apps


def _app(dice, name, drained):
    kind = dice.choices(list(_STORAGE), (5, 5, 1, 1))[0]
    replicas = dice.randint(1, 5)
    room = {each: dice.choice([1, 2] if each in drained else [0, 0, 1, 2]) for each in NODES}
    while sum(room.values()) < replicas:
        room[dice.choice(drained)] += 1
    sick = dice.choices(["Running", "Running", "Pending"], k=dice.choice([0, 0, 1, 1, 2]))
    app = App(name, replicas, room, sick)
    # They start on the nodes that will be drained, as far as those have room.
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": drained}]}
    liking = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    template = pod(name, resources={app.resource: 1}, affinity={"nodeAffinity": liking})
    more = _storage(app, dice.choice(_STORAGE[kind]), template["spec"])
    if kind == "Pod":
        marks = ({"name": f"{name}-{i}", "labels": {"app": name}} for i in range(replicas))
        app.objects += (template | {"metadata": each} for each in marks)
    elif kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        # Otherwise an eviction is a failure, and the replacement comes after a long back-off.
        rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        app.replicas = 1
        app.objects.append(workload(kind, template, podFailurePolicy={"rules": [rule]}))
    else:
        if kind == "StatefulSet":
            app.ordered = dice.random() < 0.5
            more["podManagementPolicy"] = "OrderedReady" if app.ordered else "Parallel"
        app.objects.append(workload(kind, template, replicas=replicas, **more))
    app.budgets = [_budget(dice, app, i) for i in range(dice.choices([0, 1, 2], (1, 10, 1))[0])]
    return app


def _storage(app, form, spec):
    """Adds volumes to the app, one for each place. Returns what its controller's spec needs."""
    if not form:
        return {}
    mode = "ReadWriteOncePod" if form == "exclusive" else "ReadWriteOnce"
    claim, places = claim_spec(app.name, mode=mode), [n for n in NODES for _ in range(app.room[n])]
    app.objects.append(storage_class(app.name))
    if form == "shared":
        places = [max(app.room, key=app.room.get)]
    for number, place in enumerate(places):
        volume = local_volume(f"{app.name}-{number}", place, app.name)
        volume["spec"]["accessModes"] = [mode]
        if form in ("zonal", "exclusive", "shared"):
            zones = sorted(set(NODES.values())) if form != "zonal" else [NODES[place]]
            (term,) = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
            term["matchExpressions"] = [{"key": ZONE, "operator": "In", "values": zones}]
        app.objects.append(volume)
    if form == "ephemeral":
        spec["volumes"] = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]
    elif form == "shared":
        app.objects.append(manifest("v1", "PersistentVolumeClaim", app.name, spec=claim))
        spec["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": app.name}}]
    else:
        return {"volumeClaimTemplates": [{"metadata": {"name": "v"}, "spec": claim}]}
    return {}


def _budget(dice, app, number):
    limit = dice.choice(
        [
            *({"maxUnavailable": each} for each in (0, 1, 1, 1, 2, "30%", "100%")),
            *({"minAvailable": max(app.replicas - each, 0)} for each in (0, 1, 1, 2)),
            {"minAvailable": "50%"},
        ]
    )
    policy = dice.choice([None, "IfHealthyBudget", "AlwaysAllow"])
    spec = {"selector": {"matchLabels": {"app": app.name}}, "unhealthyPodEvictionPolicy": policy}
    return manifest("policy/v1", "PodDisruptionBudget", f"{app.name}-{number}", spec=spec | limit)
