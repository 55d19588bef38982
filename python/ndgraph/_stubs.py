"""Writes `ops.pyi` from the registry, so that editors complete every op: `python -m ndgraph._stubs`."""

import json
import keyword
from inspect import Parameter
from typing import Any

from ndgraph import _native, ops

PREFACE = """\
# Written by `python -m ndgraph._stubs > python/ndgraph/ops.pyi`.

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack

_Ints = int | Sequence[int]

class _Options(TypedDict, total=False):
    device: str | None
    stream: object
    out: object
    workspace: object

# For ops that are added at run time.
def __getattr__(name: str) -> Callable[..., Any]: ..."""
TYPES = {
    "bool": "bool",
    "int": "int",
    "float": "float",
    "number": "float",
    "list of int": "_Ints",
    "string": "str",
    "dtype": "object",
}


def declaration(parameter: Parameter, arg: dict[str, Any] | None) -> str:
    """`arg` is None for an input."""
    annotation = (
        "object" if arg is None else TYPES.get(arg["type"]) or f"Literal[{arg['type'].replace(' | ', ', ')}]"
    )
    text = f"{'*' * (parameter.kind == parameter.VAR_POSITIONAL)}{parameter.name}: {annotation}"
    if parameter.default is parameter.empty:
        return text
    if parameter.default is None:
        return f"{text} = None" if annotation == "object" else f"{text} | None = None"
    is_not_finite = annotation == "float" and isinstance(parameter.default, str)
    return f"{text} = {'...' if is_not_finite else repr(parameter.default)}"


def stub(name: str) -> list[str]:
    record = json.loads(_native.describe_op(name)[0])
    parameters = list(getattr(ops, name).__signature__.parameters.values())
    count = len(record["inputs"])
    inputs = [declaration(parameter, None) for parameter in parameters[:count]]
    args = [
        declaration(parameter, arg)
        for parameter, arg in zip(parameters[count:], record["args"], strict=False)
    ]
    separator = ["*"] if args and not any(one.startswith("*") for one in inputs) else []
    listed = ", ".join([*inputs, *separator, *args, "**options: Unpack[_Options]"])
    aliases = [f"{alias} = {name}" for alias in record["aliases"] if is_usable(alias)]
    return [f"def {name}({listed}) -> Any:", f"    {record['doc']!r}", *aliases]


def is_usable(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


if __name__ == "__main__":
    print(PREFACE, *(line for name in _native.op_names() if is_usable(name) for line in stub(name)), sep="\n")
