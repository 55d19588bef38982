"""Grows random ONNX models with awkward shapes, and runs them beside ONNX Runtime.

ONNX Runtime runs each node as it is added, which shows that it is valid and gives its expected values. A node that
would magnify a change of rounding is left out. A model that ndgraph gets wrong is shrunk and printed, unless ONNX's
own reference evaluator then agrees with ndgraph.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from random_nodes import Chooser, Rejected, grow

MOST_ELEMENTS = 6000
OPSETS = [11, 13, 17, 18, 19, 21, 23]
# Valid models that ndgraph refuses on purpose.
LIMITS = ["(Shrink): only floats are supported", "must be known before the graph runs"]
NOISE, DRIFT, TOLERANCE = 1e-6, 2e-4, 1e-3

onnxruntime.set_default_logger_severity(4)
PLAINLY = onnxruntime.SessionOptions()
PLAINLY.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
PLAINLY.intra_op_num_threads = 1


def agree(got, expected, tolerance):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    is_float = got.dtype.kind == "f"
    return np.allclose(got, expected, tolerance, tolerance) if is_float else np.array_equal(got, expected)


def as_array(value):
    return np.array(value, np.int64) if type(value) in (int, list) else np.asarray(value)


@dataclass
class Case:
    opset: int
    values: dict
    nodes: list
    constants: set
    outputs: list

    def given(self):
        made = {name for node in self.nodes for name in node.output}
        read = dict.fromkeys(name for node in self.nodes for name in node.input)
        return [name for name in read if name and name not in made]

    def feeds(self):
        return {name: self.values[name] for name in self.given() if name not in self.constants}

    def model(self):
        def declared(name, array):
            # The length of a list of axes or extents decides a rank, so models fix it.
            is_list = array.dtype == np.int64 and array.ndim == 1
            shape = [extent if extent % 2 or is_list else f"extent{extent}" for extent in array.shape]
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

        graph = helper.make_graph(
            self.nodes,
            "random",
            [declared(*feed) for feed in self.feeds().items()],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(self.values[n], n) for n in self.given() if n in self.constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def simplifications(self):
        """Each case that ends at an earlier node, has an output less, or has a node's results fed instead."""
        for count, node in enumerate(self.nodes[:-1], 1):
            yield replace(self, nodes=self.nodes[:count], outputs=list(node.output))
        for name in self.outputs if len(self.outputs) > 1 else []:
            yield replace(self, outputs=[other for other in self.outputs if other != name])
        for node in self.nodes:
            if outputs := [name for name in self.outputs if name not in node.output]:
                yield replace(
                    self, nodes=[other for other in self.nodes if other is not node], outputs=outputs
                )


class Grower(Chooser):
    def __init__(self, seed):
        super().__init__(seed)
        self.case = Case(self.pick(*OPSETS), {}, [], set(), [])
        self.opset = self.case.opset
        # By name, two slightly disturbed copies of each value.
        self.copies, self.names = {}, {}

    def name(self, array):
        """Arrays are known by identity. One that no node gave becomes a constant or a feed."""
        if id(array) not in self.names:
            name = self.record(array, [array, array])
            self.case.constants.update([name] if self.below(4) else [])
        return self.names[id(array)]

    def record(self, array, copies):
        name = self.names[id(array)] = f"v{len(self.names)}"
        self.case.values[name], self.copies[name] = array, copies
        return name

    def add(self, op, *inputs, outputs=1, **named):
        """Each of `named` is an attribute or an input, as the opset has it, and is left out if it is neither."""
        if not onnx.defs.has(op, self.opset):
            raise Rejected
        schema = onnx.defs.get_schema(op, self.opset)
        named = {key: value for key, value in named.items() if value is not None}
        inputs = [*inputs, *(named.get(formal.name) for formal in schema.inputs[len(inputs) :])]
        names = ["" if value is None else self.name(as_array(value)) for value in inputs]
        while names and not names[-1]:
            names.pop()
        node = helper.make_node(op, names, [f"v{len(self.names) + index}" for index in range(outputs)])
        for key in named.keys() & schema.attributes.keys():
            value = named[key].tolist() if isinstance(named[key], np.ndarray | np.generic) else named[key]
            kind = int(schema.attributes[key].type)
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        results = [self.steadied(*copies) for copies in zip(*self.evaluate(node), strict=True)]
        for exact, *copies in results:
            self.record(exact, copies)
        self.case.nodes.append(node)
        self.recent += [result[0] for result in results]
        return results[0][0]

    def evaluate(self, node):
        """Its results for the exact inputs and for each disturbed copy, if both ONNX and ONNX Runtime accept it."""
        floats = {name for name in node.input if name and self.copies[name][0] is not self.case.values[name]}
        alone = replace(
            self.case, nodes=[node], outputs=list(node.output), constants=set(node.input) - floats
        )
        model = alone.model()
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            session = onnxruntime.InferenceSession(model.SerializeToString(), PLAINLY)
            feeds = [alone.feeds(), *({name: self.copies[name][at] for name in floats} for at in (0, 1))]
            return [session.run(None, one) for one in feeds]
        except Exception as refusal:
            raise Rejected from refusal

    def steadied(self, exact, *copies):
        if exact.size > MOST_ELEMENTS or not (abs(exact.astype(float)) < 1e4).all():
            raise Rejected
        if exact.dtype.kind == "f" and all(copy.shape == exact.shape for copy in copies):
            noise = self.random.uniform(-NOISE, NOISE, exact.shape) * abs(exact).max(initial=0)
            copies = [np.asarray(copies[0] + noise, exact.dtype), np.asarray(copies[1] - noise, exact.dtype)]
        if not all(agree(copy, exact, DRIFT) for copy in copies):
            raise Rejected
        return exact, *(copies if exact.dtype.kind == "f" else (exact, exact))

    def finish(self):
        for _ in range(3 + self.below(16)):
            grow(self)
        read = {name for node in self.case.nodes for name in node.input}
        made = [name for node in self.case.nodes for name in node.output]
        self.case.outputs = [name for name in made if name not in read or not self.below(10)]
        return self.case


