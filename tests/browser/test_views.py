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
from tests.support.diagnosis import demo_policy, engine_of
from tests.support.serving import RULES, policy


def card(page, name):
    return page.locator(f".node[data-key='{name}']")


def row(page, text):
    return page.locator(".rows > li", has_text=text)


def widths(parts):
    return [part.bounding_box()["width"] for part in parts.all()]


def payload(name):
    return json.loads((ROOT / "examples" / "payloads" / f"{name}.json").read_text())


def test_the_map_is_grouped_coloured_and_filtered(page, demo):
    page.goto(demo.url)
    expect(page.locator(".node")).to_have_count(12)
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
    expect(panel).to_contain_text("It fits on none of 12 nodes.")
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
    expect(page.locator(".rows .badge")).to_have_text(["Waiting", "Running"])
    expect(row(page, "ml/sweep")).to_contain_text("2 of 4 members fit")
    expect(row(page, "data/spark").locator("[data-member=running]")).to_have_count(4)


def test_findings(page, demo):
    page.goto(f"{demo.url}/#findings")
    expect(page.locator(".rows .badge").first).to_have_text("Error")
    expect(page.locator(".rows .badge").last).to_have_text("Note")
    expect(row(page, "2 GPUs are stranded")).to_contain_text("What to do: Keep pods without GPUs")
    expect(page.get_by_role("row", name="CPU 246")).to_contain_text("36 on gpu-a1")


def test_decisions_arrive_with_their_scores_as_stacked_bars(page, serve):
    server = serve("--demo", config=demo_policy())
    page.goto(f"{server.url}/#decisions")
    expect(page.locator("#view")).to_contain_text("No decisions yet")
    for name in ("filter-names", "prioritize-names", "preempt-meta", "bind"):
        server.post(name.partition("-")[0], payload(name))
    outcomes = ["bound", "preempted", "scored", "advised"]
    expect(page.locator(".rows .badge")).to_have_text(outcomes)
    expect(row(page, "preempted")).to_contain_text("evicts ml/")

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


def test_no_view_is_wider_than_a_phone(page, demo):
    page.set_viewport_size({"width": 380, "height": 800})
    for view in ("nodes", "pending", "gangs", "findings"):
        page.goto(f"{demo.url}/#{view}")
        expect(page).to_have_title(re.compile(view, re.IGNORECASE))
        expect(page.locator("#view .card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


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
    expect(page.locator("#policy")).to_have_text(ours)
    audit.get_by_role("link", name="default/web").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(f"It went to large under {ours}.")
