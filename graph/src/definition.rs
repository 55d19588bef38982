//! A graph as it is written: values by name, and nodes in any order.

use std::{fmt, path::PathBuf};

use ndgraph_ops::{Arg, Args};
use ndgraph_runtime::NDArray;
use ndgraph_shape::DType;
use rustc_hash::{FxHashMap, FxHashSet};

/// The declared extent of one axis of a graph's input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Extent {
    /// Exactly this.
    Fixed(usize),
    /// Anything, but the same wherever the name appears among the inputs.
    Named(String),
    /// Anything. The label only says what the axis is, as the name of an ONNX dimension does.
    Labelled(String),
    /// Anything.
    Any,
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => extent.fmt(f),
            Self::Named(name) | Self::Labelled(name) => name.fmt(f),
            Self::Any => "?".fmt(f),
        }
    }
}

impl From<usize> for Extent {
    fn from(extent: usize) -> Self {
        Self::Fixed(extent)
    }
}

impl From<&str> for Extent {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

/// A value that each run of a graph is given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphInput {
    /// The value's name.
    pub name: String,
    /// The dtype that it must have.
    pub dtype: DType,
    /// Its extents, or `None` if even its rank is open.
    pub shape: Option<Vec<Extent>>,
    /// The name of a constant that serves when it is not fed.
    pub default: Option<String>,
}

/// A value that each run of a compiled graph returns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphOutput {
    /// The value's name.
    pub name: String,
    /// Its dtype, if that is known before a run.
    pub dtype: Option<DType>,
    /// Its extents, or `None` if even its rank is open. A name may be an expression, such as `past + 1`.
    pub shape: Option<Vec<Extent>>,
}

/// One call of an op in a graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Node {
    /// A name for messages. Without one, they use the first output's.
    pub name: Option<String>,
    /// The op's name or alias.
    pub op: String,
    /// The values that it reads; `None` leaves out an optional input.
    pub inputs: Vec<Option<String>>,
    /// Names for the op's first outputs. Any further ones are dropped.
    pub outputs: Vec<String>,
    /// The op's args.
    pub args: Args,
    /// For `if`, `then` and `else`. For `while`, `condition` and `body`.
    pub subgraphs: Vec<(String, Subgraph)>,
}

impl Node {
    /// A call of `op` that reads the values `inputs` and writes the values `outputs`.
    pub fn new(op: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        Self {
            name: None,
            op: op.into(),
            inputs: inputs.iter().map(|&name| Some(name.into())).collect(),
            outputs: outputs.iter().map(|&name| name.into()).collect(),
            args: Args::new(),
            subgraphs: Vec::new(),
        }
    }

    /// Sets an arg.
    pub fn arg(self, name: &'static str, value: impl Into<Arg>) -> Self {
        Self { args: self.args.with(name, value), ..self }
    }

    /// Adds one of the subgraphs of an `if` or a `while`.
    pub fn subgraph(mut self, name: impl Into<String>, subgraph: Subgraph) -> Self {
        self.subgraphs.push((name.into(), subgraph));
        self
    }

    /// Names the node.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How messages refer to it: ``node `fc1` (matmul)``.
    #[doc(hidden)]
    pub fn label(&self) -> String {
        format!(
            "node `{}` ({})",
            self.name.as_ref().or(self.outputs.first()).map_or("", String::as_str),
            self.op
        )
    }
}

/// Nodes that an `if` or a `while` runs. They may read any value of the graphs around them by its name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Subgraph {
    /// Names for a loop's variables. A branch has none.
    pub inputs: Vec<String>,
    /// The calls, in any order.
    pub nodes: Vec<Node>,
    /// The names of the values that it gives back.
    pub outputs: Vec<String>,
}

impl Subgraph {
    /// A subgraph from the values `inputs` to the values `outputs`, with no nodes yet.
    pub fn new(inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        Self { inputs: owned(inputs), nodes: Vec::new(), outputs: owned(outputs) }
    }

    /// Adds a node.
    pub fn node(mut self, node: Node) -> Self {
        self.nodes.push(node);
        self
    }
}

