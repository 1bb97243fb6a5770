"""Input past a stated limit gets a clear refusal, from a process whose memory is capped."""

import json
import resource
import socket
import subprocess
import sys

import pytest

from pilotage.testing import node, pod
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is capped with prlimit")

POD = json.dumps(pod("web"))
MIB = 2**20
LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 20)
)


def cap(pid, size):
    resource.prlimit(pid, resource.RLIMIT_DATA, (size, size))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("limits"), "--demo")
    cap(server.process.child.pid, 2048 * MIB)
    yield server
    server.stop()
    assert "Traceback" not in server.process.output()


def offering(names, manifest=POD):
    return f'{{"Pod": {manifest}, "NodeNames": {names}}}'


def nested(depth):
    return "[" * depth + "]" * depth


BODIES = {
    "many objects": (lambda: offering("[" + "{}," * 40 * MIB + "{}]"), 413, "5,000,000 values"),
    "many numbers": (lambda: offering("[" + "0," * 60 * MIB + "0]"), 413, "5,000,000 values"),
    "many names": (lambda: offering("[" + '"a",' * MIB + '"a"]'), 422, "at most 100000"),
    "many wrong names": (lambda: offering("[" + "0," * 90_000 + "0]"), 422, "NodeNames[0]"),
    "a huge pod": (
        lambda: offering("[]", json.dumps(pod("a", tolerations=[{}] * 2 * MIB))),
        413,
        "Pod: is larger than 3 MiB",
    ),
    "deep nesting": (lambda: offering(nested(100_000)), 400, "depth"),
    "a deep node": (
        lambda: (
            f'{{"Pod": {POD}, "Nodes": {{"items": [{json.dumps(node("a"))[:-1]}, '
            f'"x": {nested(900)}}}]}}}}'
        ),
        422,
        "cannot be sent back",
    ),
    "a deep pod": (
        lambda: offering("[]", POD.replace('"spec": {', f'"spec": {{"affinity": {nested(1000)},')),
        200,
        "Pod default/web: ",
    ),
    "a long quantity": (lambda: offering("[]", json.dumps(pod("a", cpu="9" * MIB))), 200, "64 ch"),
    "a vast quantity": (
        lambda: offering("[]", json.dumps(pod("a", cpu="1e999999999"))),
        200,
        "exponent",
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_request_past_a_limit_is_refused(server, name):
    body, status, message = BODIES[name]
    response = server.http.post("/filter", content=body())
    assert response.status_code == status
    assert message in response.json()["Error"]
    assert len(response.content) < 1000


def test_a_body_that_is_too_large_is_refused_unread(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        head = f"POST /filter HTTP/1.1\r\nHost: localhost\r\nContent-Length: {129 * MIB}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_body_of_unstated_length_is_cut_off(server):
    response = server.http.post("/filter", content=(b" " * MIB for _ in range(129)))
    assert (response.status_code, response.json()["Error"]) == (
        413,
        "the body is larger than 128 MiB",
    )


def test_5000_whole_nodes_are_within_the_limits(server):
    images = [
        {"names": [f"example.com/app-{i}@sha256:{'0' * 64}", f"example.com/app-{i}:v1"]}
        | {"sizeBytes": 10**8}
        for i in range(50)
    ]
    managed = [{"manager": "kubelet", "fieldsV1": {f"f:field-{i}": {} for i in range(200)}}]
    nodes = [node(f"n{i}") for i in range(5000)]
    for each in nodes:
        each["status"]["images"], each["metadata"]["managedFields"] = images, managed
    reply = server.post("filter", {"Pod": pod("web"), "Nodes": {"items": nodes}})
    assert (len(reply["Nodes"]["items"]), reply["Error"]) == (5000, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "aliases that add more than 16 MiB"),
        (f"profiles: {nested(100_000)}", "nests more than 100 levels"),
        ("profiles: " + "[[], " * 50_000 + "]" * 50_000, "nests more than 100 levels"),
        ("profiles: " + '["]", ' * 50_000 + "]" * 50_000, "nests more than 100 levels"),
        ("profiles:\n" + "- " * 100_000 + "x", "nests more than 100 levels"),
        ("".join(" " * i + "a:\n" for i in range(1000)), "nests more than 100 levels"),
        ("a: &a [*a]", "nests more than 100 levels"),
        ("#" * 5 * MIB, "4 MiB"),
    ],
    ids=["aliases", "flow", "siblings", "quotes", "lists", "mappings", "a cycle", "size"],
)
def test_a_policy_past_a_limit_is_refused(tmp_path, text, message):
    (path := tmp_path / "policy.yaml").write_text(text)
    command, env = [PILOTAGE, "check", "--config", path], isolated_env(tmp_path)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as child:
        cap(child.pid, 512 * MIB)
        resource.prlimit(child.pid, resource.RLIMIT_CPU, (15, 15))
        assert message in child.communicate()[1]
    assert child.returncode == 2
