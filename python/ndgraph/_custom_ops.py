"""Adding ops while the program runs."""

import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ndgraph import _native, ops
from ndgraph._graph import Value
from ndgraph._interop import DType, plain_arg, spread

TESTS = ("less", "greater", "equals", "not_equals", "boolean_", "is")


class Symbol(Value):
    """A value of a function that is being traced. Its dtype is open, unless it is the result of a test."""

    is_test = False
    # Whether it follows from the args alone, and so stands for a Python number.
    is_number = False

    @property
    def dtype(self) -> DType | None:
        return DType("bool") if self.is_test else None

    def __truediv__(self, other: object) -> Self:
        return self._call("true_divide", self, as_float(other))

    def __rtruediv__(self, other: object) -> Self:
        return self._call("true_divide", as_float(other), self)

    def __pow__(self, other: object) -> Self:
        return self._power(self, other)

    def __rpow__(self, other: object) -> Self:
        return self._power(other, self)

    def _power(self, base: object, exponent: object) -> Self:
        if isinstance(exponent, int) and exponent < 0:
            exponent = float(exponent)
        return self._call("true_pow" if is_number(base) and is_number(exponent) else "pow", base, exponent)


def is_number(value: object) -> bool:
    return value.is_number if isinstance(value, Symbol) else isinstance(value, int | float)


def as_float(value: object) -> object:
    """A whole number might not fit the integer dtype of the array beside it."""
    return float(value) if isinstance(value, int) else value


class Trace:
    """Collects the nodes of a function, in the graph format."""

    def __init__(self) -> None:
        self.nodes: list[dict[str, object]] = []
        self.constants: dict[str, object] = {}

    def symbol(self, name: str) -> Symbol:
        return Symbol(self, name)  # type: ignore[arg-type]

    def arg(self, name: str, default: object) -> Symbol:
        symbol = self.symbol(name)
        symbol.is_number, symbol.is_test = True, isinstance(default, bool)
        return symbol

    def name(self, value: object) -> str | None:
        if value is None or isinstance(value, Symbol):
            return None if value is None else value.name
        if not isinstance(value, int | float):
            raise TypeError(f"an op's body may use its inputs and numbers, but not a {type(value).__name__}")
        self.constants[name := f"number {len(self.constants)}"] = to_json(value)
        return name

    def call(
        self, op: str, /, *inputs: object, out: str | Sequence[str] | None = None, **args: object
    ) -> Any:
        record, inputs = json.loads(_native.describe_op(op)[0]), spread(op, inputs)
        wanted = [out] if isinstance(out, str) else out or record["outputs"]
        outputs = [self.symbol(f"{op} {len(self.nodes)} {name}") for name in wanted]
        outputs[0].is_test = op.startswith(TESTS)
        outputs[0].is_number = record["kind"] == "map" and all(map(is_number, inputs))
        names = {"inputs": [self.name(one) for one in inputs], "outputs": [one.name for one in outputs]}
        self.nodes.append({"op": op, **names, "args": {name: to_json(value) for name, value in args.items()}})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def to_json(value: object) -> object:
    if isinstance(value, Symbol):
        return f"${value.name}"
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float) and not abs(value) < float("inf"):
        return str(value)
    return value if value is None or isinstance(value, int | float | str) else plain_arg(value)


def register_op(
    function: Callable[..., Any] | None = None,
    /,
    *,
    dtypes: str = "float",
    samples: Sequence[Sequence[Sequence[int]]] = (),
) -> Any:
    """Makes an op of a function of `ndgraph.ops` and operators, which is called once, now, to trace it.

    Its positional parameters are the inputs, which share one of `dtypes`. Its keyword-only parameters, each with a
    default, are the args. `samples` has the inputs' shapes for `check`. It returns the op, as `ndgraph.ops` has it.
    """
    if function is None:
        return lambda function: register_op(function, dtypes=dtypes, samples=samples)
    parameters = inspect.signature(function).parameters.values()
    inputs = [one.name for one in parameters if one.kind != one.KEYWORD_ONLY]
    defaults = {one.name: to_json(one.default) for one in parameters if one.kind == one.KEYWORD_ONLY}
    if unusable := [name for name, default in defaults.items() if default is None]:
        raise TypeError(f"{function.__name__}: arg `{unusable[0]}` needs a default other than None")
    trace = Trace()
    results = function(
        *map(trace.symbol, inputs), **{name: trace.arg(name, defaults[name]) for name in defaults}
    )
    results = results if isinstance(results, tuple) else (results,)
    outputs = [f"result{position}" for position in range(len(results))] if len(results) > 1 else ["result"]
    for result, name in zip(results, outputs, strict=True):
        trace.nodes.append({"op": "identity", "inputs": [trace.name(result)], "outputs": [name]})
    definition = {
        "doc": inspect.getdoc(function) or "",
        "inputs": [{"name": name, "dtype": dtypes if name == inputs[0] else inputs[0]} for name in inputs],
        "args": defaults,
        "constants": trace.constants,
        "nodes": trace.nodes,
        "outputs": outputs,
        "samples": samples,
    }
    _native.register_functions(json.dumps({"ndgraph": 2, "functions": {function.__name__: definition}}))
    return getattr(ops, function.__name__)


def register_cuda_op(
    name: str,
    source: str,
    *,
    inputs: Sequence[str] = ("x",),
    outputs: Sequence[str] = ("y",),
    args: Mapping[str, float] | None = None,
    dtypes: str = "float",
    shape: Callable[..., Any] = lambda first, *_, **__: first,
    sample: Sequence[Sequence[int]] | None = None,
    doc: str = "",
) -> Callable[..., Any]:
    """Makes an op of a CUDA kernel, which is compiled now for each of `dtypes`. All its arrays share one dtype.

    `shape` takes each input's shape, and the args by name. It returns the output's shape, or one for each of several.
    """
    defaults = dict(args or {})

    def rule(shapes: list[list[int]], given: list[str]) -> Any:
        result = shape(*map(tuple, shapes), **dict(zip(defaults, map(json.loads, given), strict=True)))
        return [result] if len(outputs) == 1 else result

    arrays = list(inputs), list(outputs), dtypes
    _native.register_cuda_op(
        name, doc, source, arrays=arrays, args=defaults, shape=rule, sample=sample or [[3, 5]] * len(inputs)
    )
    return getattr(ops, name)  # type: ignore[no-any-return]


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Adds the ops of a shared library, or the functions of a .json file: all of them, or none."""
    if Path(path).suffix.lower() == ".json":
        _native.register_functions(Path(path).read_text(encoding="utf-8"))
    else:
        _native.load_library(path)
