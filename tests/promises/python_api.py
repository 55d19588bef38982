"""The names that the Python package exports, with their members and parameters."""

import importlib
import inspect
from collections.abc import Collection
from inspect import Parameter
from typing import Any

from manual import Manual

# Python and PyO3 add these, and which of them depends on their versions.
INCIDENTAL = {"__annotate_func__", "__hash__", "__init_subclass__", "__new__"}


def parameter_facts(function: Any) -> list[str]:
    try:
        parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    except ValueError:
        return []
    stars = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    # One fact, so that a new parameter without a default counts as a change.
    needed = [one.name for one in parameters if one.default is one.empty and one.kind not in stars]
    facts = [f"needs({','.join(needed)})"]
    for position, one in enumerate(parameters):
        place = "" if one.kind in (*stars, Parameter.KEYWORD_ONLY) else f"{position}:"
        default = "" if one.default is one.empty else "=..." if callable(one.default) else f"={one.default!r}"
        facts.append(f"{place}{stars.get(one.kind, '')}{one.name}{default}".replace(" ", ""))
    return facts


def members(path: str, cls: type) -> dict[str, list[str]]:
    found = {}
    for base in (base for base in reversed(cls.__mro__) if base.__module__.startswith("ndgraph")):
        annotated = (name for name in inspect.get_annotations(base) if not name.startswith("_"))
        found |= {f"{path}.{name}": ["attribute"] for name in annotated}
        for name, member in vars(base).items():
            if not name.startswith("_"):
                is_method = callable(getattr(cls, name))
                found[f"{path}.{name}"] = parameter_facts(getattr(cls, name)) if is_method else ["attribute"]
                found[f"{path}.{name}"] += ["settable"] * bool(getattr(member, "fset", None))
            elif name.endswith("__") and callable(member) and name not in INCIDENTAL | {"__init__"}:
                found[f"{path}.{name}"] = []
    return found


def interface() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for module in map(importlib.import_module, ["ndgraph", "ndgraph.torch"]):
        for name in module.__all__:
            path, item = f"{module.__name__}.{name}", getattr(module, name)
            # Only a graph makes a `Value`, and native classes have no constructor.
            is_made_for_us = name == "Value" or (inspect.isclass(item) and item.__init__ is object.__init__)
            found[path] = parameter_facts(item) if callable(item) and not is_made_for_us else []
            if inspect.isclass(item):
                found |= members(path, item)
    return found


def shown(paths: Collection[str], manual: Manual) -> set[str]:
    """A class's operators and a module's `forward` are used without their names, and so are the classes that we return."""
    implicit = {"CompiledGraph", "Value", "forward"}
    return {
        path
        for path in paths
        if all(part in implicit or part.startswith("__") or manual.shows(part) for part in path.split("."))
    }
