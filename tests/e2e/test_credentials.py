"""Each way to say who we are, judged by whom the real API server takes us for."""

import base64
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from pilotage.cli.source import run
from pilotage.framework import ApiError
from pilotage.kube.client import Client
from pilotage.kube.kubeconfig import Connection, find_connection, from_service_account
from pilotage.model import BadInput
from tests.support import binaries
from tests.support.certificates import Authority
from tests.support.control_plane import TOKEN
from tests.support.http_stub import HttpStub
from tests.support.objects import manifest
from tests.support.processes import isolated_env, wait_for
from tests.support.tunnel import tunnel

ROBOT = "system:serviceaccount:default:robot"


async def name_of(client):
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return (await client.call("POST", path, body={}))["status"]["userInfo"]["username"]


def names(connection, *changes):
    """Our name at first, and after each change, on one client."""

    async def ask():
        client, found = Client(connection), []
        try:
            for change in (lambda: None, *changes):
                change()
                found.append(await name_of(client))
        finally:
            await client.close()
        return found

    return run(ask())


@pytest.fixture
def connect(plane):
    return lambda user: find_connection(plane.write_kubeconfig("user", user), None)


@pytest.fixture
def robot_token(plane):
    plane.create(manifest("v1", "ServiceAccount", "robot"))
    path = "/api/v1/namespaces/default/serviceaccounts/robot/token"
    return plane.call("POST", path, {"spec": {}})["status"]["token"]


def test_a_token(connect):
    assert names(connect({"token": TOKEN})) == ["admin"]


def test_the_next_call_uses_a_replaced_token_file(connect, robot_token, tmp_path):
    (file := tmp_path / "token").write_text(f"{TOKEN}\n")
    changes = lambda: file.write_text(robot_token), file.unlink
    assert names(connect({"tokenFile": str(file)}), *changes) == ["admin", ROBOT, ROBOT]


def test_the_pod_s_service_account(plane, robot_token, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    shutil.copy(plane.authority.certificate, tmp_path / "ca.crt")
    (file := tmp_path / "token").write_text(robot_token)
    assert names(from_service_account(tmp_path), lambda: file.write_text(TOKEN)) == [ROBOT, "admin"]


def test_a_client_certificate(plane, connect):
    certificate, key = plane.authority.issue("carol")
    relative = {"client-certificate": certificate.name, "client-key": key.name}
    inline = {
        f"{field}-data": base64.b64encode((plane.folder / name).read_bytes()).decode()
        for field, name in relative.items()
    }
    assert names(connect(relative)) == names(connect(inline)) == ["carol"]


def exec_user(tmp_path, *statuses):
    """A credential plugin that prints the next of these each time that it runs."""
    (tmp_path / "statuses").write_text(json.dumps(statuses))
    script = (
        "import json, os, pathlib\n"
        "file = pathlib.Path(os.environ['STATUSES'])\n"
        "first, *rest = json.loads(file.read_text())\n"
        "file.write_text(json.dumps(rest))\n"
        "print(json.dumps(json.loads(os.environ['KUBERNETES_EXEC_INFO']) | {'status': first}))\n"
    )
    env = [{"name": "STATUSES", "value": str(tmp_path / "statuses")}]
    return {"exec": {"command": sys.executable, "args": ["-c", script], "env": env}}


def test_an_exec_plugin_runs_again_only_on_expiry_or_refusal(plane, connect, robot_token, tmp_path):
    certificate, key = plane.authority.issue("carol")
    user = exec_user(
        tmp_path,
        {"token": "revoked"},
        {"token": robot_token, "expirationTimestamp": "2001-01-01T00:00:00Z"},
        {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()},
    )
    assert names(connect(user), lambda: None, lambda: None) == [ROBOT, "carol", "carol"]


def test_an_exec_plugin_that_is_missing_gives_its_hint(connect, tmp_path):
    user = {"exec": {"command": str(tmp_path / "absent"), "installHint": "Install it."}}
    with pytest.raises(ApiError, match=r"cannot be run: No such file.* Install it"):
        names(connect(user))


def test_a_server_that_another_authority_signed_is_not_trusted(plane, tmp_path):
    other = str(Authority(tmp_path).certificate)
    text = plane.kubeconfig.read_text().replace(str(plane.authority.certificate), other)
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
        names(find_connection(path, None))


def test_an_authority_may_be_an_intermediate_and_have_a_comment(tmp_path):
    authority = Authority(tmp_path, "intermediate", parent=Authority(tmp_path))
    bundle = "# Főtanúsítvány\n".encode() + authority.certificate.read_bytes()

    async def ask(url):
        client = Client(Connection(url, authority=bundle))
        try:
            return await client.call("GET", "/version")
        finally:
            await client.close()

    with HttpStub(lambda _: (200, {"minor": "34"}), authority.issue("server")) as stub:
        assert run(ask(stub.url)) == {"minor": "34"}


def test_a_credential_plugin_is_told_of_the_cluster_as_by_kubectl(plane, tmp_path):
    script = (
        "import json, os, sys\n"
        "info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
        "print(json.dumps(info['spec']['cluster']), file=open(sys.argv[1], 'a'))\n"
        f"print(json.dumps(info | {{'status': {{'token': '{TOKEN}'}}}}))\n"
    )
    plugin = {"command": sys.executable, "args": ["-c", script, str(tmp_path / "told")]}
    plugin |= {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never"}
    path = plane.write_kubeconfig("user", {"exec": plugin | {"provideClusterInfo": True}})
    config = yaml.safe_load(path.read_text())
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "us"}}
    config["clusters"][0]["cluster"]["extensions"] = [extension]
    path.write_text(json.dumps(config))
    kubectl = binaries.kubernetes("kubectl"), f"--kubeconfig={path}", "get", "--raw=/version"
    subprocess.run(kubectl, check=True, capture_output=True, env=isolated_env(tmp_path))
    assert names(find_connection(path, None)) == ["admin"]
    theirs, ours = map(json.loads, (tmp_path / "told").read_text().splitlines())
    assert ours == theirs