/// A graph of op calls, in which each value is written once. It is its own builder, and is checked when it is
/// validated or compiled.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Graph {
    /// The values that each run is given.
    pub inputs: Vec<GraphInput>,
    /// The values that are the same in every run. They must not be written to once the graph is compiled.
    pub constants: Vec<(String, NDArray)>,
    /// The values that a compiled graph keeps between runs, with what they start as.
    pub variables: Vec<(String, NDArray)>,
    /// The calls, in any order.
    pub nodes: Vec<Node>,
    /// The names of the values that a run returns.
    pub outputs: Vec<String>,
    /// The names of a variable, and of the value that it has once a run is over.
    pub updates: Vec<(String, String)>,
    /// The names of a value, and of the input that it becomes in the next run.
    pub carries: Vec<(String, String)>,
    /// The ops that its file defines.
    pub(crate) functions: Vec<Function>,
    /// The files that it was loaded from, as absolute paths.
    pub(crate) sources: Vec<PathBuf>,
    /// The ONNX file that it was loaded from.
    pub(crate) onnx_source: Option<OnnxSource>,
    /// The constants that are part of the model's code and not its weights, which no pattern makes trainable.
    #[doc(hidden)]
    pub literals: Vec<String>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input, such as `input("x", DType::Float32, ["batch".into(), 4.into()])`.
    pub fn input(
        mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: impl IntoIterator<Item = Extent>,
    ) -> Self {
        let shape = Some(shape.into_iter().collect());
        self.inputs.push(GraphInput { name: name.into(), dtype, shape, default: None });
        self
    }

    /// Adds a constant.
    pub fn constant(mut self, name: impl Into<String>, value: NDArray) -> Self {
        self.constants.push((name.into(), value));
        self
    }

    /// Adds a variable, which starts as a copy of `initial`.
    pub fn variable(mut self, name: impl Into<String>, initial: NDArray) -> Self {
        self.variables.push((name.into(), initial));
        self
    }

    /// Has each run end by setting `variable` to the value called `next`. Within the run it keeps its old value.
    pub fn update(mut self, variable: impl Into<String>, next: impl Into<String>) -> Self {
        self.updates.push((variable.into(), next.into()));
        self
    }

    /// Keeps the value `output` on the device, as `input` of the same thread's next run. Feeding `input` starts afresh.
    ///
    /// If `output` is a concatenation that starts with `input`, as a language model's cache is, it grows in place.
    pub fn carry(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.carries.push((output.into(), input.into()));
        self
    }

    /// Adds a node.
    pub fn node(mut self, node: Node) -> Self {
        self.nodes.push(node);
        self
    }

    /// Adds an output.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// The names of what a run computes: the outputs, and then the other carried values. With them, the position there
    /// of each carry's value.
    pub(crate) fn results(&self) -> (Vec<&str>, Vec<usize>) {
        let mut names = Vec::from_iter(self.outputs.iter().map(String::as_str));
        let mut known: FxHashMap<_, _> = names.iter().copied().zip(0..).collect();
        let positions = Vec::from_iter(self.carries.iter().map(|(output, _)| {
            *known.entry(output).or_insert_with(|| {
                names.push(output);
                names.len() - 1
            })
        }));
        (names, positions)
    }
}

impl Graph {
    /// The constants and variables, by the names that nodes read. That of an input's default is the input's.
    pub(crate) fn stored(&self) -> Vec<(&str, &NDArray)> {
        let defaults = self.inputs.iter().filter_map(|input| Some((input.default.as_ref()?, &input.name)));
        let defaults: rustc_hash::FxHashMap<_, _> = defaults.collect();
        let entries = self.constants.iter().chain(&self.variables);
        entries
            .map(|(name, array)| (defaults.get(name).map_or(name, |&input| input).as_str(), array))
            .collect()
    }
}

/// What a graph remembers of its ONNX file.
#[derive(Clone, Debug, Default)]
pub(crate) struct OnnxSource {
    /// Absolute, but with its links kept, since external data lies beside them. A model that was given as bytes has none.
    pub(crate) path: Option<PathBuf>,
    /// The outputs of the `Identity` nodes that read an initializer.
    pub(crate) copies: Vec<String>,
    /// The outputs of the nodes that quantising has changed.
    pub(crate) quantized: FxHashSet<String>,
    /// By the name of the codes of 4-bit weights: the length of a column, which ONNX needs and their shape rounds up.
    pub(crate) depths: FxHashMap<String, usize>,
}

/// A function as it is written.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) doc: String,
    /// Each with a dtype, a group of dtypes, or an earlier input whose dtype it shares.
    pub(crate) inputs: Vec<(String, String)>,
    /// With their defaults.
    pub(crate) args: Args,
    /// Numbers, by name.
    pub(crate) constants: Args,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<String>,
    /// For each sample, the shape of each input.
    pub(crate) samples: Vec<Vec<Vec<usize>>>,
}
