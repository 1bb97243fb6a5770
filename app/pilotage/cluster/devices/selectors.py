"""A CEL selector: compiled once, and run once for each device that it can tell from the others."""

import re
from collections.abc import Callable, Hashable
from functools import lru_cache
from time import thread_time
from typing import Any, NamedTuple

from pilotage.model.devices import Key, SliceDevice
from pilotage.model.limits import clipped

# The API's own limit.
MAX_LENGTH = 10 * 1024
# The processor time that one selector may take, over all devices.
BUDGET_SECONDS = 0.25

# A string in any of CEL's forms, which is the first group, or else a comment.
_NOT_CODE = re.compile(
    r"""(\b[rR]("{3}|'{3}|["']).*?\2|("{3}|'{3}|["'])(?:\\.|[^\\])*?\3)|//[^\n]*""", re.DOTALL
)
# A domain is looked up as `[key]` or `.name`, either of them with a `?`.
_DOMAIN = re.compile(
    r"\bdevice\s*\.\s*(?:attributes|capacity)\s*"
    r"(?P<lookup>\[[^\[\]]+\]|\.\??\w+\b(?!\s*\())"
)
# Ways to read an attribute without naming it. Literals have been replaced by "".
_READS_UNNAMED = re.compile(
    r"\b(size|all|exists\w*|map|filter|transform\w*)\s*\(|[{+\\]"
    r"""|[\w\])]\s*(?<!\bin )\[(?!\??\s*""\s*\])|[^"\s]\s+in\s+[^\[\s]"""
)
_MISSING_NAME = re.compile(r'Key not found in map : "(\w+)"')


class Problem(NamedTuple):
    """Why a selector gave no answer. If it is `certain`, it fails in kube-scheduler too."""

    text: str
    certain: bool = False


def _emptied(found: re.Match[str]) -> str:
    """A string with an escape is kept, as it may spell any name."""
    return " " if not found[1] else found[1] if "\\" in found[1] else '""'


def _with_empty_domains(expression: str) -> str:
    """In Kubernetes, a domain that a device lacks reads as an empty map."""
    code = _NOT_CODE.sub(lambda found: " " * len(found[0]), expression)
    for found in reversed(list(_DOMAIN.finditer(code))):
        start, end = found.span("lookup")
        lookup = expression[start:end]
        is_optional = lookup[1:].lstrip().startswith("?")
        # Without `dyn`, the checker takes all of a domain's attributes to be of one type.
        if is_optional:
            lookup += ".or(optional.of(dyn({})))"
        else:
            lookup = f"{lookup[0]}?{lookup[1:]}.orValue(dyn({{}}))"
        expression = expression[:start] + lookup + expression[end:]
    return expression


class DeviceSelector:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._run = self._compile()
        unnamed = _READS_UNNAMED.search(_NOT_CODE.sub(_emptied, expression[:MAX_LENGTH]))
        # Each GPU has a UUID of its own, which must not tell them apart unless it is read.
        self._names = None if unnamed else frozenset(re.findall(r"\w+", expression))
        self._read: dict[tuple[Key, ...], tuple[int, list[int]]] = {}
        self._answers: dict[Hashable, bool | Problem] = {}
        self._seconds = 0.0

    def answers(self, driver: str, devices: tuple[SliceDevice, ...]) -> list[bool | Problem]:
        if isinstance(run := self._run, Problem):
            return [run] * len(devices)
        found, keys, layout, read = [], None, 0, list[int]()
        for device in devices:
            if device.keys is not keys:
                layout, read = self._positions(keys := device.keys)
            likeness = driver, layout, device.unmodelled, *map(device.values.__getitem__, read)
            if (answer := self._answers.get(likeness)) is None:
                if self._seconds > BUDGET_SECONDS:
                    answer = self._problem(f"takes over {BUDGET_SECONDS} s")
                else:
                    answer = self._answers[likeness] = self._evaluate(run, driver, device)
            found.append(answer)
        return found

    def _positions(self, keys: tuple[Key, ...]) -> tuple[int, list[int]]:
        """A number for these keys, and where those are that the selector may read."""
        if (known := self._read.get(keys)) is None:
            names = self._names
            read = [i for i, key in enumerate(keys) if names is None or key.name in names]
            known = self._read[keys] = len(self._read), read
        return known

    def _compile(self) -> Callable[[object], bool | str] | Problem:
        if len(self._expression) > MAX_LENGTH:
            return self._problem(f"is longer than {MAX_LENGTH} characters", certain=True)
        try:
            from pilotage.cluster.devices.cel_library import compiled  # noqa: PLC0415 - 20 MiB
        except ImportError:
            return Problem("selectors need the package cel-expr-python, which is not installed")
        try:
            return compiled(_with_empty_domains(self._expression))
        except RuntimeError as error:
            # Kubernetes has functions that are not declared here, but its grammar is the same.
            cause = re.sub(r"^.*?<input>:[\d:-]+ ", "", str(error).partition("\n")[0])
            return self._problem(f"does not compile: {cause}", certain="Syntax error" in cause)

    def _evaluate(
        self, run: Callable[[object], bool | str], driver: str, device: SliceDevice
    ) -> bool | Problem:
        start = thread_time()
        given: dict[str, Any] = {"driver": driver, "attributes": {}, "capacity": {}}
        given |= {} if device.unmodelled else {"allowMultipleAllocations": False}
        for (section, domain, name), value in zip(device.keys, device.values, strict=True):
            given[section].setdefault(domain, {})[name] = value
        try:
            answer = run(given) if None not in device.values else "a device has a list attribute"
        except RuntimeError as error:
            answer = str(error)
        # One pause of the garbage collector must not use up the budget.
        self._seconds += min(thread_time() - start, BUDGET_SECONDS / 5)
        if isinstance(answer, bool):
            return answer
        cause = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", answer)
        return self._problem(f"fails: {cause}", certain=self._lacks_attribute(cause))

    def _lacks_attribute(self, cause: str) -> bool:
        """As opposed to a domain, or a field of `device`, which Kubernetes may supply."""
        if (key := _MISSING_NAME.search(cause)) is None:
            return False
        after_a_domain = rf"""\]\s*(\.\s*{key[1]}\b|\[\s*["']{key[1]}["'])"""
        return bool(re.search(after_a_domain, self._expression))

    def _problem(self, what: str, *, certain: bool = False) -> Problem:
        shown = clipped(" ".join(self._expression.split()), 120)
        return Problem(f"the selector `{shown}` {clipped(what)}", certain)


@lru_cache(maxsize=512)
def device_selector(expression: str) -> DeviceSelector:
    return DeviceSelector(expression)
