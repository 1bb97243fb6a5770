"""Who can reach a running server: browsers, TLS clients, and the probes' port."""

import json
import os
import signal
import ssl

import httpx
import pytest

from pilotage.testing import node, pod
from tests.support.certificates import Authority
from tests.support.processes import free_port, wait_for
from tests.support.serving import Server, pilotage

REQUEST = {"Pod": pod("web"), "NodeNames": ["cpu-a1"]}
LINK = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate", "Sec-Fetch-Dest": "document"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = free_port()
    flags = "--demo", "--probe-port", port, "--allow-host", "Pilotage.example"
    server = Server(tmp_path_factory.mktemp("sockets"), *flags)
    server.probes = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False)
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "application/x-www-form-urlencoded"}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "pilotage.example.:8888"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://other.example", "Content-Type": "text/plain"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:3000"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        (LINK, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
    ],
)
def test_only_programs_and_our_own_pages_call_the_verbs(server, headers, status):
    before = server.metric("decisions_total")
    assert server.http.post("/filter", json=REQUEST, headers=headers).status_code == status
    assert server.metric("decisions_total") - before == (status == 200)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (LINK, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        (LINK | {"Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Host": "other.example"}, 403),
    ],
)
def test_a_page_opens_from_a_link_and_cannot_be_read_by_another(server, headers, status):
    assert server.http.get("/docs", headers=headers).status_code == status


def test_the_probes_port_offers_nothing_else(server):
    for path in ("/healthz", "/readyz", "/metrics"):
        assert server.probes.get(path).status_code == 200
    for path in ("/", "/docs", "/openapi.json", "/explain/shop/web-3", "/metrics/../docs"):
        assert server.probes.get(path).status_code == 404
    assert server.probes.post("/filter", json=REQUEST).status_code == 404


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_an_orderly_exit_has_status_zero_and_names_the_signal(serve, hangups, how):
    hangups(signal.SIG_DFL)
    server = serve("--demo", "--probe-port", 0)
    assert server.process.stop(how) == 0
    assert [each["signal"] for each in server.logs("shutting down")] == [how.name]


def test_a_hangup_under_nohup_is_ignored(serve, hangups):
    hangups(signal.SIG_IGN)
    server = serve("--demo")
    server.process.child.send_signal(signal.SIGHUP)
    assert server.ready()
    assert server.process.stop(signal.SIGTERM) == 0
    assert [each["signal"] for each in server.logs("shutting down")] == ["SIGTERM"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_start_is_logged_too(serve, hangups, tmp_path, how):
    hangups(signal.SIG_DFL)
    os.mkfifo(snapshot := tmp_path / "slow.json")
    server = serve("--snapshot", snapshot, wait=False)
    with snapshot.open("w"):
        assert server.process.stop(how) == 0
    assert [each["signal"] for each in server.logs("shutting down")] == [how.name]


@pytest.fixture
def hangups():
    """Sets what a child inherits for SIGHUP, however the tests were started."""
    before = signal.getsignal(signal.SIGHUP)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


def answers(server, trusted, shown=None):
    context = ssl.create_default_context(cafile=trusted.certificate)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if shown:
        context.load_cert_chain(*shown)
    url = f"https://127.0.0.1:{server.port}/filter"
    try:
        return httpx.post(url, json=REQUEST, verify=context, trust_env=False).is_success
    except (httpx.TransportError, ssl.SSLError):
        return False


def test_client_certificates_are_required_and_files_are_reloaded(serve, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    old_client, new_client = old.issue("old-client"), new.issue("new-client")
    certificate, key = old.issue("server")
    trusted = tmp_path / "clients.crt"
    trusted.write_bytes(old.certificate.read_bytes())
    flags = "--tls-cert", certificate, "--tls-key", key, "--client-ca", trusted
    server = serve("--demo", *flags, wait=False)
    server.process.wait_until(lambda: answers(server, old, old_client), "HTTPS")
    assert not answers(server, old)
    assert not answers(server, old, new_client)
    assert not server.ready()

    key.write_text("half written")
    assert answers(server, old, old_client)
    new.issue("server")
    trusted.write_bytes(new.certificate.read_bytes())
    assert answers(server, new, new_client)
    assert not answers(server, new, old_client)


def test_kube_scheduler_binds_through_client_certificates(plane, serve, scheduler, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    (certificate, key), client = authority.issue("server"), authority.issue("scheduler")
    flags = "--tls-cert", certificate, "--tls-key", key, "--client-ca", authority.certificate
    server = serve("--kubeconfig", plane.kubeconfig, "--probe-port", port, *flags, wait=False)
    server.http.base_url = f"http://127.0.0.1:{port}"
    written = pilotage(
        *("scheduler-config", "--url", f"https://localhost:{server.port}", "-o", "json"),
        *("--ca-file", authority.certificate, "--cert-file", client[0], "--key-file", client[1]),
        folder=tmp_path,
    )
    scheduler(json.loads(written.stdout))
    server.wait_ready()
    plane.create(node("a"), pod("web"))
    plane.wait_bound(1)
    wait_for(lambda: server.metric("decisions_total", verb="bind", outcome="bound") == 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--kubeconfig", "unread", "--host", "beyond.invalid"], "behind client certificates"),
        (["--demo", "--client-ca", "ca.crt"], "both --tls-cert and --tls-key"),
        (["--demo", "--tls-cert", "a.crt", "--tls-key", "a.key"], "No such file"),
        (["--demo", "--lease", "pilotage"], "--lease: 'pilotage' is not like"),
    ],
)
def test_unsafe_or_incomplete_flags_stop_the_start(tmp_path, flags, message):
    result = pilotage("serve", "--port", 0, *flags, folder=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr.decode()
