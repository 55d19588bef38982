"""What was measured of a workload, as a line of the results file and as a row of a table."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

OURS = "ndgraph"
EARLIER = "earlier release"
# The largest difference from a peer's result, in relative norm, that still shows the same work. Tests are stricter.
TOLERANCE = 2e-2


@dataclass(frozen=True)
class Measurement:
    microseconds: float
    # On the device that ran it. A function's share of its process's host memory cannot be told.
    peak_bytes: int | None


@dataclass
class Row:
    subject: str
    position: int
    name: str
    # "cuda", or "cpu-" and the number of threads.
    device: str
    target: float | None = None
    machine: str = ""
    # Both by contender.
    measurements: dict[str, Measurement] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    # Of our results from a peer's, if they were compared.
    difference: float | None = None
    preparation_seconds: float = 0
    turn_seconds: float = 0

    def to_line(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_line(cls, line: str) -> Self:
        row = cls(**(fields := json.loads(line)))
        row.measurements = {name: Measurement(**one) for name, one in fields["measurements"].items()}
        return row

    @property
    def is_wrong(self) -> bool:
        return self.difference is not None and self.difference > TOLERANCE

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.measurements if name not in (OURS, EARLIER)]
        return min(peers, key=lambda name: self.measurements[name].microseconds, default=None)

    def ratio_to(self, other: str | None) -> float | None:
        """Above 1, ndgraph is faster."""
        if other not in self.measurements or OURS not in self.measurements:
            return None
        return self.measurements[other].microseconds / self.measurements[OURS].microseconds

    @property
    def ratio(self) -> float | None:
        return self.ratio_to(self.fastest_peer)

    @property
    def misses_target(self) -> bool:
        return self.ratio is not None and self.target is not None and round(self.ratio, 2) < self.target

    def time_cell(self, contender: str) -> str:
        if contender not in self.measurements:
            return "failed" if contender == OURS else ""
        microseconds = self.measurements[contender].microseconds
        return f"{microseconds:,.{0 if microseconds >= 100 else 1}f}"

    def ratio_cell(self) -> str:
        if self.is_wrong or self.ratio is None:
            return "results differ" if self.is_wrong else ""
        return f"**{self.ratio:.2f}**" if self.misses_target else f"{self.ratio:.2f}"

    def memory_cell(self) -> str:
        both = [self.measurements.get(name or "") for name in (OURS, self.fastest_peer)]
        sizes = [round(one.peak_bytes / 2**20) for one in both if one and one.peak_bytes is not None]
        if len(sizes) < 2:
            return ""
        cell = f"{sizes[0]:,} / {sizes[1]:,}"
        return f"**{cell}**" if sizes[0] > sizes[1] else cell

    def cells(self) -> list[str]:
        """Those of `HEADER`."""
        peer = self.fastest_peer
        return [
            self.name.replace("*", r"\*"),
            self.time_cell(OURS),
            f"{peer} {self.time_cell(peer)}" if peer else "",
            self.ratio_cell(),
            f"{self.target:g}" if self.target else "",
            self.memory_cell(),
        ]


HEADER = ["Work", "ndgraph, µs", "Fastest peer, µs", "Ratio", "Target", "Memory"]


def table_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table_head(header: Sequence[str]) -> str:
    return f"{table_line(header)}\n|---|{'---:|' * (len(header) - 1)}"
