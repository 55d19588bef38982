"""What all the workers of one run are told."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    seconds: float
    binary: Path
    # The command of an earlier release, to time beside `binary`.
    earlier: Path | None
    with_peers: bool
