//! A graph that grows by one node at a time, which is what Rust's and Python's builders share.

use ndgraph_ops::Registry;
use ndgraph_runtime::{NDArray, OpInput};
use ndgraph_shape::{DType, Result, ensure, error};

use crate::{Extent, Graph, Linker, Node, Subgraph};

/// A graph, with its IR kept in step so that each node is checked and typed as it is added.
pub struct Assembly {
    pub graph: Graph,
    pub linker: Linker,
    /// The subgraphs that are being built, the innermost last.
    open: Vec<Subgraph>,
    /// Where the search for an unused name starts.
    next_number: usize,
}

fn unused_name(linker: &Linker, next_number: &mut usize, stem: &str) -> String {
    loop {
        let name = format!("{stem}_{next_number}");
        *next_number += 1;
        if !linker.contains(&name) {
            return name;
        }
    }
}

impl Default for Assembly {
    fn default() -> Self {
        Self {
            graph: Graph::new(),
            linker: Linker::empty(Registry::global()),
            open: Vec::new(),
            next_number: 0,
        }
    }
}

impl Assembly {
    pub fn of(graph: Graph) -> Result<Self> {
        Ok(Self {
            linker: graph.link(Registry::global())?,
            next_number: graph.nodes.len(),
            graph,
            open: Vec::new(),
        })
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        ensure!(!self.linker.contains(name), Name, "the graph has a value called `{name}` already");
        Ok(())
    }

    pub fn is_in_subgraph(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn add_input(&mut self, name: &str, dtype: DType, shape: Vec<Extent>) -> Result<()> {
        self.check_unused(name)?;
        let added = Graph::new().input(name, dtype, shape).inputs;
        added.iter().try_for_each(|input| self.linker.input(input))?;
        self.graph.inputs.extend(added);
        Ok(())
    }

    /// Without a `name`, it is part of the model's code and not one of its weights.
    pub fn add_constant(&mut self, name: Option<String>, array: NDArray) -> Result<String> {
        let name = name.unwrap_or_else(|| {
            let name = unused_name(&self.linker, &mut self.next_number, "constant");
            self.graph.literals.push(name.clone());
            name
        });
        self.check_unused(&name).and_then(|()| self.linker.constant(&name, array.clone()))?;
        self.graph.constants.push((name.clone(), array));
        Ok(name)
    }

    pub fn add_variable(&mut self, name: &str, initial: NDArray) -> Result<()> {
        self.check_unused(name).and_then(|()| self.linker.variable(name, initial.clone()))?;
        self.graph.variables.push((name.into(), initial));
        Ok(())
    }

    /// Adds `node` with `inputs`, and gives its outputs' names. If it names none, all of them get names of their own.
    pub fn add_node(&mut self, mut node: Node, inputs: &[OpInput<String>]) -> Result<Vec<String>> {
        let inputs = match inputs.iter().any(|input| matches!(input, OpInput::Number(_))) {
            true => (self.linker.ir.registry.get(&node.op)?)
                .adapt_numbers(inputs, |name| self.linker.dtype(name).ok()?)?,
            false => inputs.to_vec(),
        };
        for input in inputs {
            node.inputs.push(match input {
                OpInput::Value(name) => Some(name),
                OpInput::Array(array) => Some(self.add_constant(None, array)?),
                _ => None,
            });
        }
        node.outputs.iter().try_for_each(|name| self.check_unused(name))?;
        let op = node.op.clone();
        self.linker.add(&mut node, |linker| unused_name(linker, &mut self.next_number, &op))?;
        let names = node.outputs.clone();
        self.open.last_mut().map_or(&mut self.graph.nodes, |subgraph| &mut subgraph.nodes).push(node);
        Ok(names)
    }

    /// Starts a subgraph, which takes all nodes until it ends. Gives the names of its inputs: one for each of `like`.
    pub fn begin_subgraph(&mut self, like: &[String]) -> Result<Vec<String>> {
        let mut subgraph = Subgraph::new(&[], &[]);
        subgraph.inputs =
            like.iter().map(|_| unused_name(&self.linker, &mut self.next_number, "variable")).collect();
        self.linker.enter(&subgraph.inputs, like)?;
        self.open.push(subgraph.clone());
        Ok(subgraph.inputs)
    }

    pub fn end_subgraph(&mut self, outputs: Vec<String>) -> Result<Subgraph> {
        let subgraph = self.open.pop().ok_or_else(|| error!(Value, "no subgraph has begun"))?;
        self.linker.leave();
        Ok(Subgraph { outputs, ..subgraph })
    }
}
