"""Turning what a plugin wrote into the one form that the engine calls, and checking its answers."""

import inspect
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pilotage.cluster import Floats, Nodes
from pilotage.cluster.arrays import extremes
from pilotage.engine.runtime.hooks import NonsenseError, used_up
from pilotage.engine.runtime.sort_keys import sortable
from pilotage.engine.runtime.threads import in_thread
from pilotage.framework import Evict, Gang, Move, Plugin, Reject, Rejection, WaitFor
from pilotage.model import Pod
from pilotage.model.errors import quoted

Function = Callable[..., Any]
_PLAIN_NUMBERS = frozenset({int, float, bool})

# What each hook may return besides `None`. Those not listed may return anything.
_RESULTS: dict[str, tuple[type, ...]] = {
    "assign": (Mapping,),
    "reserve": (Reject,),
    "permit": (Reject,),
    "pre_bind": (Mapping, Reject),
    "bind": (bool, Reject),
    "gang_name": (str,),
    "gang": (Gang, Reject),
    "admit": (Reject,),
    "make_room": (WaitFor, Evict, Move),
    "queue_name": (str,),
}
# These return an iterable, which is used up under the deadline.
_MANY = frozenset({"fixes", "notes", "bound_objects", "findings", "devices", "queues"})


def adapted(plugin: Plugin, hook: str) -> Function:
    method: Function = getattr(plugin, hook)
    if hook in ("filter", "filter_nodes"):
        return _filter(plugin, method, per_node=hook == "filter")
    if hook in ("score", "score_nodes"):
        return _score(plugin, method, per_node=hook == "score")
    if hook == "pre_filter":
        return lambda pod: _state(method(pod))
    if hook == "unit_key":
        return lambda unit: sortable(method(unit))
    if hook in _MANY:
        return lambda *args: used_up(hook, method(*args))
    if hook in ("on_event", "refresh") and not inspect.iscoroutinefunction(method):
        return in_thread(method)
    if hook not in _RESULTS:
        return method
    if inspect.iscoroutinefunction(method):

        async def awaited(*args: Any) -> Any:
            return _checked(await method(*args), _RESULTS[hook])

        return awaited
    return lambda *args: _checked(method(*args), _RESULTS[hook])


def _takes_state(method: Function, prepares: bool) -> bool:
    """A third parameter with a default keeps it, unless the plugin prepares some state."""
    third = list(inspect.signature(method).parameters.values())[2:3]
    return any(
        each.kind <= each.VAR_POSITIONAL and (prepares or each.default is each.empty)
        for each in third
    )


def _each_node(method: Function, prepares: bool) -> Function:
    if _takes_state(method, prepares):
        return lambda pod, nodes, state: [method(pod, node, state) for node in nodes]
    return lambda pod, nodes, _state: [method(pod, node) for node in nodes]


def _all_nodes(method: Function, prepares: bool) -> Function:
    if _takes_state(method, prepares):
        return method
    return lambda pod, nodes, _state: method(pod, nodes)


def _filter(plugin: Plugin, method: Function, per_node: bool) -> Function:
    call = (_each_node if per_node else _all_nodes)(method, hasattr(plugin, "pre_filter"))

    def by_node(pod: Pod, nodes: Nodes, state: object) -> list[Rejection]:
        grouped: dict[tuple[str, bool], dict[int, str]] = {}
        for position, verdict in enumerate(call(pod, nodes, state)):
            if verdict is not None:
                _checked(verdict, (Reject,))
                grouped.setdefault((verdict.text, verdict.unresolvable), {})[position] = (
                    verdict.detail
                )
        return [_rejection(nodes, *key, details) for key, details in grouped.items()]

    def at_once(pod: Pod, nodes: Nodes, state: object) -> list[Rejection]:
        found = []
        for each in call(pod, nodes, state) or ():
            mask = each.mask if isinstance(each, Rejection) else None
            if not isinstance(mask, np.ndarray) or (mask.dtype, mask.shape) != (
                np.dtype(bool),
                nodes.rows.shape,
            ):
                raise NonsenseError("it must yield Rejections, each with one boolean a node")
            if np.count_nonzero(mask):
                _check_text(each.text)
                found.append(each)
        return found

    return by_node if per_node else at_once


def _rejection(nodes: Nodes, text: str, unresolvable: bool, details: dict[int, str]) -> Rejection:
    positions = list(details)
    mask = np.zeros(len(nodes), np.bool_)
    mask[positions] = True
    by_row = dict(zip(nodes.rows[positions].tolist(), details.values(), strict=True))
    return Rejection(mask, text, detail=lambda node: by_row[node.row], unresolvable=unresolvable)


def _score(plugin: Plugin, method: Function, per_node: bool) -> Function:
    call = (_each_node if per_node else _all_nodes)(method, hasattr(plugin, "pre_score"))
    normalize = getattr(plugin, "normalize_score", None)

    def score(pod: Pod, nodes: Nodes, state: object, cached: Function = operator.call) -> Floats:
        scores: Floats = cached(lambda some: _numbers(call(pod, some, state), len(some)), nodes)
        if normalize:
            scores = _numbers(normalize(pod, scores), len(nodes))
        lowest, highest = extremes(scores)
        if not math.isfinite(highest - lowest):
            raise NonsenseError("it returned a score that is NaN or infinite")
        if not (normalize or plugin.normalized):
            return (scores - lowest) / ((highest - lowest) or 1) * 100
        if lowest < 0 or highest > 100:
            raise NonsenseError(f"its scores run from {lowest:g} to {highest:g}, beyond 0-100")
        return scores

    return score


def _numbers(scores: Any, count: int) -> Floats:
    if isinstance(scores, list | tuple):
        if not _PLAIN_NUMBERS.issuperset(map(type, scores)):
            for each in scores:
                if not isinstance(each, numbers.Real | np.bool_):
                    raise NonsenseError(f"it returned {quoted(each)}, where a number is expected")
        scores = np.array(scores, np.float64)
    if (
        not isinstance(scores, np.ndarray)
        or scores.shape != (count,)
        or scores.dtype.kind not in "biuf"
    ):
        raise NonsenseError("it must return one number for each node")
    return scores.astype(np.float64, copy=False)


def _checked(result: Any, expected: tuple[type, ...]) -> Any:
    if result is not None and not isinstance(result, expected):
        names = " or ".join(each.__name__ for each in expected)
        raise NonsenseError(f"it returned {quoted(result)}, where None or a {names} is expected")
    if isinstance(result, Reject):
        _check_text(result.text)
    elif isinstance(result, Mapping):
        for text in (*result, *result.values()):
            if not isinstance(text, str):
                raise NonsenseError(f"annotations must be text, not {quoted(text)}")
    return result


def _state(result: Any) -> Any:
    if isinstance(result, Reject):
        _check_text(result.text)
    return result


def _check_text(text: object) -> None:
    if type(text) is not str or not text:
        raise NonsenseError(f"the text of a rejection must say why, not be {quoted(text)}")
