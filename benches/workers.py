"""Processes that prepare jobs at the same time, and time them in turn.

While a worker has its turn, the others are stopped, with all that they have started. So it has the cores and the GPU
to itself. `worker.py` is the other end.
"""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Pipe, wait
from pathlib import Path

from results import Row
from settings import Settings

LONGEST_TURN_SECONDS = 120
# The share of the time that other jobs' turns may take while a leading job is unfinished.
SHARE_OF_OTHERS = 0.25


@dataclass(frozen=True)
class Job:
    subject: str
    # Among the subject's workloads.
    position: int
    name: str
    is_leading: bool
    # As in `Row`.
    device: str

    def failed(self, reason: str) -> Row:
        return Row(self.subject, self.position, self.name, self.device, failures={"worker": reason})


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.connection, theirs = Pipe()
        script = Path(__file__).with_name("worker.py")
        self.process = subprocess.Popen(
            [sys.executable, script, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
            process_group=0,
        )
        theirs.close()
        self.connection.send(settings)

    def signal(self, number: signal.Signals) -> None:
        os.killpg(self.process.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()

    def receive(self, job: Job, seconds: float = 0) -> Row | None:
        """The job's row, or None if it asks for its turn."""
        try:
            if not self.connection.poll(seconds):
                return job.failed(f"its turn took more than {seconds} s")
            answer: Row | None = self.connection.recv()
        except (EOFError, ConnectionError):
            return job.failed("its process died")
        return answer


class Workers:
    def __init__(self, count: int, settings: Settings) -> None:
        self.settings = settings
        self.idle = [Worker(settings) for _ in range(count)]
        self.busy: dict[Worker, Job] = {}

    def close(self) -> None:
        for worker in [*self.idle, *self.busy]:
            worker.signal(signal.SIGKILL)

    def give_turn(self, worker: Worker) -> Row:
        others = [other for other in [*self.idle, *self.busy] if other is not worker]
        for other in others:
            other.signal(signal.SIGSTOP)
        job = self.busy[worker]
        try:
            worker.connection.send(None)
            row = worker.receive(job, LONGEST_TURN_SECONDS)
        except ConnectionError:
            row = job.failed("its process died")
        for other in others:
            other.signal(signal.SIGCONT)
        assert row is not None
        return row

    def free(self, worker: Worker, row: Row) -> Row:
        del self.busy[worker]
        # A failure may have spoilt the process's CUDA context.
        if row.failures:
            worker.end()
            worker = Worker(self.settings)
        # A worker that has run a job has its imports behind it, and so goes first.
        self.idle.insert(0 if row.failures else len(self.idle), worker)
        return row

    def run(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """Gives each row as it is finished. A job that ran out of memory beside others is tried again alone."""
        crowded_out = []
        for row in self.run_together(jobs):
            if any("out of memory" in reason.lower() for reason in row.failures.values()):
                crowded_out += [job for job in jobs if (job.subject, job.name) == (row.subject, row.name)]
            else:
                yield row
        for job in crowded_out:
            yield from self.run_together([job])

    def run_together(self, jobs: Sequence[Job]) -> Iterator[Row]:
        """Starts the jobs in their order."""
        queue, ready = deque(jobs), list[Worker]()
        start, seconds_of_others = time.monotonic(), 0.0
        while queue or self.busy:
            while queue and self.idle:
                worker = self.idle.pop()
                self.busy[worker] = queue.popleft()
                worker.connection.send(self.busy[worker])
            ready.sort(key=lambda worker: not self.busy[worker].is_leading)
            must_yield = seconds_of_others > SHARE_OF_OTHERS * (time.monotonic() - start)
            must_yield &= any(job.is_leading for job in self.busy.values())
            has_turn = ready and (self.busy[ready[0]].is_leading or not must_yield)
            preparing = [worker for worker in self.busy if worker not in ready]
            answering = wait([worker.connection for worker in preparing], 0 if has_turn else 0.2)
            for worker in (worker for worker in preparing if worker.connection in answering):
                if row := worker.receive(self.busy[worker]):
                    yield self.free(worker, row)
                else:
                    ready.append(worker)
            if has_turn and not answering:
                worker, turn_start = ready.pop(0), time.monotonic()
                row = self.give_turn(worker)
                seconds_of_others += 0 if self.busy[worker].is_leading else time.monotonic() - turn_start
                yield self.free(worker, row)
