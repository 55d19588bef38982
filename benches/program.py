"""What a `Program` on the CPU shares with `ndgraph bench --json`: its options and its report.

PyTorch must stay out of such a process, whose peak memory is reported.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def resident_bytes(field: str) -> int:
    """`VmRSS` is the present figure, and `VmHWM` the peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


# Python and NumPy are not a runtime's to answer for, but its own library is, so that is imported later.
INTERPRETER_BYTES = resident_bytes("VmRSS")


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("model")
    parser.add_argument("-i", dest="inputs", type=Path, required=True)
    parser.add_argument("--device", choices=["cpu"], required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--json", action="store_true", required=True)
    return parser.parse_args()


def report(options: argparse.Namespace, name: str, milliseconds: float, outputs: Sequence[object]) -> None:
    peak = resident_bytes("VmHWM") - INTERPRETER_BYTES
    path = options.inputs.with_name(f"{name}.safetensors")
    save_file({str(position): np.array(array, order="C") for position, array in enumerate(outputs)}, path)
    print(json.dumps({"median_ms": milliseconds, "peak_host_bytes": peak, "outputs": str(path)}))
