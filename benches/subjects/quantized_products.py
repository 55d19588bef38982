"""int8, float8 and 4-bit weights on CUDA, against PyTorch's kernels and against ndgraph's own halves."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import model_files as files
import torch
from model_files import zoo
from workload import Uncaptured, Workload, node

DEPTH, COLUMNS, BLOCK = 4096, 14336, 128
Tensors = dict[str, torch.Tensor]
# Weights lie column by column, as PyTorch's kernels need them.
TRANSPOSE = node("permute", ["w"], ["y"], permutation=[1, 0])


def integers() -> Tensors:
    shapes = {"x": (4096, DEPTH), "w": (COLUMNS, DEPTH)}
    return {
        name: torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda")
        for name, shape in shapes.items()
    }


def float8s() -> Tensors:
    bits = {name: (x / 32).to(torch.float8_e4m3fn).view(torch.uint8) for name, x in integers().items()}
    return bits | {"scale": torch.full([], 0.125, device="cuda")}


def scaled_product(x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    x, w = x.view(torch.float8_e4m3fn), w.view(torch.float8_e4m3fn)
    return torch._scaled_mm(x, w.T, scale, one(), out_dtype=torch.bfloat16)


@functools.cache
def one() -> torch.Tensor:
    return torch.ones([], device="cuda")


def nibbles(rows: int) -> Tensors:
    return {
        "x": torch.randn(rows, DEPTH, device="cuda").bfloat16(),
        "codes": torch.randint(256, (COLUMNS, DEPTH // BLOCK, BLOCK // 2), dtype=torch.uint8, device="cuda"),
        "scales": (torch.rand(COLUMNS, DEPTH // BLOCK, device="cuda") / 100).bfloat16(),
    }


def prepared(prepare: Callable[..., Callable[[torch.Tensor], object]]) -> Callable[..., object]:
    """A function of x and the weights, for which `prepare` converts those once."""
    functions: list[Callable[[torch.Tensor], object]] = []

    def run(x: torch.Tensor, *weights: torch.Tensor) -> object:
        functions.extend([] if functions else [prepare(x, *weights)])
        return functions[0](x)

    return run


def int4_in_torch(
    _: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor
) -> Callable[[torch.Tensor], object]:
    """PyTorch has a byte's first code in its high bits."""
    packed = torch._convert_weight_to_int4pack((codes << 4 | codes >> 4).flatten(1), 8)
    factors = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).contiguous()
    return lambda x: torch._weight_int4pack_mm(x, packed, BLOCK, factors)


def our_bf16(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> Callable[[torch.Tensor], object]:
    import ndgraph

    numbers = torch.stack([codes & 15, codes >> 4], -1).flatten(2).bfloat16() - 8
    graph = ndgraph.Graph()
    weights = graph.constant((numbers * scales[..., None]).flatten(1))
    graph.output(graph.call("matmul", graph.input("x", "bfloat16", x.shape), weights, transpose_y=True), "y")
    compiled = graph.compile("cuda")
    return lambda x: torch.from_dlpack(compiled.run({"x": x})["y"])


def resnet50_qdq() -> Path:
    """As ONNX Runtime's static quantiser writes it, with a scale for each filter."""

    def write(path: Path) -> None:
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
            get_next: Any = functools.partial(next, iter([zoo.images(1, 224, 224)]), None)

        source = path.with_name("float.onnx")
        zoo.export(
            files.RESNET50.module().float(),
            zoo.images(2, 32, 32),
            {"images": {0: "batch", **files.PICTURE}},
            source,
            True,
        )
        quantization.quantize_static(source, path, Reader(), per_channel=True)
        source.unlink()

    return files.kept_file("resnet50-qdq-random", write)


def our_f16_resnet50(images: torch.Tensor) -> Callable[[torch.Tensor], object]:
    import ndgraph

    compiled, feeds = ndgraph.load(files.RESNET50.file(), "cuda"), {"images": images.half().contiguous()}
    return lambda _: list(compiled.run(feeds).values())


def workloads(device: str) -> Iterator[Workload]:
    if device == "cpu":
        return
    size = f"{DEPTH}×{COLUMNS}"
    yield Workload(
        f"int8 product, 4096×{size}",
        [TRANSPOSE, node("matmul_integer", ["x", "y"], ["z"])],
        integers,
        {"eager": lambda x, w: torch._int_mm(x, w.T)},
        0.95,
    )
    yield Workload(
        f"float8 product, 4096×{size}",
        [TRANSPOSE, node("matmul_float8", ["x", "y", "scale"], ["z"], dtype="bfloat16")],
        float8s,
        {"eager": scaled_product},
        0.95,
    )
    for rows in (1, 16):
        graph, inputs = (
            [node("matmul_nbits", ["x", "codes", "scales"], ["y"])],
            functools.partial(nibbles, rows),
        )
        name = f"4-bit weights, {rows}×{size}"
        yield Workload(name, graph, inputs, {"eager": prepared(int4_in_torch)}, 1)
        yield Workload(
            f"{name}, over our bf16", graph, inputs, {"our bf16": Uncaptured(prepared(our_bf16))}, 3
        )
    yield Workload(
        "QDQ ResNet-50, 64 images, over our f16",
        resnet50_qdq,
        lambda: files.on_device(zoo.images(64, 224, 224), "cuda"),
        {"our f16": Uncaptured(prepared(our_f16_resnet50))},
        1.4,
        is_checked=False,
        preparation_seconds=40,
    )
