"""The watcher against the real API server, with a proxy in front of it for the faults."""

import re
import signal
from hashlib import sha256
from itertools import pairwise

import pytest

from pilotage.testing import node, pod
from tests.support.objects import manifest
from tests.support.processes import wait_for
from tests.support.proxy import GO_SILENT
from tests.support.serving import policy

PODS = "/api/v1/pods"
NOTES = """
from hashlib import sha256
from pilotage.framework import Reject, filter_plugin

@filter_plugin
def notes(pod, node):
    if note := node.annotations.get("note"):  # A reason as long as that would be clipped.
        return Reject(note[:7] + sha256(note.encode()).hexdigest())
"""


@pytest.fixture
def proxy(proxies):
    return proxies()


@pytest.fixture
def watching(plane, proxy, serve):
    def start(*flags, **options):
        kubeconfig = plane.write_kubeconfig("proxied", server=proxy.url)
        return serve("--kubeconfig", kubeconfig, *flags, **options)

    return start


def fitting(server, *names, **asked):
    reply = server.post("filter", {"Pod": pod("probe", **asked), "NodeNames": names})
    return reply["Error"] or reply["NodeNames"]


def asked(proxy, path, watch):
    """But for the look at one object, which tells whether etcd was restored."""
    found = (seen for seen in proxy.seen if (seen.path, seen.watch) == (path, watch))
    return [seen for seen in found if seen.params.get("limit") != "1"]


def test_a_list_comes_in_pages_and_starts_over_when_a_page_has_expired(plane, proxy, watching):
    plane.create_many(node(f"n{i}") for i in range(510))
    faults = [410]
    proxy.fault = lambda seen: faults.pop() if faults and "continue" in seen.params else None
    assert watching().metric("cache_objects", kind="Node") == 510
    pages = asked(proxy, "/api/v1/nodes", watch=False)
    assert ["continue" in seen.params for seen in pages] == [False, True, False, True]


def test_the_cache_is_listed_again_after_etcd_was_restored(plane, proxy, watching):
    """The proxy plays the time before the restore, with a later revision and another node."""
    plane.create(node("restored"))

    def before(content):
        if b'"NodeList"' not in content:
            return content
        content = re.sub(rb'"resourceVersion":"\d+"', b'"resourceVersion":"999999999"', content)
        return content.replace(b"restored", b"lost")

    proxy.rewrite = before
    server = watching()
    assert fitting(server, "lost", "restored") == ["lost"]
    wait_for(lambda: asked(proxy, "/api/v1/nodes", watch=True), "the watch")
    proxy.rewrite = lambda content: content
    proxy.cut_watches()
    wait_for(lambda: fitting(server, "lost", "restored") == ["restored"], "a new list")


def test_bookmarks_keep_a_quiet_watch_up_to_date(plane, proxy, watching):
    bookmarks = set()

    def note(line):
        if b'"BOOKMARK"' in line and b'"Pod"' in line:
            bookmarks.add(line.split(b'"resourceVersion":"')[1].split(b'"')[0].decode())
        return line

    proxy.rewrite = note
    server = watching("--watch-timeout", 4)
    plane.create(node("a"))
    wait_for(lambda: asked(proxy, PODS, True)[-1].params["resourceVersion"] in bookmarks)
    assert server.metric("lists_total", kind="Pod") == 1
    assert server.metric("cache_objects", kind="Pod") == server.metric("watch_failures_total") == 0


def test_a_silent_watch_is_replaced_and_a_stale_cache_is_not_trusted(plane, proxy, watching):
    plane.create(node("a", cpu=1))
    server = watching("--watch-timeout", 1, "--max-staleness", 4)
    proxy.fault = lambda seen: GO_SILENT if seen.watch and seen.path == PODS else None
    wait_for(lambda: not server.ready())
    assert server.http.get("/readyz").json()["stalenessSeconds"] >= 4
    wait_for(lambda: "pods: the watch was silent" in server.http.get("/readyz").json()["reason"])
    assert "has not heard from the API server for over 4 s" in fitting(server, "a")
    plane.create(pod("unseen", cpu=1, node="a"))
    proxy.fault = lambda seen: None
    wait_for(lambda: fitting(server, "a", cpu=1) == [])
    server.wait_ready()


