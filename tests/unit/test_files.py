"""Files, as people have them."""

import json
import re

import pytest
import yaml

from pilotage.files import json_stream, objects
from pilotage.files.objects import read_document, read_objects
from pilotage.files.yaml_text import dump_yaml, load_yaml
from pilotage.model import BadInput
from pilotage.testing import cluster, node, pod
from tests.support.objects import manifest, priority_class
from tests.support.serving import pilotage

NODES = [node("a", cpu=1), node("b", cpu=4, annotations={"note": "größer\u2028- als"})]
BARE = [
    {key: value for key, value in each.items() if key not in ("kind", "apiVersion")}
    for each in NODES
]
LIST = {"apiVersion": "v1", "items": NODES, "kind": "List"}
FORMS = {
    "json list": json.dumps(LIST, indent=2),
    "json array": json.dumps(NODES),
    "json lines": "\n".join(map(json.dumps, NODES)),
    "typed list": json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": BARE}),
    "typed list, kind last": json.dumps({"apiVersion": "v1", "items": BARE, "kind": "NodeList"}),
    "json with a trailing comma": json.dumps(LIST)[:-1] + ",}",
    "yaml list": yaml.dump(LIST),
    "yaml typed list": yaml.dump({"apiVersion": "v1", "items": BARE, "kind": "NodeList"}),
    "yaml documents": "---\n# nodes\n---\n" + yaml.dump_all(NODES) + "---\n",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_every_form_gives_the_same_objects(tmp_path, form, encoding):
    (tmp_path / "nodes").write_bytes(FORMS[form].replace("\n", "\r\n").encode(encoding))
    assert list(read_objects(tmp_path / "nodes")) == NODES


@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
@pytest.mark.parametrize("chunk", [7, 100, 1000])
def test_a_large_dump_is_read_in_pieces(tmp_path, monkeypatch, dump, chunk):
    for module in (json_stream, objects):
        monkeypatch.setattr(module, "CHUNK", chunk)
    items = [node(f"n{i}", annotations={"text": "a\n- b\n---\nc"}) for i in range(80)]
    (tmp_path / "dump").write_text(
        dump({"apiVersion": "v1", "items": items, "kind": "List", "n": 1234567})
    )
    assert list(read_objects(tmp_path / "dump")) == items


def test_merge_keys_work_as_they_do_for_kubectl(tmp_path):
    (tmp_path / "a.yaml").write_text("kind: X\nbase: &base {a: 1, b: 2}\nown: {<<: *base, b: 3}\n")
    assert next(read_objects(tmp_path / "a.yaml"))["own"] == {"a": 1, "b": 3}


TEXTS = (
    "=",
    "2024-13-45",
    "0x_",
    "0b_",
    "0_",
    "2024-01-01",
    "1:30",
    "1e999",
    "1.2.3",
    "0644",
    "<<",
)
VALUES = {
    **{text: text for text in TEXTS},
    "0x1F": 31,
    "0o17": 15,
    "-3": -3,
    "1e3": 1000.0,
    ".5": 0.5,
    "True": True,
    "~": None,
    # A CustomResourceDefinition's maximum for 64 bits, as JavaScript rounds it.
    "18446744073709552000": 2.0**64,
    "!!str 1": "1",
    "!!int '1'": 1,
    "!secret 1": "1",
    "'null'": "null",
}


@pytest.mark.parametrize("written", VALUES)
def test_a_scalar_is_text_unless_it_is_plainly_something_else(written):
    (found,) = load_yaml(f"bare: {written}\nlisted:\n- &a {written}\n- *a")
    value = VALUES[written]
    assert repr(found) == repr({"bare": value, "listed": [value, value]})
    assert load_yaml(dump_yaml([written])) == [[written]]


def test_text_is_written_so_that_kubectl_reads_text():
    assert dump_yaml(["y", "N", "1e3", "on", "web"]) == "- 'y'\n- 'N'\n- '1e3'\n- 'on'\n- web\n"


def test_an_alias_is_a_copy():
    (found,) = load_yaml("a: &a {x: [1]}\nb: *a\nc: {<<: *a}")
    found["a"]["x"].append(2)
    assert (found["b"], found["c"]) == ({"x": [1]}, {"x": [1]})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a: &a [*a]", "'a' contains itself"),
        ("a: &a 1\n---\nb: *a", "unknown anchor 'a' at line 3 column 4"),
        ("[a]: 1", "a list cannot be a key"),
        ("a: {<<: 1}", "<< takes a mapping"),
        ("a: \x01", "control characters"),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(200)), "nests"),
    ],
)
def test_yaml_that_makes_no_plain_value_is_refused(text, says):
    with pytest.raises(BadInput, match=says):
        load_yaml(text)


@pytest.mark.parametrize("read", [read_document, lambda path: list(read_objects(path))])
@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('// mine\n{"kind": "Policy"}', "a comment at line 1 column 1"),
        ('/* mine\n*/\n{"kind": "Policy"}', "a comment at line 1 column 1"),
        ('{\n  // mine\n  "kind": "Policy"\n}', "a comment at line 2 column 3"),
        ('{"kind": "Policy", /* mine */ "a": 1}', "a comment at line 1 column 20"),
        ('{"kind": "Policy", "a": [1 // mine\n]}', "a comment at line 1 column 28"),
        ('{"kind": "Policy"} // mine', "a comment at line 1 column 20"),
        ('{"kind": "Policy"\n "a": 1}', "line 2 column 2"),
        ("{kind: 'Policy'", "double quotes"),
    ],
)
def test_a_broken_json_file_is_described_as_json(tmp_path, read, text, says):
    (tmp_path / "in.json").write_text(text)
    with pytest.raises(BadInput, match=f"in.json: is not valid JSON: .*{says}"):
        read(tmp_path / "in.json")


