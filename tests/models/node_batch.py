"""Many independent ONNX nodes in one model, each with the results that ONNX Runtime gives for it alone."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"

random = np.random.default_rng(0)
IS_RECENT_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 32)


@dataclass
class Fed:
    """An input of the model, as opposed to an initializer. Its `open` axes have no fixed extent."""

    array: np.ndarray
    open: tuple[int, ...] = (0,)


def floats(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def scales(*shape):
    return random.uniform(0.01, 0.03, shape).astype(np.float32)


def integers(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def exact(actual, expected):
    np.testing.assert_array_equal(actual, expected)


def within(tolerance):
    """Relative to the largest expected magnitude."""

    def compare(actual, expected):
        largest = np.abs(expected[np.abs(expected) < 1e3].astype(float)).max(initial=0)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance * largest, equal_nan=False)

    return compare


def but_for_ties(actual, expected):
    """For integers that are rounded from floats, which each runtime computes in its own order."""
    errors = np.abs(actual.astype(int) - expected)
    assert errors.max() <= 1 and errors.mean() <= 0.01, (
        f"errors of up to {errors.max()}, {errors.mean()} on average"
    )


def usual(actual, expected):
    (within(1e-5 if expected.itemsize > 2 else 4e-3) if expected.dtype.kind == "f" else exact)(
        actual, expected
    )


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


class Batch:
    def __init__(self):
        self.graph = helper.make_graph([], "batch", [], [])
        self.feeds, self.names = {}, 0
        # By output: a description, the expected array, and the function that compares with it.
        self.expected = {}

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def value(self, given):
        """The name of `given`: an array, a `Fed`, a sparse tensor, a name, or None."""
        if given is None or isinstance(given, str):
            return given or ""
        name = self.name()
        if isinstance(given, Fed):
            array = self.feeds[name] = given.array
            shape = [None if axis in given.open else extent for axis, extent in enumerate(array.shape)]
            self.graph.input.append(declare(name, array.dtype, shape))
        elif isinstance(given, onnx.SparseTensorProto):
            self.graph.sparse_initializer.append(given)
            self.graph.sparse_initializer[-1].values.name = name
        else:
            self.graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
        return name

    def node(self, op, inputs, outputs=1, domain=MICROSOFT, **attributes):
        """Adds a node that is not checked. `outputs` is a count, or says for each output whether it is wanted."""
        names = [
            self.name() if wanted else ""
            for wanted in ([True] * outputs if isinstance(outputs, int) else outputs)
        ]
        self.graph.node.append(
            helper.make_node(op, list(map(self.value, inputs)), names, domain=domain, **attributes)
        )
        return list(filter(None, names))

    def add(self, op, inputs, outputs=1, compare=usual, expected=None, **attributes):
        """Adds a node, which must give what it gives in ONNX Runtime unless something else is `expected`."""
        expected = expected or in_runtime(op, inputs, outputs, **attributes)
        shapes = [np.shape(getattr(given, "array", given)) for given in inputs]
        for at, (name, array) in enumerate(
            zip(self.node(op, inputs, outputs, **attributes), expected, strict=True)
        ):
            self.graph.output.append(helper.make_empty_tensor_value_info(name))
            self.expected[name] = (f"output {at} of {op} {attributes} on {shapes}", array, compare)
        return expected

    def model(self, opset=25):
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=12)


def in_runtime(op, inputs, outputs=1, **attributes):
    alone = Batch()
    names = alone.node(op, inputs, outputs, **attributes)
    alone.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    if op == "MultiHeadAttention" and len(names) == 4:
        # The type of its scores cannot be inferred.
        alone.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # ONNX Runtime has no kernel for its later versions.
    model = alone.model(21) if op == "MaxRoiPool" else alone.model()
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, alone.feeds)
