"""CEL with Kubernetes' functions for quantities and versions. Importing this loads the library."""

import re
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from pilotage.model.devices import quantity_value, version_value
from pilotage.model.quantity import thousandths

_NUMBER = "(0|[1-9][0-9]*)"
_EARLY, _BUILD = "(?!0[0-9]+(?![A-Za-z0-9-]))[A-Za-z0-9-]+", "[A-Za-z0-9-]+"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_EARLY}(?:\.{_EARLY})*))?(?:\+{_BUILD}(?:\.{_BUILD})*)?"
)

_Version = tuple[int, int, int, bool, list[tuple[bool, int, str]]]


def _parse_version(text: str) -> _Version:
    """In the order of semver.org: a release comes after its pre-releases."""
    if not (match := _VERSION.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version")
    parts = match[4].split(".") if match[4] else []
    early = [(False, int(each), "") if each.isdigit() else (True, 0, each) for each in parts]
    return int(match[1]), int(match[2]), int(match[3]), not early, early


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [*text.removeprefix("v").split(".", 2), "0", "0"][:3]
        text = ".".join(re.sub("^0+(?=[0-9])", "", each) for each in parts)
    _parse_version(text)
    return version_value(text)


def _version(value: bytes) -> _Version:
    if value[:1] != b"v":
        raise ValueError("a quantity is not a version")
    return _parse_version(value[1:].decode())


def _milli(value: bytes) -> int:
    if value[:1] != b"q":
        raise ValueError("a version is not a quantity")
    return int(value[1:])


def _compare(a: bytes, b: bytes) -> int:
    read: Callable[[bytes], Any] = _milli if a[:1] == b"q" else _version
    return int(read(a) > read(b)) - int(read(a) < read(b))


def _whole(value: bytes) -> int:
    whole, rest = divmod(_milli(value), 1000)
    if rest:
        raise ValueError("the quantity is not a whole number")
    return whole


def _accepts(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _functions() -> list[cel.FunctionDecl]:
    ours, text, number, flag = cel.Type.BYTES, cel.Type.STRING, cel.Type.INT, cel.Type.BOOL
    # The name, the result, the parameters and the code. Those that start with `ours` are methods,
    # except `sign`.
    table: list[tuple[str, cel.Type, list[cel.Type], Callable[..., object]]] = [
        ("quantity", ours, [text], lambda a: quantity_value(thousandths(a))),
        ("isQuantity", flag, [text], lambda a: _accepts(thousandths, a)),
        ("semver", ours, [text], _semver),
        ("isSemver", flag, [text], lambda a: _accepts(_semver, a)),
        ("semver", ours, [text, flag], _semver),
        ("isSemver", flag, [text, flag], lambda a, b: _accepts(lambda c: _semver(c, b), a)),
        ("compareTo", number, [ours, ours], _compare),
        ("isGreaterThan", flag, [ours, ours], lambda a, b: _compare(a, b) > 0),
        ("isLessThan", flag, [ours, ours], lambda a, b: _compare(a, b) < 0),
        ("major", number, [ours], lambda a: _version(a)[0]),
        ("minor", number, [ours], lambda a: _version(a)[1]),
        ("patch", number, [ours], lambda a: _version(a)[2]),
        ("isInteger", flag, [ours], lambda a: _milli(a) % 1000 == 0),
        ("asInteger", number, [ours], _whole),
        ("asApproximateFloat", cel.Type.DOUBLE, [ours], lambda a: _milli(a) / 1000),
        ("add", ours, [ours, ours], lambda a, b: quantity_value(_milli(a) + _milli(b))),
        ("sub", ours, [ours, ours], lambda a, b: quantity_value(_milli(a) - _milli(b))),
        ("add", ours, [ours, number], lambda a, b: quantity_value(_milli(a) + b * 1000)),
        ("sub", ours, [ours, number], lambda a, b: quantity_value(_milli(a) - b * 1000)),
        ("sign", number, [ours], lambda a: _compare(a, quantity_value(0))),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for i, (name, result, given, code) in enumerate(table):
        is_method = given[0] == ours and name != "sign"
        overload = cel.Overload(f"k8s_{name}_{i}", result, given, is_method, code)
        overloads.setdefault(name, []).append(overload)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


_ENVIRONMENT = cel.NewEnv(
    variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
    extensions=[
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
        cel.CelExtension("kubernetes", _functions()),
    ],
)


def compiled(expression: str) -> Callable[[object], bool | str]:
    """A function that gives the answer for a device, or an error's text. Both may raise."""
    program = _ENVIRONMENT.compile(expression)

    def run(device: object) -> bool | str:
        result = program.eval(data={"device": device})
        if result.type() == cel.Type.BOOL:
            return bool(result.value())
        return str(result.value()) if result.type() == cel.Type.ERROR else "it gives no boolean"

    return run
