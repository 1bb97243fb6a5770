"""Policies, good and bad, their schema, and `pilotage plugins`."""

import json
import re
from importlib import resources

import jsonschema
import pytest
import yaml

from pilotage.framework.extenders import DEFAULT_URL
from pilotage.framework.policy import load_policy, parse_policy
from pilotage.framework.policy_file import PluginEntry, PolicyFile
from pilotage.framework.policy_warnings import warnings_about
from pilotage.framework.registry import Registry
from pilotage.framework.schema import args_schema, policy_schema
from pilotage.model import BadInput
from tests.support.binaries import ROOT
from tests.support.serving import pilotage, policy

EXAMPLES = [
    *sorted((ROOT / "examples" / "policies").glob("*.yaml")),
    ROOT / "examples" / "simulate" / "most-allocated.yaml",
    *sorted((ROOT / "manifests").glob("*/policy.yaml")),
]
# The tutorial's policies load its files, and it has a test of its own.
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "```yaml" in page.read_text() and page.name != "tutorial.md"
]
REFERENCE = (ROOT / "docs" / "policy.md").read_text()
HEADER = "from pilotage.framework import Plugin\n"


def beside(url="http://other", mode="decide", **extender):
    return {"mode": mode, "extenders": [{"urlPrefix": url, **extender}]}


@pytest.fixture(scope="module")
def schema():
    made = policy_schema(Registry())
    jsonschema.Draft202012Validator.check_schema(made)
    return jsonschema.Draft202012Validator(made)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path, schema):
    assert list(warnings_about(load_policy(path))) == []
    schema.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_policies_in_the_docs_are_valid(page, schema):
    for raw in map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)):
        assert list(warnings_about(parse_policy(raw))) == []
        schema.validate(raw)


def test_a_plugin_that_kube_scheduler_has_retired_may_be_disabled():
    disabled = {"disabled": [{"name": "EBSLimits"}, {"name": "NodeResourcesLeastAllocated"}]}
    (profile,) = parse_policy({"profiles": [{"plugins": {"multiPoint": disabled}}]}).profiles
    assert profile.points == parse_policy({}).profiles[0].points
    with pytest.raises(BadInput, match="there is no plugin 'EBSLimits'"):
        parse_policy(policy(enabled=["EBSLimits"]))


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (policy(args={"LoadAware": {}}), "LoadAware has arguments, but default-scheduler does not"),
        (policy(args={"DefaultPreemption": {"minCandidateNodes": 1}}), "'minCandidateNodes' of"),
        ({"extenders": [{"urlprefix": "http://a"}]}, "extenders[0]. Did you mean 'urlPrefix'?"),
        (beside(managedResources=[{"name": "a/b", "ignored": True}]), "'ignoredByScheduler'?"),
        (beside(prioritizeVerb="score"), "http://other is never asked for its scores"),
        (beside(filterVerb="filter", ignorable=True), "it is asked after Pilotage"),
        (
            beside(DEFAULT_URL, filterVerb="filter", managedResources=[{"name": "a/b"}]),
            "no rule of this policy holds for pods that want none",
        ),
    ],
)
def test_a_likely_slip_in_a_valid_policy_is_noted(raw, words):
    (warning,) = warnings_about(parse_policy(raw))
    assert words in warning


def test_an_extender_that_is_heard_gets_no_note():
    ours = beside(DEFAULT_URL, prioritizeVerb="prioritize")
    for raw in (beside(mode="advise", prioritizeVerb="score"), beside(filterVerb="filter"), ours):
        assert list(warnings_about(parse_policy(raw))) == []


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# mode: decide\n", "---\n", "null"])
def test_an_empty_policy_is_the_default_with_a_warning(tmp_path, text):
    (path := tmp_path / "policy.json").write_text(text, "utf-8")
    loaded = load_policy(path)
    assert loaded.source == parse_policy({}).source
    assert [f"{path} is empty" in each for each in warnings_about(loaded)] == [True]


def test_the_commands_that_run_a_policy_warn_of_an_empty_one(tmp_path, serve):
    (path := tmp_path / "policy.yaml").touch()
    assert b"is empty" in pilotage("check", "--config", path, folder=tmp_path).stdout
    assert b"is empty" in pilotage("scheduler-config", "--config", path, folder=tmp_path).stderr
    (line,) = serve("--demo", "--config", path).wait_logs("check the policy")
    assert (line["level"], "is empty" in line["problem"]) == ("warning", True)


def test_a_configuration_for_scheduler_plugins_gangs_is_a_policy(schema):
    args = {"permitWaitingTimeSeconds": 10, "podGroupBackoffSeconds": 5}
    raw = policy(enabled=["Coscheduling"], args={"Coscheduling": args})
    raw["profiles"][0]["plugins"] |= {
        "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
        "postFilter": {"disabled": [{"name": "CapacityScheduling"}]},
    }
    schema.validate(raw)
    (profile,) = parse_policy(raw).profiles
    assert profile.plugins["Coscheduling"].args.permit_waiting_time_seconds == 10


