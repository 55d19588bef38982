"""Writes the node cases of ONNX's own test suite to a folder, from which they run with NumPy alone."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
NUMPY_CODES = "?efd" + np.typecodes["AllInteger"]
# The floats of 8 bits or fewer, and the integers of 4 or 2.
NARROW = [onnx.helper.tensor_dtype_to_np_dtype(code) for code in range(17, 27)]
OTHER_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview.training")
OTHER_OPS = ("Optional", "Bernoulli", "Random")


def as_arrays(values):
    """`None` unless all are tensors of types that ndgraph reads."""
    values = [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    if not all(isinstance(value, np.ndarray | np.generic) for value in values):
        return None
    is_ours = [v.dtype in [BFLOAT16, *NARROW] or v.dtype.char in NUMPY_CODES for v in values]
    return [np.asarray(value) for value in values] if all(is_ours) else None


def as_held(array):
    """A narrow integer is held as its number, and a narrow float as its bits."""
    if array.dtype not in NARROW:
        return array
    return array.astype(np.int8) if array.dtype.name.startswith("int") else array.view(np.uint8)


def is_in_scope(case):
    """No optionals, random results, classical machine learning or training."""
    drops_at_random = case.name.startswith("test_training_dropout") and "zero_ratio" not in case.name
    nodes = case.model.graph.node
    is_other = any(node.domain in OTHER_DOMAINS or node.op_type.startswith(OTHER_OPS) for node in nodes)
    return not drops_at_random and not is_other


def write_variant(case, inputs, fed_count, path):
    """The model and its feeds, with all inputs after the first `fed_count` as initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    named = [(declared.name, array) for declared, array in zip(model.graph.input, inputs, strict=False)]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in named[fed_count:])
    onnx.save(model, path.with_suffix(".onnx"))
    np.savez(path.with_suffix(".npz"), **{name: as_held(array) for name, array in named[:fed_count]})


def write_case(case, inputs, expected, folder):
    folder.mkdir()
    write_variant(case, inputs, len(inputs), folder / "fed")
    if len(inputs) > 1:
        write_variant(case, inputs, 1, folder / "initializers")
    names = [declared.name for declared in case.model.graph.output]
    np.savez(folder / "expected.npz", **dict(zip(names, map(as_held, expected), strict=True)))
    (folder / "tolerance.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))


def write_cases(folder):
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not be taken for a finished one.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "cases")
        draft.mkdir()
        for case in filter(is_in_scope, cases):
            inputs, expected = map(as_arrays, case.data_sets[0])
            if inputs is not None and expected is not None:
                write_case(case, inputs, expected, draft / case.name)
        draft.rename(folder)
