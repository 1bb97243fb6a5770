"""The dashboard on one cluster of broken nodes, odd pods and long names."""

import re

import pytest
from playwright.sync_api import expect

from pilotage.testing import node, pod
from tests.support.browser import card, row
from tests.support.diagnosis import write_snapshot
from tests.support.serving import Server, policy

LONG_RESOURCE = f"{'d' * 30}.example.com/{'r' * 29}"
LONG_NAME = "p" * 253
LEVELS = ["example.com/block", "example.com/rack"]


def in_phase(phase, manifest):
    return manifest | {"status": {"phase": phase}}


def rack(block):
    return dict(zip(LEVELS, (block, "r1"), strict=True))


@pytest.fixture(scope="module")
def odd(browser, tmp_path_factory):
    refused = pod("refused", cpu="2m")
    failure = {"type": "PodScheduled", "status": "False", "message": "no volume"}
    refused["status"] = {"phase": "Pending", "conditions": [failure]}
    objects = [
        node("shrunk", gpu=4, labels={"team": "payments", "gen": "4", **rack("east")}),
        node("bare", gpu=0, labels={"team": "search", "gen": "5", **rack("west")}),
        node("lost", taints=["node.kubernetes.io/unreachable:NoSchedule"], labels={"spot": ""}),
        node("wide", resources={LONG_RESOURCE: 2}, labels={"team": "payments-eu"}),
        *(
            in_phase("Running", pod(f"{on}-{i}", gpu=4, node=on))
            for on in ("shrunk", "bare")
            for i in "ab"
        ),
        pod(LONG_NAME, cpu=1, resources={LONG_RESOURCE: 1}, node="wide"),
        pod(LONG_NAME.replace("p", "q"), resources={LONG_RESOURCE: 9}),
        *(
            in_phase(each, pod(each.lower(), cpu=99, node="wide"))
            for each in ("Succeeded", "Failed")
        ),
        in_phase("Pending", pod("pulling", node="wide")),
        *(pod(f"huge-{i}", cpu=64) for i in range(40)),
        pod("orphan", cpu="1m", schedulerName="nobody"),
        pod("queued", cpu=65, schedulingGates=[{"name": "pilotage/queue"}]),
        refused,
    ]
    folder = tmp_path_factory.mktemp("odd")
    config = policy(args={"Coscheduling": {"topologyLevels": LEVELS}})
    server = Server(folder, "--snapshot", write_snapshot(folder, objects), config=config)
    server.post("prioritize", {"Pod": pod(LONG_NAME), "NodeNames": ["shrunk", "bare", "wide"]})
    yield server
    server.stop()


def test_nodes_are_filtered_as_kubectl_selects_them(page, odd):
    page.goto(odd.url)
    for text, names in {
        "team=payments": "shrunk",
        " team == search ": "bare",
        "team!=payments": "bare lost wide",
        "team in (payments, search),gen>4": "bare",
        "team notin (payments,search)": "lost wide",
        "gen<5": "shrunk",
        "spot": "lost",
        "!gen": "lost wide",
        "spot=": "lost",
        "-l 'team,!gen'": "wide",
        "SHR": "shrunk",
    }.items():
        page.get_by_label("Filter").fill(text)
        expect(page.locator(".node .name"), text).to_have_text(names.split())
    for text, words in {
        "team in (a": "is not a label selector",
        "team=Payments": "No node",
    }.items():
        page.get_by_label("Filter").fill(text)
        expect(page.locator("#view")).to_contain_text(words)


def test_racks_of_one_name_in_two_blocks_are_two_racks(page, odd):
    page.goto(f"{odd.url}/#nodes?group=example.com/rack")
    expect(page.locator(".map h2")).to_contain_text(
        ["east / r1", "west / r1", "No example.com/rack"]
    )


@pytest.mark.parametrize(("name", "offered"), [("shrunk", 4), ("bare", 0)])
def test_gpus_that_are_held_and_no_longer_offered_still_show(page, odd, name, offered):
    page.goto(f"{odd.url}/#nodes?resource=nvidia.com/gpu&node={name}")
    expect(card(page, name)).to_contain_text(f"8 of {offered}")
    devices, pods = (page.locator(f"dialog [data-key={key}]") for key in ("GPUs", "pods"))
    for holder in "ab":
        expect(devices.get_by_role("link", name=f"default/{name}-{holder}")).to_have_count(4)
    expect(pods.locator("[data-label='nvidia.com/gpu']")).to_have_text(["4", "4"])


def test_an_unreachable_node_is_marked(page, odd):
    page.goto(odd.url)
    expect(card(page, "lost")).to_contain_text("unreachable")
    expect(page.locator(".node[data-mark=down]")).to_have_count(1)


def test_a_pods_panel_starts_with_its_state(page, odd):
    for name, words, tone in (
        ("bare-a", "Running on bare.", "good"),
        ("pulling", "Starting on wide.", "info"),
        ("succeeded", "Succeeded on wide.", "info"),
        ("failed", "Failed on wide.", "error"),
        ("orphan", "No profile serves its scheduler, nobody", "warning"),
    ):
        page.goto(f"{odd.url}/#pending?pod=default/{name}")
        expect(page.locator("#details")).to_have_text(re.compile(f"^{words}"))
        expect(page.locator(".verdict")).to_have_attribute("data-tone", tone)


def test_pending_reaches_a_whole_group_and_is_green_only_for_pods_that_will_start(page, odd):
    page.goto(f"{odd.url}/#pending")
    expect(row(page, "default/orphan")).to_contain_text("No profile serves its scheduler, nobody")
    expect(row(page, "default/refused")).to_contain_text("Its scheduler last said: no volume")
    expect(page.locator(".rows .badge[data-tone=good]")).to_have_count(0)
    page.get_by_text("and 36 more").click()
    page.get_by_role("link", name="default/huge-39").click()
    expect(page.get_by_role("dialog")).to_contain_text("It fits on none")


@pytest.mark.parametrize("width", [390, 820])
def test_nothing_is_out_of_sight_on_a_narrow_screen(page, odd, demo, width):
    page.set_viewport_size({"width": width, "height": 800})
    beyond = """() => [...document.querySelectorAll("main *, dialog *")]
        .filter((e) => !e.closest(".share") && e.getBoundingClientRect().right > innerWidth)
        .map((e) => e.outerHTML.slice(0, 80))"""
    views = "nodes", "pending", "decisions", "findings", "queues"
    panels = "nodes?node=wide", f"nodes?pod=default/{LONG_NAME.replace('p', 'q')}"
    addresses = [f"{odd.url}/#{each}" for each in (*views, *panels)]
    for address in (*addresses, *(f"{demo.url}/#{each}" for each in ("nodes", "gangs", "queues"))):
        page.goto(address)
        expect(page).to_have_title(re.compile(re.findall(r"#(\w+)", address)[0], re.IGNORECASE))
        expect(
            page.locator("dialog section" if "?" in address else "#view .card").first
        ).to_be_visible()
        assert page.evaluate(beyond) == [], address
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address
