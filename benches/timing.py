"""Times a function as `ndgraph bench` times a graph."""

import math
import statistics
import time
from collections.abc import Callable

BATCHES_WANTED = 100
FEWEST_BATCHES = 3


def median_ms(
    run: Callable[[], object],
    synchronize: Callable[[], object],
    seconds: float,
    hopeless_ms: float = math.inf,
) -> float:
    """The median time of one run, over batches of back-to-back runs that each end with one synchronisation.

    It stops early if no batch is faster than `hopeless_ms`.
    """

    def ms_per_run(runs: int) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            run()
        synchronize()
        return (time.perf_counter() - start) / runs * 1e3

    ms_per_run(runs := 1)
    while ms_per_run(runs) * runs < seconds * 1e3 / BATCHES_WANTED:
        runs *= 2
    deadline = time.perf_counter() + seconds
    batches = [ms_per_run(runs) for _ in range(FEWEST_BATCHES)]
    while time.perf_counter() < deadline and min(batches) < hopeless_ms:
        batches.append(ms_per_run(runs))
    return statistics.median(batches)
