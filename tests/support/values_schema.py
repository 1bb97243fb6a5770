"""The chart's values.schema.json, made from values.yaml and from the policy's own schema.

It refuses misspelt keys, and says little of types: `--set` makes numbers of tags, and the
templates take them.
"""

import yaml

from pilotage.framework.policy_file import PolicyFile
from tests.support.binaries import ROOT

RESOURCES = {"requests": {}, "limits": {}, "claims": {}}
# A parent chart passes `global`, and switches a dependency with `enabled`.
FROM_A_PARENT = {"global": {}, "enabled": {}}


def _only(keys):
    return {"properties": keys, "additionalProperties": False}


def _of_values(value, key):
    if key == "policy":
        return {"$ref": "#/definitions/PolicyFile"}
    if key == "resources":
        return _only(RESOURCES)
    if key == "pullPolicy":
        return {"enum": ["Always", "IfNotPresent", "Never", "", None]}
    if isinstance(value, dict) and value:
        return _only({name: _of_values(inner, name) for name, inner in value.items()})
    return {}


def _keys_and_choices(schema):
    """A part of the policy's schema without its types, which pydantic converts between."""
    schema = next((each for each in schema.get("anyOf", ()) if each.get("type") != "null"), schema)
    if "$ref" in schema:
        return {"$ref": schema["$ref"].replace("$defs", "definitions")}
    if "enum" in schema:
        return {"enum": [*schema["enum"], None]}
    if "properties" in schema:
        return _only({key: _keys_and_choices(each) for key, each in schema["properties"].items()})
    items = _keys_and_choices(schema["items"]) if "items" in schema else {}
    return {"items": items} if items else {}


def values_schema():
    values = yaml.safe_load((ROOT / "manifests" / "chart" / "values.yaml").read_text())
    policy = PolicyFile.model_json_schema()
    models = {"PolicyFile": policy, **policy["$defs"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Made from values.yaml and the policy's schema: make manifests",
        **_only(_of_values(values, "")["properties"] | FROM_A_PARENT),
        # A place for YAML anchors.
        "patternProperties": {"^(x-|[._])": {}},
        "definitions": {name: _keys_and_choices(each) for name, each in models.items()},
    }
