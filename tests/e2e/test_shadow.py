"""Trying Pilotage without risk: shadow mode, and recording requests."""

import json

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.objects import gang
from tests.support.processes import free_port, wait_for
from tests.support.serving import RULES, policy

PAYLOADS = ROOT / "examples" / "payloads"


def test_a_shadow_changes_nothing_and_says_where_it_would_differ(plane, stack):
    plane.create(
        node("big", cpu=64, labels={"pool": "open"}),
        node("liked", cpu=2, labels={"pool": "open", "favourite": "yes"}),
        node("closed", labels={"pool": "shut", "closed": "yes"}),
    )
    server = stack("shadow", ["NoClosedNodes", {"name": "Favourite", "weight": 10}], load=RULES)
    plane.create(
        pod("agreed", cpu=8, nodeSelector={"pool": "open"}),
        pod("differed", cpu=1, nodeSelector={"pool": "open"}),
        pod("refused", nodeSelector={"pool": "shut"}),
    )
    assert plane.wait_bound(3) == {"agreed": "big", "differed": "big", "refused": "closed"}
    lines = wait_for(lambda: len(found := server.logs("shadow")) == 3 and found)
    assert {(x["pod"], x["outcome"], x.get("node"), x["actual"], x.get("why")) for x in lines} == {
        ("default/agreed", "agreed", "big", "big", None),
        ("default/differed", "differed", "liked", "big", "Favourite gives liked 1000 and big 0"),
        ("default/refused", "refused", None, "closed", "NoClosedNodes: node(s) were closed"),
    }
    assert server.metric("shadow_pods_total", outcome="differed", plugin="Favourite") == 1

    plane.create(*gang("incomplete", 5, count=1))
    plane.wait_bound(4)
    assert server.metric("claims") == server.metric("actions_total") == 0
    assert not any("annotations" in each["metadata"] for each in plane.pods().values())


def test_with_the_default_policy_a_shadow_agrees(plane, stack):
    plane.create(*(node(f"n{i}", cpu=4 + i) for i in range(6)))
    server = stack("shadow")
    for i in range(12):
        plane.create(pod(f"p{i}", cpu=f"{300 + 100 * i}m", memory="1Gi"))
        wait_for(lambda i=i: server.metric("shadow_pods_total") == i + 1)
    assert server.metric("shadow_pods_total", outcome="agreed") == 12


def test_a_shadow_passes_everything_through_even_when_it_cannot_judge(plane, serve):
    nobody = plane.write_kubeconfig("nobody-home", server=f"https://127.0.0.1:{free_port()}")
    cold = serve("--kubeconfig", nobody, config=policy("shadow"), wait=False)
    warm = serve("--demo", config=policy("shadow"))
    cold.process.wait_until(lambda: cold.logs("watch failed"), "a failed list")
    victims = {"x": {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}}
    for server, manifest in ((cold, pod("a")), (warm, pod("a")), (warm, pod("a", cpu="5 cores"))):
        request = {"Pod": manifest, "NodeNames": ["cpu-a1", "x"]}
        reply = server.post("filter", request)
        assert (reply["NodeNames"], reply["Error"]) == (["cpu-a1", "x"], "")
        assert [each["Score"] for each in server.post("prioritize", request)] == [0, 0]
        reply = server.post("preempt", {"Pod": manifest, "NodeNameToMetaVictims": victims})
        assert reply == {"NodeNameToMetaVictims": victims}
    bind = {"PodName": "a", "PodNamespace": "default", "Node": "cpu-a1"}
    assert "shadow mode" in warm.post("bind", bind)["Error"]


def test_recorded_requests_hold_no_secrets_and_replay_alike(serve, tmp_path):
    folder = tmp_path / "recorded"
    server = serve("--snapshot", ROOT / "tests/data/recorded-cluster.json", "--record", folder)
    replies = []
    for path in sorted(PAYLOADS.glob("[fp]*.json")):
        request = json.loads(path.read_text())
        whole = (request.get("NodeNameToVictims") or {}).values()
        for each in [request["Pod"], *(victim for x in whole for victim in x["Pods"])]:
            each["metadata"]["annotations"] = {"db-password": "hunter2"}
            each["spec"]["containers"][0] |= {
                "env": [{"name": "KEY", "value": "hunter2"}],
                "args": ["--key=hunter2"],
            }
        replies.append((path.name.split("-")[0], server.post(path.name.split("-")[0], request)))
    assert server.http.post("/filter", content="hunter2").status_code == 400
    files = wait_for(lambda: len(found := sorted(folder.glob("*.json"))) == 6 and found)
    for path, (verb, reply) in zip(files, replies, strict=True):
        assert path.name.endswith(f"-{verb}.json")
        assert "hunter2" not in path.read_text()
        again = server.post(verb, json.loads(path.read_text()))
        if verb == "filter" and reply["Nodes"]:
            for each in (reply, again):
                each["Nodes"] = [x["metadata"]["name"] for x in each["Nodes"]["items"]]
        assert again == reply


def test_recording_stops_at_its_limit_and_keeps_earlier_files(serve, tmp_path):
    folder = tmp_path / "recorded"
    folder.mkdir()
    (folder / "000007-filter.json").write_bytes(b" " * (2**20 - 10_000))
    server = serve("--demo", "--record", folder, "--record-limit", 1)
    for _ in range(5):
        assert server.post("filter", {"Pod": pod("web"), "NodeNames": ["a"]})["Error"] == ""
    wait_for(lambda: server.logs("recording stopped") and len([*folder.glob("*.json")]) == 3)
    assert sorted(path.name[:6] for path in folder.iterdir()) == ["000007", "000008", "000009"]
