"""A pod with several GPU containers fits whenever some way of giving them devices exists."""

import itertools
import random

import pytest

from pilotage.testing import cluster, pod
from tests.support.gpus import ALLOCATED, hami_node, limits, mib_by_device


def with_cards(*sizes):
    cards = {at: {"devmem": mib} for at, mib in enumerate(sizes)}
    return cluster(hami_node("a", len(sizes), each=cards), plugins=["GPUShare", "GPUPacking"])


def asking(*containers, first=()):
    def listed(asked, prefix):
        return [
            {"name": f"{prefix}{at}", "image": "app", "resources": {"limits": each}}
            for at, each in enumerate(asked)
        ]

    return pod("p", containers=listed(containers, "c"), initContainers=listed(first, "i"))


def annotations(world):
    return world.plugin("GPUShare").cluster.pods["default/p"].annotations


@pytest.mark.parametrize("sizes", [*itertools.permutations([10_000, 14_000, 16_000])], ids=str)
def test_the_order_of_containers_does_not_matter(sizes):
    world = with_cards(16_000, 24_000)
    assert world.schedule(asking(*map(limits, sizes), first=[limits(20_000)])) == ["a"]
    card = {10_000: 1, 14_000: 1, 16_000: 0, 20_000: 1}
    written = "".join(f"GPU-a-{card[mib]},NVIDIA,{mib},0:;" for mib in (20_000, *sizes))
    assert annotations(world)[ALLOCATED] == written


@pytest.mark.parametrize("cores", [(0, 50, 50), (50, 0, 50), (50, 50, 0)], ids=str)
def test_nor_does_it_for_cores(cores):
    assert with_cards(16_000).fits(asking(*(limits(1, each) for each in cores))) == ["a"]


def test_it_fits_exactly_when_trying_everything_finds_a_way():
    dice, outcomes = random.Random(0), []
    for _ in range(150):
        cards = [dice.randint(6, 14) for _ in range(3)]
        asks = [(dice.randint(2, 8), dice.choice([1, 1, 2])) for _ in range(dice.randint(3, 5))]
        ways = itertools.product(*(itertools.combinations(range(3), count) for _, count in asks))
        possible = any(
            all(
                sum(mib for (mib, _), taken in zip(asks, way, strict=True) if at in taken) <= size
                for at, size in enumerate(cards)
            )
            for way in ways
        )
        world = with_cards(*cards)
        (node,) = world.schedule(asking(*(limits(mib, devices=count) for mib, count in asks)))
        assert bool(node) == possible, (cards, asks)
        used = mib_by_device([annotations(world)])
        assert all(used[f"GPU-a-{at}"] <= size for at, size in enumerate(cards))
        outcomes.append(possible)
    assert 40 < sum(outcomes) < 110


def test_a_hopeless_search_ends():
    """Each card takes two of these containers, but their memory would fit in all."""
    world = with_cards(*range(10_000, 10_016))
    assert world.fits(asking(*(limits(3400 + at) for at in range(33)))) == []
