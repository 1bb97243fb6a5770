"""Pilotage's interface as its users see it, so that a release can be compared with a later one.

To record a release, run this with that release installed, on a folder that has its data:

    python -m tests.support.interface tests/data/released/0.1.0
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

import pilotage as package
from tests.support.processes import free_port, wait_for
from tests.support.serving import Server, pilotage, policy
from tests.support.signatures import public_names

CHART = Path(package.__file__).parents[2] / "manifests" / "chart"
# Run in the release's folder, on its snapshot.
QUESTIONS = {
    "explain": "explain --config everything.yaml",
    "explain POD": "explain ml/train-0 --config everything.yaml",
    "diagnose": "diagnose --config everything.yaml",
    "simulate": "simulate -f basket.yaml --drain gpu-b1 --add-node cpu-b1 --config everything.yaml",
    "simulate --fill": "simulate -f basket.yaml --fill",
    "simulate --compare": "simulate --drain gpu-a1 --compare policies/gpu-packing.yaml",
}
TRACE = "simulate --trace pods.csv --trace-nodes nodes.csv"


def output(command, folder):
    result = pilotage(*command.split(), folder=folder, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert result.returncode == 0, f"{command}: {result.stderr.decode()}"
    return result.stdout.decode()


def flags(release, scratch):
    top = output("--help", scratch)
    for command in ("", *re.findall(r"^  ([\w-]+)", top.partition("Commands:")[2], re.M)):
        text = output(f"{command} --help", scratch).partition("Options:")[2]
        for names, value in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)?)(?: (\S+))?", text, re.M):
            choices = value.strip("<>").split("|") if "|" in value else ["VALUE" if value else ""]
            for name in names.split(", "):
                yield from (f"{command} {name} {each}".strip() for each in choices)


def policy_keys(release, scratch):
    schema = json.loads(output("plugins --schema", scratch))
    return _schema_keys(schema, "", schema["$defs"])


def plugins(release, scratch):
    for each in json.loads(output("plugins -o json", scratch)):
        # A policy that enables a plugin at one of these is refused if the plugin lacks it.
        yield from (
            f"{each['name']} at {point}" for point in {"filter", "score"} & {*each["points"]}
        )
        yield f"{each['name']} is {'on' if each['default'] else 'off'} by default"
        yield from _schema_keys(each["args"], each["name"], {})


def _schema_keys(schema, path, definitions):
    schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path} = {value}"
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        if key not in schema.get("required", ()):
            yield f"{path}.{key} is optional"
        yield from _schema_keys(inner, f"{path}.{key}", definitions)
    others = schema.get("items"), schema.get("additionalProperties")
    for inner in (*others, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(inner, dict):
            yield from _schema_keys(inner, path, definitions)


def chart_values(release, scratch):
    return _keys(yaml.safe_load((CHART / "values.yaml").read_text()), "values")


def command_json(release, scratch):
    commands = {name: f"{each} --snapshot snapshot.json" for name, each in QUESTIONS.items()}
    commands |= {"simulate --trace": f"{TRACE} --runs 2", "simulate --replay": f"{TRACE} --replay"}
    for name, command in commands.items():
        yield from _keys(json.loads(output(f"{command} -o json", release)), f"{name}: ")
    for each in json.loads(output("plugins -o json", scratch)):
        yield from _keys(each | {"args": {}}, "plugins: ")


def _keys(value, path):
    """Each path, with its type. The name of a node, a pod or a resource is data, and shown as *."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _keys(inner, f"{path}.{key if key.isidentifier() else '*'}")
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, f"{path}[]")
    yield path.strip()
    if isinstance(value, str | int | float):
        yield f"{path} is {({str: 'text', bool: 'a boolean'}).get(type(value), 'a number')}"


def served(release, scratch):
    """Routes, the keys of their answers, hooks and metrics."""
    config = policy(enabled=["EveryHook"], load=[str(release / "plugins" / "every_hook.py")])
    server = Server(scratch, "--snapshot", release / "snapshot.json", config=config)
    try:
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            yield from (f"route {method.upper()} {path}" for method in methods)
        for path in ("/", "/docs", "/healthz"):
            yield f"route GET {path} gives {server.http.get(path).status_code}"
        for path in ("/readyz", "/explain/ml/train-0"):
            yield from _keys(server.http.get(path).json(), f"answer {path}: ")
        for verb, request in recorded(release).values():
            yield from _keys(server.post(verb, request), f"answer /{verb}: ")
        for hook in ("post_bind", "on_event"):
            wait_for(lambda hook=hook: server.metric("plugin_calls_total", hook=hook), hook)
        assert server.metric("plugin_failures_total") == 0, server.process.output()
        yield from _metrics(server)
    finally:
        server.stop()


def served_live(release, scratch):
    """The metrics that only a shadow, a Lease or a watch has. No API server needs to answer."""
    cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{free_port()}"}}
    context = {"name": "c", "context": {"cluster": "c"}}
    kubeconfig = scratch / "kubeconfig"
    kubeconfig.write_text(
        json.dumps({"current-context": "c", "clusters": [cluster], "contexts": [context]})
    )
    live = "--kubeconfig", kubeconfig, "--lease", "a/b"
    for mode in ("advise", "shadow"):
        server = Server(scratch, *live, config=policy(mode), wait=False)
        try:
            server.process.wait_until(lambda s=server: s.logs("listening"), "Pilotage to listen")
            yield from _metrics(server)
        finally:
            server.stop()


def _metrics(server):
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        if family.name.startswith("pilotage_"):
            yield f"metric {family.name} is a {family.type}"
            for sample in family.samples:
                yield from (f"metric {sample.name} by {label}" for label in sample.labels)
                if sample.labels.get("plugin") == "EveryHook" and "hook" in sample.labels:
                    yield f"hook {sample.labels['hook']}"


def recorded(release):
    """The verb and the body of each request in a recording, by the file's name."""
    return {
        path.name: (path.stem.partition("-")[2], json.loads(path.read_text()))
        for path in sorted((release / "recording").iterdir())
    }


PARTS = (flags, policy_keys, plugins, chart_values, command_json, served, served_live)


def record(release):
    with tempfile.TemporaryDirectory() as scratch:
        parts = {part.__name__: sorted({*part(release, Path(scratch))}) for part in PARTS}
    for name, facts in parts.items():
        # "X is optional" says that there is an X.
        implied = {each.rpartition(" is ")[0] for each in facts}
        lines = (f"{each}\n" for each in facts if each not in implied)
        (release / "interface" / f"{name}.txt").write_text("".join(lines))
    lines = (f"{name}{signature}\n" for name, signature in sorted(public_names().items()))
    (release / "interface" / "python.txt").write_text("".join(lines))


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
