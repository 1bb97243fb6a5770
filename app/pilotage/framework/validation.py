"""Checking users' settings against a model, with errors that name the key and the nearest word."""

import re
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pilotage.model import BadInput
from pilotage.model.errors import did_you_mean, quoted

M = TypeVar("M", bound=BaseModel)


def validated(model: type[M], raw: object, path: str = "") -> M:
    """Unknown keys are errors, at any depth, even if the model would ignore them."""
    extra: Any = None if model.model_config.get("extra") == "allow" else "forbid"
    try:
        return model.model_validate(without_nulls(raw), extra=extra)
    except ValidationError as failure:
        error = min(failure.errors(), key=_rank)
        where = path_text(path, error["loc"])
        raise BadInput(f"{where}: {_problem(model, error)}".removeprefix(": ")) from None


def _rank(error: ErrorDetails) -> int:
    """The wrong file explains all its other errors, and a misspelt key explains a missing one."""
    if error["loc"] == ("kind",):
        return 0
    if error["loc"] == ("apiVersion",):
        return 1
    return 2 if error["type"] == "extra_forbidden" else 3


def without_nulls(raw: Any) -> Any:
    """A key with nothing after it means its default, as it does to kube-scheduler."""
    if isinstance(raw, dict):
        return {key: without_nulls(value) for key, value in raw.items() if value is not None}
    return [without_nulls(item) for item in raw] if isinstance(raw, list) else raw


def path_text(start: str, location: tuple[int | str, ...]) -> str:
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]"
    )
    return (start + "".join(steps)).removeprefix(".")


def _problem(model: type[BaseModel], error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            keys = _keys_at(model, error["loc"][:-1])
            return f"unknown key.{did_you_mean(str(error['loc'][-1]), keys)}"
        case "literal_error" | "enum":
            choices = re.findall(r"'([^']*)'", str(error.get("ctx", {}).get("expected")))
            hint = did_you_mean(str(error["input"]), choices)
            return f"{quoted(error['input'])} is not valid.{hint}"
        case "missing":
            return "is missing"
        case "value_error" | "assertion_error":
            return error["msg"].partition(", ")[2]
        case "string_type" if not isinstance(error["input"], dict | list):
            return f"must be a valid string, not {quoted(error['input'])}: put it in quotes"
        case "model_type" | "dict_type":
            return f"must hold keys and values, not {quoted(error['input'])}"
    return f"{error['msg'].replace('Input should', 'must')}, not {quoted(error['input'])}"


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    models = [model]
    for step in location:
        inner = [
            found
            for each in models
            for name, field in each.model_fields.items()
            if step in (name, field.alias)
            for found in _models_in(field.annotation)
        ]
        models = inner or models
    return [field.alias or name for each in models for name, field in each.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
