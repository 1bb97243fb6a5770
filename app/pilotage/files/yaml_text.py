"""YAML to plain values and back."""

import re
from typing import Any

import ryaml
import yaml

from pilotage.model import BadInput

MAX_DEPTH = 100
# What a document may grow to, in characters, once its aliases are filled in.
MAX_EXPANDED = 16 * 2**20

_ANCHOR = re.compile(r"(?:^|[\s\[{,:])&[\w-]")
_BRACKET = re.compile(r"""[\[\]{}]|"(?:[^"\\\n]|\\.)*+"?|'(?<!\w')[^'\n]*+'?|#(?<=\s#).*""")
_TOO_DEEP = f"nests more than {MAX_DEPTH} levels deep"


def load_yaml(text: str) -> list[Any]:
    """Every document that is not empty."""
    try:
        if _ANCHOR.search(text) or _looks_deep(text):
            _check_size(text)
        documents = ryaml.loads_all(text) or []
    except (ryaml.InvalidYamlError, yaml.YAMLError, TypeError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        if "recursion limit" in problem or "nesting depth" in problem:
            raise BadInput(_TOO_DEEP) from None
        raise BadInput(f"is not valid YAML: {problem}{_likely_cause(text)}") from None
    return [_merged(each) if "<<" in text else each for each in documents if each is not None]


def dump_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:  # noqa: ARG002
        return True


def _likely_cause(text: str) -> str:
    if re.search(r"\{\{[- ]", text):
        return " (a template must be rendered first, as by `helm template`)"
    if re.search(r"^```", text, re.M):
        return " (remove the ``` lines of Markdown)"
    if re.search(r"^ *\t", text, re.M):
        return " (YAML is indented with spaces, not tabs)"
    if re.search(r"^ *\xa0|:\xa0", text, re.M):
        return " (it has no-break spaces, as text from a web page may)"
    return ""


def _looks_deep(text: str) -> bool:
    """A quick guess. The parser takes quadratic time over deep brackets before it refuses them."""
    depth = 0
    for token in _BRACKET.findall(text) if text.count("[") + text.count("{") > MAX_DEPTH else ():
        if token in "[{":
            depth += 1
            if depth > MAX_DEPTH:
                return True
        elif token in "]}" and depth:
            depth -= 1
    return False


def _check_size(text: str) -> None:
    """Refuse a document that nests or expands past the limits, before any of it is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if len(opened) > MAX_DEPTH:
            raise BadInput(_TOO_DEEP)
        if total > len(text) + MAX_EXPANDED:
            raise BadInput(f"has YAML aliases that add more than {MAX_EXPANDED >> 20} MiB")


def _merged(value: Any) -> Any:
    """Apply `<<` merge keys, which kubectl honours and YAML 1.2 dropped."""
    if isinstance(value, list):
        return [_merged(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = {key: _merged(item) for key, item in value.items()}
    bases = own.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise BadInput("is not valid YAML: << takes a mapping, or a list of them")
        own = base | own
    return own
