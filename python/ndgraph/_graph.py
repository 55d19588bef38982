"""Building, loading and differentiating graphs."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, Literal, Self

from ndgraph import _native
from ndgraph._interop import DType, dtype_name, spread
from ndgraph._operators import Operators
from ndgraph._quantization import QuantizationReport

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[Any]
Format = Literal["json", "onnx", "samediff"]


class Value(Operators):
    """A value of a graph. Operators and `ndgraph.ops` add nodes to that graph."""

    name: str

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    @property
    def dtype(self) -> DType | None:
        """The dtype's name, if it is known before a run."""
        name = self.graph._definition.dtype(self.name)
        return None if name is None else DType(name)

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """For each axis a number, a dimension's name or an expression of such names, or None if only a run can tell.

        It is None itself if even the rank is open.
        """
        shape = self.graph._definition.shape(self.name)
        return None if shape is None else tuple(shape)

    def _call(self, op: str, /, *inputs: object, **args: Any) -> Any:
        return self.graph.call(op, *inputs, **args)

    def __bool__(self) -> bool:
        raise TypeError(
            f"`{self.name}` has no truth value until its graph runs; see ops.select and Graph.cond"
        )

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


class Graph:
    """A graph of op calls, which starts empty."""

    def __init__(self) -> None:
        self._definition = _native.Definition()

    @classmethod
    def _of(cls, definition: _native.Definition) -> Self:
        graph = cls()
        graph._definition = definition
        return graph

    @classmethod
    def load(cls, path: Source, *, format: Format | None = None, mmap: bool = False) -> Self:
        """Reads a .json, .onnx or SameDiff .fb file, from its path, its bytes or a file object.

        `format` is needed unless the file's name has one of those extensions. Weights in other files need a path.
        With `mmap`, large weights are mapped into memory instead, and their files must not change while they are in use.
        """
        if isinstance(path, str | os.PathLike):
            return cls._of(_native.Definition.load(path, format, mmap))
        if mmap:
            raise ValueError("only a graph that is loaded from a path can be mapped")
        contents = path.read() if hasattr(path, "read") else path
        if not isinstance(contents, str | bytes | bytearray | memoryview):
            raise TypeError(f"expected a path, bytes or a file object, not {type(contents).__name__}")
        contents = contents.encode() if isinstance(contents, str) else bytes(contents)
        return cls._of(_native.Definition.from_bytes(contents, format, str(getattr(path, "name", ""))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON format, with large constants in a .safetensors file beside it.

        A graph that was loaded from ONNX can be saved as .onnx too: a copy of that file with this graph's weights,
        added nodes and outputs.
        """
        self._definition.save(path)

    def __getitem__(self, name: str) -> Value:
        if name not in self._definition:
            raise KeyError(f"the graph has no value `{name}`")
        return Value(self, name)

    def input(self, name: str, dtype: object, shape: Sequence[int | str | None]) -> Value:
        """Adds an input. An extent is a number, a name that must mean the same throughout, or None for any."""
        self._definition.add_input(name, dtype_name(dtype), list(shape))
        return Value(self, name)

    def constant(self, array: object, name: str | None = None) -> Value:
        """Adds a copy of an array."""
        return Value(self, self._definition.add_constant(array, name))

    def variable(self, name: str, initial: object) -> Value:
        """Adds an array that each compiled graph keeps between its runs."""
        self._definition.add_variable(name, initial)
        return Value(self, name)

    def update(self, variable: Value | str, next: Value | str) -> None:
        """Has each run end by giving `variable` the value `next`."""
        self._definition.add_update(self._name(variable), self._name(next))

    def carry(self, output: Value | str, input: Value | str) -> Self:
        """Keeps `output` on the device as `input` of the same thread's next run. Feeding `input` starts afresh.

        A concatenation that starts with `input`, such as a language model's cache, grows in place.
        """
        self._definition.add_carry(self._name(output), self._name(input))
        return self

    def call(self, op: str, /, *inputs: object, out: str | Sequence[str] | None = None, **args: Any) -> Any:
        """Adds a node, and returns its output, or a tuple for several. `out` names them.

        Inputs that are arrays or numbers become constants.
        """
        inputs = spread(op, inputs)
        given = [one if one is None or type(one) in (bool, int, float) else self._name(one) for one in inputs]
        return self._values(
            self._definition.add_node(op, given, [out] if isinstance(out, str) else out, args, [])
        )

    def cond(
        self, condition: Value | str, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> Any:
        """Adds an `if`. Each function is called once, to build its branch, and returns a value or a tuple of them."""
        branches = [("then", self._subgraph(then, [])), ("else", self._subgraph(otherwise, []))]
        return self._values(self._definition.add_node("if", [self._name(condition)], None, {}, branches))

    def while_loop(
        self, condition: Callable[..., object], body: Callable[..., object], *initial: object, **args: Any
    ) -> Any:
        """Adds a `while` whose variables start as `initial`, and returns what they end as.

        Each function is called once, with a value for each variable. `body` returns their next values.
        """
        names = [self._name(value) for value in initial]
        parts = [("condition", self._subgraph(condition, names)), ("body", self._subgraph(body, names))]
        return self._values(self._definition.add_node("while", names, None, args, parts))

    def _subgraph(self, build: Callable[..., object], like: list[str]) -> _native.Fragment:
        inputs, outputs = self._definition.begin_subgraph(like), []
        try:
            results = build(*(Value(self, name) for name in inputs))
            outputs = [
                self._name(value) for value in (results if isinstance(results, tuple | list) else [results])
            ]
        finally:
            fragment = self._definition.end_subgraph(outputs)
        return fragment

    def _values(self, names: list[str]) -> Any:
        outputs = tuple(Value(self, name) for name in names)
        return outputs[0] if len(outputs) == 1 else outputs

    def _name(self, value: object) -> str:
        if isinstance(value, str):
            return self[value].name
        if not isinstance(value, Value):
            return self.constant(value).name
        if value.graph is not self:
            raise ValueError(f"`{value.name}` is a value of another graph")
        return value.name

    def output(self, value: Value | str, name: str | None = None) -> Value:
        """Adds an output, under the value's own name or another."""
        own = self._name(value)
        if name not in (None, own):
            own = self.call("identity", own, out=name).name
        self._definition.add_output(own)
        return Value(self, own)

    @property
    def inputs(self) -> list[str]:
        """The names of the values that a run is given."""
        return self._definition.inputs

    @property
    def outputs(self) -> list[str]:
        """The names of the values that a run returns."""
        return self._definition.outputs

    @outputs.setter
    def outputs(self, values: Iterable[Value | str]) -> None:
        self._definition.outputs = [self._name(value) for value in values]

    def add_loss(self, kind: str, prediction: Value | str, target: Value | str) -> Value:
        """Adds the value `loss`: the mean "cross_entropy", "binary_cross_entropy" or "mean_squared_error".

        A `target` that the graph does not have yet becomes an input.
        """
        name = target if isinstance(target, str) else self._name(target)
        self._definition.add_loss(kind, self._name(prediction), name)
        return self["loss"]

    def gradients(self, of: Value | str, wrt: Iterable[Value | str]) -> "Graph":
        """A graph whose outputs are `of` and, as NAME_grad, the gradient of its sum for each of `wrt`."""
        return self._of(self._definition.gradients(self._name(of), [self._name(value) for value in wrt]))

    def quantize(
        self,
        scheme: str,
        batches: Mapping[str, object] | Iterable[Mapping[str, object]] = (),
        *,
        exclude: str | Sequence[str] = (),
        block_size: int | None = None,
        worst_layers: int = 10,
        device: str = "cpu",
    ) -> tuple["Graph", QuantizationReport]:
        """A copy in "int8-dynamic", "int8-static" or "int4", and a report of what that has saved and cost.

        Each of `batches` is the inputs of one run on `device`. They calibrate "int8-static", and the errors are measured
        on them. Layers whose name, output or weights match a pattern in `exclude` stay in floats; `*` is any text.
        """
        # Each is copied before the next is made, since a loader may refill its arrays.
        feeds = (list(batch.items()) for batch in ([batches] if isinstance(batches, Mapping) else batches))
        patterns = [exclude] if isinstance(exclude, str) else exclude
        definition, fields = self._definition.quantize(
            scheme, feeds, patterns, block_size, worst_layers, device
        )
        return self._of(definition), QuantizationReport._of(fields)

    def compile(
        self, device: str = "cpu", *, precision: str = "f32", without: Sequence[str] = ()
    ) -> _native.CompiledGraph:
        """Checks the graph and prepares it to run. `without` lists passes to switch off."""
        return self._definition.compile(device, precision, without)


def load(
    path: Source,
    device: str = "cpu",
    *,
    format: Format | None = None,
    precision: str = "f32",
    without: Sequence[str] = (),
    mmap: bool = False,
) -> _native.CompiledGraph:
    """Reads a graph from a path, bytes or a file object, as `Graph.load` does, and compiles it."""
    return Graph.load(path, format=format, mmap=mmap).compile(device, precision=precision, without=without)
