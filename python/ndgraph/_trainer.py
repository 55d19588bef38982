"""Training a graph."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

from ndgraph import _native
from ndgraph._graph import Graph, Value

Patterns = str | Value | Iterable[str | Value]


def _listed(patterns: Patterns) -> list[str]:
    every = [patterns] if isinstance(patterns, str | Value) else patterns
    return [one.name if isinstance(one, Value) else one for one in every]


class Trainer:
    """A copy of a graph in training, with its optimiser's states, on one device."""

    def __init__(
        self,
        graph: Graph,
        optimizer: str = "adamw",
        *,
        loss: Value | str = "loss",
        trainable: Patterns = "*",
        frozen: Patterns = (),
        recompute: Patterns = (),
        device: str = "cpu",
        precision: str = "f32",
        without: Sequence[str] = (),
        dropout: bool = True,
        batch_statistics: bool = True,
        data_parallel: bool = False,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 1000,
        **args: Any,
    ) -> None:
        """`args` are the optimiser's, such as `lr`, `weight_decay`, `schedule`, `clip_norm` and `accumulate`.

        `trainable` and `frozen` name weights, with `*` for any text, and `recompute` names blocks of nodes that the
        backward pass computes again. `fit` writes `checkpoint` as it goes. If that file exists, training starts from it,
        and `fit` passes over as many batches as it has seen.
        """
        if not isinstance(graph, Graph):
            raise TypeError(
                f"a trainer takes a Graph, as `ndgraph.Graph.load` gives, not {type(graph).__name__}"
            )
        if not (trained := _listed(trainable)):
            raise ValueError("`trainable` is empty, so there is nothing to train")
        options: dict[str, object] = {
            "loss": loss if isinstance(loss, str) else graph._name(loss),
            "trainable": trained,
            "frozen": _listed(frozen),
            "recompute": _listed(recompute),
            "device": device,
            "precision": precision,
            "without": without,
            "dropout": dropout,
            "batch_statistics": batch_statistics,
            "data_parallel": data_parallel,
            "progress": progress,
            "checkpoint": checkpoint,
            "checkpoint_every": checkpoint_every,
        }
        self._trainer = _native.Trainer(graph._definition, optimizer, args, options)

    @property
    def weights(self) -> list[str]:
        """The names of the weights that it trains."""
        return self._trainer.weights

    @property
    def steps(self) -> int:
        """How many batches it has trained on, those of a loaded checkpoint included."""
        return self._trainer.steps

    def step(self, batch: Mapping[str, object]) -> float:
        """Trains on arrays by input name, and returns their loss from before the update.

        A loss or a gradient that is not finite raises ValueError, and changes nothing.
        """
        return self._trainer.step(batch)

    def fit(self, batches: Iterable[Mapping[str, object]]) -> list[float]:
        """Takes a step for each batch, shows progress, writes checkpoints, and returns the losses."""
        if isinstance(batches, Mapping):
            raise TypeError("`fit` takes a list or an iterator of batches; give one batch to `step`")
        try:
            count = len(batches) if isinstance(batches, Sized) else None
        except TypeError:  # PyTorch's loader has `__len__` even if its data set does not.
            count = None
        return self._trainer.fit(batches, count, lambda line: print(line, file=sys.stderr))

    def model(self) -> Graph:
        """The graph that it was given, in evaluation mode and with the weights as they are now."""
        return Graph._of(self._trainer.model())

    def step_graph(self) -> Graph:
        """The graph that a step runs, with the variables that training started with, to inspect or to profile."""
        return Graph._of(self._trainer.step_graph())

    def variables(self) -> dict[str, _native.NDArray]:
        """Copies of all that a step changes: the weights, the statistics, the optimiser's states and the counts."""
        return self._trainer.variables()

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes those and the place in the random stream to a .safetensors file, whole or not at all."""
        self._trainer.save_checkpoint(path)

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Goes back to a checkpoint of a trainer with the same weights and optimiser."""
        self._trainer.load_checkpoint(path)
