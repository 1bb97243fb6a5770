"""The diagnosis and the recent decisions, cut to the size of a page."""

import orjson

from pilotage.engine.engine import Engine
from pilotage.insight.diagnosis import Steps, diagnose
from pilotage.insight.explanation import last_said
from pilotage.model.limits import LONGEST_DETAIL, clipped
from pilotage.server.dashboard.pod_data import scorers_of, unserved_scheduler

GROUPS_EXPLAINED = 50
DETAILS_SHOWN = 24
GANGS_SHOWN = 200
DECISIONS_SHOWN = 60


def report(engine: Engine) -> Steps[bytes]:
    found = yield from diagnose(engine, most_groups=GROUPS_EXPLAINED, quick=True)
    yield
    pending = []
    for group in found.pending:
        unserved = unserved_scheduler(engine, group.pod) if group.alike else ""
        failure = clipped(last_said(group.pod), LONGEST_DETAIL)
        more = {"unserved": unserved, "failure": failure, "waitsFor": group.waits_for}
        pending.append(group.as_json() | more)
        yield
    return orjson.dumps(
        {
            **found.as_json(DETAILS_SHOWN, GANGS_SHOWN),
            "pending": pending,
            "queued": engine.status.queued_units,
            "mode": engine.policy.mode,
            "policy": engine.policy.id,
            "live": engine.api.live,
        }
    )


def decisions(engine: Engine) -> Steps[bytes]:
    history = engine.history
    recent = list(history.recent)[: -DECISIONS_SHOWN - 1 : -1]
    totals = [(verb, outcome, count) for (verb, outcome), count in history.totals.items()]
    audited = {
        name: {outcome: history.objections[name, outcome] for outcome in ("refused", "differed")}
        for profile in engine.policy.profiles
        for name in profile.audited
    }
    objected = list(reversed(history.recent_objected))
    document = {
        "decisions": recent,
        "totals": totals,
        "audited": audited,
        "objected": objected,
        "policy": engine.policy.id,
        "scorers": scorers_of(engine),
    }
    yield
    # Scores are named tuples, which orjson leaves to `default`.
    return orjson.dumps(document, default=lambda ranked: ranked._asdict())
