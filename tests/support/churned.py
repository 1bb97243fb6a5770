"""Random GPU clusters whose packing has decayed, and the fewest moves by an integer program."""

import random
from collections import Counter
from typing import NamedTuple

import highspy

from pilotage.testing import node, pod
from tests.support.objects import gang, made_by, running

GPUS, CPUS = 8, 96
# Each shape's GPUs and CPUs, and how often it comes.
POWERS_OF_TWO = {(1, 8): 5, (2, 16): 3, (4, 32): 2}
UNEVEN = {(1, 4): 3, (1, 16): 2, (2, 24): 3, (3, 24): 2, (4, 40): 2, (6, 64): 1}
# Hardly two pods are alike.
VARIED = {(gpus, cpus): 1 / gpus**2 for gpus in (1, 2, 3, 4) for cpus in range(gpus, 14 * gpus)}


class Running(NamedTuple):
    name: str
    node: int
    gpus: int
    cpus: int
    movable: bool


class Case(NamedTuple):
    """A gang needs `wanted` whole nodes, which is every GPU that is free."""

    nodes: int
    pods: list[Running]
    wanted: int

    def objects(self):
        yield from (node(f"n{i}", gpu=GPUS, cpu=CPUS) for i in range(self.nodes))
        for each in self.pods:
            made = running(pod(each.name, gpu=each.gpus, cpu=each.cpus, node=f"n{each.node}"))
            yield from made_by("ReplicaSet" if each.movable else "Job", each.name, made)
        yield from gang("big", self.wanted, gpu=GPUS, cpu=CPUS // 2)

    def check(self, answer):
        """Each move fits when it is made, no pod moves twice, and the gang's nodes end up empty."""
        pods = {f"default/{each.name}": each for each in self.pods}
        for move in answer["moves"]:
            moved = pods[move["pod"]]
            assert moved.movable
            assert move["from"] == f"n{moved.node}" != move["to"]
            pods[move["pod"]] = moved._replace(node=int(move["to"][1:]), movable=False)
            here = [each for each in pods.values() if f"n{each.node}" == move["to"]]
            assert sum(each.gpus for each in here) <= GPUS
            assert sum(each.cpus for each in here) <= CPUS
        taken = {each["node"] for each in answer["placed"].values()}
        assert len(taken) == self.wanted
        assert taken.isdisjoint(f"n{each.node}" for each in pods.values())


def churned(seed, nodes=48, shapes=POWERS_OF_TWO, wanted=None):
    """Pods come to random nodes and leave at random, until just a sixth of the GPUs is free."""
    dice, wanted, pods = random.Random(seed), wanted or nodes // 6, []
    gpus, cpus, goal = [GPUS] * nodes, [CPUS] * nodes, wanted * GPUS
    free, step = nodes * GPUS, 0
    while step < 20 * nodes or free != goal:
        step += 1
        if free < goal or (pods and dice.random() < 0.1):
            changed, sign = pods.pop(dice.randrange(len(pods))), 1
        else:
            ((gpu, cpu),), i = dice.choices(list(shapes), shapes.values()), dice.randrange(nodes)
            if gpus[i] < gpu or cpus[i] < cpu:
                continue
            changed, sign = Running(f"p{step}", i, gpu, cpu, dice.random() >= 1 / 8), -1
            pods.append(changed)
        gpus[changed.node] += sign * changed.gpus
        cpus[changed.node] += sign * changed.cpus
        free += sign * changed.gpus
    return Case(nodes, pods, wanted)


def fewest_moves(case, seconds=60.0):
    """Or `None`. It asks only where pods end up, so two of them may swap places."""
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("time_limit", seconds)
    have = Counter((each.node, each.gpus, each.cpus) for each in case.pods if each.movable)
    shapes, nodes = sorted({key[1:] for key in have}), range(case.nodes)
    ends = {(i, *shape): solver.addIntegral(0, GPUS) for i in nodes for shape in shapes}
    taken, leaving = [solver.addBinary() for _ in nodes], []
    for key, count in have.items():
        leaving.append(solver.addIntegral(0, count))
        solver.addConstr(leaving[-1] + ends[key] >= count)
        solver.addConstr(leaving[-1] >= count * taken[key[0]])
    for shape in shapes:
        solver.addConstr(sum(ends[i, *shape] - have[i, *shape] for i in nodes) == 0)
    for i in nodes:
        fixed = [each for each in case.pods if each.node == i and not each.movable]
        gpus = sum(gpu * ends[i, gpu, cpu] for gpu, cpu in shapes) + GPUS * taken[i]
        cpus = sum(cpu * ends[i, gpu, cpu] for gpu, cpu in shapes)
        solver.addConstr(gpus <= GPUS - sum(each.gpus for each in fixed))
        solver.addConstr(cpus <= CPUS - sum(each.cpus for each in fixed))
    solver.addConstr(sum(taken) == case.wanted)
    solver.minimize(sum(leaving))
    return round(solver.getObjectiveValue()) if solver.getSolution().value_valid else None
