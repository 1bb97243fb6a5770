"""Each view of the dashboard, on the demo cluster."""

import json
import re

import pytest
from playwright.sync_api import expect

from pilotage.engine.shadow import ShadowEngine
from pilotage.insight.diagnosis import finish
from pilotage.model import POD
from pilotage.server.dashboard.overview_data import decisions
from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.browser import card, row
from tests.support.diagnosis import demo_policy, engine_of
from tests.support.serving import RULES, policy


def widths(parts):
    return [part.bounding_box()["width"] for part in parts.all()]


def payload(name):
    return json.loads((ROOT / "examples" / "payloads" / f"{name}.json").read_text())


def test_the_map_is_grouped_coloured_and_filtered(page, demo):
    page.goto(demo.url)
    expect(page.locator(".node")).to_have_count(18)
    expect(page.locator(".map h2")).to_contain_text(["eu-west-1a", "eu-west-1b", "eu-west-1c"])
    expect(card(page, "cpu-b2")).to_contain_text("7.5 of 8")
    expect(card(page, "cpu-b2")).to_have_attribute("data-heat", "4")
    expect(card(page, "cpu-a2")).to_contain_text("cordoned")

    page.get_by_label("Show").select_option("Real use")
    expect(card(page, "cpu-b2")).to_contain_text("4.1 of 8")
    expect(card(page, "cpu-b2")).to_have_attribute("data-heat", "2")
    page.get_by_label("Show").select_option("Requested")
    page.get_by_label("Colour by").select_option("nvidia.com/gpu")
    expect(card(page, "gpu-a1")).to_contain_text("3 of 4")
    expect(card(page, "cpu-a1")).to_have_attribute("data-heat", "none")

    page.get_by_label("Group by").select_option("Pool")
    page.get_by_label("Filter").fill("BATCH")
    expect(page.locator(".map h2")).to_have_text([re.compile("^batch 2 nodes")])


def test_each_gpu_shows_its_shares(page, demo):
    page.goto(demo.url)
    expect(card(page, "gpu-a1").get_by_role("img", name="GPU, 100% taken")).to_have_count(3)
    expect(card(page, "gpu-a1").get_by_role("img", name="GPU, 0% taken")).to_have_count(1)
    shared = card(page, "share-c1").locator(".gpu")
    expect(shared).to_have_count(2)
    expect(shared.first.locator("span")).to_have_count(3)
    card(page, "share-c1").click()
    expect(page.get_by_role("dialog")).to_contain_text("ml/rerank-0 30%")


def test_a_pending_pod_opens_its_explanation(page, demo):
    page.goto(f"{demo.url}/#pending")
    expect(row(page, "shop/migrate-0")).to_contain_text("Gated")
    expect(row(page, "data/backfill-2")).to_contain_text("would exceed quota data-batch")
    expect(row(page, "shop/web-3")).to_contain_text("would go to cpu-a1")
    page.get_by_role("link", name="ml/train-0").click()
    panel = page.get_by_role("dialog")
    expect(panel).to_contain_text("It fits on none of 18 nodes.")
    expect(panel).to_contain_text("it would fit by preempting")
    expect(panel.locator(".fix")).to_contain_text(["ask for at most 1 of nvidia.com/gpu"])
    expect(panel).to_contain_text("gpu-a1: 2 short")

    page.go_back()
    expect(panel).to_be_hidden()
    for typed, answer in (("shop/web-3", "would go to cpu-a1"), ("x", "there is no pod default/x")):
        page.get_by_label("Explain any pod").fill(typed)
        page.keyboard.press("Enter")
        expect(panel).to_contain_text(answer)
        page.keyboard.press("Escape")
        page.wait_for_url("**/#pending")


def test_gangs(page, demo):
    page.goto(f"{demo.url}/#gangs")
    expect(page.locator(".rows .badge")).to_have_text(["Waiting", "Waiting", "Running"])
    expect(row(page, "ml/sweep")).to_contain_text("2 of 4 members fit")
    expect(row(page, "data/spark").locator("[data-member=running]")).to_have_count(4)


def test_findings(page, demo):
    page.goto(f"{demo.url}/#findings")
    expect(page.locator(".rows .badge").first).to_have_text("Error")
    expect(page.locator(".rows .badge").last).to_have_text("Note")
    expect(row(page, "2 GPUs are stranded")).to_contain_text("What to do: Keep pods without GPUs")
    expect(page.get_by_role("row", name="CPU 822")).to_contain_text("72 on h100-c1")


