"""The teams' queues, and the front of the queue of waiting units."""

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
    front = yield from status.front_of_queue(UNITS_SHOWN)
    count = status.queued_units + sum(each.state == "starting" for each in front)
    for unit in front:
        member = next((each for each in status.members(unit.key) if each.pending), None)
        units.append({**unit_json(unit), "pod": member.key if member else unit.key})
        yield
    return orjson.dumps({"queues": teams, "waiting": units, "count": count, "now": engine.now()})
