"""A workload's files, and the programs that are run on them."""

import fcntl
import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from results import Measurement
from safetensors.torch import load_file, save_file
from settings import Settings
from training_step import make_step
from workload import Workload

# An input that no node reads. `bench` is not given it, and says so when it has loaded the others.
UNREAD = "unread"


def write_inputs(workload: Workload, tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    variables = workload.training.weights if workload.training else {}
    save_file(host_copies({name: tensors[name] for name in tensors if name not in variables}), path)


def host_copies(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The file format refuses tensors that share memory."""
    return {name: tensor.detach().contiguous().to("cpu", copy=True) for name, tensor in tensors.items()}


def write_graph(
    workload: Workload, tensors: Mapping[str, torch.Tensor], path: Path, binary: Path, version: int
) -> None:
    assert not callable(workload.graph)
    read = {name for node in workload.graph for name in node["inputs"]}
    unread = [name for node in workload.graph for name in node["outputs"] if name not in read]
    inputs = {
        name: {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
        for name, tensor in {**tensors, UNREAD: torch.zeros([])}.items()
    }
    graph = {"ndgraph": version, "inputs": inputs, "nodes": workload.graph}
    path.parent.mkdir()
    path.write_text(json.dumps(graph | {"outputs": workload.outputs or unread}))
    save_file({UNREAD: torch.zeros([])}, path.with_name("unread.safetensors"))
    if workload.training:
        weights = host_copies({name: tensors[name] for name in workload.training.weights})
        make_step(path, workload.training, weights, binary)


def output_of(words: Sequence[object]) -> str:
    finished = subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise RuntimeError(finished.stderr.strip() or f"exit status {finished.returncode}")
    return finished.stdout


def timing_options(settings: Settings, device: str) -> list[object]:
    return ["--device", device, "--threads", settings.threads, "--seconds", settings.seconds, "--json"]


def read_report(text: str, settings: Settings) -> tuple[Measurement, list[torch.Tensor]]:
    """Also gives the results, if the program has saved them."""
    report = json.loads(text)
    peak = report.get("peak_host_bytes" if settings.device == "cpu" else "peak_device_bytes")
    outputs = load_file(report["outputs"]).values() if "outputs" in report else []
    return Measurement(report["median_ms"] * 1e3, peak), list(outputs)


class Command:
    """One release's command, on one graph.

    Opening a GPU and reading the inputs take longer than the timing, and need not be done in turn. So `bench` starts
    at once, with a full pipe for its stderr. It blocks at its first note, until `time` drains the pipe.
    """

    def __init__(self, binary: Path, graph: Path, inputs: Path, settings: Settings, precision: str) -> None:
        self.binary, self.files, self.settings = (
            binary,
            [graph, "-i", inputs, "--precision", precision],
            settings,
        )
        self.unread = graph.with_name("unread.safetensors")
        # Without such an input, the one note is that of the device that `auto` has chosen.
        device = "auto" if settings.device == "cuda" and not self.unread.exists() else settings.device
        self.words = [binary, "bench", *self.files, *timing_options(settings, device)]
        self.process: subprocess.Popen[str] | None = None
        if settings.device == "cuda":
            self.notes, stderr = os.pipe()
            os.write(stderr, b"\n" * fcntl.fcntl(stderr, fcntl.F_GETPIPE_SZ))
            words = [str(word) for word in self.words]
            self.process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=stderr, text=True)
            os.close(stderr)

    def run(self, outputs: Path | None) -> None:
        """Runs the graph once, which also leaves its kernels in the cache on disk."""
        words = [self.binary, "run", *self.files, "--device", self.settings.device]
        words += ["-i", self.unread] if self.unread.exists() else []
        output_of([*words, "--threads", self.settings.threads, *(["-o", outputs] if outputs else [])])

    def time(self) -> Measurement:
        if self.process is None:
            return read_report(output_of(self.words), self.settings)[0]
        with open(self.notes, closefd=False) as pipe:
            notes = pipe.read().strip()
        report = self.process.communicate()[0]
        if self.process.returncode != 0:
            raise RuntimeError(notes or f"exit status {self.process.returncode}")
        return read_report(report, self.settings)[0]

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            os.close(self.notes)