def test_impersonation_carries_the_uid_and_the_extras(connect):
    user = {"token": TOKEN, "as": "dana", "as-uid": "7", "as-user-extra": {"a.io/b": ["x", "y"]}}

    async def ask():
        client, path = Client(connect(user)), "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        try:
            return (await client.call("POST", path, body={}))["status"]["userInfo"]
        finally:
            await client.close()

    found = run(ask())
    assert (found["uid"], found["extra"]) == ("7", {"a.io/b": ["x", "y"]})


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_the_server_s_name_is_checked_through_a_proxy(plane, connect, scheme):
    port = int(plane.url.rpartition(":")[2])
    certificate = plane.authority.issue("proxy") if scheme == "https" else None
    with tunnel(port, certificate, socks=scheme == "socks5") as url:
        proxied = replace(connect({"token": TOKEN}), proxy=url)
        elsewhere = replace(proxied, server=f"https://127.0.0.2:{port}", server_name="localhost")
        assert names(proxied) == names(elsewhere) == ["admin"]
        with pytest.raises(ApiError, match="CERTIFICATE_VERIFY_FAILED"):
            names(replace(proxied, server_name="wrong.invalid"))


def test_kubeconfigs_merge_and_a_context_can_be_chosen(plane, robot_token, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(robot_token)
    (first := tmp_path / "first").write_text(
        "current-context: robot\n"
        "contexts: [{name: robot, context: {cluster: admin, user: robot, namespace: ml}}]\n"
        "users: [{name: robot, user: {tokenFile: token}}]\n"
    )
    shadowed = plane.write_kubeconfig("robot", {"token": "loses to the first file"})
    paths = first, tmp_path / "absent", plane.kubeconfig, shadowed
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert names(connection := find_connection(None, None)) == [ROBOT]
    assert connection.namespace == "ml"
    assert names(find_connection(None, "admin")) == ["admin"]
    with pytest.raises(BadInput, match=r"no context 'admim'.*admin"):
        find_connection(None, "admim")


@pytest.mark.parametrize("token", ["hunter2", "hunter2\nhunter2", "hunter2é"])
def test_a_refused_token_reaches_no_log(plane, serve, token):
    server = serve("--kubeconfig", plane.write_kubeconfig("wrong", {"token": token}), wait=False)
    wait_for(lambda: server.logs("watch failed"))
    assert "hunter2" not in server.process.output() + server.http.get("/readyz").text
