"""As `differential`, for random devices and resource claims.

    python -m tests.support.differential_devices [FIRST_SEED] [ROUNDS]

kube-scheduler first places some pods by itself, so that the allocations are real. The claim
controller makes the claims of templates, and classes serve extended resources.
"""

import json
import sys
import tempfile

from pilotage.testing import node, pod
from tests.support import devices as build
from tests.support.agreement import differences
from tests.support.devices import GATE, GPU, NVIDIA, OF_GPU
from tests.support.differential import ask_scheduler
from tests.support.processes import wait_for
from tests.support.random_cluster import Dice
from tests.support.serving import pilotage, start_scheduler

NODES, RUNNING, PROBES, SHARED = 16, 30, 100, 6
NIC, FABRIC = "nic.example.com", "fabric.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
MODELS = [("NVIDIA A100-PCIE-40GB", "40Gi", "8.0.0"), ("NVIDIA H100", "81559Mi", "9.0.0")]
MODELS += [("Tesla T4", "16G", "7.5.0-rc.1")]
_MEMORY, _CUDA = f'device.capacity["{NVIDIA}"].memory', f"{OF_GPU}.cudaComputeCapability"
SELECTORS = {
    NVIDIA: [
        f'{OF_GPU}.productName == "NVIDIA H100"',
        f"{OF_GPU}.productName.lowerAscii().matches('^.*a100.*$')",
        f'{_MEMORY}.isGreaterThan(quantity("40Gi"))',
        f'{_MEMORY}.compareTo(quantity("40960Mi")) >= 0',
        f'{_MEMORY}.isLessThan(quantity("16Gi"))',
        f'{_CUDA}.isLessThan(semver("7.5.0"))',
        f"{_CUDA}.major() >= 8",
        f"cel.bind(g, {OF_GPU}, g.index % 2 == 0 || g.index in [1, 3])",
        f"{OF_GPU}.?ecc.orValue(false)",
        f"has({OF_GPU}.ecc) && !{OF_GPU}.ecc",
        '!has(device.attributes["other.example.com"].index)',
        f'{OF_GPU}.exists(name, name.startsWith("ec"))',
        f'{OF_GPU}.uuid.endsWith("1")',
    ],
    "mig": [f'{OF_GPU}.profile == "1g.5gb"', f'{OF_GPU}.profile != "1g.5gb"'],
    NIC: [f'device.attributes["{NIC}"].speed > 100'],
    FABRIC: [],
    "any": [f'"{NIC}" in device.attributes', f'device.driver != "{FABRIC}"'],
}
CLASSES = [
    build.device_class(extendedResourceName=GPU),
    build.device_class("mig", f'device.driver == "{NVIDIA}" && {OF_GPU}.type == "mig"'),
    build.device_class(NIC, f'device.driver == "{NIC}"', extendedResourceName="example.com/nic"),
    build.device_class(FABRIC, f'device.driver == "{FABRIC}"'),
    build.device_class("any", "true"),
]


def make_node(dice, name):
    """Some have a device plugin for their GPUs, and no slice of them."""
    plugin = dice.maybe(0.2, [2, 4])
    yield node(name, gpu=plugin, zone=dice.choice("ab"))
    model = dice.choice(MODELS)

    def gpu(i):
        product, memory, cuda = dice.choice(MODELS) if dice.chance(0.2) else model
        attributes = {"productName": product, "cudaComputeCapability": {"version": cuda}}
        attributes |= {"uuid": f"GPU-{name}-{i}", "index": i, "type": "gpu"}
        attributes |= {ROOT: f"pci{i // 2}"} if dice.chance(0.9) else {}
        attributes |= {"ecc": dice.chance(0.5)} if dice.chance(0.4) else {}
        return build.device(f"gpu-{i}", memory, **attributes)

    def part(i):
        profile = dice.choice(["1g.5gb", "3g.20gb"])
        return build.device(f"mig-{i}", type="mig", profile=profile, parentUUID=f"p{i // 3}")

    listed = [
        *map(gpu, range(dice.choice([1, 2, 4, 6]))),
        *map(part, range(dice.choice([0, 0, 4]))),
    ]
    if not plugin and dice.chance(0.9):
        parts = [listed[:1], listed[1:]] if dice.chance(0.3) else [listed]
        for i, each in enumerate(parts):
            yield build.resource_slice(
                name, each, name=f"{name}-{i}", generation=2, slices=len(parts)
            )
        if dice.chance(0.3):
            yield build.resource_slice(name, [gpu(7)], name=f"{name}-old")
    if dice.chance(0.6):
        cards = [
            build.device(f"nic-{i}", speed=dice.choice([100, 400]), **{ROOT: f"pci{i}"})
            for i in range(dice.randint(1, 3))
        ]
        yield build.resource_slice(name, cards, NIC)


def make_fabric():
    term = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["a"]}
    in_zone = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
    links = [build.device(f"link-{i}") for i in range(3)]
    yield build.resource_slice("zone", links, FABRIC, nodeSelector=in_zone)
    yield build.resource_slice("all", links[:2], FABRIC, allNodes=True)


