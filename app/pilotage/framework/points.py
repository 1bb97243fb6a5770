"""The extension points, and the methods through which a plugin takes part in each."""

import inspect
from collections.abc import Callable

from pilotage.framework.own_code import names_used
from pilotage.framework.plugin import Plugin

# By the point's key in a profile. docs/plugin-api.md gives each method's signature.
POINTS = {
    "preEnqueue": (),
    "queueSort": ("queue_key",),
    "preFilter": ("pre_filter",),
    "filter": ("filter", "filter_nodes"),
    "postFilter": ("post_filter", "protects", "broken_gang"),
    "preScore": ("pre_score",),
    "score": ("score", "score_nodes"),
    "reserve": ("assign", "reserve", "unreserve"),
    "permit": ("permit", "gang"),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}
# A profile in which a plugin has one of these sends its pods through the queue.
QUEUE_HOOKS = ("unit_key", "admit", "make_room")
REPORTING_HOOKS = (
    *("fixes", "notes", "gauges", "bound_objects"),
    *("findings", "devices", "node_usage", "pod_usage"),
)
# These run wherever the plugin is enabled.
OTHER_HOOKS = (
    *("normalize_score", "decides", "gang_name", "add_pod", "remove_pod", "refresh", "on_event"),
    *(*REPORTING_HOOKS, "data_to_record", "use_recorded_data"),
    *(*QUEUE_HOOKS, "queues", "queue_name", "while_leading"),
)
HOOKS = (*(hook for hooks in POINTS.values() for hook in hooks), *OTHER_HOOKS)
JUDGING_POINTS = ("preFilter", "filter", "preScore", "score")
# All that is called of a plugin with `audit: true`: its judgement, and what feeds or shows that.
AUDITED_HOOKS = (
    *(hook for point in JUDGING_POINTS for hook in POINTS[point]),
    *("normalize_score", "add_pod", "remove_pod", "refresh", "on_event", "gauges"),
    *("data_to_record", "use_recorded_data"),
)
# The hooks that may wait. All others are part of a decision, which runs to its end in one go.
MAY_BE_ASYNC = frozenset(
    {"post_filter", "unreserve", "permit", "pre_bind", "bind", "post_bind", "refresh", "on_event"}
    | {"broken_gang", "while_leading"}
)
# The hooks that came after release 0.1.0, with their parameters.
_NEWER = {
    **dict.fromkeys(QUEUE_HOOKS, ("unit",)),
    **dict.fromkeys(("queues", "while_leading", "data_to_record"), ()),
    "queue_name": ("pod",),
    "broken_gang": ("gang", "room"),
    "use_recorded_data": ("data",),
}


def hooks_of(plugin: type[Plugin]) -> list[str]:
    named = (hook for hook in HOOKS if callable(getattr(plugin, hook, None)))
    return [hook for hook in named if not is_helper(plugin, hook)]


def is_helper(plugin: type[Plugin], name: str) -> bool:
    """An older plugin's own method, such as `admit(pod)`, may have a newer hook's name."""
    if name not in _NEWER or name not in names_used(plugin, outside=name):
        return False
    versions = (getattr(base, name, None) for base in plugin.__mro__)
    return all(_needed_by(each) != _NEWER[name] for each in versions if callable(each))


def _needed_by(method: Callable[..., object]) -> tuple[str, ...]:
    parameters = inspect.signature(method).parameters.values()
    needed = (each.name.lstrip("_") for each in parameters if each.default is each.empty)
    return tuple(each for each in needed if each != "self")


def points_of(plugin: type[Plugin]) -> list[str]:
    hooks = hooks_of(plugin)
    return [point for point, names in POINTS.items() if any(name in hooks for name in names)]
