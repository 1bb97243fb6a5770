"""The policy's JSON Schema, with the names and arguments of the plugins at hand."""

from contextlib import suppress
from typing import Any

from pydantic import PydanticInvalidForJsonSchema

from pilotage.framework import upstream
from pilotage.framework.plugin import Plugin
from pilotage.framework.policy_file import PolicyFile
from pilotage.framework.registry import Registry
from pilotage.model import BadInput, Json


def args_schema(plugin: type[Plugin]) -> Json:
    """Self-contained, so that it can stand anywhere in another schema."""
    try:
        schema = plugin.Args.model_json_schema()
    except PydanticInvalidForJsonSchema:
        return {}
    inlined: Json = _inlined(schema, schema.pop("$defs", {}), ())
    return inlined


def policy_schema(registry: Registry) -> Json:
    schema = PolicyFile.model_json_schema()
    names, rules = sorted({*registry.names, *upstream.LEFT_TO_SCHEDULER}), []
    for name in sorted(registry.names):
        with suppress(BadInput):
            args = args_schema(registry.get(name))
            args["properties"] = {"apiVersion": {}, "kind": {}, **args.get("properties", {})}
            condition = {"properties": {"name": {"const": name}}}
            rules.append({"if": condition, "then": {"properties": {"args": args}}})
    schema["$defs"]["PluginConfig"]["allOf"] = rules
    for model in ("PluginEntry", "PluginConfig"):
        # Suggestions, not a closed list: a policy may load plugins of its own.
        schema["$defs"][model]["properties"]["name"]["examples"] = names
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _inlined(value: Any, definitions: Json, inside: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [_inlined(each, definitions, inside) for each in value]
    if not isinstance(value, dict):
        return value
    own = {
        key: _inlined(each, definitions, inside)
        for key, each in value.items()
        if key not in ("$ref", "discriminator")
    }
    name = str(value.get("$ref", "")).rpartition("/")[2]
    if name in definitions and name not in inside:
        return _inlined(definitions[name], definitions, (*inside, name)) | own
    return own
