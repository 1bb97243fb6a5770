"""What plugins use of Pilotage, found with the types that mypy infers."""

import os

from mypy import build, nodes, types
from mypy.modulefinder import BuildSource
from mypy.options import Options
from mypy.server.subexpr import get_subexpressions

from tests.support.binaries import ROOT


def attributes_used(sources):
    """`sources` has paths by module name. Gives each module's `(class, attribute)` pairs."""
    options = Options()
    options.mypy_path = [str(ROOT / "app"), str(ROOT / "plugins")]
    options.preserve_asts = options.export_types = True
    options.incremental, options.cache_dir = False, os.devnull
    # Libraries take most of the time, and hand out none of our objects.
    options.python_executable, options.ignore_missing_imports = None, True
    result = build.build([BuildSource(str(p), name) for name, p in sources.items()], options)
    return {name: set(_uses(result.files[name], result.types)) for name in sources}


def _uses(tree, type_of):
    for each in get_subexpressions(tree):
        if isinstance(each, nodes.MemberExpr):
            for info in _classes(type_of.get(each.expr)):
                owner = info.get_containing_type_info(each.name)
                if owner and owner.fullname.startswith("pilotage."):
                    yield owner.fullname, each.name


def _classes(of):
    match of := types.get_proper_type(of):
        case types.Instance():
            yield of.type
        case types.TupleType():
            yield of.partial_fallback.type
        case types.UnionType():
            for item in of.items:
                yield from _classes(item)
        case types.TypeVarType():
            yield from _classes(of.upper_bound)
        case types.FunctionLike() if of.is_type_obj():
            yield of.type_object()
