//! The graph that an import is building, with what is known so far about each value.

mod blocks;
mod facts;
mod finish;

use std::borrow::Cow;

use ndgraph_ops::{Arg, Args};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Dim, Result, ensure, error};
use rustc_hash::FxHashMap;

pub use self::{blocks::Block, facts::Facts};
use crate::{Extent, GraphInput};

/// Functions and loops are written out in full, so a small file can ask for any number of nodes.
const MOST_NODES: usize = 1_000_000;
/// A record takes a few bytes in a file, and a few hundred in memory.
const MOST_RECORDS: usize = 4_000_000;

pub fn check_node_count(count: usize) -> Result<()> {
    ensure!(
        count <= MOST_NODES,
        Unsupported,
        "written out in full, the model is above the limit of {MOST_NODES} nodes"
    );
    Ok(())
}

pub fn check_record_count(count: usize) -> Result<()> {
    ensure!(
        count <= MOST_RECORDS,
        Unsupported,
        "the file is above the limit of {MOST_RECORDS} nodes, tensors, attributes, names and other records"
    );
    Ok(())
}

/// A value of the [`Draft`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(pub(crate) usize);

struct Slot {
    facts: Facts,
    /// The name by which it can be fetched. A step within one of the model's nodes has none.
    name: Option<String>,
    /// Its name within a subgraph or a function, which it keeps if no other value has that.
    local_name: Option<String>,
    is_computed: bool,
}

/// One call of an op.
pub struct Step {
    /// The name of the model's node that it comes from, for messages.
    pub origin: String,
    pub op: Cow<'static, str>,
    pub inputs: Vec<Option<Value>>,
    pub args: Args,
    blocks: Vec<(&'static str, Block)>,
}

impl Step {
    pub fn new(origin: &str, op: impl Into<Cow<'static, str>>, inputs: &[Value]) -> Self {
        let inputs = inputs.iter().copied().map(Some).collect();
        Self { origin: origin.into(), op: op.into(), inputs, args: Args::new(), blocks: Vec::new() }
    }

    pub fn arg(self, name: &'static str, value: impl Into<Arg>) -> Self {
        Self { args: self.args.with(name, value), ..self }
    }
}

type Steps = Vec<(Step, Vec<Value>)>;

#[derive(Default)]
pub struct Draft {
    inputs: Vec<GraphInput>,
    /// The positions of inputs, with the constants that serve when they are not fed.
    defaults: Vec<(usize, Value)>,
    /// Constants that stay in the graph though nothing reads them.
    kept: Vec<Value>,
    slots: Vec<Slot>,
    /// Those of the innermost open block.
    steps: Steps,
    /// For each open block, its inputs and the steps of what encloses it.
    enclosing: Vec<(Vec<Value>, Steps)>,
    by_name: FxHashMap<String, Value>,
    /// For each second name of a value, the `identity` step's result that carries that name.
    copies: FxHashMap<String, Value>,
    nodes_translated: usize,
}

impl Draft {
    fn add(&mut self, facts: Facts, is_computed: bool) -> Value {
        self.slots.push(Slot { facts, name: None, local_name: None, is_computed });
        Value(self.slots.len() - 1)
    }

    /// Counts one of the model's nodes against the limit.
    pub fn count_node(&mut self) -> Result<()> {
        self.nodes_translated += 1;
        check_node_count(self.nodes_translated)
    }

    pub fn input(&mut self, input: GraphInput, default: Option<NDArray>) -> Result<Value> {
        let dim = |extent: &Extent| if let Extent::Fixed(n) = extent { Dim::Known(*n) } else { Dim::Unknown };
        let shape = input.shape.as_ref().map(|extents| extents.iter().map(dim).collect());
        let value = self.add(Facts::array(input.dtype, shape), false);
        self.name(value, &input.name)?;
        if let Some(array) = default {
            let constant = self.constant(array);
            self.name_locally(constant, &format!("{}/default", input.name));
            self.defaults.push((self.inputs.len(), constant));
        }
        self.inputs.push(input);
        Ok(value)
    }

    pub fn constant(&mut self, array: NDArray) -> Value {
        self.add(Facts::constant(array), false)
    }

    pub fn facts(&self, value: Value) -> &Facts {
        &self.slots[value.0].facts
    }

    /// Takes the model's word for a rank that could not be inferred.
    pub fn assume_rank(&mut self, value: Value, rank: usize) {
        let facts = &mut self.slots[value.0].facts;
        facts.shape.get_or_insert_with(|| std::iter::repeat_n(Dim::Unknown, rank).collect());
    }

    pub fn find(&self, name: &str) -> Result<Value> {
        let missing = || error!(Name, "`{name}` is not an input, an initializer or any node's output");
        self.by_name.get(name).copied().ok_or_else(missing)
    }

    /// Gives `value` a name of the model's. Its readers use its first name, so a second is copied to only if
    /// it is fetched.
    pub fn name(&mut self, value: Value, name: &str) -> Result<()> {
        ensure!(self.by_name.insert(name.into(), value).is_none(), Name, "`{name}` is written twice");
        let mut bearer = value;
        if self.slots[value.0].name.is_some() {
            let facts = self.facts(value).with_shape(None);
            let op = if facts.is_list { "clone_list" } else { "identity" };
            bearer = self.push(Step::new(name, op, &[value]), vec![facts])[0];
            self.copies.insert(name.into(), bearer);
        }
        self.slots[bearer.0].name = Some(name.into());
        Ok(())
    }

    /// Lets `value` be fetched even if it is a constant that nothing reads.
    pub fn keep(&mut self, value: Value) {
        self.kept.push(value);
    }

    /// Notes what a subgraph or a function calls `value`.
    pub fn name_locally(&mut self, value: Value, name: &str) {
        self.slots[value.0].local_name.get_or_insert_with(|| name.into());
    }

    /// Adds a call of a registry op that has exactly `count` outputs.
    pub fn step(&mut self, step: Step, count: usize) -> Result<Vec<Value>> {
        let outputs = self.step_with_all_outputs(step, count)?;
        ensure!(outputs.len() == count, Shape, "it has {} outputs, not {count}", outputs.len());
        Ok(outputs)
    }

    /// Adds a call of a registry op. If only a run can tell how many outputs it has, it is given `count`.
    pub fn step_with_all_outputs(&mut self, step: Step, count: usize) -> Result<Vec<Value>> {
        let facts = self.infer(&step, count).map_err(|error| error.context(&step.op))?;
        Ok(self.push(step, facts))
    }

    /// Adds a step whose outputs the caller knows.
    pub fn push(&mut self, step: Step, outputs: Vec<Facts>) -> Vec<Value> {
        let outputs: Vec<_> = outputs.into_iter().map(|facts| self.add(facts, true)).collect();
        self.steps.push((step, outputs.clone()));
        outputs
    }
}
