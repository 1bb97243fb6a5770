"""Which of a kind's objects are wanted."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pilotage.model.errors import BadInput, quoted

_LABEL_PART = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
# None of these lets in a character that would mean something in a selector or a path.
_FORMS = {
    "namespace": r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?",
    "name": r"(?!\.\.?$)[^\s/%,=\\]{1,253}",
    "label": rf"([a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_PART}",
    "label value": rf"({_LABEL_PART})?",
}


class Scope(NamedTuple):
    """An empty part leaves nothing out."""

    namespace: str = ""
    name: str = ""
    labels: tuple[tuple[str, str], ...] = ()

    def narrowed(
        self, namespace: str | None, name: str | None, labels: Mapping[str, str]
    ) -> "Scope":
        pairs = {(_valid("label", key), _valid("label value", labels[key])) for key in labels}
        found = Scope(
            self.namespace if namespace is None else _valid("namespace", namespace),
            self.name if name is None else _valid("name", name),
            tuple(sorted({*self.labels, *pairs})),
        )
        if not self.covers(found):
            raise BadInput(f"it is narrowed to {self} already")
        return found

    def holds(self, namespace: str, name: str, labels: Mapping[str, str]) -> bool:
        return (
            self.namespace in ("", namespace)
            and self.name in ("", name)
            and all(labels.get(key) == value for key, value in self.labels)
        )

    def covers(self, other: "Scope") -> bool:
        """Whether every object of the other scope is in this one."""
        return self.holds(other.namespace, other.name, dict(other.labels))

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.labels)

    def __str__(self) -> str:
        parts = ("namespace", self.namespace), ("name", self.name), ("labels", self.label_selector)
        return " and ".join(f"{part} {value}" for part, value in parts if value)


EVERYTHING = Scope()


def _valid(what: str, text: object) -> str:
    if not (isinstance(text, str) and re.fullmatch(_FORMS[what], text, re.ASCII)):
        raise BadInput(f"{quoted(str(text))} is not a valid {what}")
    return text
