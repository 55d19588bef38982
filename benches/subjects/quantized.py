"""Files from ONNX Runtime's quantisers, optimiser and model builder, and mobile networks, against it on the CPU.

The weights are random. A model that rounds its activations is chaotic, so only tests/models/deployed.py compares those.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import built_decoder
import model_files as files
import numpy as np
import onnx
import torch
from model_files import zoo
from subjects.changing_shapes import empty_cache
from workload import Peer, Program, Workload

TARGET = 1.1
PROMPT, TOKENS = 64, 32


def file(name: str, write: Callable[[Path], None]) -> Callable[[], Path]:
    return partial(files.kept_file, f"{name}-random", write)


def one_run(label: str, graph: Callable[[], Path], feeds: Callable[[], zoo.Feeds], rounds: bool) -> Workload:
    return Workload(
        label,
        graph,
        lambda: files.on_device(feeds(), "cpu"),
        files.ONNX_RUNTIME,
        TARGET,
        is_checked=not rounds,
    )


def language_model(form: str, graph: Callable[[], Path], rounds: bool) -> Iterator[Workload]:
    sizes = built_decoder.LAYERS, built_decoder.SHARED_HEADS, built_decoder.WIDTH

    def prompt() -> zoo.Feeds:
        return zoo.prompts(1, PROMPT) | empty_cache(sizes, np.float32)

    def text() -> dict[str, torch.Tensor]:
        cache = files.on_device(empty_cache(sizes, np.float32), "cpu")
        return {"prompt": torch.randint(1000, [1, PROMPT]), "tokens": torch.randint(1000, [TOKENS]), **cache}

    def program(runtime: str) -> Program:
        return Program([sys.executable, str(files.BENCHES / "generation.py"), runtime])

    yield one_run(f"SmolLM2-135M {form}, a prompt of {PROMPT}", graph, prompt, rounds)
    peers: dict[str, Peer] = {"ONNX Runtime": program("onnxruntime")}
    name = f"SmolLM2-135M {form}, each of {TOKENS} tokens after {PROMPT}"
    yield Workload(name, graph, text, peers, TARGET, ours=program("ndgraph"), is_checked=not rounds)


def workloads(device: str) -> Iterator[Workload]:
    if device != "cpu":
        return
    # It is beside `zoo`, and loads ONNX Runtime.
    import deployed

    minilm, resnet = (partial(files.float32_file, name) for name in ["minilm", "resnet18-legacy"])
    sentences, image = partial(zoo.tokens, 2, 64), partial(zoo.images, 1, 224, 224)
    yield one_run(
        "MiniLM-L6 in int8, 2×64 tokens",
        file("minilm-int8", partial(deployed.dynamic, minilm)),
        sentences,
        True,
    )
    qdq = file("resnet18-qdq", partial(deployed.static, resnet, deployed.pictures, "QDQ"))
    yield one_run("ResNet-18 as QDQ, 1 image", qdq, image, True)
    for label, name in [("MobileNetV3", "mobilenetv3_large_100"), ("EfficientNet-B0", "efficientnet_b0")]:
        yield one_run(f"{label}, 1 image", file(name, partial(deployed.mobile_network, name)), image, False)
    optimized = file("minilm-optimized", partial(deployed.optimized, minilm, "bert"))
    yield one_run("MiniLM-L6 from the optimiser, 2×64 tokens", optimized, sentences, False)

    built = file("smollm2-built", lambda path: onnx.save(built_decoder.model(), path))
    in_blocks = partial(deployed.in_blocks, built, block_size=32, is_symmetric=True, accuracy_level=4)
    yield from language_model("from the builder", built, False)
    yield from language_model("in int8", file("smollm2-built-int8", partial(deployed.dynamic, built)), True)
    yield from language_model("in 4 bits", file("smollm2-built-int4", in_blocks), True)
