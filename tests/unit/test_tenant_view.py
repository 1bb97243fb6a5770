"""Which of a pod's Events a tenant is shown."""

from pilotage.insight.tenant import PodEvent, view_of
from pilotage.model import POD
from pilotage.testing import pod

OURS, THEIRS = "Preempted by pod ml/train on node a", "Preempted by pod 38abb571 on node a"


def event(time, reason, message, uid="default/p"):
    return PodEvent(time, "pilotage", reason, message, "p", uid)


def shown(made, *events):
    view = view_of("default/p", made and POD.parse(made), list(events), ["nodes"])
    return [each["message"] for each in view.as_json()["events"]]


def test_a_scheduler_that_shares_our_name_does_not_hide_who_took_the_room():
    events = event(10, "Preempted", OURS), event(10.3, "Preempted", THEIRS)
    assert shown(None, *events) == [OURS, THEIRS]


def test_a_statefulsets_new_pod_shows_why_the_last_one_went_but_not_why_it_waited():
    events = event(5, "Waiting", "old", "u1"), event(10, "Preempted", OURS, "u1")
    now = event(11, "Waiting", "first"), event(12, "Waiting", "latest")
    assert shown(pod("p"), *events, *now) == [f"of an earlier pod of this name: {OURS}", "latest"]


def test_a_pod_that_ran_and_is_gone_does_not_show_why_it_once_waited():
    waited = event(5, "Waiting", "old")
    assert shown(None, waited) == ["old"]
    assert shown(None, waited, event(6, "Scheduled", "to a")) == []
    assert shown(None, waited, event(10, "Preempted", OURS)) == [OURS]


def test_a_note_says_what_keeps_schedulers_from_the_pod():
    def notes(*events, **spec):
        return view_of("default/p", POD.parse(pod("p", **spec)), list(events), ["nodes"]).notes[:-1]

    ours, theirs = {"name": "pilotage/queue"}, {"name": "acme.io/approval"}
    assert notes(schedulingGates=[ours]) == [
        "Pilotage removes its gate pilotage/queue when its turn comes"
    ]
    assert notes(schedulingGates=[ours, theirs]) == [
        "it has scheduling gates (acme.io/approval), so no scheduler looks at it"
    ]
    assert notes(schedulerName="pilotag") == [
        "its schedulerName is pilotag, and no scheduler has answered"
    ]
    assert notes(event(1, "Waiting", "first"), schedulerName="pilotage") == []
