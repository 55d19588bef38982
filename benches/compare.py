"""Times ndgraph beside its peers, and prints a Markdown table whose rows come as they are finished.

The ratio is the fastest peer's time over ours, so above 1 ndgraph is faster. Exits 1 if anything failed to run, or if
our results are not a peer's.
"""

import argparse
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from results import EARLIER, HEADER, Row, table_head, table_line
from settings import Settings
from workers import Job, Workers

FOLDER = Path(__file__).resolve().parent
# These start first and are timed first.
LEADING = ["changing_shapes", "models", "attention", "loops"]
# These start last. A long factorisation would disturb the peers that tune themselves meanwhile.
TRAILING = ["from_python", "counts_and_draws", "images", "small_ops", "updaters_and_losses", "linear_algebra"]
FOUND = sorted(path.stem for path in (FOLDER / "subjects").glob("[!_]*.py"))
SUBJECTS = sorted(
    FOUND, key=lambda name: (name not in LEADING, name in TRAILING and TRAILING.index(name) + 1)
)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    cores = len(os.sched_getaffinity(0))
    parser.add_argument(
        "subjects", nargs="*", metavar="SUBJECT", help=f"of {', '.join(FOUND)} (default: all)"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument(
        "--threads", type=int, help="for ndgraph and its peers (default: 1 on CUDA, and else all cores)"
    )
    parser.add_argument("--only", action="append", metavar="TEXT", help="only workloads whose name has this")
    parser.add_argument("--no-peers", action="store_true", help="time only ndgraph")
    parser.add_argument("--seconds", type=float, help="for each (default: 0.05 on CUDA, and else 0.5)")
    parser.add_argument("--workers", type=int, default=cores, help="how many workloads are prepared at once")
    parser.add_argument("--binary", type=Path, default=FOLDER.parent / "target/release/ndgraph")
    parser.add_argument("--earlier", type=Path, metavar="BINARY", help="an earlier release, to time as well")
    parser.add_argument("--results", type=Path, metavar="FILE", help="gains a line of JSON for each row")
    options = parser.parse_args()
    if unknown := [subject for subject in options.subjects if subject not in FOUND]:
        parser.error(f"no subject is called {unknown[0]}; there are {', '.join(FOUND)}")
    if not options.binary.is_file():
        parser.error(f"{options.binary} does not exist; run `cargo build --release` or give --binary")
    if options.earlier and not options.earlier.is_file():
        parser.error(f"{options.earlier} does not exist")
    options.threads = options.threads or (1 if options.device == "cuda" else cores)
    options.seconds = options.seconds or (0.05 if options.device == "cuda" else 0.5)
    return options


def list_jobs(subjects: Sequence[str], settings: Settings, only: Sequence[str]) -> tuple[list[Job], bool]:
    """The jobs with the longest preparation first, and whether every subject gave its own."""
    seconds: dict[Job, float] = {}
    device = "cuda" if settings.device == "cuda" else f"cpu-{settings.threads}"
    all_listed = True
    for subject in subjects:
        try:
            for position, workload in enumerate(
                importlib.import_module(f"subjects.{subject}").workloads(settings.device)
            ):
                if any(text in workload.name for text in only):
                    job = Job(subject, position, workload.name, subject in LEADING, device)
                    seconds[job] = workload.preparation_seconds
        except Exception as failure:  # noqa: BLE001 - one subject must not cost the rest
            print(f"{subject}: {type(failure).__name__}: {failure}", file=sys.stderr)
            all_listed = False
    return sorted(seconds, key=lambda job: -seconds[job]), all_listed


def report(row: Row, options: argparse.Namespace) -> None:
    cells = [*row.cells(), "" if row.difference is None else f"{row.difference:.0e}"]
    if options.earlier:
        cells.append(f"{ratio:.3f}" if (ratio := row.ratio_to(EARLIER)) else "")
    print(table_line(cells), flush=True)
    for contender, reason in row.failures.items():
        print(f"{row.name}: {contender}: {reason}", file=sys.stderr)
    if options.results:
        with options.results.open("a") as file:
            print(row.to_line(), file=file)


def main() -> int:
    options = parse_options()
    settings = Settings(
        options.device,
        options.threads,
        options.seconds,
        options.binary.resolve(),
        options.earlier and options.earlier.resolve(),
        not options.no_peers,
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # The workers import PyTorch while the subjects are listed.
    with contextlib.closing(Workers(options.workers, settings)) as workers:
        jobs, all_right = list_jobs(options.subjects or SUBJECTS, settings, options.only or [""])
        print(table_head([*HEADER, "Difference", *["Ratio to the earlier"] * bool(options.earlier)]))
        for row in workers.run(jobs):
            report(row, options)
            all_right &= not row.failures and not row.is_wrong
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
