"""The dashboard while a real API server's cluster changes, and while that server is down."""

import re
import signal

import pytest
from playwright.sync_api import expect

from pilotage.testing import node, pod
from tests.support.browser import card, row
from tests.support.control_plane import ControlPlane
from tests.support.diagnosis import owned
from tests.support.serving import Server, policy


@pytest.fixture(scope="module")
def live(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    plane = ControlPlane(folder)
    try:
        plane.create(node("a"))
        server = Server(folder, "--kubeconfig", plane.kubeconfig)
        yield plane, server
        server.stop()
    finally:
        plane.stop()


def select(part):
    part.evaluate("element => getSelection().selectAllChildren(element)")
    return selected(part.page)


def selected(page):
    return page.evaluate("String(getSelection())")


def test_a_panel_and_the_view_behind_it_follow_the_cluster(page, live):
    plane, server = live
    old, new = pod("old", cpu=7, node="a"), pod("new", cpu=4, labels={"app": "keep-me"})
    plane.create(old, new)
    page.goto(f"{server.url}/#nodes?pod=default/new")
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text("It fits on none")
    select(page.locator("dd", has_text="keep-me"))
    plane.delete(old)
    expect(verdict).to_contain_text("would go to a")
    binding = {"PodName": "new", "PodNamespace": "default", "PodUID": "", "Node": "a"}
    assert not server.post("bind", binding)["Error"]
    expect(verdict).to_have_text("Starting on a.")
    expect(card(page, "a")).to_contain_text("4 of 8")
    assert selected(page) == "keep-me"
    expect(page.get_by_role("button", name="Close")).to_be_focused()
    plane.delete(new)
    expect(page.get_by_role("dialog")).to_contain_text("there is no pod default/new")


def test_the_selection_and_the_scroll_stay_while_findings_change(page, live):
    plane, server = live
    plane.create(*(pod(f"picky-{i}", nodeSelector={"disk": f"d{i}"}) for i in range(3)))
    plane.create(pod("huge-0", cpu=64), pod("gated", schedulingGates=[{"name": "example.com/x"}]))
    page.set_viewport_size({"width": 900, "height": 260})
    page.goto(f"{server.url}/#findings")
    expect(page.locator(".finding")).to_have_count(3)
    finding = row(page, "Insufficient cpu")
    finding.evaluate("element => element.scrollIntoView()")
    text, top = select(finding.locator(".advice")), finding.bounding_box()["y"]
    plane.create(*(pod(f"huge-{i}", cpu=64) for i in range(1, 5)))
    expect(page.locator(".finding").first).to_contain_text("5 pods fit nowhere: Insufficient cpu")
    assert selected(page) == text != ""
    assert finding.bounding_box()["y"] == pytest.approx(top, abs=2)


def test_moves_that_are_under_way_show_their_states(page, live, serve):
    """No controller makes a replacement, so the plan goes no further than its eviction."""
    plane, _ = live
    halves = (owned(pod(f"half-{n}", gpu=2, node=n), f"half-{n}") for n in ("g1", "g2"))
    plane.create(node("g1", gpu=4), node("g2", gpu=4), *halves, pod("whole", gpu=4))
    args = {"Defragmenter": {"afterSeconds": 0, "minRuntimeSeconds": 0}}
    server = serve(
        "--kubeconfig", plane.kubeconfig, config=policy("decide", ["Defragmenter"], args)
    )
    page.goto(server.url)
    plan = page.locator(".plan", has_text="Under way 1 move will let default/whole start")
    expect(plan.locator("li .badge")).to_have_text(["moving"])
    expect(page.locator(".node .flag")).to_have_count(2)
    expect(page.locator(".node", has_text="1 pod will move in")).to_have_count(1)


def test_an_api_server_that_hangs_or_is_gone_is_told_within_seconds(page, live):
    """By themselves, the watches would take 31 s to notice a hang."""
    plane, server = live
    status, age = page.get_by_role("status"), page.locator("#age")
    page.goto(server.url)
    expect(status).to_have_text("Live")
    expect(age).to_have_text(re.compile(r"^\ds old"))
    plane.apiserver.child.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text("API server does not answer", timeout=15_000)
    expect(age).not_to_have_text(re.compile("^[0-2]s"))
    plane.apiserver.child.send_signal(signal.SIGCONT)
    expect(status).to_have_text("Live")
    card(page, "a").click()
    plane.apiserver.stop()
    expect(page.locator("#panel-problem")).to_contain_text("may be out of date", timeout=15_000)
    expect(page.locator("#status")).to_have_text("Stale")
