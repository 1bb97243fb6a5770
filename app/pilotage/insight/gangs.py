"""A pod's gang in an explanation: where its size came from, and how near each domain comes."""

from collections.abc import Iterator

from pilotage.engine.what_if import GangSurvey
from pilotage.model import Json

DOMAINS_IN_A_NOTE = 4


def gang_notes(gang: GangSurvey) -> Iterator[str]:
    source = f", from {gang.source}" if gang.source else ""
    yield f"its gang {gang.key} has the size {gang.size}{source}"
    if spans := [f"{each.spans} of {each.label}" for each in gang.levels if each.spans]:
        yield f"the gang's domains: {', '.join(spans)}"
    for level in gang.levels:
        if level.room and level.spans != 1:
            room = ", ".join(f"{n} in {name!r}" for name, n in level.room[:DOMAINS_IN_A_NOTE])
            yield f"of {level.members} like members, one {level.label} has room for {room}"


def gang_json(gang: GangSurvey) -> Json:
    levels = [
        {"level": label, "spans": spans, "members": members, "room": dict(room)}
        for label, spans, members, room in gang.levels
    ]
    return {"name": gang.key, "size": gang.size, "source": gang.source, "levels": levels}