@pytest.mark.parametrize(
    "text",
    [
        '{"kind": "http://a/*b*/ \\ud83d\\ude80"}',
        '{\n  # mine\n  "kind": "http://a/*b*/ 🚀",\n}',
        "{kind: http://a/*b*/ 🚀}",
        "kind: http://a/*b*/ 🚀",
    ],
)
def test_a_json_file_may_hold_what_json_or_yaml_allows(tmp_path, text):
    (path := tmp_path / "in.json").write_text(text, "utf-8")
    assert [read_document(path)] == list(read_objects(path)) == [{"kind": "http://a/*b*/ 🚀"}]


def test_a_policy_in_json_may_not_give_a_key_twice(tmp_path):
    (tmp_path / "in.json").write_text('{"mode": "decide", "mode": "shadow"}')
    with pytest.raises(BadInput, match="duplicate key 'mode'"):
        read_document(tmp_path / "in.json")


def test_a_folder_of_manifests_gets_the_api_servers_defaults(tmp_path):
    folder = tmp_path / "cluster"
    (folder / "more").mkdir(parents=True)
    down = node("down", cpu=64, taints=["node.kubernetes.io/not-ready:NoExecute"])
    (folder / "nodes.yml").write_text(
        yaml.dump_all([*NODES, down, manifest("v1", "ConfigMap", "unneeded")])
    )
    (folder / "more" / "low.json").write_text(json.dumps(pod("low", cpu=64, node="down")))
    (folder / "z.yaml").write_text(yaml.dump(priority_class("high", 10)))
    (folder / "README.md").write_text("Not a manifest.")
    written = b"""
kind: Pod
metadata: {name: web, labels: {v: 2}}
spec:
  priorityClassName: high
  containers: [{name: c, resources: {limits: {cpu: 4.5}}}]
"""
    result = pilotage(
        "explain",
        "--snapshot",
        folder,
        "-f",
        "-",
        "-n",
        "shop",
        "-o",
        "json",
        folder=tmp_path,
        stdin=written,
    )
    (explanation,) = json.loads(result.stdout)
    assert (explanation["pod"], explanation["message"]) == (
        "shop/web",
        "0/3 nodes are available: 3 Insufficient cpu.",
    )
    assert explanation["notes"] == ["it would fit by preempting: default/low on down"]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (
            yaml.dump(pod("web", cpu="5 cores")),
            r"Pod default/web: spec.containers\[0\].resources.requests.cpu: '5 cores'",
        ),
        (
            yaml.dump(pod("web", nodeselector={"a": "b"})),
            "Pod default/web: spec.nodeselector: .* 'nodeSelector'",
        ),
        (
            yaml.dump(pod("web", labels={"v": 1.10})),
            "metadata.labels.v: must be text, not 1.1: put it in quotes",
        ),
        (
            yaml.dump(pod("web", tolerations=[{"operator": "exists"}])),
            r"tolerations\[0\].operator: .* 'Exists'",
        ),
        (yaml.dump(pod("web", priorityClassName="servce")), "priorityClassName: .* 'service'"),
        ("kind: Pod\nspec: {{- toYaml .Values | nindent 2 }}", "rendered first"),
        ("```yaml\nkind: Pod\n```", "Markdown"),
        ("kind:\xc2\xa0Pod\nspec: {}", "no-break spaces"),
        (yaml.dump(BARE[0]), "object 'a': kind: is missing"),
        ("kind: Pod\nmetadata:\n\tname: a", "line 3 column 1.* not tabs"),
        ("kind: Pod\nkind: Node", "duplicate"),
        ('{"kind": "List", "items": [\n{"kind": ', "not valid JSON: .* line 2"),
        ("NAME READY STATUS", "where a Kubernetes object is expected"),
        ("kind: Pod \xe9", "not UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, says):
    (tmp_path / "in.yaml").write_bytes(content.encode("latin-1"))
    result = pilotage("explain", "--demo", "-f", "in.yaml", folder=tmp_path)
    assert (result.returncode, result.stdout) == (2, b"")
    assert re.fullmatch(f"error: in.yaml: .*{says}.*\n", result.stderr.decode())


def test_a_terminal_that_knows_only_ascii_loses_nothing(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps([node("größe"), pod("web")]))
    (tmp_path / "policy.json").write_text(json.dumps({"profiles": [{"schedulerName": "größe"}]}))
    plain = {"folder": tmp_path, "env": {"PYTHONIOENCODING": "ascii"}}
    assert rb"go to gr\xf6\xdfe." in pilotage("explain", "--snapshot=cluster.json", **plain).stdout
    written = pilotage("scheduler-config", "--config=policy.json", **plain).stdout
    assert yaml.safe_load(written)["profiles"] == [{"schedulerName": "größe"}]


def test_a_copied_pod_counts_although_it_has_the_same_uid():
    copies = [pod(name, cpu=4, node="a") for name in ("one", "two")]
    for each in copies:
        each["metadata"]["uid"] = "same"
    assert cluster(node("a", cpu=8), *copies).fits(pod("web", cpu=1)) == []