def run_ndgraph(case, options, folder):
    """Its outputs, or its error."""
    model, feeds, out = (Path(folder, name) for name in ("model.onnx", "feeds.npz", "out.npz"))
    onnx.save(case.model(), model)
    np.savez(feeds, **case.feeds())
    command = [options.binary, "run", model, "-o", out, "--device", options.device]
    command += ["-i", feeds] if case.feeds() else []
    ran = subprocess.run(command, check=False, capture_output=True, text=True)
    if ran.returncode:
        return ran.stderr.strip() or f"exit status {ran.returncode}"
    with np.load(out) as outputs:
        return dict(outputs)


def shown(array):
    return f"{array.dtype}{list(array.shape)} {array.ravel()}"


def difference(got, expected):
    if isinstance(got, str):
        return got
    wrong = (name for name in got if not agree(got[name], expected[name], TOLERANCE))
    return next((f"{name} is {shown(got[name])}, not {shown(expected[name])}" for name in wrong), None)


def reference_agrees(case, got):
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(case.model()).run(None, case.feeds())
    except Exception:  # noqa: BLE001 (it raises whatever NumPy does)
        return False
    return not difference(got, dict(zip(case.outputs, map(np.asarray, results), strict=True)))


def verdict(seed, options, folder):
    def fault(case):
        return difference(run_ndgraph(case, options, folder), case.values)

    def is_wrong(case):
        return (found := fault(case)) and not any(limit in found for limit in LIMITS)

    case = Grower(seed).finish()
    if not case.nodes:
        return "empty"
    if not fault(case):
        return "agree"
    if not is_wrong(case):
        return "refused"
    while smaller := next(filter(is_wrong, case.simplifications()), None):
        case = smaller
    if reference_agrees(case, run_ndgraph(case, options, folder)):
        print(f"seed {seed}: ONNX's reference sides with ndgraph on", *(node.op_type for node in case.nodes))
        return "outvoted"
    print(f"seed {seed}, opset {case.opset}: {fault(case)}")
    for name in case.given():
        print(" ", "constant" if name in case.constants else "input", name, shown(case.values[name]))
    print(*(f"  {onnx.printer.to_text(node).strip()}" for node in case.nodes), sep="\n", flush=True)
    return "WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/ndgraph")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", default="0..300", help="the first and the end; 0..20000 is the long run")
    options = parser.parse_args()
    np.set_printoptions(threshold=16, edgeitems=3, precision=5, linewidth=160)
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [verdict(seed, options, folder) for seed in range(*map(int, options.seeds.split("..")))]
    print(", ".join(f"{verdicts.count(kind)} {kind}" for kind in sorted(set(verdicts))))
    return 1 if "WRONG" in verdicts or (len(verdicts) >= 10 and "agree" not in verdicts) else 0


if __name__ == "__main__":
    sys.exit(main())
