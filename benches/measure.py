"""Prepares one workload, compares its results, and in its turn times ndgraph and its peers."""

import contextlib
import functools
import math
import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import in_process
import torch
from results import EARLIER, OURS, Measurement, Row
from safetensors.torch import load_file
from settings import Settings
from workers import Job
from workload import Captured, Peer, Program, Requests, Uncaptured, Workload

from command import Command, output_of, read_report, timing_options, write_graph, write_inputs

MEMORY_FOLDER = "/dev/shm"
# The versions of the graph format: today's, and one that every release reads.
VERSIONS = {OURS: 2, EARLIER: 1}
# A peer that is this many times slower than another is timed only briefly.
HOPELESS = 1.3


def describe(failure: Exception) -> str:
    return f"{type(failure).__name__}: {str(failure)[:400]}"


def tensors_in(result: object) -> list[torch.Tensor]:
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in tensors_in(part)]
    return [] if result is None else [torch.as_tensor(result).detach()]


def difference(ours: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest relative distance from one of `expected` to the nearest of `ours`, whose order may be another."""

    def distances(wanted: torch.Tensor) -> Iterable[float]:
        for found in (found for found in ours if found.numel() == wanted.numel()):
            error = found.to(wanted.device, wanted.dtype).reshape(wanted.shape) - wanted
            yield (error.norm() / wanted.norm()).nan_to_num(math.inf).item()

    widened = (one if one.dtype == torch.float64 else one.float() for one in expected if one.numel())
    return max(min(distances(wanted), default=math.inf) for wanted in widened)


def machine(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, with PyTorch {torch.__version__}"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, with PyTorch {torch.__version__}"


class Contest:
    def __init__(self, row: Row, workload: Workload, settings: Settings, stack: contextlib.ExitStack) -> None:
        self.row, self.workload, self.settings, self.stack = row, workload, settings, stack
        self.unrelated_bytes = in_process.forget_earlier_workloads(settings.device)
        self.tensors = workload.inputs()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY_FOLDER)))
        self.inputs = self.folder / "inputs.safetensors"
        # By contender: how to time it, and its results until they are compared.
        self.timers: dict[str, Callable[[], Measurement]] = {}
        self.results: dict[str, list[torch.Tensor]] = {}

    @contextlib.contextmanager
    def attempt(self, contender: str) -> Iterator[None]:
        try:
            yield
        except Exception as failure:  # noqa: BLE001 - reported, while the others go on
            self.row.failures[contender] = describe(failure)

    def prepare(self) -> None:
        workload, binaries = self.workload, {OURS: self.settings.binary, EARLIER: self.settings.earlier}
        releases = {name: binary for name, binary in binaries.items() if binary and not workload.ours}
        # A peer may change the tensors, so the files come first.
        write_inputs(workload, self.tensors, self.inputs)
        graphs = {name: self.folder / name / "graph.json" for name in releases}
        if not callable(workload.graph):
            for name, binary in releases.items():
                write_graph(workload, self.tensors, graphs[name], binary, VERSIONS[name])
        for name, peer in workload.peers.items() if self.settings.with_peers else []:
            with self.attempt(name):
                self.prepare_peer(name, peer)
        if callable(workload.graph):
            graphs = dict.fromkeys(releases, workload.graph())
        if workload.ours:
            with self.attempt(OURS):
                self.prepare_peer(OURS, workload.ours)
        for name, binary in releases.items():
            # An earlier release may lack an op.
            with self.attempt(name) if name == OURS else contextlib.suppress(RuntimeError):
                self.prepare_command(
                    name, Command(binary, graphs[name], self.inputs, self.settings, workload.precision)
                )
        self.compare()

    def prepare_command(self, name: str, command: Command) -> None:
        self.stack.callback(command.close)
        is_compared = name == OURS and self.workload.is_checked and self.settings.with_peers
        outputs = self.folder / "outputs.safetensors"
        if is_compared or self.settings.device == "cuda":
            command.run(outputs if is_compared else None)
        if is_compared:
            self.results[name] = list(load_file(outputs).values())
            outputs.unlink()
        self.timers[name] = command.time

    def prepare_peer(self, name: str, peer: Peer) -> None:
        tensors = list(self.tensors.values())
        if isinstance(peer, Program):
            self.timers[name] = functools.partial(self.time_program, name, peer)
        elif isinstance(peer, Requests):
            requests = peer.serve(*tensors)
            next(requests)
            self.timers[name] = functools.partial(self.time_requests, name, requests)
        else:
            result = tensors_in(peer(*tensors))
            if not self.results and self.workload.is_checked:
                self.results[name] = result
            del result
            self.timers[name] = functools.partial(self.time_function, peer)
            twin = f"{name} + graph"
            may_be_captured = not isinstance(peer, Captured | Uncaptured) and twin not in self.workload.peers
            may_be_captured &= self.settings.device == "cuda"
            if may_be_captured and not in_process.waits_for_gpu(lambda: peer(*tensors)):
                self.timers[twin] = functools.partial(self.time_function, Captured(peer))

    def compare(self) -> None:
        expected = next((result for name, result in self.results.items() if name != OURS), None)
        if expected and self.results.get(OURS):
            self.row.difference = difference(self.results[OURS], expected)
            self.results.clear()

    def time_program(self, name: str, program: Program) -> Measurement:
        assert callable(self.workload.graph)
        files = [self.workload.graph(), "-i", self.inputs]
        report = output_of([*program.command, *files, *timing_options(self.settings, self.settings.device)])
        measurement, self.results[name] = read_report(report, self.settings)
        return measurement

    def time_requests(self, name: str, requests: Iterator[object]) -> Measurement:
        measurement, last = in_process.time_requests(requests, name == OURS, self.unrelated_bytes)
        self.results[name] = [tensor.cpu() for tensor in tensors_in(last)]
        return measurement

    def time_function(self, peer: Callable[..., object]) -> Measurement:
        best = self.row.fastest_peer
        hopeless_ms = self.row.measurements[best].microseconds / 1e3 * HOPELESS if best else math.inf
        tensors = list(self.tensors.values())
        return in_process.time_function(peer, tensors, self.settings, self.unrelated_bytes, hopeless_ms)

    def time(self) -> None:
        # A capture that fails can spoil the process, so captures come last. Compiled peers, often the faster, are
        # listed after eager ones and go before them.
        last_first = list(reversed(self.timers))
        for name in sorted(last_first, key=lambda name: " graph" in name):
            with self.attempt(name):
                self.row.measurements[name] = self.timers[name]()
        if self.workload.is_checked:
            self.compare()


def measure(job: Job, workload: Workload, settings: Settings, wait_for_turn: Callable[[], None]) -> Row:
    is_gpu, start = settings.device == "cuda", time.monotonic()
    row = Row(job.subject, job.position, job.name, job.device, workload.target, machine(settings.device))
    with contextlib.ExitStack() as stack:
        contest = Contest(row, workload, settings, stack)
        contest.prepare()
        if is_gpu:
            contest.results.clear()
            torch.cuda.empty_cache()
        row.preparation_seconds = time.monotonic() - start
        wait_for_turn()
        start = time.monotonic()
        if is_gpu:
            in_process.wait_for_idle_gpu()
        contest.time()
    row.turn_seconds = time.monotonic() - start
    return row
