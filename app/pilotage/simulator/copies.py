"""New pods and claims that are made from running ones, where there is no template."""

from dataclasses import replace

from pilotage.cluster import Cluster
from pilotage.model import Owner, Pod
from pilotage.model.frozen import FrozenMap
from pilotage.model.storage import BIND_COMPLETED, SELECTED_NODE, VOLUME_CLAIM, VolumeClaim
from pilotage.simulator.volumes import bind_immediate

_BOUND_ANNOTATIONS = ("hami.io/vgpu-", "hami.io/bind-")


def fresh(claim: VolumeClaim) -> VolumeClaim:
    kept = {k: v for k, v in claim.annotations.items() if k not in (BIND_COMPLETED, SELECTED_NODE)}
    return replace(
        claim, annotations=FrozenMap(kept), terminating=False, volume_name="", phase="Pending"
    )


def unbound(pod: Pod, now: float) -> Pod:
    kept = {k: v for k, v in pod.annotations.items() if not k.startswith(_BOUND_ANNOTATIONS)}
    return replace(pod.unbound(), annotations=FrozenMap(kept), terminating=False, created=now)


def sibling_of(cluster: Cluster, pod: Pod, name: str) -> Pod:
    """A pending replica like this one. It gets its own claims where the other has its own."""
    key, store = f"{pod.namespace}/{name}", cluster.objects(VOLUME_CLAIM)
    stateful, uses = bool(pod.owner and pod.owner.kind == "StatefulSet"), []
    for use in pod.claims:
        if use.ephemeral:
            own = name + use.name.removeprefix(pod.name)
        elif stateful and use.name.endswith(f"-{pod.name}"):
            own = use.name.removesuffix(pod.name) + name
        else:
            uses.append(use)
            continue
        uses.append(use._replace(name=own))
        theirs, own_key = store.get(f"{pod.namespace}/{use.name}"), f"{pod.namespace}/{own}"
        # A StatefulSet's pod gets its old claim back.
        if theirs and (use.ephemeral or own_key not in store):
            owner = Owner("v1", "Pod", name, key) if use.ephemeral else theirs.owner
            claim = replace(fresh(theirs), key=own_key, name=own, uid=own_key, owner=owner)
            cluster.put(VOLUME_CLAIM, claim)
            bind_immediate(cluster, claim)
    marks = {
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": name.rpartition("-")[2],
    }
    labels = FrozenMap({label: marks.get(label, value) for label, value in pod.labels.items()})
    return replace(unbound(pod, 0), key=key, name=name, uid=key, labels=labels, claims=tuple(uses))
