"""Random clusters and pods that reach the rarely taken branches of kube-scheduler's plugins."""

import random

from tests.support.objects import manifest

ZONE, HOST, REGION = (
    "topology.kubernetes.io/zone",
    "kubernetes.io/hostname",
    "topology.kubernetes.io/region",
)
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
NAMESPACES = {"default": {}, "shop": {"team": "a"}, "ml": {"team": "b", "gpu": "yes"}}
APPS = ["web", "db", "api", "batch"]
IMAGES = {
    "reg.test:5000/web:1": 200e6,
    "reg.test/db:latest": 900e6,
    "train@sha256:ab": 4e9,
    "tiny:1": 5e6,
}
TAINTS = [("dedicated", "ml"), ("dedicated", "db"), ("old", ""), ("drain", "soon")]
EFFECTS = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODE_LABELS = {
    ZONE: ["za", "zb", "zc"],
    "rack": ["r0", "r1", "r2", "r3", ""],
    "disk": ["ssd", "hdd"],
    "gen": ["3", "5", "10", "new"],
}


def present(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


class Dice(random.Random):
    def chance(self, share):
        return self.random() < share

    def maybe(self, share, make):
        """`make` is a function, or a list to choose from."""
        if not self.chance(share):
            return None
        return make() if callable(make) else self.choice(make)

    def several(self, make, most=2, least=1):
        return [make() for _ in range(self.randint(least, most))]

    def some(self, choices, most=2):
        return self.sample(list(choices), self.randint(1, min(most, len(choices))))


class PodMaker:
    def __init__(self, dice, node_names):
        self.dice, self.node_names = dice, node_names

    def pod(self, name, running=False):
        d, rare = self.dice, 0.35 if running else 1
        labels = present(
            {
                "app": d.maybe(0.95, APPS),
                "rev": d.maybe(0.6, ["1", "2"]),
                "canary": d.maybe(0.1, [""]),
            }
        )
        affinity = {
            "nodeAffinity": d.maybe(0.35 * rare, self.node_affinity),
            "podAffinity": d.maybe(0.3 * rare, lambda: self.pod_affinity(0.5)),
            "podAntiAffinity": d.maybe(
                0.3 * rare, lambda: self.pod_affinity(0.25 if running else 0.5)
            ),
        }
        ports = iter(d.sample([80, 443, 53], 3))
        spec = {
            "containers": [self.container(f"c{i}", ports) for i in range(d.randint(1, 2))],
            "initContainers": d.maybe(
                0.3,
                lambda: [self.container(f"i{i}", ports, init=True) for i in range(d.randint(1, 3))],
            ),
            "nodeSelector": d.maybe(
                0.12, lambda: {k: d.choice(NODE_LABELS[k]) for k in d.some(NODE_LABELS, 1)}
            ),
            "tolerations": d.maybe(0.6, lambda: d.several(self.toleration, 3)),
            "affinity": present(affinity),
            "topologySpreadConstraints": d.maybe(0.4 * rare, self.spread),
            "runtimeClassName": d.maybe(0.1, ["sandbox"]),
            "resources": d.maybe(0.12, self.pod_level),
        }
        if "limits" in (spec["resources"] or {}):
            for each in spec["containers"] + (spec["initContainers"] or []):
                each["resources"] = d.choice([{}, {"requests": {"cpu": "100m"}}])
        made = manifest("v1", "Pod", name, d.choice(list(NAMESPACES)), labels, spec=present(spec))
        if d.chance(0.4):
            version, kind = d.choice(
                [
                    ("apps/v1", "ReplicaSet"),
                    ("apps/v1", "StatefulSet"),
                    ("v1", "ReplicationController"),
                    ("batch/v1", "Job"),
                ]
            )
            owner = {
                "apiVersion": version,
                "kind": kind,
                "name": labels.get("app", "gone"),
                "uid": "1",
                "controller": d.chance(0.9),
            }
            made["metadata"]["ownerReferences"] = [owner]
        return made

    def container(self, name, ports, init=False):
        d = self.dice
        requests = present(
            {
                "cpu": d.maybe(0.75, ["0", "50m", "0.25", "500m", "1", "1500u"]),
                "memory": d.maybe(0.7, ["0", "64Mi", "300M", "0.5Gi", "1e9", "1100m"]),
                "ephemeral-storage": d.maybe(0.15, ["1Gi", "6G"]),
            }
        )
        limits = present({"nvidia.com/gpu": d.maybe(0.06, ["0", "1", "4"])})
        if requests.get("cpu") and d.chance(0.04):
            limits["hugepages-2Mi"] = "256Mi"
        port = next(ports, None) if d.chance(0.1) else None
        published = {
            "containerPort": 8000,
            "hostPort": port,
            "protocol": d.maybe(0.3, ["UDP"]),
            "hostIP": d.maybe(0.4, ["127.0.0.1", "127.0.0.2", "0.0.0.0"]),
        }
        return present(
            {
                "name": name,
                "image": d.choice([*IMAGES, "reg.test/db", "reg.test:5000/web"]),
                "resources": {"limits": requests | limits}
                if d.chance(0.1)
                else {"requests": requests, "limits": limits},
                "ports": [present(published)] if port else None,
                "restartPolicy": d.maybe(0.4 * init, ["Always"]),
            }
        )

    def pod_level(self):
        d = self.dice
        amounts = dict(d.some([("cpu", "6"), ("memory", "6Gi")]))
        return {d.choice(["requests", "requests", "limits"]): amounts}

    def toleration(self):
        d = self.dice
        key, value = d.choice([*TAINTS, ("node.kubernetes.io/unschedulable", "")])
        match = d.choice(
            [
                {"key": key, "value": value},
                {"key": key, "operator": "Exists"},
                {"key": key},
                {"operator": "Exists"},
            ]
        )
        return match | present({"effect": d.maybe(0.5, EFFECTS)})

    def node_term(self):
        d = self.dice

        def expression():
            key, operator = (
                d.choice(list(NODE_LABELS)),
                d.choice(["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
            )
            if operator in ("Gt", "Lt"):
                return {"key": "gen", "operator": operator, "values": [d.choice(["4", "05", "7"])]}
            values = {"values": d.some(NODE_LABELS[key], 3)} if operator.endswith("In") else {}
            return {"key": key, "operator": operator, **values}

        def field():
            return {
                "key": "metadata.name",
                "operator": d.choice(["In", "NotIn"]),
                "values": [d.choice([*self.node_names, "gone"])],
            }

        return present(
            {
                "matchExpressions": d.maybe(0.85, lambda: d.several(expression)),
                "matchFields": d.maybe(0.2, lambda: d.several(field)),
            }
        )

    def node_affinity(self):
        d = self.dice
        return present(
            {
                REQUIRED: d.maybe(0.55, lambda: {"nodeSelectorTerms": d.several(self.node_term)}),
                PREFERRED: d.maybe(
                    0.6,
                    lambda: d.several(
                        lambda: {"weight": d.randint(1, 100), "preference": self.node_term()}, 3
                    ),
                ),
            }
        )

    def selector(self, key, values):
        d = self.dice
        operator = d.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        listed = {"values": d.some(values)} if operator.endswith("In") else {}
        plain = {"matchLabels": {key: d.choice(values)}}
        return d.choices(
            [plain, {"matchExpressions": [{"key": key, "operator": operator, **listed}]}, {}, None],
            [12, 5, 1, 1],
        )[0]

    def pod_term(self):
        d = self.dice
        term = {
            "topologyKey": d.choice([HOST, HOST, ZONE, "rack", "absent"]),
            "labelSelector": self.selector("app", [*APPS, "nobody"]),
            "namespaces": d.maybe(0.25, lambda: d.some(NAMESPACES)),
            "namespaceSelector": d.maybe(0.3, lambda: self.selector("team", ["a", "b"])),
        }
        if term["labelSelector"] is not None and d.chance(0.2):
            term[d.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["rev"]
        return present(term)

    def pod_affinity(self, required):
        d = self.dice
        return present(
            {
                REQUIRED: d.maybe(required, lambda: d.several(self.pod_term)),
                PREFERRED: d.maybe(
                    0.7,
                    lambda: d.several(
                        lambda: {"weight": d.randint(1, 100), "podAffinityTerm": self.pod_term()}
                    ),
                ),
            }
        )

    def spread(self):
        d, constraints = self.dice, []
        for key in d.some([HOST, ZONE, "rack", "disk"], 3):
            hard, selector = d.chance(0.5), self.selector("app", APPS)
            constraint = {
                "topologyKey": key,
                "maxSkew": d.randint(1, 4),
                "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
                "labelSelector": selector,
                "minDomains": d.maybe(0.25 * hard, [1, 3, 4, 50]),
                "nodeAffinityPolicy": d.maybe(0.4, ["Honor", "Ignore"]),
                "nodeTaintsPolicy": d.maybe(0.4, ["Honor", "Ignore"]),
                "matchLabelKeys": d.maybe(
                    0.25 * (selector is not None), [["rev"], ["rev", "absent"]]
                ),
            }
            constraints.append(present(constraint))
        return constraints


def make_node(d, name):
    labels = {key: d.maybe(0.88, values) for key, values in NODE_LABELS.items()}
    labels |= {
        HOST: d.maybe(0.95, [name] * 9 + ["twin"]),
        REGION: d.maybe(0.3, ["north"]),
        OLD_ZONE: d.maybe(0.1, NODE_LABELS[ZONE]),
    }
    allocatable = {
        "cpu": d.choice(["4", "7910m", "16", "64"]),
        "memory": d.choice(["7800Mi", "16Gi", "66G", "256Gi"]),
        "pods": d.choice(["6", "110", "110", "110"]),
        "ephemeral-storage": d.maybe(0.9, ["20Gi", "100G"]),
        "nvidia.com/gpu": d.maybe(0.4, ["0", "4", "8"]),
        "hugepages-2Mi": d.maybe(0.5, ["1Gi"]),
    }
    taints = (
        d.maybe(0.35, lambda: {(key, d.choice(EFFECTS)): value for key, value in d.some(TAINTS, 3)})
        or {}
    )
    spec = {
        "unschedulable": d.chance(0.07),
        "taints": [
            {"key": key, "value": value, "effect": effect}
            for (key, effect), value in taints.items()
        ],
    }
    images = [
        {"names": [image], "sizeBytes": int(size)}
        for image, size in IMAGES.items()
        if d.chance(0.4)
    ]
    status = {
        "capacity": present(allocatable),
        "allocatable": present(allocatable),
        "images": images,
    }
    return manifest("v1", "Node", name, labels=present(labels), spec=spec, status=status)


def make_groupings(d):
    """Namespaces, and the services and controllers that default spreading reads."""
    container = {"containers": [{"name": "c", "image": "x"}]}
    made = [manifest("v1", "Namespace", name, labels=labels) for name, labels in NAMESPACES.items()]
    made.append(
        manifest(
            "node.k8s.io/v1",
            "RuntimeClass",
            "sandbox",
            handler="x",
            overhead={"podFixed": {"cpu": "250m", "memory": "120Mi"}},
        )
    )
    for namespace in NAMESPACES:
        for app in APPS:
            labels = {"app": app}
            template = {"metadata": {"labels": labels}, "spec": container}
            selector = d.choice([labels, labels | {"rev": "1"}, {"rev": "2"}, None])
            service = present({"selector": selector, "clusterIP": "None"})
            options = [
                ("v1", "Service", service),
                ("v1", "ReplicationController", {"selector": labels, "template": template}),
                *(
                    ("apps/v1", kind, {"selector": {"matchLabels": labels}, "template": template})
                    for kind in ("ReplicaSet", "StatefulSet")
                ),
            ]
            made += [
                manifest(version, kind, app, namespace, spec=spec)
                for version, kind, spec in options
                if d.chance(0.5)
            ]
    return made


def running_status(d, pod):
    """Some pods have finished, and some are being resized."""
    status = {"phase": d.choices(["Running", "Pending", "Succeeded", "Failed"], [16, 1, 1, 1])[0]}
    if d.chance(0.15):
        amounts = {"cpu": d.choice(["10m", "2"]), "memory": d.choice(["32Mi", "2Gi"])}
        state = {"name": "c0", "image": "x", "imageID": "", "ready": True, "restartCount": 0}
        status["containerStatuses"] = [
            state
            | {
                "resources": {"requests": amounts},
                "allocatedResources": d.choice([amounts, {"cpu": "3"}]),
            }
        ]
        status["conditions"] = [
            {
                "type": "PodResizePending",
                "status": "True",
                "reason": d.choice(["Infeasible", "Deferred"]),
            }
        ]
    return pod | {"status": status}


def make_profile(d):
    """Plugin arguments and weights other than the defaults."""

    def resources(weighted):
        names = d.some(["cpu", "memory", "ephemeral-storage", "nvidia.com/gpu", "hugepages-2Mi"], 4)
        return [{"name": name, "weight": d.randint(1, 5) if weighted else 1} for name in names]

    shape = [{"utilization": u, "score": d.randint(0, 10)} for u in sorted(d.some(range(101), 4))]
    kind = d.choice(["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"])
    ratio = {"requestedToCapacityRatio": {"shape": shape}} if kind.endswith("Ratio") else {}
    defaults = [
        {
            "maxSkew": 2,
            "topologyKey": key,
            "whenUnsatisfiable": d.choice(["DoNotSchedule", "ScheduleAnyway"]),
        }
        for key in d.some([ZONE, HOST])
    ]
    not_new = {"matchExpressions": [{"key": "gen", "operator": "NotIn", "values": ["new"]}]}
    added = {
        REQUIRED: {"nodeSelectorTerms": [not_new]},
        PREFERRED: [
            {
                "weight": 30,
                "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]},
            }
        ],
    }
    args = {
        "NodeResourcesFit": {
            "scoringStrategy": {"type": kind, "resources": resources(True), **ratio},
            "ignoredResourceGroups": d.choice([[], [], ["nvidia.com"]]),
        },
        "NodeResourcesBalancedAllocation": {"resources": resources(False)},
        "PodTopologySpread": {"defaultingType": "List", "defaultConstraints": defaults},
        "InterPodAffinity": {
            "hardPodAffinityWeight": d.choice([0, 7]),
            "ignorePreferredTermsOfExistingPods": d.chance(0.5),
        },
        "NodeAffinity": {"addedAffinity": added},
    }
    plugins = {
        "multiPoint": {
            "enabled": [{"name": "TaintToleration"}, {"name": "ImageLocality", "weight": 4}]
        },
        "score": {
            "enabled": [{"name": "NodeAffinity", "weight": 5}],
            "disabled": [{"name": d.choice(["InterPodAffinity", "VolumeBinding"])}],
        },
        "filter": {"enabled": [{"name": d.choice(["NodeResourcesFit", "PodTopologySpread"])}]},
    }
    return {
        "plugins": {point: each for point, each in plugins.items() if d.chance(0.5)},
        "pluginConfig": [
            {"name": name, "args": each} for name, each in args.items() if d.chance(0.6)
        ],
    }
