"""`pilotage plugins`."""

import inspect
from typing import Annotated

import orjson
from rich.text import Text
from typer import Option

from pilotage.cli import options
from pilotage.cli.terminal import indented, print_json, show, styled
from pilotage.framework.points import hooks_of, points_of
from pilotage.framework.policy import load_policy
from pilotage.framework.profile import DEFAULTS
from pilotage.framework.registry import Registry
from pilotage.framework.schema import args_schema, policy_schema
from pilotage.model import BadInput, Json


def plugins(
    config: options.Config = None,
    output: options.Output = options.Format.TEXT,
    schema: Annotated[
        bool, Option("--schema", help="Print the policy's JSON Schema instead, for an editor.")
    ] = False,
) -> None:
    """List the plugins, with their points and arguments.

    \b
    Example:
      pilotage plugins --config policy.yaml
      pilotage plugins --schema > policy.schema.json
    """
    registry = load_policy(config).registry
    if schema:
        print_json(policy_schema(registry))
        return
    listed = [_describe(registry, name) for name in sorted(registry.names)]
    if output is options.Format.JSON:
        print_json(listed)
        return
    for each in listed:
        facts = ", ".join(each["points"]) + ("; on by default" if each["default"] else "")
        show(Text.assemble(styled(each["name"], "bold"), styled(f"  {facts}", "dim")))
        lines = [each["description"], *_arguments(each["args"])]
        for line in filter(None, lines):
            show(indented(styled(line)))


def _describe(registry: Registry, name: str) -> Json:
    try:
        plugin = registry.get(name)
    except BadInput as error:
        return {"name": name, "points": [], "default": False, "description": str(error), "args": {}}
    others = [hook for hook in ("refresh", "on_event") if hook in hooks_of(plugin)]
    return {
        "name": name,
        "points": points_of(plugin) + others,
        "default": name in DEFAULTS,
        "description": " ".join(
            inspect.cleandoc(plugin.__doc__ or "").partition("\n\n")[0].split()
        ),
        "args": args_schema(plugin),
    }


def _arguments(schema: Json) -> list[str]:
    lines = []
    for key, field in schema.get("properties", {}).items():
        default = field.get("default")
        value = (
            "(required)" if key in schema.get("required", ()) else orjson.dumps(default).decode()
        )
        lines.append(f"- {key}: {value}  {field.get('description', '')}".rstrip())
    return lines
