"""Draws docs/speed.svg from the first table under each machine's heading in docs/performance.md."""

import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
MACHINES = ["GPU", "CPU"]

WIDTH, ROW = 960, 20
# Where a ratio of 1 stands, and the length of a doubling.
PARITY, DOUBLING = 700, 72
TICKS = [0.125, 0.25, 0.5, 1, 2, 4, 8]
WIN, LOSS, INK, RULE = "#2a7ab9", "#d1603d", "#222", "#ddd"


def first_table(page: str, machine: str) -> Iterator[tuple[str, float]]:
    """Each row's work, and its ratio if it has one."""
    section = page.split(f"\n## {machine}\n")[1].split("\n#")[0]
    table = next((block for block in section.split("\n\n") if block.startswith("|")), None)
    if table is None:
        return iter([])
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    ratios = {row[0]: row[header.index("Ratio")].strip("*") for row in rows}
    return ((work, float(ratio)) for work, ratio in ratios.items() if ratio[:1].isdigit())


def position(ratio: float) -> float:
    return round(PARITY + DOUBLING * math.log2(ratio), 1)


def text(x: float, row: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{row * ROW + 14}" {style}>{escape(words)}</text>'


def bar(row: int, work: str, ratio: float) -> Iterator[str]:
    left, right = sorted([PARITY, position(ratio)])
    colour = WIN if ratio >= 1 else LOSS
    yield text(position(TICKS[0]) - 8, row, work, 'text-anchor="end"')
    yield f'<rect x="{left}" y="{row * ROW + 3}" width="{right - left:.1f}" height="14" fill="{colour}"/>'
    yield text(round(right + 5, 1), row, f"{ratio:.2f}×")


def chart(page: str) -> Iterator[str]:
    marks, row = [], 1
    for machine in MACHINES:
        marks.append(text(12, row := row + 1, machine, 'font-weight="bold"'))
        for work, ratio in first_table(page, machine):
            marks += bar(row := row + 1, work, ratio)
    height = (row + 2) * ROW
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield text(
        12,
        0,
        "ndgraph's speed, as a multiple of the fastest peer's",
        'dy="6" font-size="15" font-weight="bold"',
    )
    for tick in TICKS:
        yield text(position(tick), 2, f"{tick}×", 'text-anchor="middle"')
        yield f'<path d="M{position(tick)} {3 * ROW}V{height - ROW}" stroke="{INK if tick == 1 else RULE}"/>'
    yield from marks
    yield "</svg>\n"
