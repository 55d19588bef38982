"""One of `Workers`: measures the jobs that arrive on the connection whose descriptor is its argument."""

import importlib
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

import torch
from measure import describe, measure
from settings import Settings
from workers import Job


def end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    threading.Thread(target=end_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    settings: Settings = connection.recv()
    torch.set_num_threads(settings.threads)
    # ndgraph computes float32 in float32, and PyTorch has a switch for each of two libraries.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    def wait_for_turn() -> None:
        connection.send(None)
        connection.recv()

    def answer(job: Job) -> None:
        listed = list(importlib.import_module(f"subjects.{job.subject}").workloads(settings.device))
        connection.send(measure(job, listed[job.position], settings, wait_for_turn))

    while True:
        job: Job = connection.recv()
        try:
            answer(job)
        except Exception as failure:  # noqa: BLE001 - one workload must not cost the rest
            connection.send(job.failed(describe(failure)))


if __name__ == "__main__":
    main()
