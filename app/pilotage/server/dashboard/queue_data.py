"""The teams' queues, and the front of the queue of waiting units."""

from itertools import islice

import orjson

from pilotage.engine.engine import Engine
from pilotage.insight.queues import queue_json, unit_json
from pilotage.insight.steps import Steps

UNITS_SHOWN = 100


def queues(engine: Engine) -> Steps[bytes]:
    status, teams, units = engine.status, [], []
    for team in status.queues():
        teams.append(queue_json(team))
        yield
    count = status.queued_units
    yield
    for unit in islice(status.queue(), UNITS_SHOWN):
        member = next((each for each in status.members(unit.key) if each.pending), None)
        units.append({**unit_json(unit), "pod": member.key if member else unit.key})
        yield
    return orjson.dumps({"queues": teams, "waiting": units, "count": count, "now": engine.now()})
