"""Builders for dynamic resource allocation (DRA), after what NVIDIA's driver publishes."""

from contextlib import contextmanager

from pilotage.testing import node, pod
from tests.support.control_plane import ControlPlane
from tests.support.controllers import start_controllers
from tests.support.objects import manifest

API, NVIDIA, GPU = "resource.k8s.io/v1", "gpu.nvidia.com", "nvidia.com/gpu"
GATE = "--feature-gates=DRAExtendedResource=true"
OF_GPU = f'device.attributes["{NVIDIA}"]'
_TYPES = {str: "string", int: "int", bool: "bool"}


def device(name, memory="40Gi", more=None, **attributes):
    """An attribute that is a dict stands as it is."""
    written = {
        key: value if isinstance(value, dict) else {_TYPES[type(value)]: value}
        for key, value in attributes.items()
    }
    capacity = {"memory": {"value": memory}}
    return {"name": name, "attributes": written, "capacity": capacity, **(more or {})}


def gpus(count, first=0, **given):
    return [device(f"gpu-{i}", **{"type": "gpu"} | given) for i in range(first, first + count)]


def resource_slice(on, devices, driver=NVIDIA, name=None, generation=1, slices=1, **where):
    """`on` is its pool, and its node too unless `where` says otherwise."""
    pool = {"name": on, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": pool, "devices": devices, **(where or {"nodeName": on})}
    return manifest(API, "ResourceSlice", name or f"{on}-{driver}", spec=spec)


def gpu_node(name, count, **given):
    return [node(name, cpu=64), resource_slice(name, gpus(count, **given))]


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=NVIDIA, expression=None, **spec):
    expression = expression or f'device.driver == "{NVIDIA}" && {OF_GPU}.type == "gpu"'
    return manifest(API, "DeviceClass", name, spec={"selectors": selectors(expression), **spec})


def ask(count=1, *expressions, of=NVIDIA, **more):
    """What stands under `exactly`, or in `firstAvailable`. `count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"deviceClassName": of, **amount, "selectors": selectors(*expressions), **more}


def _spec(asks, constraints):
    """The requests are named `r0`, `r1` and so on. A list of asks is one request's alternatives."""
    requests = [
        {"name": f"r{i}", "firstAvailable": [{"name": f"s{k}", **e} for k, e in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{i}", "exactly": each}
        for i, each in enumerate(asks)
    ]
    return {"devices": {"requests": requests, "constraints": list(constraints)}}


def template(name, *asks, constraints=()):
    return manifest(API, "ResourceClaimTemplate", name, spec={"spec": _spec(asks, constraints)})


def claim(name, *asks, constraints=()):
    return manifest(API, "ResourceClaim", name, spec=_spec(asks, constraints))


def allocated(name, on, numbers, users=()):
    """A claim that has these GPUs of a node. `users` are the names of pods made by the builders."""
    results = [
        {"request": "r0", "driver": NVIDIA, "pool": on, "device": f"gpu-{i}"} for i in numbers
    ]
    field = {"key": "metadata.name", "operator": "In", "values": [on]}
    where = {"nodeSelectorTerms": [{"matchFields": [field]}]}
    status = {
        "allocation": {"devices": {"results": results}, "nodeSelector": where},
        "reservedFor": [{"resource": "pods", "name": u, "uid": f"default/{u}"} for u in users],
    }
    return claim(name, ask(len(results))) | {"status": status}


def holder(name, on, numbers, **given):
    """A running pod, and its claim of the same name."""
    return [allocated(name, on, numbers, [name]), pod(name, node=on, **naming(name), **given)]


def using(*templates):
    """For a pod's spec."""
    entries = [{"name": f"t{i}", "resourceClaimTemplateName": t} for i, t in enumerate(templates)]
    return {"resourceClaims": entries}


def naming(*claims):
    return {
        "resourceClaims": [{"name": f"c{i}", "resourceClaimName": c} for i, c in enumerate(claims)]
    }


def claims_in(plane):
    return plane.call("GET", f"/apis/{API}/resourceclaims")["items"]


@contextmanager
def device_plane(folder):
    """A control plane with the claim controller, on which classes may serve extended resources."""
    plane = ControlPlane(folder, [GATE])
    try:
        controllers = start_controllers(plane, ["resourceclaim-controller"], GATE)
        try:
            yield plane
        finally:
            controllers.stop()
    finally:
        plane.stop()


def clear(plane):
    """No garbage collector runs, so the claims that were made for pods are deleted here."""
    plane.reset()
    for each in claims_in(plane):
        path = f"/apis/{API}/namespaces/default/resourceclaims/{each['metadata']['name']}"
        merge = {"Content-Type": "application/merge-patch+json"}
        plane.http.patch(path, json={"metadata": {"finalizers": None}}, headers=merge)
        plane.http.delete(path)
