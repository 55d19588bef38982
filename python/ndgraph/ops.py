"""Every op of the registry as a function: `ops.softmax(x, axis=-1)`.

Given arrays, it runs the op as `ndgraph.call` does. Given a graph's values, it adds a node to that graph.
"""

import json as _json
import keyword as _keyword
from collections.abc import Callable as _Callable
from inspect import Parameter as _Parameter
from inspect import Signature as _Signature
from typing import Any as _Any

from ndgraph import _native
from ndgraph._graph import Value as _Value
from ndgraph._interop import spread as _spread

_OPTIONS = ["device", "stream", "out", "workspace"]
# Kept apart from the module's names, since ops such as `abs` and `range` would hide Python's own.
_functions: dict[str, _Callable[..., _Any]] = {}


def _identifier(name: str) -> str:
    return f"{name}_" if _keyword.iskeyword(name) else name


def _signature(record: dict[str, _Any]) -> _Signature:
    parameters: list[_Parameter] = []
    taken = {arg["name"] for arg in record["args"]}.union(_OPTIONS)
    for position, declared in enumerate(record["inputs"]):
        name = _identifier(declared["name"]) + "_" * (declared["name"] in taken)
        kind = _Parameter.VAR_POSITIONAL if declared["repeated"] else _Parameter.POSITIONAL_OR_KEYWORD
        # Python has no way to say that a required input follows an optional one.
        may_be_absent = any(earlier["optional"] for earlier in record["inputs"][: position + 1])
        default = None if may_be_absent and not declared["repeated"] else _Parameter.empty
        parameters.append(_Parameter(name, kind, default=default))
    defaults = {
        arg["name"]: _Parameter.empty if arg["required"] else arg["default"] for arg in record["args"]
    }
    for name, default in (defaults | dict.fromkeys(_OPTIONS)).items():
        parameters.append(_Parameter(_identifier(name), _Parameter.KEYWORD_ONLY, default=default))
    return _Signature(parameters)


def _function(name: str) -> _Callable[..., _Any]:
    text, page = _native.describe_op(name)
    record = _json.loads(text)
    signature = _signature(record)
    inputs_by_name = [p.name for p in signature.parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    arg_names = {_identifier(arg["name"]): arg["name"] for arg in record["args"]}
    takes_any_number = _native.repeated_input(name) is not None

    def function(*inputs: object, **given: _Any) -> _Any:
        if takes_any_number:
            inputs = _spread(name, inputs)
        if len(inputs) < len(inputs_by_name):
            inputs += tuple(given.pop(name, None) for name in inputs_by_name[len(inputs) :])
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        args = {arg_names.get(name, name): value for name, value in given.items()}
        graph = next((value.graph for value in inputs if isinstance(value, _Value)), None)
        return (graph.call if graph else _native.call)(name, *inputs, **args)

    vars(function)["__signature__"] = signature
    function.__name__ = function.__qualname__ = name
    function.__doc__ = page
    return function


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name not in _functions:
        try:
            _functions[name] = _function(name)
        except ValueError as unknown:
            raise AttributeError(str(unknown)) from None
    return _functions[name]


def __dir__() -> list[str]:
    return _native.op_names()
