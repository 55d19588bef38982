"""Decoding a transducer."""

from collections.abc import Sequence

from ndgraph._graph import Graph


def transducer_decoder(
    predictor: Graph,
    joint: Graph,
    *,
    blank: int = 0,
    durations: Sequence[int] = (),
    max_symbols: int = 10,
    window: int = 8,
    streaming: bool = False,
) -> Graph:
    """A graph that decodes a batch greedily, from the encoder's frames `f` and their numbers `f_len`.

    `predictor` takes each item's last label and then its states, and gives `g` and then their next values. `joint` takes
    a frame and `g` for each item, and gives their scores. With `durations` it is a TDT's, whose last scores are theirs.

    The outputs are `labels`, their `frames` and a TDT's `durations`, all padded with -1, and each item's `lengths` and
    `scores`. With `streaming`, a run goes on where the thread's last one stopped, except where the input `restart` is true.
    """
    for name, numbers in ("durations", durations), ("max_symbols", [max_symbols]), ("window", [window]):
        for number in numbers:
            if not 0 <= number < 2**32:
                raise ValueError(f"`{name}` cannot be {number}")
    options = blank, list(durations), max_symbols, window, streaming
    return Graph._of(predictor._definition.transducer_decoder(joint._definition, *options))
