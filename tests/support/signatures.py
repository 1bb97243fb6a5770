"""The public Python names with their signatures, and whether old calls still suit new ones."""

import enum
import importlib
import inspect
from inspect import Parameter, Signature

from pilotage import testing
from pilotage.framework import ApiError, Plugin
from pilotage.model import POD
from pilotage.model.workloads import BUDGET, PRIORITY_CLASS
from tests.support.api_page import listed

WHOLE_MODULES = ("pilotage.framework", "pilotage.model", "pilotage.testing")
# Users are handed these, and never make one.
NOT_CONSTRUCTED = ("Api", "Room", "ClusterView", "NodeInfo", "Nodes", "Arguments", "PluginError")


class _Probe(Plugin):
    def notes(self, pod):
        return []


def _samples():
    """Objects by class name, for attributes set in `__init__` and classes that are not exported."""
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    world = testing.cluster(testing.node("a"), plugins=[_Probe])
    plugin, pod = world.plugin("_Probe"), POD.parse(testing.pod("p", volumes=[claim]))
    view, named = plugin.cluster, {"metadata": {"name": "x"}}
    return {
        "TestCluster": world,
        "Plugin": plugin,
        "Api": plugin.api,
        "ApiError": ApiError(0, ""),
        "ClusterView": view,
        "NodeInfo": view.nodes["a"],
        "Store": view.pods,
        "Groups": view.label("a"),
        "Tally": view.tally(lambda pod: ()),
        "Kind": POD,
        "PodSpec": pod.spec,
        "Demand": pod.spec.demand,
        "NodeAffinityRules": pod.spec.node_affinity,
        "ClaimUse": pod.claims[0],
        "Budget": BUDGET.parse(named),
        "PriorityClass": PRIORITY_CLASS.parse(named),
    }


def public_names():
    """What the API page lists, as `module:name` or `Class.member`, each with its signature."""
    page, found, owners = listed(), {}, {}
    page["TestCluster"] = page["pilotage.testing"]
    for name in {*WHOLE_MODULES, *(each for each in page if each.startswith("pilotage."))}:
        module = importlib.import_module(name)
        for each in module.__all__ if name in WHOLE_MODULES else page[name] & vars(module).keys():
            value = getattr(module, each)
            found[f"{name}:{each}"] = "" if each in NOT_CONSTRUCTED else signature_of(value)
            if isinstance(value, type):
                owners[each] = value
    for name, owner in (owners | _samples()).items():
        # The fields of a verdict or an event are public, as the arguments that make one are.
        fields = getattr(owner, "__dataclass_fields__", None) or getattr(owner, "_fields", ())
        for member in {*page[name], *(fields if name in owners else ())}:
            if hasattr(owner, member) and not member.startswith("_"):
                value = getattr(owner, member)
                is_method = inspect.isroutine(value) and member not in fields
                found[f"{name}.{member}"] = signature_of(value) if is_method else ""
    return found


def signature_of(value):
    """Without annotations, and with `...` for a default that is not a plain value."""
    if not (inspect.isroutine(value) or inspect.isclass(value)) or isinstance(value, enum.EnumType):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return ""
    plain = (
        each.replace(annotation=each.empty, default=_plain(each.default))
        for each in parameters
        if each.name != "self"
    )
    text = str(Signature(plain)).replace("=Ellipsis", "=...")
    return f"{text} async" if inspect.iscoroutinefunction(value) else text


def _plain(default):
    is_plain = default is Parameter.empty or type(default) in (bool, int, float, str, type(None))
    return default if is_plain else ...


def breaks(released, now):
    """Why a call written for the released signature may fail or differ now, if it may."""
    if not released:
        return None
    if not now or released.endswith("async") != now.endswith("async"):
        return f"is called in another way: {now or 'not at all'}"
    old, new = _parameters(released), _parameters(now)
    by_name = {each.name: each for each in new}
    for place, was in enumerate(old):
        if was.kind is Parameter.KEYWORD_ONLY:
            counterpart = by_name.get(was.name)
            kinds = was.kind, Parameter.POSITIONAL_OR_KEYWORD
        elif was.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            counterpart = next((each for each in new if each.kind is was.kind), None)
            kinds = (was.kind,)
        else:
            counterpart = new[place] if place < len(new) else None
            kinds = was.kind, Parameter.POSITIONAL_OR_KEYWORD
        if not counterpart or counterpart.kind not in kinds:
            return f"no longer takes {was.name} so: {now}"
        if was.kind is Parameter.POSITIONAL_OR_KEYWORD and counterpart.name != was.name:
            return f"has {counterpart.name} in place of {was.name}"
        if was.default is not was.empty and counterpart.default != was.default:
            return f"has another default for {was.name}"
        del by_name[counterpart.name]
    variable = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    for each in by_name.values():
        if each.default is each.empty and each.kind not in variable:
            return f"now needs {each.name}"
    return None


def _parameters(text):
    function = eval(f"lambda {text.removesuffix(' async')[1:-1]}: None")
    return list(inspect.signature(function).parameters.values())