def test_the_reference_names_every_key_and_plugin():
    registry = Registry()
    fields = (*PolicyFile.model_fields.values(), *PluginEntry.model_fields.values())
    words = {field.alias for field in fields} | set(registry.names)
    for name in ("LoadAware", "TargetLoadPacking", "DataLocality", "PoolQuota", "ReplicaShare"):
        words |= args_schema(registry.get(name))["properties"].keys()
    assert {word for word in words if f"`{word}`" not in REFERENCE} == set()


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ({"mod": "decide"}, "mod: unknown key. Did you mean 'mode'?"),
        ({"apiVersion": "v1", "kind": "ConfigMap", "data": {}}, "kind: 'ConfigMap' is not valid"),
        ({"apiVersion": "v1", "kind": "Policy", "predicates": []}, "apiVersion: 'v1' is not valid"),
        ({"mode": "decides"}, "Did you mean 'decide'?"),
        ({"profiles": {"schedulerName": "x"}}, "profiles: must be a valid list"),
        ({"profiles": [{"schedulerName": 2027}]}, "not 2027: put it in quotes"),
        (policy(enabled=[{"name": "LoadAware", "weight": -1}]), "enabled[0].weight"),
        (policy(enabled=[{"name": "LoadAware", "onError": "ignore"}]), "enabled[0].onError"),
        (policy(args={"LoadAware": {"usageThreshold": {}}}), "Did you mean 'usageThresholds'?"),
        (policy(args={"ReplicaShare": {"rules": [{"name": "x"}]}}), "rules[0].nodeSelector"),
    ],
)
def test_pilotage_and_the_schema_both_refuse(raw, words, schema):
    with pytest.raises(BadInput, match=re.escape(words)):
        parse_policy(raw)
    assert not schema.is_valid(raw)


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (policy(enabled=["LoadAwear"]), "no plugin 'LoadAwear'. Did you mean 'LoadAware'?"),
        (policy(enabled=["BrandNew"]), "If your kube-scheduler has it, list it in `passOn`."),
        (policy(enabled=["CapacityScheduling"]), "'CapacityScheduling'. Pilotage's FairShare"),
        (policy(enabled=["PreemptionToleration"]), "Pilotage's PreemptionGuard"),
        (policy(args={"LoadAwareScheduling": {}}), "Pilotage's LoadAware"),
        (policy(enabled=["NodeResourceTopologyMatch"]), "has no counterpart"),
        (policy(args={"TargetLoadPacking": {"watcherAddress": "http://a"}}), "set `source`"),
        (policy(enabled=["LoadAware", "LoadAware"]), "listed twice"),
        ({"profiles": [{}, {}]}, "default-scheduler is used twice"),
        ({"profiles": [{"plugins": {"score": {"enabled": [{"name": "PoolQuota"}]}}}]}, "no score"),
        ({"takeOver": ["InterPodAffinity"]}, "needs `mode: decide`"),
        ({"mode": "decide", "takeOver": ["VolumeBinding"]}, "must go on running VolumeBinding"),
        ({"load": ["absent.py"]}, "load[0]: there is no file"),
    ],
)
def test_a_bad_policy_is_explained(raw, words):
    with pytest.raises(BadInput, match=re.escape(words)):
        parse_policy(raw)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def broken(:\n", "SyntaxError"),
        ("\nimport no_such_module\n", "No module named 'no_such_module' (mine.py, line 2)"),
        ("raise SystemExit(3)\n", "SystemExit"),
        ("x = 1\n", "defines no plugin"),
        (HEADER + "class A(Plugin):\n def fliter(s, p, n): pass\n", "Did you mean 'filter'?"),
        (HEADER + "class A(Plugin):\n async def score(s, p, n): pass\n", "cannot be async"),
        (HEADER + "class NodePorts(Plugin):\n def filter(s, p, n): pass\n", "already a plugin"),
    ],
)
def test_a_bad_plugin_file_is_explained(tmp_path, source, words):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(BadInput, match=re.escape(words)):
        parse_policy({"load": ["mine.py"]}, tmp_path)


def test_check_exits_with_2_for_a_bad_policy(tmp_path):
    (tmp_path / "policy.yaml").write_text("mode: decides\n")
    result = pilotage("check", "--demo", "--config", "policy.yaml", folder=tmp_path)
    assert result.returncode == 2
    assert b"policy.yaml: mode" in result.stderr


def test_plugins_lists_points_and_arguments(tmp_path):
    config = ROOT / "examples" / "policies" / "own-plugins.yaml"
    result = pilotage("plugins", "--config", config, "-o", "json", folder=tmp_path)
    listed = {each["name"]: each for each in json.loads(result.stdout)}
    assert listed["CheapestNode"]["points"] == ["filter", "score", "refresh"]
    assert listed["CheapestNode"]["args"]["required"] == ["url"]
    assert (listed["NodePorts"]["default"], listed["LoadAware"]["default"]) == (True, False)
    assert all(each["description"] for each in listed.values())
    assert b"- intervalSeconds: 15" in pilotage("plugins", folder=tmp_path).stdout
    assert json.loads(pilotage("plugins", "--schema", folder=tmp_path).stdout) == policy_schema(
        Registry()
    )


def test_a_broken_package_harms_only_the_policies_that_use_it(tmp_path):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pilotage.plugins]\nBroken = no_such_module:Broken\n")
    (tmp_path / "policy.json").write_text(json.dumps(policy(enabled=["Broken"])))
    options = {"folder": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}
    assert pilotage("check", "--demo", **options).returncode == 0
    result = pilotage("check", "--demo", "--config", "policy.json", **options)
    assert result.returncode == 2
    assert b"no_such_module" in result.stderr


def test_the_packages_are_marked_as_typed():
    for package in ("pilotage", "pilotage_plugins"):
        assert (resources.files(package) / "py.typed").is_file()
