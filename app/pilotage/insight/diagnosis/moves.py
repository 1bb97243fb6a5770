"""Offering the moves that would let a group of pending pods start."""

from contextlib import suppress

from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.what_if import Proven
from pilotage.insight.diagnosis.pending import Group, is_slow_to_plan
from pilotage.insight.moves import move_json
from pilotage.insight.steps import Steps

# A search looks at every pod. Together they look at this many, the highest priorities first.
PODS, QUICK_PODS = 100_000, 10_000
# A report that is not quick makes this many searches in any cluster.
LEAST_SEARCHES = 5


def offer_moves(engine: Engine, groups: list[Group], quick: bool) -> Steps[None]:
    """Each is worked out alone. A `quick` search does without the solver."""
    pods = max(len(engine.cluster.pods), 500)
    left = QUICK_PODS // pods if quick else max(PODS // pods, LEAST_SEARCHES)
    gangs = set[str]()
    for group in groups:
        if not left or group.state != "blocked" or group.gang in gangs:
            continue
        gangs |= {group.gang} - {""}
        with suppress(PluginError):
            if engine.profiles.serves(group.pod) and not engine.what_if.not_admitted(group.pod):
                left -= yield from _search(engine, group, quick)
        yield


def _search(engine: Engine, group: Group, quick: bool) -> Steps[bool]:
    """Says whether it took a search, and not only sums."""
    if quick and is_slow_to_plan(engine, group.pod):
        return False
    search, answer, searched = engine.what_if.moves(group.pod), None, False
    while True:
        try:
            with engine.what_if.preserving_random_state():
                work = search.send(answer)
        except StopIteration as stop:
            if isinstance(found := stop.value, Proven):
                group.moves = list(map(move_json, found.moves))
            return searched
        answer, searched = work() if work and not quick else None, True
        yield
