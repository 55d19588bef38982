"""Times the contenders that run in the worker itself, and tells their peak memory on a GPU."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from results import Measurement
from settings import Settings
from timing import median_ms
from workload import Captured


def forget_earlier_workloads(device: str) -> int:
    """Frees what can be freed, and gives the device memory that PyTorch still uses."""
    if "torch._dynamo" in sys.modules:
        # Past a few shapes of one function, torch.compile would silently run it eagerly.
        torch.compiler.reset()
    torch.manual_seed(0)
    gc.collect()
    if device == "cpu":
        return 0
    torch.cuda.init()
    restart_peak()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def restart_peak() -> None:
    # Each stream has a workspace, and a peer must answer only for its own.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.reset_peak_memory_stats()


def waits_for_gpu(run: Callable[[], object]) -> bool:
    """Such a function cannot be captured."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def wait_for_idle_gpu() -> None:
    """Stopped workers may have left work queued. While that runs, a launch of ours waits for its slice of time."""
    probe, quick_launches, deadline = torch.zeros([], device="cuda"), 0, time.perf_counter() + 2
    while quick_launches < 8 and (start := time.perf_counter()) < deadline:
        probe.zero_()
        torch.cuda.synchronize()
        quick_launches = quick_launches + 1 if time.perf_counter() - start < 5e-4 else 0
        time.sleep(5e-4)


def time_function(
    peer: Callable[..., object],
    tensors: Sequence[torch.Tensor],
    settings: Settings,
    unrelated_bytes: int,
    hopeless_ms: float,
) -> Measurement:
    def median(synchronize: Callable[[], object]) -> float:
        return median_ms(lambda: peer(*tensors), synchronize, settings.seconds, hopeless_ms) * 1e3

    if settings.device == "cpu":
        return Measurement(median(lambda: None), None)
    restart_peak()
    if isinstance(peer, Captured):
        peer.capture(*tensors)
    microseconds = median(torch.cuda.synchronize)
    if isinstance(peer, Captured):
        peer.graph = None
    return Measurement(microseconds, torch.cuda.max_memory_allocated() - unrelated_bytes)


def time_requests(
    requests: Iterator[object], is_ours: bool, unrelated_bytes: int
) -> tuple[Measurement, object]:
    """The mean over a prepared `Requests`, and its last result."""
    from ndgraph._native import take_peak_device_bytes

    if is_ours:
        take_peak_device_bytes(0)
    restart_peak()
    next(requests)
    start, count, last = time.perf_counter(), 0, None
    for result in requests:
        count, last, end = count + 1, result, time.perf_counter()
    peak = take_peak_device_bytes(0) if is_ours else torch.cuda.max_memory_allocated() - unrelated_bytes
    return Measurement((end - start) / count * 1e6, peak), last
