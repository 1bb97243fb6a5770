"""Telling a changed answer from a tie, and keeping one change for each pod."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pilotage.engine.calls import Answer, Call, Refused
from pilotage.engine.rerun import Answers
from pilotage.framework import some_of
from pilotage.model import Json
from pilotage.recording.edits import Edits

NO_NODE = "no node"


@dataclass
class Difference:
    """It is none after all if the pod went to one of the nodes that are `as_good`."""

    was: str
    now: str
    plugin: str
    text: str
    as_good: Collection[str] = ()
    by_score: bool = False


@dataclass
class _Found:
    call: Call
    uid: str
    difference: Difference
    calls: int = 1


@dataclass
class Differences:
    """`pods` has the keys of all pods that were judged.

    `relearnt` counts, by plugin, the choices that differ only by what it has learnt.
    """

    pods: set[str] = field(default_factory=set)
    relearnt: Counter[str] = field(default_factory=Counter)
    _found: dict[str, list[_Found]] = field(default_factory=dict)
    _went: dict[str, str] = field(default_factory=dict)

    def add(self, call: Call, answers: Answers, edits: Edits) -> None:
        self.pods.add(answers.pod.key)
        if (difference := _difference(call.verb, answers, edits)) is None:
            return
        if difference.by_score and (learners := _learners(call.verb, answers, edits)):
            self.relearnt[some_of(learners)] += 1
            return
        found = self._found.setdefault(answers.pod.key, [])
        if found and not found[-1].difference.as_good:
            found[-1].calls += 1  # What came after the first change might never have happened.
        else:
            found.append(_Found(Call(call.verb, call.time, "", ""), answers.pod.uid, difference))

    def note_bound(self, key: str, uid: str, node: str) -> None:
        if key in self._found:
            self._went[uid] = node

    def as_json(self) -> list[Json]:
        entries = []
        for key, found in self._found.items():
            real = [
                each for each in found if self._went.get(each.uid) not in each.difference.as_good
            ]
            if real:
                first, change = real[0], real[0].difference
                entries.append(
                    {"pod": key, "was": change.was, "now": change.now, "plugin": change.plugin}
                    | {"text": change.text, "verb": first.call.verb, "time": _moment(first.call)}
                    | {"calls": sum(each.calls for each in real)}
                    | {"boundTo": self._went.get(first.uid)}
                )
        return entries


def _learners(verb: str, answers: Answers, edits: Edits) -> list[str]:
    """Those that took part in a choice that no edit bears on. A plan keeps no refused nodes."""
    if not answers.scores or (edits.plugins if verb == "plan" else edits.scorers):
        return []
    return sorted(edits.learners.intersection(answers.scores.by_plugin))


def _moment(call: Call) -> str | None:
    return datetime.fromtimestamp(call.time, UTC).isoformat("T", "seconds") if call.time else None


def _difference(verb: str, answers: Answers, edits: Edits) -> Difference | None:
    was, now = answers.was, answers.now
    if was.error or now.error:
        if was.error and now.error:
            return None
        plugin, text = now.failed_plugin or was.failed_plugin, now.error or was.error
        return Difference(_said(was, answers), _said(now, answers), plugin, text)
    if verb == "preempt":
        if set(was.victims) == set(now.victims):
            return None
        sole = edits.plugins[0] if len(edits.plugins) == 1 else ""
        why = now.refused[0] if now.refused else Refused(sole, "", [])
        return Difference(_said(was, answers), _said(now, answers), why.plugin, why.text)
    if was.best and (now.best or not now.fit):
        return _of_best(answers, edits)
    return _of_fit(was, now)


def _said(answer: Answer, answers: Answers) -> str:
    if answer.error:
        return "an error"
    if answer.victims:
        victims = some_of(sorted(answers.keys.get(uid, uid) for uid in answer.victims))
        return f"evict {victims} on {some_of(answer.best)}"
    return "evict nobody" if answers.keys else _nodes(answer.best or answer.fit)


def _nodes(names: Collection[str], first: Collection[str] = ()) -> str:
    return some_of(sorted(names, key=lambda name: (name not in first, name))) or NO_NODE


def _of_fit(was: Answer, now: Answer) -> Difference | None:
    before, after = set(was.fit), set(now.fit)
    # A node that the replay does not know is in neither list.
    lost = {name for each in now.refused for name in each.nodes} & before
    if not (lost or (gained := after - before)):
        return None
    if lost:
        why = next(each for each in now.refused if not lost.isdisjoint(each.nodes))
        return Difference(_nodes(before, lost), _nodes(after), why.plugin, why.text)
    why = was.refusal_of(min(gained)) or Refused("", "", [])
    return Difference(_nodes(was.best or before), _nodes(after, gained), why.plugin, _lifted(why))


def _of_best(answers: Answers, edits: Edits) -> Difference | None:
    was, now = answers.was, answers.now
    if not (dropped := set(was.best).difference(now.best)):
        return None
    sides = _nodes(was.best, dropped), _nodes(now.best)
    if why := now.refusal_of(old := min(dropped)):
        return Difference(*sides, why.plugin, why.text)
    if not now.best:
        return None
    if why := was.refusal_of(new := min(now.best)):
        return Difference(*sides, why.plugin, _lifted(why))
    return Difference(*sides, *_scorer(answers, old, new, edits), set(was.best) - dropped, True)


def _lifted(why: Refused) -> str:
    return f"no longer says: {why.text}"


def _scorer(answers: Answers, old: str, new: str, edits: Edits) -> tuple[str, str]:
    """The plugin that favours the new node most, by preference one whose settings have changed."""
    if not (scores := answers.scores):
        return "", ""
    names = [each.name for each in scores.nodes]
    if old not in names:
        return "", ""
    theirs, ours = (scores.at(names.index(name)).scores for name in (old, new))
    leads = {name: ours[name] - theirs[name] for name in ours if ours[name] > theirs[name]}
    if edits.scorers and leads.keys().isdisjoint(edits.scorers):
        return edits.scorers[0], f"no longer keeps {old} ahead of {new}"
    if not leads:
        return "", ""
    plugin = max(leads, key=lambda name: (name in edits.scorers, leads[name]))
    return plugin, f"gives {new} {ours[plugin]:g} and {old} {theirs[plugin]:g}"
