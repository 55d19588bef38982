"""SmolLM2, converted by ONNX Runtime's float16 tool, must give ONNX Runtime's logits.

Its RMS norms are spelled out in float16, where their squares overflow unless they stay in float32. The model is kept in
the folder that NDGRAPH_MODELS names; without it, this is skipped.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import zoo
from check import run_ndgraph

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 2e-2


def prompt():
    from transformers import AutoTokenizer

    return dict(
        AutoTokenizer.from_pretrained(NAME)(["The capital of France is Paris, and"] * 2, return_tensors="np")
    )


def write(path):
    import onnx
    import torch
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    zoo.export_sequences(zoo.first_output(model, use_cache=False), prompt(), path, legacy=False)
    halves = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    for file in path.parent.iterdir():
        file.unlink()
    onnx.save(halves, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/release/ndgraph")
    options = parser.parse_args()
    options.binary = options.binary.resolve()
    if not (folder := os.environ.get("NDGRAPH_MODELS")):
        print("skipped: set NDGRAPH_MODELS to a folder to keep the model in")
        return 0
    path, feeds = zoo.kept_file(Path(folder, "smollm2-f16"), write), prompt()
    (expected,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)
    (logits,) = run_ndgraph(options, path, feeds).values()
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"the logits differ by {error:.1e} in relative norm")
    return 0 if error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