def make_claim(dice, make, name):
    def one(may_take_all):
        of = dice.choices([*SELECTORS, "absent"], [12, 2, 3, 1, 1, 0.2])[0]
        known = SELECTORS.get(of, [])
        chosen = dice.some(known) if known and dice.chance(0.5) else []
        count = "All" if may_take_all and dice.chance(0.15) else dice.choice([1, 1, 1, 2, 2, 3, 4])
        return build.ask(count, *chosen, of=of)

    def alternatives():
        """In a later one, kube-scheduler 1.34 gets `All` wrong, and it counts as unknown."""
        return [one(not tied), *dice.several(lambda: one(False))]

    # kube-scheduler fails the whole attempt where a constraint stands against `All`.
    tied = dice.chance(0.3)
    asks = dice.several(
        lambda: alternatives() if dice.chance(0.25) else one(not tied), dice.choice([1, 2, 3])
    )
    names = [f"r{i}" for i in range(len(asks))]
    names += [f"r{i}/s0" for i, each in enumerate(asks) if isinstance(each, list)]
    attributes = [ROOT, ROOT, f"{NVIDIA}/parentUUID", f"{NVIDIA}/cudaComputeCapability"]
    constraints = [
        {"matchAttribute": each, "requests": dice.some(names) if dice.chance(0.5) else []}
        for each in (dice.some(attributes) if tied else ())
    ]
    return make(name, *asks, constraints=constraints)


def make_pod(dice, name, made):
    """Its claims and templates are added to `made`."""
    entries, extended = [], {}
    if dice.chance(0.15):
        # Not `deviceclass.resource.kubernetes.io/mig`: 1.34 takes no notice of such a name.
        named = [GPU, GPU, "example.com/nic"]
        extended = {dice.choice(named): dice.randint(1, 3)}
    # Beside a claim, 1.34 asks devices even for what a node's device plugin has.
    for i in range(dice.choice([0] if GPU in extended else [0, 1] if extended else [1, 1, 1, 2])):
        own = f"{name}-{i}"
        if i == 0 and dice.chance(0.2):
            entries.append(
                {"name": "shared", "resourceClaimName": f"shared-{dice.randrange(SHARED)}"}
            )
        elif dice.chance(0.3):
            made.append(make_claim(dice, build.claim, own))
            entries.append({"name": f"e{i}", "resourceClaimName": own})
        else:
            made.append(make_claim(dice, build.template, own))
            entries.append({"name": f"e{i}", "resourceClaimTemplateName": own})
    return pod(name, cpu=dice.choice([1, 1, 2, 5]), resources=extended, resourceClaims=entries)


def fill(plane, pods):
    """Let kube-scheduler place those that it can, and delete the rest."""
    scheduler = start_scheduler(plane, {"podMaxBackoffSeconds": 1}, GATE)
    try:
        plane.create_many(pods)

        def settled():
            lasting = [m for m in plane.messages().values() if "being allocated" not in m]
            return len(plane.bound()) + len(lasting) >= len(pods)

        wait_for(settled, "the first pods to be placed")
    finally:
        scheduler.stop()
    stored = plane.pods()
    for each in stored.values():
        if not each["spec"].get("nodeName"):
            plane.delete(each)
    # kube-scheduler would free a claim that is allocated for nobody, while the probes are asked.
    for each in build.claims_in(plane):
        users = [user["name"] for user in each["status"].get("reservedFor", ())]
        if each["status"] and not any(stored[name]["spec"].get("nodeName") for name in users):
            each |= {"apiVersion": build.API, "kind": "ResourceClaim"}
            plane.patch(each, {"status": {"allocation": None, "reservedFor": None}}, "status")


def run_round(plane, seed, probes=PROBES):
    """The cases, and how Pilotage differs on each pod where it does."""
    dice = Dice(seed)
    made = [*CLASSES, *make_fabric()]
    made += (each for i in range(NODES) for each in make_node(dice, f"node-{i:02}"))
    made += (make_claim(dice, build.claim, f"shared-{i}") for i in range(SHARED))
    running = [make_pod(dice, f"run-{i}", made) for i in range(RUNNING)]
    asked = [make_pod(dice, f"probe-{i}", made) for i in range(probes)]
    plane.create_many(made)
    fill(plane, running)
    cases = ask_scheduler(plane, asked, {}, GATE, scores=False)
    flags = "--kubeconfig", plane.kubeconfig, "-f", "-", "-o", "json"
    pods = json.dumps([case["pod"] for case in cases]).encode()
    result = pilotage("explain", *flags, folder=plane.folder, stdin=pods)
    assert result.returncode == 0, result.stderr
    specs = {each["metadata"]["name"]: each["spec"] for each in made}
    found = {}
    for case, each in zip(cases, json.loads(result.stdout), strict=True):
        if differs := differences(case, each):
            spec = case["pod"]["spec"]
            names = [list(entry.values())[1] for entry in spec.get("resourceClaims", ())]
            found[each["pod"]] = (
                differs,
                [spec["containers"][0]["resources"], *map(specs.get, names)],
            )
    return cases, found


def main(first=1000, rounds=12):
    pods = claiming = fitting = wrong = 0
    with tempfile.TemporaryDirectory() as folder, build.device_plane(folder) as plane:
        for seed in range(first, first + rounds):
            cases, found = run_round(plane, seed)
            pods, wrong = pods + len(cases), wrong + len(found)
            claiming += sum("resourceClaims" in case["pod"]["spec"] for case in cases)
            fitting += sum(bool(case["feasible"]) for case in cases)
            print(f"seed {seed}: {len(found)} of {len(cases)} pods differ", flush=True)
            for name, (what, asked) in list(found.items())[:3]:
                print(name, json.dumps(what), json.dumps(asked), sep="\n  ")
            build.clear(plane)
    print(
        f"{pods} pods, {claiming} with claims, {fitting} with a feasible node: {wrong} mismatches"
    )
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
