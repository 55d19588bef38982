"""A language model with random weights, in the ops and the order that onnxruntime-genai's model builder writes."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# SmolLM2-135M's sizes.
LAYERS, HIDDEN, INNER, HEADS, SHARED_HEADS, WIDTH, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49_152


def model() -> onnx.ModelProto:
    graph, random = helper.make_graph([], "decoder", [], []), np.random.default_rng(0)

    def constant(array: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"constant{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def node(op: str, *inputs: str, more: tuple[str, ...] = (), name: str = "", **attributes: Any) -> str:
        name, (domain, _, op) = name or f"value{len(graph.node)}", op.rpartition(".")
        graph.node.append(helper.make_node(op, inputs, [name, *more], name, domain=domain, **attributes))
        return name

    def project(x: str, depth: int, columns: int, name: str = "") -> str:
        weights = random.standard_normal((depth, columns), np.float32) * depth**-0.5
        return node("MatMul", x, constant(weights), name=name)

    def add_and_normalize(x: str, branch: str) -> tuple[str, str]:
        total, op = f"sum{len(graph.node)}", "com.microsoft.SkipSimplifiedLayerNormalization"
        return total, node(op, x, branch, gain, more=("", "", total), epsilon=1e-5)

    def declare(values: Any, name: str, shape: list[Any], dtype: int = TensorProto.FLOAT) -> str:
        values.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    ids = declare(graph.input, "input_ids", ["batch", "length"], TensorProto.INT64)
    mask = declare(graph.input, "attention_mask", ["batch", "total"], TensorProto.INT64)
    logits = declare(graph.output, "logits", ["batch", "length", VOCABULARY])
    one, gain = constant(np.array([1])), constant(np.ones(HIDDEN, np.float32))
    last = node("Cast", node("Sub", node("ReduceSum", mask, one, keepdims=0), one), to=TensorProto.INT32)
    total = node("Cast", node("Gather", node("Shape", mask), constant(np.array(1))), to=TensorProto.INT32)
    angles = np.outer(np.arange(8192), 1e5 ** -np.linspace(0, 1, WIDTH // 2, endpoint=False))
    tables = [constant(table.astype(np.float32)) for table in (np.cos(angles), np.sin(angles))]

    x = node("Gather", constant(random.standard_normal((VOCABULARY, HIDDEN), np.float32)), ids)
    normalized = node("SimplifiedLayerNormalization", x, gain, epsilon=1e-5)
    for layer in range(LAYERS):
        pasts, presents = (
            [
                declare(values, f"{name}.{layer}.{part}", ["batch", SHARED_HEADS, length, WIDTH])
                for part in ["key", "value"]
            ]
            for values, name, length in [
                (graph.input, "past_key_values", "past"),
                (graph.output, "present", "total"),
            ]
        )
        packed = project(normalized, HIDDEN, (HEADS + 2 * SHARED_HEADS) * WIDTH)
        attended = node(
            "com.microsoft.GroupQueryAttention",
            *[packed, "", "", *pasts, last, total, *tables],
            more=tuple(presents),
            num_heads=HEADS,
            kv_num_heads=SHARED_HEADS,
            do_rotary=1,
        )
        x, normalized = add_and_normalize(x, project(attended, HIDDEN, HIDDEN))
        gate, up = project(normalized, HIDDEN, INNER), project(normalized, HIDDEN, INNER)
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x, normalized = add_and_normalize(x, project(gated, INNER, HIDDEN))
    project(normalized, HIDDEN, VOCABULARY, logits)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
