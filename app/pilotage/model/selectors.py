"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pilotage.model.fields import Fields

_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_SET_OPERATORS, "Gt", "Lt")
_INTEGER = re.compile(r"[+-]?[0-9]{1,64}")


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """Whether the label's value will do. `None` stands for an absent label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = _int64(value), _int64(next(iter(self.values)))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound

    def __str__(self) -> str:
        values = ",".join(sorted(self.values))
        single = len(self.values) == 1
        return {
            "In": f"{self.key}={values}" if single else f"{self.key} in ({values})",
            "NotIn": f"{self.key}!={values}" if single else f"{self.key} notin ({values})",
            "Exists": self.key,
            "DoesNotExist": f"!{self.key}",
            "Gt": f"{self.key}>{values}",
            "Lt": f"{self.key}<{values}",
        }[self.operator]


class Selector(NamedTuple):
    """Requirements that must all hold. With none, it matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(tuple(Requirement(k, "In", frozenset([v])) for k, v in sorted(labels.items())))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.accepts(labels.get(each.key)) for each in self.requirements)

    def also(self, other: "Selector") -> "Selector":
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))

    def anchors(self) -> list[tuple[str, str] | None]:
        """Labels of which any match has one, to file the selector under. `None` is "any labels"."""
        for each in self.requirements:
            if each.operator == "In":
                return [(each.key, value) for value in each.values]
        return [None]

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements)) or "<any>"


# What an absent selector means.
NOTHING = Selector((Requirement("<none>", "In"),))


class NodeTerm(NamedTuple):
    """Requirements on a node's labels and on its name. With neither, it matches no node."""

    labels: Selector = Selector()
    names: tuple[Requirement, ...] = ()

    @property
    def empty(self) -> bool:
        return not (self.labels.requirements or self.names)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        named = all(each.accepts(name) for each in self.names)
        return named and not self.empty and self.labels.matches(labels)

    def __str__(self) -> str:
        return ",".join(map(str, self.labels.requirements + self.names)) or "<none>"


# A node must match one of the terms.
NodeTerms = tuple[NodeTerm, ...]


def named_node(name: str) -> NodeTerms:
    return (NodeTerm(names=(Requirement("metadata.name", "In", frozenset([name])),)),)


def parse_selector(parent: Fields, key: str) -> Selector:
    if key not in parent:
        return NOTHING
    fields = parent.child(key)
    for stray in fields.raw.keys() - {"matchLabels", "matchExpressions"}:
        raise fields.error(stray, "is not part of a selector: labels go under matchLabels")
    expressions = _requirements(fields, "matchExpressions", _SET_OPERATORS)
    return Selector.of(fields.text_map("matchLabels")).also(Selector(expressions))


def parse_node_term(fields: Fields) -> NodeTerm:
    return NodeTerm(
        Selector(_requirements(fields, "matchExpressions", _NODE_OPERATORS)),
        _requirements(fields, "matchFields", ("In", "NotIn")),
    )


def parse_node_terms(parent: Fields, key: str) -> NodeTerms | None:
    """The terms of a NodeSelector, or `None` if there is no such selector."""
    if key not in parent:
        return None
    return tuple(map(parse_node_term, parent.child(key).children("nodeSelectorTerms")))


def _requirements(parent: Fields, key: str, operators: tuple[str, ...]) -> tuple[Requirement, ...]:
    requirements = []
    for fields in parent.children(key):
        operator, values = fields.choice("operator", operators), fields.texts("values")
        if operator in ("Gt", "Lt") and len(values) != 1:
            raise fields.error("values", f"{operator} takes exactly one value")
        if operator in ("In", "NotIn") and not values:
            raise fields.error("values", f"{operator} takes at least one value")
        requirements.append(Requirement(fields.required("key"), operator, frozenset(values)))
    return tuple(requirements)


def _int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None
