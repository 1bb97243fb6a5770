"""Finding distinct devices for some requests. A set of devices is a number with a bit for each."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# Alternatives and constraints multiply, so a search gives up after this many steps.
MAX_STEPS = 2000


class Want(NamedTuple):
    """`amount` of the devices in `among`, which it keeps from others if it is `exclusive`.

    `ties` are positions in the search's `groups`. All devices under one tie come from one group.
    """

    among: int
    amount: int
    ties: tuple[int, ...] = ()
    exclusive: bool = True


class Pick(NamedTuple):
    """The alternative that serves a request, and the devices that it keeps from others."""

    alternative: int
    devices: int


class Answer(NamedTuple):
    """Without `picks` there is no way, unless the search `gave_up`."""

    picks: tuple[Pick, ...] | None
    gave_up: bool = False


Requests = tuple[tuple[Want, ...], ...]
Groups = tuple[tuple[int, ...], ...]


@lru_cache(maxsize=4096)
def solve(requests: Requests, groups: Groups) -> Answer:
    """Earlier alternatives and devices are preferred, as they are by kube-scheduler."""
    # Each entry has the alternatives chosen so far, with their devices narrowed by their ties.
    stack: list[tuple[list[tuple[int, Want]], dict[int, int]]] = [([], {})]
    for _ in range(MAX_STEPS):
        if not stack:
            return Answer(None)
        chosen, tied = stack.pop()
        if (given := _match([want for _, want in chosen])) is None:
            continue
        if len(chosen) == len(requests):
            return Answer(tuple(Pick(n, each) for (n, _), each in zip(chosen, given, strict=True)))
        ways = [
            ([*chosen, (number, want._replace(among=among))], ties)
            for number, want in enumerate(requests[len(chosen)])
            for among, ties in _tied(want, want.ties, want.among, tied, groups)
        ]
        stack += reversed(ways)
    return Answer(None, gave_up=True)


def _tied(
    want: Want, ties: tuple[int, ...], among: int, tied: dict[int, int], groups: Groups
) -> Iterator[tuple[int, dict[int, int]]]:
    """Each choice of groups for the ties that have none yet, which leaves enough devices."""
    if among.bit_count() < want.amount:
        return
    if not ties:
        yield among, tied
        return
    for group in [tied[ties[0]]] if ties[0] in tied else groups[ties[0]]:
        yield from _tied(want, ties[1:], among & group, tied | {ties[0]: group}, groups)


def _match(wants: list[Want]) -> list[int] | None:
    """A bipartite matching: a want that finds no free device has another give one up."""
    given, used, tried = [0] * len(wants), 0, set[int]()

    def one_more(number: int) -> bool:
        nonlocal used
        tried.add(number)
        among = wants[number].among
        if free := among & ~used:
            given[number] |= free & -free
            used |= free & -free
            return True
        for other in range(len(wants)):
            if other not in tried and (theirs := given[other] & among) and one_more(other):
                given[other] ^= theirs & -theirs
                given[number] |= theirs & -theirs
                return True
        return False

    for number, want in enumerate(wants):
        for _ in range(want.amount if want.exclusive else 0):
            tried.clear()
            if not one_more(number):
                return None
    return given
