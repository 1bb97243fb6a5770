"""The base class of plugins, and the decorators that make one from a function."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from pilotage.cluster import ClusterView, NodeInfo
from pilotage.framework.api import Api
from pilotage.framework.verdicts import Permission, Reject
from pilotage.model import Kind, Pod


class Arguments(BaseModel):
    """A base for `Args` whose fields are snake_case in Python and camelCase in the policy."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, slots=True)
class Host:
    """What the engine gives to the plugins of one profile."""

    cluster: ClusterView
    api: Api
    now: Callable[[], float]
    changed: Callable[[], None]
    counted: set[str]


class Plugin:
    """Define the methods for the extension points that the rule needs: see `points.HOOKS`.

    `args`, `cluster` and `api` are set before `__init__`, which takes no arguments.
    """

    # The name in policies. It defaults to the name of the class.
    name: ClassVar[str]
    Args: ClassVar[type[BaseModel]] = Arguments
    # Kinds to watch, beyond pods and nodes.
    kinds: Collection[Kind[Any]] = ()
    # Rights needed, beyond reading `kinds`.
    permissions: Collection[Permission] = ()
    # Extended resources that this plugin counts, in place of NodeResourcesFit.
    resources: Collection[str] = ()
    # Run the filter again in /bind, for limits that must hold exactly. "node" says that it reads
    # only the node and the pods on it, so there is no need while those are unchanged.
    recheck: bool | Literal["node"] = False
    # Says that the filter and the raw score read only the pod's shape and this much of one node, so
    # that their answers can be cached. A subclass may read more, and does not inherit it.
    reads_only: Literal["node object", "node and pods"] | None = None
    # Says that the filter reads only the pod's shape, and that a node which it lets through stays
    # so when pods leave, as under a cap. It makes `audit` faster, and is not inherited either.
    monotonic: bool = False
    # The fields of `Args` that must be the same in all profiles that enable it.
    shared_args: Collection[str] = ()
    # The scores are 0-100 already, and are not to be scaled.
    normalized: bool = False
    # Its scores depend on the pods that it has seen before, which a replay cannot repeat exactly.
    learns: ClassVar[bool] = False
    # The pause between two calls of `refresh`.
    refresh_seconds: float = 60
    # How long a gang that preemption has broken may stay short before `broken_gang` is called.
    broken_gang_seconds: float | None = None

    args: Any
    cluster: ClusterView
    api: Api
    _host: Host

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if "reads_only" not in vars(cls):
            cls.reads_only = None
        if "monotonic" not in vars(cls):
            cls.monotonic = False

    @classmethod
    def create(cls, args: BaseModel, host: Host) -> Self:
        plugin = cls.__new__(cls)
        plugin.args, plugin.cluster, plugin.api = args, host.cluster, host.api
        plugin._host = host  # noqa: SLF001 - it is an instance of this class
        cls.__init__(plugin)
        return plugin

    def now(self) -> float:
        """Seconds since the epoch. In a simulation this is simulated time."""
        return self._host.now()

    def changed(self) -> None:
        """Say that outside data has changed, so that cached answers and waiting pods are redone."""
        self._host.changed()

    @property
    def counted_resources(self) -> Collection[str]:
        """The `resources` of all the plugins in this profile."""
        return self._host.counted


def filter_plugin(function: Callable[[Pod, NodeInfo], Reject | None]) -> type[Plugin]:
    """Make a filter from a function. `no_fridays` is enabled as `NoFridays`."""
    return _from_function("filter", function)


def score_plugin(function: Callable[[Pod, NodeInfo], float]) -> type[Plugin]:
    """Make a score from a function. `fewest_pods` is enabled as `FewestPods`."""
    return _from_function("score", function)


def _from_function(hook: str, function: Callable[..., object]) -> type[Plugin]:
    name = "".join(word[:1].upper() + word[1:] for word in function.__name__.split("_"))
    body = {hook: staticmethod(_keeping_defaults(function)), "__doc__": function.__doc__}
    return type(name, (Plugin,), {**body, "__module__": function.__module__})


def _keeping_defaults(function: Callable[..., object]) -> Callable[..., object]:
    """A function prepares no state, so its parameters after the pod and the node are its own."""
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) <= 2 or inspect.iscoroutinefunction(function):
        return function
    third = parameters[2]
    if third.default is third.empty and third.kind <= third.POSITIONAL_OR_KEYWORD:
        return function
    return lambda pod, node: function(pod, node)