def test_decisions_arrive_with_their_scores_as_stacked_bars(page, serve):
    server = serve("--demo", config=demo_policy())
    page.goto(f"{server.url}/#decisions")
    expect(page.locator("#view")).to_contain_text("No decisions yet")
    for name in ("filter-names", "prioritize-names", "preempt-meta", "bind"):
        server.post(name.partition("-")[0], payload(name))
    outcomes = ["bound", "preempted", "scored", "advised"]
    expect(page.locator(".rows .badge")).to_have_text(outcomes)
    expect(row(page, "preempted")).to_contain_text("evicts ml/")

    expect(page.locator(".points")).to_have_text(["10 points", "9 points", "4 points"])
    expect(row(page, "scored")).to_contain_text("and 1 more node, with 0 points")
    scores = server.wait_logs("prioritize")[0]["scores"]
    scores = [score for score in scores.values() if score]
    drawn = widths(page.locator(".scores .chosen .stack span"))
    assert [each / sum(drawn) for each in drawn] == pytest.approx(
        [each / sum(scores) for each in scores], abs=0.01
    )
    expect(page.get_by_label("Score plugins")).to_contain_text("NodeResourcesFit")


def test_shadow_decisions_say_where_kube_scheduler_went(page, serve_objects):
    """The feed is a shadow engine's own. A snapshot has no kube-scheduler to bind the pod."""
    objects = [node("empty"), node("busy"), pod("old", cpu=5, node="busy"), pod("new", cpu=1)]
    body = shadow_feed(objects, "default/new", "busy")
    page.route("**/feeds/decisions", lambda route: route.fulfill(body=body))
    page.goto(f"{serve_objects(objects).url}/#decisions")
    differed = row(page, "differed")
    expect(differed).to_contain_text("Pilotage would choose empty; kube-scheduler took busy")
    expect(differed.locator(".scores .chosen")).to_contain_text("empty")
    expect(page.locator(".totals")).to_contain_text("0% agreement")


def shadow_feed(objects, key, taken):
    engine = engine_of(*objects, kind=ShadowEngine)
    waiting = engine.cluster.pods[key]
    engine.filter(waiting, list(engine.cluster.nodes))
    engine.cluster.put(POD, waiting.on(taken))
    return finish(decisions(engine))


def test_the_keyboard_reaches_everything(page, demo):
    page.goto(demo.url)
    expect(page.locator(".tile")).to_have_count(3)
    press, panel = page.keyboard.press, page.get_by_role("dialog")
    press("/")
    press("Tab")
    expect(card(page, "batch-a1")).to_be_focused()
    for key, name in (("ArrowRight", "cpu-a1"), ("ArrowDown", "gpu-a1"), ("PageDown", "batch-b1")):
        press(key)
        expect(card(page, name)).to_be_focused()
    press("Enter")
    expect(panel).to_contain_text("data/spark-2")
    press("Escape")
    expect(card(page, "batch-b1")).to_be_focused()
    press("4")
    expect(page.locator("[aria-current=page]")).to_contain_text("Gangs")


def test_the_theme_follows_the_system_until_one_is_chosen(page, demo):
    light, dark, root = "rgb(243, 245, 248)", "rgb(13, 18, 25)", page.locator("html")
    page.goto(demo.url)
    expect(root).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("background-color", dark)
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(root).to_have_css("background-color", light)


def test_queues_show_what_teams_hold_borrow_and_are_owed(page, demo):
    page.goto(f"{demo.url}/#queues")
    language, vision = (page.locator(".teams li", has_text=n) for n in ("language", "vision"))
    expect(language).to_contain_text("holds 4is owed 16 more")
    expect(vision).to_contain_text("holds 32borrows 16")
    own, owed = widths(language.locator("[data-part]"))
    assert widths(vision.locator("[data-part]")) == pytest.approx([owed, owed, 2 * own], abs=1)
    assert owed == pytest.approx(4 * own, abs=1)
    order = ["language/llm", "ranking/tune-0", "vision/track-0"]
    expect(page.locator(".unit")).to_contain_text(order)
    expect(row(page, "language/llm")).to_contain_text(
        "reserved h100-a1, h100-a2, and starts within"
    )
    page.get_by_role("link", name="language/llm").click()
    expect(page.get_by_role("dialog")).to_contain_text("it is number 1 of 3")


