//! What the importers share: limits on a model's size, and the names by which its values can be fetched.

use std::ops::{Deref, DerefMut};

use ndgraph_ops::{Args, Registry};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    definition::{Graph, GraphInput},
    ir::{Ir, Origin, Value},
};

/// Functions and loops are written out in full, so a small file can ask for any number of nodes.
const MOST_NODES: usize = 1_000_000;
/// A record takes a few bytes in a file, and a few hundred in memory.
const MOST_RECORDS: usize = 4_000_000;

pub(super) fn check_node_count(count: usize) -> Result<()> {
    ensure!(
        count <= MOST_NODES,
        Unsupported,
        "written out in full, the model is above the limit of {MOST_NODES} nodes"
    );
    Ok(())
}

pub(super) fn check_record_count(count: usize) -> Result<()> {
    ensure!(
        count <= MOST_RECORDS,
        Unsupported,
        "the file is above the limit of {MOST_RECORDS} nodes, tensors, attributes, names and other records"
    );
    Ok(())
}

/// The IR that an importer is building, to which it dereferences.
pub(crate) struct Model {
    ir: Ir,
    by_name: FxHashMap<String, Value>,
    /// For each second name of a value, the copy that carries that name.
    copies: FxHashMap<String, Value>,
    nodes_translated: usize,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            ir: Ir::new(Registry::global()),
            by_name: FxHashMap::default(),
            copies: FxHashMap::default(),
            nodes_translated: 0,
        }
    }
}

impl Deref for Model {
    type Target = Ir;

    fn deref(&self) -> &Ir {
        &self.ir
    }
}

impl DerefMut for Model {
    fn deref_mut(&mut self) -> &mut Ir {
        &mut self.ir
    }
}

impl Model {
    /// Counts one of the file's nodes against the limit.
    pub(super) fn count_node(&mut self) -> Result<()> {
        self.nodes_translated += 1;
        check_node_count(self.nodes_translated)
    }

    pub(super) fn input(&mut self, input: GraphInput, default: Option<NDArray>) -> Result<Value> {
        let (name, default) = (input.name.clone(), default.map(|array| self.ir.constant(array)));
        default.inspect(|&constant| self.ir.suggest_name(constant, format!("{name}/default")));
        let value = self.ir.input(input, default)?;
        self.claim(&name, value).map(|()| value)
    }

    fn claim(&mut self, name: &str, value: Value) -> Result<()> {
        ensure!(self.by_name.insert(name.into(), value).is_none(), Name, "`{name}` is written twice");
        Ok(())
    }

    /// Gives `value` a name of the file's. Its readers use its first name, so a second is copied to only if it is fetched.
    pub(super) fn name(&mut self, mut value: Value, name: &str) -> Result<()> {
        self.claim(name, value)?;
        if self.ir.is_public(value) {
            let op = if self.ir.fact(value).is_list() { "clone_list" } else { "identity" };
            value = self.ir.call(&Origin::new(name, op), op, &[value], Args::new())?;
            self.copies.insert(name.into(), value);
        }
        self.ir.publish(value, name);
        Ok(())
    }

    /// The graph, less the constants that became args or were never read.
    pub(super) fn finish(mut self, outputs: Vec<String>) -> Result<Graph> {
        let is_output: FxHashSet<_> = outputs.iter().map(String::as_str).collect();
        for name in &outputs {
            let missing =
                || error!(Name, "outputs: `{name}` is not an input, an initializer or any node's output");
            let (original, copy) = (*self.by_name.get(name).ok_or_else(missing)?, self.copies.remove(name));
            // Where an output is a second name of a computed value, the two names swap, so that no run copies it.
            let first = self
                .ir
                .name(original)
                .filter(|first| !is_output.contains(first) && self.ir.producer(original).is_some());
            if let Some((copy, first)) = copy.zip(first.map(String::from)) {
                self.ir.publish(copy, first);
                self.ir.publish(original, name.as_str());
            }
            self.ir.kept.push(original);
        }
        Ok(Graph { outputs, ..self.ir.export() })
    }
}
