"""Runs the node cases of ONNX's own test suite through `ndgraph run`.

Each case runs as it is, and again with all inputs but the first as initializers, since the importer turns
constants into args. Every case must pass, but for the exceptions that are listed here.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

# The cases that do not pass, and what happens to them. docs/onnx.md has the reasons.
EXCEPTIONS = {
    r"test_image_decoder_.*": "refused",
    r"test_logsoftmax_small_log_probability_.*_expanded.*": "differed",
    r"test_attention_4d_causal_fp16_expanded": "differed",
    r"test_cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": "differed",
    r"test_dft_inverse(_opset19)?": "differed",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "differed",
}


def widen_bfloat16(array):
    """NumPy's files hold it as two raw bytes, which are the upper half of a float32."""
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def compare(actual, expected, rtol, atol):
    assert actual.dtype == expected.dtype, f"the dtype is {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind == "V":
        # ONNX's own runner allows it two roundings.
        actual, expected, rtol = widen_bfloat16(actual), widen_bfloat16(expected), max(rtol, 2**-6)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def run_variant(options, graph):
    with tempfile.TemporaryDirectory() as folder:
        feeds, results = graph.with_suffix(".npz"), Path(folder, "results.npz")
        command = [options.binary, "run", graph, "-i", feeds, "-o", results, "--device", options.device]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            outcome = "refused" if finished.returncode == 1 else "crashed"
            return outcome, finished.stderr.strip().replace(f"{graph}: ", "")
        tolerance = json.loads(graph.with_name("tolerance.json").read_text())
        try:
            with np.load(results) as outputs, np.load(graph.with_name("expected.npz")) as expected:
                for name, wanted in expected.items():
                    compare(outputs[name], wanted, **tolerance)
        except AssertionError as difference:
            return "differed", str(difference)
    return "passed", ""


def run(options, case):
    """The outcome and its reason."""
    for graph in sorted(case.glob("*.onnx")):
        outcome, reason = run_variant(options, graph)
        if outcome != "passed":
            return outcome, f"({graph.name}) {reason}"
    return "passed", ""


def expected_outcome(name):
    return next((outcome for names, outcome in EXCEPTIONS.items() if re.fullmatch(names, name)), "passed")


def run_all(options, folder):
    """Gives whether every case ended as expected."""
    if not folder.is_dir():
        from node_files import write_cases

        write_cases(folder)
    cases = sorted(case for case in folder.glob("test_*") if re.search(options.only, case.name))
    counts, surprises = collections.Counter(), 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for case, (outcome, reason) in zip(cases, pool.map(partial(run, options), cases), strict=True):
            counts[outcome] += 1
            is_surprise = outcome not in ("passed", expected_outcome(case.name))
            surprises += is_surprise
            if is_surprise or (options.refusals and outcome == "refused"):
                print(outcome, case.name, reason, flush=True)
    tally = [f"{count} {outcome}" for outcome, count in counts.most_common()]
    print(", ".join([f"{len(cases)} cases", *tally, f"{surprises} unexpected"]))
    return bool(cases) and not surprises


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="only cases whose name has a match")
    parser.add_argument("--refusals", action="store_true", help="print the expected refusals too")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many cases run at once")
    parser.add_argument(
        "--cases", type=Path, metavar="FOLDER", help="keep the cases here; only writing them needs onnx"
    )
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[2] / "target/release/ndgraph")
    options = parser.parse_args()
    # Unlike the shell, `Path` drops the dot of "./ndgraph", which would then be sought on the PATH.
    options.binary = options.binary.resolve()
    if not options.binary.is_file():
        parser.error(f"{options.binary} does not exist; run `cargo build --release` or give --binary")
    # Most of a case's time on CUDA goes to making a context, and each connection adds to that.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if run_all(options, options.cases or Path(scratch, "cases")) else 1


if __name__ == "__main__":
    sys.exit(main())