def test_the_map_shows_racks_and_reserved_nodes(page, demo):
    page.goto(f"{demo.url}/#nodes?resource=nvidia.com/gpu")
    page.get_by_label("Group by").select_option("example.com/rack")
    rack = page.locator(".map section", has_text="a-2")
    expect(rack.locator(".flag")).to_have_text(["reserved for language/llm"] * 2)
    expect(page.locator(".node[data-mark=reserved]")).to_have_count(2)
    expect(card(page, "h100-a1")).to_contain_text("8 of 8")
    page.get_by_label("Colour by").select_option("CPU")
    expect(card(page, "h100-a1")).to_contain_text("32 of 96")


def test_proposed_moves_show_on_the_map_and_beside_the_pod_that_they_help(page, demo):
    page.goto(demo.url)
    expect(page.locator(".plan h2")).to_have_text("Proposed 2 moves would let ranking/tune-0 start")
    expect(card(page, "h100-c1")).to_contain_text("2 pods could move out")
    expect(card(page, "h100-c2")).to_contain_text("2 pods could move in")
    page.get_by_role("link", name="Pending").click()
    moves = row(page, "ranking/tune-0").locator(".moves li")
    expect(moves).to_contain_text(["h100-c1 → h100-c2"] * 2)


def test_the_demos_audited_rule_has_something_to_say_at_once(page, demo):
    page.goto(f"{demo.url}/#decisions")
    expect(page.locator(".audit")).to_contain_text("shop/web-3 would go to cpu-a1. NoMaintenance")


def test_the_address_holds_the_view_and_back_does_not_open_a_closed_panel(page, demo):
    page.goto(f"{demo.url}/#gangs")
    page.get_by_role("link", name="Nodes").click()
    chosen = {"Group by": "pool", "Colour by": "memory", "Show": "used"}
    for label, value in chosen.items():
        page.get_by_label(label).select_option(value)
    page.get_by_label("Filter").fill("pool in (batch)")
    card(page, "batch-a1").click()
    panel = page.get_by_role("dialog")
    panel.get_by_role("link", name="data/spark-0").click()
    shared = page.url
    for leave in ("gangs", "blank"):
        page.reload()
        expect(panel).to_contain_text("Running on batch-a1")
        page.get_by_role("button", name="Close").click()
        expect(page).not_to_have_url(re.compile("pod=|node="))
        for label, value in {**chosen, "Filter": "pool in (batch)"}.items():
            expect(page.get_by_label(label)).to_have_value(value)
        expect(page.locator(".node")).to_have_count(2)
        page.go_back()
        expect(page).to_have_url(re.compile(f"{leave}$"))
        page.goto("about:blank")
        page.goto(shared)


def test_a_panel_has_its_colours_without_the_report(page, demo):
    page.route("**/feeds/*", lambda route: route.fulfill(status=202))
    page.goto(f"{demo.url}/#pending?pod=data/report-0")
    parts = page.locator(".scores .chosen .stack span")
    expect(parts).to_have_count(3)
    colours = parts.evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")
    assert len(set(colours)) == 3


def test_the_routes_are_described_with_nothing_from_elsewhere(page, demo):
    page.goto(f"{demo.url}/docs")
    paths = demo.http.get("/openapi.json").json()["paths"]
    expect(page.locator("h3:has(.badge) code")).to_have_text(list(paths))
    page.get_by_role("link", name="ExtenderBindingArgs").click()
    expect(page.locator(":target")).to_contain_text("PodName required")


def test_audited_plugins_and_a_bound_pods_decision_are_shown(page, serve_objects):
    enabled = [{"name": name, "audit": True} for name in ("NoClosedNodes", "Favourite")]
    web, config = pod("web", cpu=1), policy("decide", enabled, load=RULES)
    nodes = node("large", cpu=64, labels={"closed": ""}), node("small", labels={"favourite": ""})
    server = serve_objects([*nodes, web], config=config)
    server.post("filter", {"Pod": web, "NodeNames": ["large", "small"]})
    server.post(
        "bind", {"PodName": "web", "PodNamespace": "default", "PodUID": "", "Node": "large"}
    )
    page.goto(f"{server.url}/#decisions")
    audit = page.locator(".audit")
    expect(audit).to_contain_text("NoClosedNodes would have refused the node of 1 pod")
    expect(audit).to_contain_text("refused the node and chosen small: node(s) were closed")
    expect(audit).to_contain_text("preferred small: it gives small 100 and large 0")
    ours = f"policy {server.logs('ready')[0]['policy']}"
    expect(page.locator(".totals")).to_contain_text(ours)
    audit.get_by_role("link", name="default/web").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"It went to large under {ours}.")
