"""Fills the tables of docs/performance.md from the results files of compare.py, and draws its chart again.

A table lies between `<!-- KIND DEVICE SUBJECT... -->` and `<!-- end -->`. One with no results stays as it is. Of two
results for a row, the later counts.
"""

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from chart import DOCS, chart
from results import EARLIER, HEADER, OURS, Row, table_head, table_line

BLOCK = re.compile(r"<!-- (\w+) (cuda|cpu-\d+)([ \w]*) -->\n.*?<!-- end -->", re.DOTALL)
# The least ratio to an earlier release that passes.
SLOWEST = 1 / 1.03


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join([table_head(header), *map(table_line, lines)])


def whole_rows(rows: Sequence[Row]) -> str:
    columns = len(HEADER) - (not any(row.memory_cell() for row in rows))
    return table(HEADER[:columns], (row.cells()[:columns] for row in rows))


def ranges(rows: Sequence[Row]) -> str:
    """A line for each subject, which names the rows that miss their target."""

    def line(subject: str) -> list[str]:
        own = [row for row in rows if row.subject == subject]
        ratios = [row.ratio for row in own if row.ratio and not row.is_wrong]
        misses = [row for row in own if row.misses_target or row.is_wrong or not row.ratio]
        return [
            f"`{subject}`",
            str(len(own)),
            f"{min(ratios):.2f} to {max(ratios):.2f}" if ratios else "",
            f"{statistics.geometric_mean(ratios):.2f}" if ratios else "",
            "; ".join(f"{row.cells()[0]}: {row.ratio_cell() or 'failed'}" for row in misses),
        ]

    header = ["Subject", "Rows", "Ratios", "Geometric mean", "Below the target"]
    return table(header, map(line, dict.fromkeys(row.subject for row in rows)))


def modules(rows: Sequence[Row]) -> str:
    contenders = [OURS, "ndgraph.torch", "ndgraph.torch + graph"]
    header = ["Work", "In a graph, µs", "The module, µs", "The module in a CUDA graph, µs"]
    if rows[0].device != "cuda":
        contenders, header = contenders[:-1], header[:-1]
    # A row with a target compares a module with other libraries, not with its own kernels.
    with_peers = [row for row in rows if row.target]
    lines = ([row.name, *map(row.time_cell, contenders)] for row in rows if not row.target)
    return table(header, lines) + (f"\n\n{whole_rows(with_peers)}" if with_peers else "")


def against_earlier(rows: Sequence[Row]) -> str:
    ratios = {row.cells()[0]: ratio for row in rows if (ratio := row.ratio_to(EARLIER))}
    slower = [f"{name} (**{1 / ratio - 1:.0%}**)" for name, ratio in ratios.items() if ratio < SLOWEST]
    verdict = (
        f"These are more than 3% slower: {'; '.join(slower)}." if slower else "None is more than 3% slower."
    )
    return f"That release can run {len(ratios)} of the rows. {verdict}" if ratios else ""


KINDS: dict[str, Callable[[Sequence[Row]], str]] = {
    "machine": lambda rows: next(f"{row.machine}." for row in rows if row.machine),
    "rows": whole_rows,
    "ranges": ranges,
    "modules": modules,
    "earlier": against_earlier,
}


def filled(page: str, rows: Sequence[Row]) -> str:
    def fill(block: re.Match[str]) -> str:
        kind, device, named = block.groups()
        subjects = named.split() or sorted({row.subject for row in rows})
        own = [row for subject in subjects for row in rows if (row.subject, row.device) == (subject, device)]
        text = own and KINDS[kind](own)
        return f"<!-- {kind} {device}{named} -->\n\n{text}\n\n<!-- end -->" if text else block[0]

    return BLOCK.sub(fill, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="FILE")
    lines = [line for path in parser.parse_args().results for line in path.read_text().splitlines()]
    latest = {(row.device, row.subject, row.name): row for row in map(Row.from_line, lines)}
    path = DOCS / "performance.md"
    page = filled(path.read_text(), sorted(latest.values(), key=lambda row: row.position))
    path.write_text(page)
    named = {(block[2], subject) for block in BLOCK.finditer(page) for subject in block[3].split()}
    for device, subject in sorted({(row.device, row.subject) for row in latest.values()} - named):
        print(f"no table shows {subject} on {device}", file=sys.stderr)
    (DOCS / "speed.svg").write_text("\n".join(chart(page)))


if __name__ == "__main__":
    main()
