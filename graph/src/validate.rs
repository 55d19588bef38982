//! Checking a graph before it runs, which is what linking it to the IR does.

use ndgraph_ops::{Registry, record::ArrayType};
use ndgraph_shape::Result;
use rustc_hash::FxHashSet;

use crate::{
    definition::{Graph, Node},
    ir::{Linker, names_read},
};

/// A graph that has passed every check that needs no input values.
pub struct Validated<'a> {
    graph: &'a Graph,
    pub(crate) linker: Linker,
}

impl Graph {
    /// Checks names, order, args, dtypes and shapes. Checks that need input values wait for a run.
    pub fn validate(&self) -> Result<Validated<'_>> {
        self.validate_with(Registry::global())
    }

    /// Like [`validate`](Self::validate), with the ops of `registry`.
    pub fn validate_with(&self, registry: &Registry) -> Result<Validated<'_>> {
        let mut linker = self.link(registry)?;
        linker.finish(self).map(|()| Validated { graph: self, linker })
    }

    /// Checks all but the outputs and updates, for a builder to add to.
    #[doc(hidden)]
    pub fn link(&self, registry: &Registry) -> Result<Linker> {
        Linker::new(self, &self.registry_with_functions(registry)?, &|_| false)
    }
}

impl<'a> Validated<'a> {
    /// The nodes in the order in which they run.
    pub fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.linker.order.iter().map(|&position| &self.graph.nodes[position])
    }

    /// The nodes that the outputs and updates depend on, in running order, and every name that they depend on.
    pub(crate) fn needed(&self) -> (Vec<&'a Node>, FxHashSet<&'a str>) {
        let ends = self.graph.outputs.iter().chain(self.graph.updates.iter().map(|update| &update.1));
        let (mut nodes, mut names) = (Vec::new(), FxHashSet::from_iter(ends.map(String::as_str)));
        for (node, reads) in Vec::from_iter(self.nodes().zip(self.reads())).into_iter().rev() {
            if node.outputs.iter().any(|name| names.contains(name.as_str())) {
                names.extend(reads);
                nodes.push(node);
            }
        }
        nodes.reverse();
        (nodes, names)
    }

    /// The dtype and shape of the value called `name`, unless its rank depends on input values.
    pub fn value_type(&self, name: &str) -> Option<ArrayType> {
        self.linker.ir.fact(self.linker.get(name)?).array_type()
    }

    /// A value's type with its dimensions' names, such as `float32[batch, past + 1]`.
    pub fn describe(&self, name: &str) -> String {
        self.linker.describe(name)
    }

    /// For each of [`nodes`](Self::nodes), whether it runs on the host even when the graph runs on a GPU.
    #[doc(hidden)]
    pub fn are_on_host(&self) -> impl Iterator<Item = bool> {
        let ir = &self.linker.ir;
        ir.region.instructions.iter().map(|&id| !ir[id].op.is_graph_only() && ir[id].op.runs_on_host())
    }

    /// For each of [`nodes`](Self::nodes), its inputs and the outer values that its subgraphs read.
    #[doc(hidden)]
    pub fn reads(&self) -> impl Iterator<Item = Vec<&'a str>> {
        self.nodes().map(|node| names_read(node, 1).unwrap_or_default())
    }
}
