"""The dashboard on clusters that are empty, huge, out of reach or full of markup."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

from pilotage.testing import node, pod
from tests.support.browser import row
from tests.support.diagnosis import large_cluster
from tests.support.objects import ENDS, GANG, SIZE, gang, priority_class
from tests.support.processes import wait_for
from tests.support.serving import policy

MARKUP = '<img src=x onerror="alert(1)"><b id=injected>&amp;</b>'


def test_an_empty_cluster(page, serve_objects):
    page.goto(serve_objects([priority_class("only", 1)]).url)
    for tab, words in {
        "Nodes": "This cluster has no nodes",
        "Pending": "No pod is pending",
        "Decisions": "No decisions yet",
        "Gangs": "There are no gangs",
        "Findings": "Nothing to report",
        "Queues": "Nobody is in the queue",
    }.items():
        page.get_by_role("link", name=tab).click()
        expect(page.locator("#view")).to_contain_text(words)


def test_a_lost_connection_is_told_and_mends_itself(page, serve_objects):
    server = serve_objects([node("a")])
    page.goto(server.url)
    expect(page.get_by_role("status")).to_have_text("Live")
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("The connection to Pilotage is lost")
    page.locator(".node").click()
    expect(page.get_by_role("dialog")).to_contain_text("The connection to Pilotage is lost")
    page.keyboard.press("Escape")
    server.restart()
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_server_that_is_not_ready_says_why(page, demo):
    refusal = {"Error": "Pilotage is still loading the cluster"}
    page.route("**/feeds/*", lambda route: route.fulfill(status=503, json=refusal))
    page.goto(demo.url)
    expect(page.get_by_role("alert")).to_contain_text(refusal["Error"])


def test_the_page_follows_the_cluster_and_keeps_the_focus(page, serve_objects):
    server = serve_objects([node("a"), node("b"), pod("p", cpu=4)])
    page.goto(server.url)
    second = page.locator(".node").last
    second.focus()
    binding = {"PodName": "p", "PodNamespace": "default", "PodUID": "default/p", "Node": "b"}
    assert not server.post("bind", binding)["Error"]
    expect(second).to_contain_text("50%")
    expect(second).to_be_focused()


def test_markup_stays_text(page, serve_objects):
    notes = {"note": MARKUP, "pilotage/strategy": MARKUP}
    marked = pod("marked", annotations=notes, labels={"app": MARKUP})
    gates = [{"name": "pilotage/queue"}]
    member = pod(MARKUP, labels={GANG: MARKUP, SIZE: "2"}, schedulingGates=gates)
    server = serve_objects([node(MARKUP, zone=MARKUP, taints=[MARKUP]), marked, member])
    server.post("filter", {"Pod": marked, "NodeNames": [MARKUP]})
    for view in ("nodes", "pending", "decisions", "gangs", "findings", "queues"):
        page.goto(f"{server.url}/#{view}")
        expect(page).to_have_title(re.compile(view, re.IGNORECASE))
        expect(page.locator("#view")).to_contain_text(MARKUP)
        expect(page.locator("main img, #injected")).to_have_count(0)
    for query in ("pod=default/marked", f"node={quote(MARKUP)}", f"pod=default/{quote(MARKUP)}"):
        page.goto(f"{server.url}/#nodes?{query}")
        expect(page.locator("#subject")).to_contain_text(query.partition("=")[0].title())
        expect(page.locator("dd", has_text=MARKUP).first).to_have_text(MARKUP)
        expect(page.locator("dialog img, #injected")).to_have_count(0)
    assert "default-src 'none'" in server.http.get("/").headers["Content-Security-Policy"]


def test_an_unchanged_feed_is_not_sent_again(demo):
    def poll(**headers):
        return demo.http.get("/dashboard/feeds/nodes", headers=headers)

    tag = wait_for(lambda: poll().headers.get("ETag"), "the first document")
    assert poll(**{"If-None-Match": tag}).status_code == 304
    for path in ("static/missing.js", "feeds/missing", "panels/missing"):
        assert demo.http.get(f"/dashboard/{path}").status_code == 404


def test_5000_nodes_and_2000_pending_pods(page, serve_objects):
    page.goto(serve_objects(large_cluster(nodes=5000, pods_each=1, pending=2000)).url)
    expect(page.locator(".dense .node")).to_have_count(5000)
    expect(page.locator(".node[tabindex='0']")).to_have_count(1)
    page.locator(".node").first.focus()
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("default/app-3998-0")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("node="))
    page.get_by_label("Filter").fill("gpu-999")
    expect(page.locator(".node .gpu")).to_have_count(8)

    page.get_by_role("link", name="Pending 2,043").click()
    expect(page.locator(".rows > li")).to_have_count(51)
    expect(page.locator(".rows > li").first).to_contain_text("and 996 more")
    expect(page.locator(".rows > li").last).to_contain_text("Not examined")
    page.get_by_role("link", name="default/huge-1").click()
    expect(page.get_by_role("dialog")).to_contain_text("5,000 nodes: Insufficient cpu")


def test_who_only_has_to_wait_is_not_said_to_fit_nowhere(page, serve_objects):
    objects = [
        *(node("a", gpu=8), node("b", taints=["x"]), pod("ending", gpu=5, node="a", **ENDS)),
        *(pod("big", gpu=8, priority=1, preemptionPolicy="Never"), pod("small", gpu=1)),
        *gang("half", 4, count=2, cpu=1),
    ]
    config = policy("decide", ["Backfill"], {"Backfill": {"reserveAfterSeconds": 0}})
    url = serve_objects(objects, config=config).url
    page.goto(f"{url}/#pending")
    expect(row(page, "default/small")).to_contain_text("the free room is reserved for default/big")
    expect(row(page, "default/half-0")).to_contain_text("waiting for members: 2 of 4 exist")
    badges = page.locator(".pending .badge")
    expect(badges).to_have_text(["Fits nowhere", "Incomplete", "Queued"])
    page.get_by_role("link", name="default/small").click()
    expect(page.locator(".verdict")).to_contain_text("Waiting: the free room is reserved")
    page.goto(f"{url}/#nodes")
    expect(page.locator(".tile").last).to_contain_text(re.compile("63% of 8 .*0 free · 3 reserved"))