@pytest.mark.parametrize(("status", "least_pauses"), [(503, [0.1, 0.2, 0.4, 0.8]), (429, [1] * 4)])
def test_a_failing_api_server_is_given_time(proxy, watching, status, least_pauses):
    proxy.fault = lambda seen: status if seen.path == PODS else None
    server = watching(wait=False)
    wait_for(lambda: len(asked(proxy, PODS, False)) >= 5)
    times = [seen.time for seen in asked(proxy, PODS, False)[:5]]
    assert all(b - a >= 0.95 * x for (a, b), x in zip(pairwise(times), least_pauses, strict=True))
    assert server.http.get("/healthz").is_success
    assert f"(HTTP {status})" in server.http.get("/readyz").json()["reason"]
    assert "still loading" in fitting(server, "a")
    proxy.fault = lambda seen: None
    server.wait_ready()


def test_a_custom_resource_that_fails_holds_up_no_other_pod(plane, proxy, watching):
    plane.create(node("a"))
    proxy.fault = lambda seen: 500 if seen.path.endswith("/podgroups") else None
    server = watching("--watch-timeout", 1, "--max-staleness", 4)
    wait_for(lambda: len(asked(proxy, PODS, True)) > 5)
    assert server.metric("watch_failures_total", kind="PodGroup") > 0
    wait_for(lambda: fitting(server, "a") == ["a"])


def test_sigterm_ends_a_start_that_cannot_finish(proxy, watching):
    proxy.fault = lambda seen: GO_SILENT
    server = watching("--lease", "kube-system/kube-scheduler", wait=False)
    wait_for(lambda: proxy.seen)
    assert server.process.stop(signal.SIGTERM) == 0


def test_an_event_with_unicode_line_ends_is_read_whole(plane, watching, tmp_path):
    (tmp_path / "notes.py").write_text(NOTES)
    server = watching(config=policy("advise", ["Notes"], load=["notes.py"]))
    note = "a\u0085b\u2028c\u2029d" + "é" * 100_000 + "."
    plane.create(node("a", annotations={"note": note}), node("b"))
    wait_for(lambda: fitting(server, "a", "b") == ["b"])
    reasons = server.post("explain", {"Pod": pod("probe")})["nodes"]["a"]["reasons"]
    assert reasons[0]["text"] == note[:7] + sha256(note.encode()).hexdigest()
    assert server.metric("watch_failures_total") == 0


def test_an_unreadable_object_stops_nothing_else(plane, proxy, watching):
    proxy.rewrite = lambda content: content.replace(b'"cpu":"777"', b'"cpu":"many"')
    plane.create(node("listed", cpu=777), node("a"))
    server = watching()
    plane.create(node("watched", cpu=777), node("b"))
    wait_for(lambda: fitting(server, "listed", "watched", "a", "b") == ["a", "b"])
    assert server.metric("unreadable_objects", kind="Node") == 2
    assert "Node watched: status." in server.wait_logs("unreadable object", 2)[1]["error"]
    plane.delete(node("listed"))
    plane.patch(node("watched"), {"status": node("watched")["status"]}, "status")
    wait_for(lambda: fitting(server, "watched") == ["watched"])
    assert server.metric("unreadable_objects") == server.metric("watch_failures_total") == 0


def test_a_custom_resource_is_picked_up_once_it_is_installed(plane, proxy, watching):
    path = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    definition = manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "podgroups.scheduling.x-k8s.io",
        annotations={"api-approved.kubernetes.io": "unapproved"},
        spec={
            "group": "scheduling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    )
    server = watching()
    plane.create(definition)
    wait_for(lambda: plane.http.get(path).is_success)
    plane.create(manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "a", spec={"minMember": 2}))
    wait_for(lambda: server.metric("cache_objects", kind="PodGroup") == 1)
    plane.reset()
    wait_for(lambda: server.metric("cache_objects", kind="PodGroup") == 0)
    wait_for(lambda: plane.get(definition) is None)
    assert server.ready()
