"""Prints ndgraph's time beside its peers', measured in the same run, as Markdown tables.

The ratio is the fastest peer's time over ours, so above 1 ndgraph is faster. Exits 1 if anything failed to run.
"""

import argparse
import importlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from measure import Measurement, Settings, measure, warm
from workload import OURS, Workload

FOLDER = Path(__file__).resolve().parent
SUBJECTS = sorted(path.stem for path in (FOLDER / "subjects").glob("[!_]*.py"))

Results = Mapping[str, Measurement | Exception]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "subjects", nargs="*", metavar="SUBJECT", help=f"of {', '.join(SUBJECTS)} (default: all)"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument(
        "--threads", type=int, default=torch.get_num_threads(), help="for ndgraph and its peers"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="only workloads whose name contains this")
    parser.add_argument("--no-peers", action="store_true", help="time only ndgraph")
    parser.add_argument("--warm-only", action="store_true", help="compile the peers and time nothing")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each (default: 0.5)")
    parser.add_argument("--binary", type=Path, default=FOLDER.parent / "target/release/ndgraph")
    options = parser.parse_args()
    if unknown := [subject for subject in options.subjects if subject not in SUBJECTS]:
        parser.error(f"no subject is called {unknown[0]}; there are {', '.join(SUBJECTS)}")
    if not options.warm_only and not options.binary.is_file():
        parser.error(f"{options.binary} does not exist; run `cargo build --release` or give --binary")
    return options


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def time_cell(result: Measurement | Exception | None) -> str:
    if not isinstance(result, Measurement):
        return "failed" if result else ""
    return f"{result.milliseconds * 1e3:,.1f}"


def memory_cell(result: Measurement | Exception | None) -> str:
    if not isinstance(result, Measurement) or result.peak_bytes is None:
        return ""
    return f"{result.peak_bytes / 2**20:,.1f}"


def result_cells(workload: Workload, peers: Sequence[str], results: Results) -> list[str]:
    ours = results[OURS]
    timed = [result for name in peers if isinstance(result := results.get(name), Measurement)]
    fastest = min(timed, key=lambda result: result.milliseconds, default=None)
    ratio, target = "", "" if workload.target is None else f"{workload.target:.2f}"
    if fastest and isinstance(ours, Measurement):
        speedup = fastest.milliseconds / ours.milliseconds
        ratio = f"{speedup:.2f}"
        if workload.target is not None:
            target += " met" if speedup >= workload.target else " **missed**"
    times = [time_cell(results.get(name)) for name in [OURS, *peers]]
    return [workload.name, *times, ratio, target, memory_cell(ours), memory_cell(fastest)]


def report_failure(place: str, failure: Exception) -> None:
    print(f"{place}: {type(failure).__name__}: {failure}", file=sys.stderr, flush=True)


def print_table(workloads: Sequence[Workload], settings: Settings, with_peers: bool) -> bool:
    """Gives whether everything ran."""
    peers = list(dict.fromkeys(name for workload in workloads for name in workload.peers if with_peers))
    times = [f"{name}, µs" for name in [OURS, *peers]]
    header = ["Work", *times, "Ratio", "Target", f"{OURS}, peak MiB", "Fastest peer, peak MiB"]
    print_row(header)
    print_row(["---", *["---:"] * (len(header) - 1)])
    all_ran = True
    for workload in workloads:
        try:
            results = measure(workload, workload.peers if with_peers else {}, settings)
        except Exception as failure:  # noqa: BLE001 - one workload must not cost the rest
            results = {OURS: failure.with_traceback(None)}
        print_row(result_cells(workload, peers, results))
        for name, result in results.items():
            if isinstance(result, Exception):
                report_failure(f"{workload.name}: {name}", result)
                all_ran = False
    return all_ran


def warm_all(workloads: Sequence[Workload], settings: Settings) -> bool:
    """Gives whether everything ran."""
    all_ran = True
    for workload in workloads:
        try:
            warm(workload, settings)
            print("warmed", workload.name, flush=True)
        except Exception as failure:  # noqa: BLE001 - one workload must not cost the rest
            report_failure(workload.name, failure)
            all_ran = False
    return all_ran


def main() -> int:
    options = parse_options()
    settings = Settings(options.device, options.threads, options.seconds, options.binary.resolve())
    torch.set_num_threads(settings.threads)
    # ndgraph computes float32 in float32, and PyTorch has a switch for each of two libraries.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    machine = (
        torch.cuda.get_device_name() if settings.device == "cuda" else f"CPU, threads: {settings.threads}"
    )
    all_ran = True
    for subject in options.subjects or SUBJECTS:
        try:
            listed = importlib.import_module(f"subjects.{subject}").workloads(settings.device)
            workloads = [workload for workload in listed if options.only in workload.name]
        except Exception as failure:  # noqa: BLE001 - one subject must not cost the rest
            report_failure(subject, failure)
            all_ran = False
            continue
        if options.warm_only:
            all_ran &= warm_all(workloads, settings)
        elif workloads:
            print(f"\n### {subject} ({machine}; PyTorch {torch.__version__})\n")
            all_ran &= print_table(workloads, settings, not options.no_peers)
    return 0 if all_ran else 1


if __name__ == "__main__":
    sys.exit(main())
