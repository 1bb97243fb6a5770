"""Clusters to diagnose and to draw."""

import json
import random

import yaml

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.framework.policy import parse_policy
from pilotage.insight.diagnosis import diagnose, finish
from pilotage.offline.loader import DEMO, Loader
from pilotage.offline.memory import MemoryApi
from pilotage.testing import node, pod
from tests.support.objects import gang
from tests.support.serving import policy

DEMO_POLICY = DEMO.with_name("demo-policy.yaml")


def demo_policy():
    """The demo's policy, in a form that may be saved in another folder."""
    raw = yaml.safe_load(DEMO_POLICY.read_text())
    return raw | {"load": [str(DEMO.with_name(name)) for name in raw["load"]]}


def engine_of(*objects, plugins=(), args=None, kind=Engine):
    """`plugins` are classes or names."""
    names = [each if isinstance(each, str) else each.name for each in plugins]
    classes = [each for each in plugins if not isinstance(each, str)]
    cluster = Cluster()
    parsed = parse_policy(policy("decide", names, args), plugins=classes)
    engine = kind(parsed, cluster, MemoryApi(cluster), 0)
    loader = Loader(cluster, engine.kinds)
    for each in json.loads(json.dumps(objects)):
        loader.add(each, "test")
    loader.finish()
    return engine


def report_of(*objects, **options):
    return finish(diagnose(engine_of(*objects, **options))).as_json()


def owned(manifest, name, kind="ReplicaSet", api_version="apps/v1"):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def write_snapshot(folder, objects):
    path = folder / "cluster.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def large_cluster(nodes=5000, pods_each=2, pending=2000):
    """Three zones and four pools, unevenly full, with pods that wait for several reasons."""
    dice, objects = random.Random(1), []
    for i in range(nodes):
        pool = ("gpu", "batch", "web", "web", "general")[i * 5 // nodes]
        name, gpus = f"{pool}-{i}", 8 if pool == "gpu" else None
        shape = {"cpu": 32, "memory": "128Gi", "gpu": gpus, "unschedulable": i % 211 == 210}
        taints = ["gpu=yes"] if gpus else []
        objects.append(
            node(name, zone=f"zone-{'abc'[i % 3]}", labels={"pool": pool}, taints=taints, **shape)
        )
        load = min(dice.gauss({"batch": 0.85, "web": 0.5}.get(pool, 0.35), 0.15), 1)
        each = f"{max(int(load * 320 / pods_each), 1) * 100}m"
        for j in range(pods_each):
            held = dice.randint(1, 4) if gpus and j < 2 else None
            replica = pod(f"app-{i}-{j}", cpu=each, memory="2Gi", gpu=held, node=name)
            objects.append(owned(replica, f"app-{(i * pods_each + j) % 997}"))
    objects += (pod(f"huge-{i}", cpu=64) for i in range(pending // 2))
    objects += (pod(f"picky-{i}", nodeSelector={"disk": f"d{i}"}) for i in range(pending // 2))
    objects += (pod(f"small-{i}", cpu=1) for i in range(3))
    return [*objects, *gang("short", 64, count=40, cpu=1)]
