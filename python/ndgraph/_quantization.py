"""What `Graph.quantize` reports."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self


class OutputError(NamedTuple):
    """How far one output of a quantised graph is from the float graph's."""

    # The norm of the difference, over that of the float output.
    relative: float
    # The largest difference of one element.
    largest: float
    cosine: float


@dataclass(frozen=True)
class QuantizationReport:
    """What quantising a graph has saved and cost. It prints as a table."""

    # How many layers are quantised, and why each of the others stays in floats.
    quantized: int
    left: dict[str, str]
    # The size of the constants before and after.
    bytes: tuple[int, int]
    outputs: dict[str, OutputError]
    # The worst first: the largest relative error of an output when only that layer is quantised.
    layers: dict[str, float]
    _text: str = field(repr=False)

    @classmethod
    def _of(cls, fields: dict[str, Any]) -> Self:
        outputs = {name: OutputError(*numbers) for name, numbers in fields["outputs"]}
        left, layers = dict(fields["left"]), dict(fields["layers"])
        return cls(fields["quantized"], left, tuple(fields["bytes"]), outputs, layers, fields["text"])

    def __str__(self) -> str:
        return self._text
