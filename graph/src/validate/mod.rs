//! Checking a graph before it runs: names, order, dtypes, and shapes with symbolic dimensions.

mod types;

use std::sync::Arc;

use ndgraph_ops::{
    Registry,
    record::{ArrayType, Op},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Dim, Result, bail, did_you_mean, ensure, error};
use rustc_hash::FxHashMap;

use crate::{
    Graph, Node, feeds,
    flow::{Flow, Known},
    order::running_order,
};

/// The position of a value: the graph's inputs come first, then its constants, its variables and its nodes' outputs.
pub(crate) type ValueId = usize;

type Ids<'a> = FxHashMap<&'a str, ValueId>;

/// A node with its op looked up and its values numbered.
#[derive(Clone)]
pub(crate) struct Linked {
    /// Its position in the graph's list.
    pub(crate) position: usize,
    pub(crate) op: Arc<Op>,
    /// In the record's order.
    pub(crate) inputs: Vec<Option<ValueId>>,
    pub(crate) outputs: std::ops::Range<ValueId>,
    pub(crate) flow: Option<Arc<Flow>>,
}

/// A graph that has passed every check that needs no input values.
pub struct Validated<'a> {
    pub(crate) graph: &'a Graph,
    /// In running order.
    pub(crate) nodes: Vec<Linked>,
    pub(crate) outputs: Vec<ValueId>,
    /// A variable, and its next value.
    pub(crate) updates: Vec<(ValueId, ValueId)>,
    /// `None` where even the rank depends on values.
    pub(crate) types: Vec<Option<ArrayType>>,
    is_list: Vec<bool>,
    /// For a subgraph, what the node that runs it knows about its inputs.
    given: Option<Vec<Known>>,
    pub(crate) ids: Ids<'a>,
    symbols: Vec<&'a crate::Extent>,
}

impl Graph {
    /// Checks names, order, args, dtypes and shapes. Checks that need input values wait for a run.
    pub fn validate(&self) -> Result<Validated<'_>> {
        self.validate_with(Registry::global())
    }

    /// Like [`validate`](Self::validate), with the ops of `registry`.
    pub fn validate_with(&self, registry: &Registry) -> Result<Validated<'_>> {
        self.validate_in(&self.registry_with_functions(registry)?)
    }

    /// `registry` must have the graph's functions.
    pub(crate) fn validate_in(&self, registry: &Registry) -> Result<Validated<'_>> {
        let validated = self.validate_given(registry, None)?;
        let mut listed = vec![false; validated.types.len()];
        for (&value, name) in validated.outputs.iter().zip(&self.outputs) {
            ensure!(!std::mem::replace(&mut listed[value], true), Format, "output `{name}` is listed twice");
            ensure!(
                !validated.is_list[value],
                Format,
                "output `{name}` is a list; `stack_list` makes an array of it"
            );
        }
        validated.check_updates()?;
        self.inputs.iter().try_for_each(|input| feeds::default_of(input, self).map(drop))?;
        Ok(validated)
    }

    /// The checks that a graph shares with a subgraph, whose inputs are `given`.
    pub(crate) fn validate_given(
        &self,
        registry: &Registry,
        given: Option<Vec<Known>>,
    ) -> Result<Validated<'_>> {
        let (ids, producers) = number_values(self)?;
        let find = |name: &str| {
            let missing = || {
                error!(
                    Name,
                    "value `{name}` is not an input, a constant, a variable or any node's output{}",
                    did_you_mean(name, ids.keys().copied())
                )
            };
            ids.get(name).copied().ok_or_else(missing)
        };
        let mut next_value = self.variable_ids().end;
        let mut link = |(position, node): (usize, &Node)| {
            let flow = Flow::of(node, registry)?;
            let find_all = |names: &mut dyn Iterator<Item = Option<&str>>| {
                names.map(|name| name.map(find).transpose()).collect::<Result<Vec<_>>>()
            };
            let (op, inputs) = match &flow {
                Some(flow) => (Arc::clone(&flow.record), find_all(&mut flow.input_names(node))?),
                None => {
                    let resolved = registry.resolve(&node.op)?;
                    let mut inputs = find_all(&mut node.inputs.iter().map(Option::as_deref))?;
                    resolved.reorder(&mut inputs);
                    (resolved.op, inputs)
                }
            };
            ensure!(!node.outputs.is_empty(), Format, "it names no output");
            next_value += node.outputs.len();
            Ok(Linked { position, op, inputs, outputs: next_value - node.outputs.len()..next_value, flow })
        };
        let linked = self
            .nodes
            .iter()
            .enumerate()
            .map(|entry| link(entry).map_err(|error| error.context(entry.1.label())));
        let linked = linked.collect::<Result<Vec<_>>>()?;
        let reads: Vec<_> = linked
            .iter()
            .map(|node| node.inputs.iter().flatten().filter_map(|&value| producers[value]).collect())
            .collect();
        let order = running_order(&reads, |position| self.nodes[position].label())?;

        ensure!(!self.outputs.is_empty() || !self.updates.is_empty(), Format, "the graph has no outputs");
        let outputs = self
            .outputs
            .iter()
            .map(|name| find(name))
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.context("graph output"))?;
        let update = |(variable, next): &(String, String)| {
            let names = || self.variables.iter().map(|variable| variable.0.as_str());
            let id = ids.get(variable.as_str()).filter(|id| self.variable_ids().contains(id));
            let unknown = || error!(Name, "it is not a variable{}", did_you_mean(variable, names()));
            let pair = id.ok_or_else(unknown).and_then(|&id| Ok((id, find(next)?)));
            pair.map_err(|error| error.context(format_args!("the update of `{variable}`")))
        };
        let updates = self.updates.iter().map(update).collect::<Result<_>>()?;
        let nodes = order.into_iter().map(|position| linked[position].clone()).collect();
        let (types, is_list) = (vec![None; ids.len()], vec![false; ids.len()]);
        let mut validated = Validated {
            graph: self,
            nodes,
            outputs,
            updates,
            types,
            is_list,
            given,
            ids,
            symbols: Vec::new(),
        };
        validated.infer_types(registry)?;
        Ok(validated)
    }

    pub(crate) fn variable_ids(&self) -> std::ops::Range<ValueId> {
        let first = self.inputs.len() + self.constants.len();
        first..first + self.variables.len()
    }
}

