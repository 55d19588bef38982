"""Runs files that ONNX Runtime's quantisers, optimiser and model builder have written, beside ONNX Runtime.

A model that rounds its activations is chaotic, so it is judged by its cosine. The files are kept in the folder that
NDGRAPH_MODELS names; without it, this is skipped.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import zoo
from check import run_ndgraph
from node_batch import Batch, Fed, declare, floats

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# The least cosine, for a model that only computes in floats and for one that rounds its activations.
EXACT, ROUNDED = 1 - 1e-7, 0.99
# For the levels of a spectrogram, less their mean.
LEVELS = 0.9


def published(name):
    return zoo.model_file(name, Path(os.environ["NDGRAPH_MODELS"]), random_weights=False)


def small_network():
    """It has each op that the static quantiser replaces."""
    batch = Batch()

    def node(op, *inputs, **attributes):
        return batch.node(op, inputs, domain="", **attributes)[0]

    x = node("Relu", node("Conv", Fed(floats(1, 3, 16, 16)), floats(8, 3, 3, 3), floats(8), pads=[1] * 4))
    x = node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = node("LeakyRelu", node("Conv", x, floats(8, 1, 3, 3), pads=[1] * 4, group=8))
    y = node("Add", x, node("Mul", y, node("Sigmoid", node("GlobalAveragePool", y))))
    y = node("AveragePool", node("Concat", x, y, axis=1), kernel_shape=[4, 4], strides=[4, 4])
    y = node("Relu", node("Gemm", node("Flatten", y), floats(32, 64) / 8, floats(32), transB=1))
    y = node("Softmax", node("MatMul", y, floats(32, 10) / 16))
    batch.graph.output.append(declare(y, np.dtype(np.float32), [None, 10]))
    return batch.model(21)


def small_images(_=None):
    return {"v2": np.random.default_rng(0).standard_normal((9, 3, 16, 16), np.float32)}


def sentences(_):
    return zoo.tokens(3, 17)


def prompt(session):
    """Some tokens, after a cache of others."""
    random, past, steps = np.random.default_rng(0), 3, 6
    feeds = {
        "input_ids": np.int64([[504, 3575, 282, 4649, 314, 7042]]),
        "attention_mask": np.ones((1, past + steps), np.int64),
        "position_ids": np.arange(past, past + steps)[None],
    }
    cache = partial(random.standard_normal, (1, 3, past, 64), np.float32)
    return {
        given.name: feeds[given.name] if given.name in feeds else cache() / 8
        for given in session.get_inputs()
    }


def phonemes(_):
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    return {
        "input_ids": np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": style,
        "speed": np.float32([1]),
    }


def spectrograms(name, *waveforms):
    """Kokoro reads the phase of Fourier bins whose imaginary part is only rounding error, so just its levels can agree.

    In int8 the length of a sound may round either way, so those are also averaged over time.
    """
    assert abs(waveforms[0].size / waveforms[1].size - 1) < 0.05, "the lengths differ"
    for waveform in waveforms:
        frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 512)[::128]
        levels = np.log(np.abs(np.fft.rfft(frames * np.hanning(512))) + 1e-3)
        yield (levels.mean(0) if name.endswith("int8") else levels) - levels.mean()


def dynamic(source, path):
    from onnxruntime.quantization import quantize_dynamic

    # Without VNNI, ONNX Runtime saturates sums of 8-bit weights.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source(), path, per_channel=True, reduce_range=True, extra_options=options)


def static(source, feeds, form, path):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        get_next = partial(next, iter([feeds(None)]), None)

    form, activations = quantization.QuantFormat[form], quantization.QuantType.QUInt8
    quantization.quantize_static(
        source(), path, Reader(), form, per_channel=True, reduce_range=True, activation_type=activations
    )


def in_blocks(source, path, form="QOperator", **options):
    from onnxruntime.quantization import QuantFormat
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source())
    # The quantiser raises the opset that a model states, and converts none of its nodes.
    if model.opset_import[0].version < 21:
        model = onnx.version_converter.convert_version(model, 21)
    quantizer = MatMulNBitsQuantizer(model, quant_format=QuantFormat[form], **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def optimized(source, kind, path, **options):
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    fusions = FusionOptions(kind)
    vars(fusions).update(options)
    optimize_model(str(source()), kind, optimization_options=fusions).save_model_to_file(str(path))


def saved_by_session(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source().SerializeToString(), options)


def built(precision, path):
    with tempfile.TemporaryDirectory() as cache:
        arguments = ["-m", SMOLLM2, "-o", path.parent, "-p", precision, "-e", "cpu", "-c", cache]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *arguments]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True, stdout=subprocess.DEVNULL)


def downloaded(repository, name, path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, f"onnx/{name}.onnx"), path)


def mobile_network(name, path):
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name, bn_momentum=1.0)
    # Without statistics that fit its random weights, the activations die away.
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    zoo.export(model.eval(), zoo.images(1, 224, 224), {"images": {0: "batch"}}, path, legacy=True)


def kept(name):
    return zoo.kept_file(Path(os.environ["NDGRAPH_MODELS"], name), ALL_MODELS[name][0])


def pictures(_):
    return zoo.images(2, 224, 224)


minilm, resnet18 = partial(published, "minilm"), partial(published, "resnet18-legacy")
# For each, what writes it, what gives its feeds, and the least cosine.
MODELS = {
    "small-fused": (partial(saved_by_session, small_network), small_images, EXACT),
    "small-dynamic": (partial(dynamic, small_network), small_images, ROUNDED),
    "small-qdq": (partial(static, small_network, small_images, "QDQ"), small_images, ROUNDED),
    "small-qoperator": (partial(static, small_network, small_images, "QOperator"), small_images, ROUNDED),
    "small-int4": (partial(in_blocks, lambda: kept("small-fused"), block_size=16), small_images, EXACT),
    "minilm-optimized": (partial(optimized, minilm, "bert"), sentences, EXACT),
}
ALL_MODELS = MODELS | {
    "minilm-multi-head": (
        partial(optimized, minilm, "bert", use_multi_head_attention=True),
        sentences,
        EXACT,
    ),
    "minilm-optimized-int8": (partial(dynamic, partial(kept, "minilm-optimized")), sentences, ROUNDED),
    "minilm-int8": (partial(downloaded, "Xenova/all-MiniLM-L6-v2", "model_quantized"), sentences, ROUNDED),
    "minilm-int4": (
        partial(in_blocks, minilm, block_size=32, op_types_to_quantize=("MatMul", "Gather")),
        sentences,
        EXACT,
    ),
    "minilm-int4-qdq": (partial(in_blocks, minilm, form="QDQ", is_symmetric=True), sentences, ROUNDED),
    "minilm-8-bits": (
        partial(in_blocks, minilm, bits=8, block_size=256, accuracy_level=4),
        sentences,
        ROUNDED,
    ),
    "distilgpt2-optimized": (
        partial(optimized, partial(published, "distilgpt2"), "gpt2"),
        lambda _: zoo.prompts(2, 9),
        EXACT,
    ),
    "resnet18-qdq": (partial(static, resnet18, pictures, "QDQ"), pictures, ROUNDED),
    "resnet18-qoperator": (partial(static, resnet18, pictures, "QOperator"), pictures, ROUNDED),
    "mobilenetv3": (partial(mobile_network, "mobilenetv3_large_100"), pictures, EXACT),
    "efficientnet-b0": (partial(mobile_network, "efficientnet_b0"), pictures, EXACT),
    "smollm2-built": (partial(built, "fp32"), prompt, EXACT),
    "smollm2-built-int4": (partial(built, "int4"), prompt, ROUNDED),
    "smollm2-built-int8": (partial(dynamic, partial(kept, "smollm2-built")), prompt, ROUNDED),
    "smollm2-built-blocks": (
        partial(in_blocks, partial(kept, "smollm2-built"), block_size=32),
        prompt,
        EXACT,
    ),
    "kokoro": (partial(downloaded, KOKORO, "model"), phonemes, LEVELS),
    "kokoro-int8": (partial(downloaded, KOKORO, "model_quantized"), phonemes, LEVELS),
}


def cosine(actual, expected):
    actual, expected = (np.float64(array).ravel() for array in (actual, expected))
    return actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected)


def check(options, name):
    """Gives whether the model matched."""
    if "built" in name and not importlib.util.find_spec("onnxruntime_genai"):
        print(f"skipped {name}: onnxruntime-genai is not installed")
        return True
    path, (_, make_feeds, least) = kept(name), ALL_MODELS[name]
    settings = onnxruntime.SessionOptions()
    # Its slower kernels for processors without VNNI, which do not saturate.
    settings.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    feeds = make_feeds(session)
    try:
        pairs = list(zip(run_ndgraph(options, path, feeds).values(), session.run(None, feeds), strict=True))
        if name.startswith("kokoro"):
            pairs = [tuple(spectrograms(name, *pairs[0]))]
        assert all(a.shape == b.shape for a, b in pairs), (
            f"the shapes are {[(a.shape, b.shape) for a, b in pairs]}"
        )
    except (AssertionError, subprocess.CalledProcessError) as failure:
        print(f"FAILED  {name}: {failure}", flush=True)
        return False
    worst, agreement = np.min([cosine(*pair) for pair in pairs]), np.mean(np.equal(*np.argmax(pairs[0], -1)))
    print(
        "ok     " if worst >= least else "FAILED ",
        f"{name}: cosine {worst:.8f}, top-1 agreement {agreement:.0%}",
        flush=True,
    )
    return worst >= least


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(ALL_MODELS)}")
    parser.add_argument("--all", action="store_true", help=f"every model, and not just {', '.join(MODELS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/release/ndgraph")
    options = parser.parse_args()
    options.binary = options.binary.resolve()
    if not os.environ.get("NDGRAPH_MODELS"):
        print("skipped: set NDGRAPH_MODELS to a folder to keep the models in")
        return 0
    matched = [check(options, name) for name in options.models or (ALL_MODELS if options.all else MODELS)]
    return 0 if all(matched) else 1


if __name__ == "__main__":
    sys.exit(main())
