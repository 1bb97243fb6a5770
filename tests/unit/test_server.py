"""The wire protocol, on the requests that were recorded from kube-scheduler."""

import json

import jsonschema
import pytest

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.serving import Server

CLUSTER = ROOT / "tests" / "data" / "recorded-cluster.json"
CPU_NODES = ["cpu-a1", "cpu-b1", "cpu-c1", "cpu-c2"]


def recorded(name):
    return json.loads((ROOT / "examples" / "payloads" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("server"), "--snapshot", CLUSTER)
    yield started
    started.stop()


def test_filter_answers_in_the_form_that_it_was_asked_in(server):
    by_name, whole = (
        server.post("filter", recorded(f"filter-{form}")) for form in ("names", "nodes")
    )
    assert (by_name["NodeNames"], by_name["Nodes"], by_name["Error"]) == (CPU_NODES, None, "")
    assert (whole["NodeNames"], whole["Nodes"]["items"]) == (
        None,
        recorded("filter-nodes")["Nodes"]["items"],
    )


def test_rejections_say_whether_preemption_could_help(server):
    reply = server.post(
        "filter", {"Pod": pod("big", cpu=8), "NodeNames": ["cpu-a1", "gpu-a1", "new", "cpu-c2"]}
    )
    assert reply["NodeNames"] == ["cpu-c2"]
    assert reply["FailedNodes"] == {"cpu-a1": "Insufficient cpu"}
    assert reply["FailedAndUnresolvableNodes"] == {
        "gpu-a1": "node(s) had untolerated taint(s)",
        "new": "node(s) were unknown to Pilotage",
    }


@pytest.mark.parametrize("form", ["names", "nodes"])
def test_prioritize_gives_only_the_best_node_ten(server, form):
    scores = {
        each["Host"]: each["Score"]
        for each in server.post("prioritize", recorded(f"prioritize-{form}"))
    }
    assert scores == {"cpu-a1": 10, "cpu-b1": 0, "cpu-c1": 9, "cpu-c2": 4}


@pytest.mark.parametrize("form", ["meta", "pods"])
def test_preempt_takes_the_node_that_violates_no_budget(serve, form):
    proposed = recorded("preempt-meta")["NodeNameToMetaVictims"]
    reply = serve("--snapshot", CLUSTER).post("preempt", recorded(f"preempt-{form}"))
    assert reply == {"NodeNameToMetaVictims": {"gpu-a1": proposed["gpu-a1"]}}


def test_bind_happens_in_memory_and_checks_what_it_is_told(serve):
    server, binding = serve("--snapshot", CLUSTER), recorded("bind")
    for wrong, says in {
        "PodUID": "has the UID",
        "Node": "unknown to Pilotage",
        "PodName": "does not exist",
    }.items():
        assert says in server.post("bind", binding | {wrong: "other"})["Error"]
    assert server.post("bind", binding) == server.post("bind", binding) == {"Error": ""}
    assert "already bound to cpu-a1" in server.post("bind", binding | {"Node": "cpu-b1"})["Error"]
    assert server.http.get("/explain/shop/web-3").json()["notes"] == ["it is on cpu-a1 now"]
    outcomes = [each["outcome"] for each in server.wait_logs("bind", 6)]
    assert outcomes == ["error"] * 3 + ["bound"] * 2 + ["error"]


def test_keys_match_in_any_letter_case(server):
    request = recorded("filter-names")
    lower = {key.lower(): value for key, value in request.items()}
    assert server.post("filter", lower) == server.post("filter", request)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_payload_as_curl_sends_a_file(server, encoding):
    body = json.dumps(recorded("filter-names"), indent=2).replace("\n", "\r\n").encode(encoding)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.http.post("/filter", content=body, headers=form).json()["NodeNames"] == CPU_NODES


def test_thousands_of_whole_nodes_are_judged_from_the_request(serve):
    server = serve("--snapshot", CLUSTER, config={"mode": "decide"})
    nodes = [node(f"n{i}", cpu=2 if i == 2500 else 1) for i in range(3000)] + [
        node("odd", cpu="lots")
    ]
    for _ in range(2):
        reply = server.post("filter", {"Pod": pod("web", cpu=2), "Nodes": {"items": nodes}})
        assert reply["Nodes"]["items"] == [nodes[2500]]
        assert "status.capacity.cpu: 'lots'" in reply["FailedAndUnresolvableNodes"]["odd"]
    server.wait_logs("filter", 2)
    assert server.process.output().count("nodeCacheCapable") == 1
    assert server.http.get("/readyz").json()["nodes"] == 6
    assert server.post("bind", {"PodName": "web", "PodNamespace": "default", "Node": "n2500"}) == {
        "Error": ""
    }
    assert (
        server.post("filter", {"Pod": pod("next", cpu=2), "Nodes": {"items": nodes}})["Nodes"][
            "items"
        ]
        == []
    )


@pytest.mark.parametrize(
    ("verb", "body", "status", "says"),
    [
        ("filter", b"{", 400, "not JSON"),
        ("filter", b"payload.json", 400, "-d @FILE"),
        ("filter", b"[]", 422, "the body: must be an object"),
        ("filter", b'{"NodeNames": []}', 422, "Pod: is missing"),
        ("filter", b'{"Pod": {}}', 422, "NodeNames: is missing"),
        ("prioritize", b'{"Pod": {}, "NodeNames": ["a", 1]}', 422, "NodeNames[1]"),
        ("filter", b'{"Pod": {}, "Nodes": {"items": [{}]}}', 422, "Nodes.items[0].metadata.name"),
        (
            "preempt",
            b'{"Pod": {}, "NodeNameToMetaVictims": {"a": {"Pods": [{}]}}}',
            422,
            "a.Pods[0].UID",
        ),
        ("bind", b'{"PodName": "a", "PodNamespace": "b"}', 422, "Node: is missing"),
    ],
)
def test_a_malformed_request_names_the_field(server, verb, body, status, says):
    response = server.http.post(f"/{verb}", content=body)
    assert (response.status_code, says in response.json()["Error"]) == (status, True), response.text


@pytest.mark.parametrize("verb", ["filter", "preempt"])
def test_an_unreadable_pod_is_an_error_that_the_scheduler_shows(server, verb):
    reply = server.post(
        verb,
        {"Pod": pod("web", cpu="5 cores"), "NodeNames": CPU_NODES, "NodeNameToMetaVictims": {}},
    )
    assert "Pod default/web: spec.containers[0].resources.requests.cpu: '5 cores'" in reply["Error"]


def test_one_unreadable_object_in_a_snapshot_does_not_stop_the_server(serve, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps([node("odd", cpu="lots"), node("a")]))
    server = serve("--snapshot", tmp_path / "cluster.json")
    assert server.post("filter", {"Pod": pod("web"), "NodeNames": ["a", "odd"]})["NodeNames"] == [
        "a"
    ]
    assert "Node odd" in server.wait_logs("unreadable object")[0]["error"]


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        *(
            (name.partition("-")[0], name)
            for name in ("filter-names", "filter-nodes", "prioritize-names", "preempt-pods")
        ),
        ("explain", "preempt-meta"),
    ],
)
def test_the_openapi_page_describes_real_requests_and_replies(server, verb, name):
    document = server.http.get("/openapi.json").json()
    operation = document["paths"][f"/{verb}"]["post"]
    sides = (
        (operation["requestBody"], recorded(name)),
        (operation["responses"]["200"], server.post(verb, recorded(name))),
    )
    for side, value in sides:
        schema = side["content"]["application/json"]["schema"] | {
            "components": document["components"]
        }
        jsonschema.validate(value, schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid({"Pod": 1})


def test_explain_names_a_slip_in_a_written_pod(server):
    response = server.http.post("/explain", json={"Pod": pod("p", nodeSelecter={"a": "b"})})
    assert response.status_code == 422
    assert "Did you mean 'nodeSelector'?" in response.json()["Error"]
