"""An op-graph runtime for the CPU and CUDA, in the manner of ND4J.

>>> import ndgraph
>>> ndgraph.call("reduce_sum", [[1.0, 2.0], [3.0, 4.0]], axes=[0])
NDArray([4., 6.], dtype=float64)
"""

import os
import sys

from ndgraph import _array, _native, ops
from ndgraph._check import check
from ndgraph._custom_ops import load_plugin, register_cuda_op, register_op
from ndgraph._decoding import transducer_decoder
from ndgraph._graph import Graph, Value, load
from ndgraph._native import (
    CompiledGraph,
    NDArray,
    __version__,
    asarray,
    call,
    release_caches,
    set_seed,
    set_threads,
    synchronize,
    workspace_bytes,
)
from ndgraph._quantization import QuantizationReport
from ndgraph._trainer import Trainer

__all__ = [
    "CompiledGraph",
    "Graph",
    "NDArray",
    "QuantizationReport",
    "Trainer",
    "Value",
    "__version__",
    "asarray",
    "call",
    "check",
    "load",
    "load_plugin",
    "ops",
    "register_cuda_op",
    "register_op",
    "release_caches",
    "set_seed",
    "set_threads",
    "synchronize",
    "transducer_decoder",
    "workspace_bytes",
]

_array.extend_native_class()
_native.seek_cuda_wheels_in([folder for folder in sys.path if folder])
if sys.platform != "win32":
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork_in_parent,
        after_in_child=_native.after_fork_in_child,
    )
