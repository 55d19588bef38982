"""Runs ONNX Runtime's own ops, and ONNX's quantised ones, beside ONNX Runtime. Integer arithmetic must match exactly."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import quantized_nodes
import transformer_nodes
from check import run_ndgraph
from node_batch import Batch

FAMILIES = {family.__name__: family for family in transformer_nodes.FAMILIES + quantized_nodes.FAMILIES}


def count_failures(options, name, path):
    batch, failures = Batch(), 0
    with np.errstate(all="ignore"):
        FAMILIES[name](batch)
    if not batch.expected:
        print(f"skipped {name}: this ONNX Runtime runs none of its cases", flush=True)
        return 0
    onnx.save(batch.model(), path)
    try:
        results = run_ndgraph(options, path, batch.feeds)
    except subprocess.CalledProcessError:
        print(f"FAILED  {name}: it does not run", flush=True)
        return 1
    for output, (description, expected, compare) in batch.expected.items():
        actual = results[output]
        try:
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
                f"{actual.dtype} {actual.shape}"
            )
            compare(actual, expected)
        except AssertionError as difference:
            print(f"FAILED  {description}: {difference}")
            failures += 1
    print(f"{name}: {len(batch.expected) - failures} of {len(batch.expected)} outputs match", flush=True)
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/release/ndgraph")
    options = parser.parse_args()
    options.binary = options.binary.resolve()
    with tempfile.TemporaryDirectory() as folder:
        failures = [
            count_failures(options, name, Path(folder, f"{name}.onnx"))
            for name in options.families or FAMILIES
        ]
    return 1 if any(failures) else 0


if __name__ == "__main__":
    sys.exit(main())