/// Each value's number by name, and the node that produces each.
fn number_values(graph: &Graph) -> Result<(Ids<'_>, Vec<Option<usize>>)> {
    let given = graph
        .inputs
        .iter()
        .map(|input| &input.name)
        .chain(graph.constants.iter().chain(&graph.variables).map(|named| &named.0));
    let produced = graph
        .nodes
        .iter()
        .enumerate()
        .flat_map(|(position, node)| node.outputs.iter().map(move |name| (name, Some(position))));
    let (mut ids, mut producers) = (FxHashMap::default(), Vec::<Option<usize>>::new());
    for (id, (name, producer)) in given.map(|name| (name, None)).chain(produced).enumerate() {
        producers.push(producer);
        if let Some(earlier) = ids.insert(name.as_str(), id) {
            let source = |id: ValueId| match producers[id] {
                Some(position) => graph.nodes[position].label(),
                None if id < graph.inputs.len() => "an input".into(),
                None => if graph.variable_ids().contains(&id) { "a variable" } else { "a constant" }.into(),
            };
            bail!(Format, "value `{name}` is written twice: by {} and by {}", source(earlier), source(id));
        }
    }
    Ok((ids, producers))
}

/// Refuses a node that names more outputs than its call has.
pub(crate) fn check_output_count(named: usize, actual: usize) -> Result<()> {
    ensure!(named <= actual, Format, "it names {named} outputs, but the op gives {actual}");
    Ok(())
}

impl<'a> Validated<'a> {
    /// The nodes in the order in which they run.
    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().map(|node| &self.graph.nodes[node.position])
    }

    /// The dtype and shape of the value called `name`, unless they depend on input values.
    pub fn value_type(&self, name: &str) -> Option<&ArrayType> {
        self.types[*self.ids.get(name)?].as_ref()
    }

    /// A value's type with its dimensions' names, such as `float32[batch, 4]`.
    pub fn describe(&self, name: &str) -> String {
        if self.ids.get(name).is_some_and(|&value| self.is_list[value]) {
            return "list".into();
        }
        let Some(ArrayType { dtype, shape, .. }) = self.value_type(name) else { return "?".into() };
        let dim = |dim: &Dim| match dim {
            Dim::Symbol(symbol) => self.symbols.get(*symbol as usize).map_or("?".into(), ToString::to_string),
            other => other.to_string(),
        };
        format!("{dtype}[{}]", shape.iter().map(dim).collect::<Vec<_>>().join(", "))
    }

    /// For each of [`nodes`](Self::nodes), whether it runs on the host even when the graph runs on a GPU.
    #[doc(hidden)]
    pub fn are_on_host(&self) -> impl Iterator<Item = bool> {
        self.nodes.iter().map(|linked| linked.flow.is_none() && linked.op.runs_on_host())
    }

    /// For each of [`nodes`](Self::nodes), the outer values that its subgraphs read.
    #[doc(hidden)]
    pub fn captures(&self) -> impl Iterator<Item = impl Iterator<Item = &String>> {
        self.nodes.iter().map(|linked| linked.flow.as_deref().into_iter().flat_map(Flow::captures))
    }

    fn given(&self, value: ValueId) -> Option<&Known> {
        self.given.as_ref()?.get(value)
    }

    pub(crate) fn constant(&self, value: ValueId) -> Option<&NDArray> {
        match value.checked_sub(self.graph.inputs.len()) {
            Some(position) => Some(&self.graph.constants.get(position)?.1),
            None => self.given(value)?.constant.as_ref(),
        }
    }

    /// Whether it is an input of a subgraph that follows from the outer graph's constants and shapes alone.
    pub(crate) fn is_given_static(&self, value: ValueId) -> bool {
        self.given(value).is_some_and(|known| known.is_static)
    }

    pub(crate) fn known(&self, value: ValueId) -> Known {
        let (array_type, constant) = (self.types[value].clone(), self.constant(value).cloned());
        Known { array_type, is_list: self.is_list[value], constant, is_static: false }
    }

    /// A next value whose shape is not yet known is checked in each run.
    fn check_updates(&self) -> Result<()> {
        let mut is_updated = vec![false; self.types.len()];
        for (&(variable, next), (name, next_name)) in self.updates.iter().zip(&self.graph.updates) {
            ensure!(
                !std::mem::replace(&mut is_updated[variable], true),
                Format,
                "variable `{name}` is updated twice"
            );
            let misfit = || {
                let (own, other) = (self.describe(name), self.describe(next_name));
                format!("variable `{name}` is {own}, so it cannot become `{next_name}`, which is {other}")
            };
            ensure!(!self.is_list[next], DType, "{}", misfit());
            let (Some(own), Some(other)) = (&self.types[variable], &self.types[next]) else { continue };
            ensure!(own.dtype == other.dtype, DType, "{}", misfit());
            ensure!(own.shape.agrees_with(&other.shape), Shape, "{}", misfit());
        }
        Ok(())
    }
}
