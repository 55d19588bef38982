"""Testing an op in every dtype and layout."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ndgraph import _native
from ndgraph._interop import dtype_name

NOT_FINITE = ("inf", "-inf", "nan")


def check(
    op: str | Callable[..., Any],
    device: str = "cpu",
    *,
    reference: Callable[..., Any] | None = None,
    samples: Iterable[object] = (),
    dtypes: Sequence[object] | None = None,
    layout: str | None = None,
) -> list[str]:
    """Runs the dtype matrix of an op, as the command's `check` does, and returns what failed.

    `reference` is a NumPy function that the op must agree with. It gets the inputs, with floats as float64, and by
    keyword those args that it has parameters for.

    `samples` replace the op's own. Each is a list of inputs, which may end with a dict of args. An input is an array of
    values, a shape for random ones, or None. `dtypes` and `layout` choose one cell, as a failure names it.
    """
    name = op if isinstance(op, str) else op.__name__
    if dtypes is not None:
        dtypes = [dtypes] if isinstance(dtypes, str) else dtypes
    return _native.check(
        name,
        device,
        None if reference is None else for_matrix(reference, name),
        [read_sample(sample) for sample in samples],
        None if dtypes is None else [dtype_name(dtype) for dtype in dtypes],
        layout,
    )


def read_sample(sample: object) -> tuple[list[object], dict[str, object]]:
    inputs: list[Any] = list(sample) if isinstance(sample, list | tuple) else [sample]
    args = dict(inputs.pop()) if inputs and isinstance(inputs[-1], Mapping) else {}
    return [read_input(one) for one in inputs], args


def read_input(given: Any) -> tuple[Sequence[int], list[float] | None] | None:
    if given is None:
        return None
    if isinstance(given, list | tuple) and all(type(extent) is int for extent in given):
        if min(given, default=0) < 0:
            raise ValueError(f"{given} is not a shape; give a sample's values as an array")
        return given, None
    values = _native.asarray(given).astype("float64")
    return values.shape, values.ravel().tolist()


def for_matrix(reference: Callable[..., Any], op: str) -> Callable[..., list[Any]]:
    """`reference`, as a function of our arrays and of every arg in JSON."""
    declared = {arg["name"]: arg for arg in json.loads(_native.describe_op(op)[0])["args"]}
    try:
        parameters = list(inspect.signature(reference).parameters.values())
    except ValueError:
        parameters = []
    named = {one.name for one in parameters}
    takes_any = any(one.kind == one.VAR_KEYWORD for one in parameters)

    def call(inputs: list[_native.NDArray | None], written: list[tuple[str, str]]) -> list[Any]:
        args = {}
        for name, text in written:
            value, kind = json.loads(text), declared[name]["type"]
            # Any other arg is passed, so that the function says that it lacks it.
            is_implied = kind == "dtype" or value == declared[name]["default"]
            if takes_any or name in named or not is_implied:
                args[name] = float(value) if value in NOT_FINITE and kind != "string" else value
        with np.errstate(all="ignore"):
            results = reference(*(None if one is None else np.array(one) for one in inputs), **args)
        return list(results) if isinstance(results, tuple | list) else [results]

    return call
