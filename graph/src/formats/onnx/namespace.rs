//! Translating the nodes of a graph, a subgraph or a function, each of which has names of its own.

use std::cell::RefCell;

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    functions::{Functions, Invocation},
    narrow::NarrowValue,
    proto::{GraphProto, NodeProto, ValueInfoProto},
    site::Site,
    tensor::Tensors,
    translators::Translators,
};
use crate::{
    formats::import::Model,
    ir::{Origin, Value},
    order::running_order,
};

/// How deep subgraphs and calls of functions may nest, together. Translating them recurses.
pub const MOST_NAMESPACES: usize = 64;

/// What all namespaces of one model share.
pub struct Import<'m> {
    pub model: RefCell<Model>,
    /// The ranks that the file claims for values whose own are not known. They may be stale.
    pub claimed_ranks: RefCell<FxHashMap<Value, usize>>,
    pub narrow_values: RefCell<FxHashMap<Value, NarrowValue>>,
    pub tensors: Tensors<'m>,
    pub translators: Translators,
    pub functions: Functions<'m>,
}

pub struct Namespace<'a> {
    pub import: &'a Import<'a>,
    pub opset: i64,
    /// The innermost call of a function that this namespace is in.
    pub invocation: Option<&'a Invocation<'a>>,
    /// The namespace whose names it can read too.
    parent: Option<&'a Namespace<'a>>,
    depth: usize,
    /// `None` for an input that the caller of a function left out.
    names: RefCell<FxHashMap<String, Option<Value>>>,
    /// What one node has added for later ones to use too, by a description of it.
    pub shared: RefCell<FxHashMap<String, Vec<Value>>>,
}

impl<'a> Namespace<'a> {
    pub fn outermost(import: &'a Import<'a>, opset: i64) -> Self {
        Self {
            import,
            opset,
            invocation: None,
            parent: None,
            depth: 0,
            names: RefCell::default(),
            shared: RefCell::default(),
        }
    }

    fn inner(&self) -> Result<Namespace<'_>> {
        let depth = self.depth + 1;
        ensure!(
            depth <= MOST_NAMESPACES,
            Unsupported,
            "subgraphs and functions nest deeper than the limit of {MOST_NAMESPACES}"
        );
        let (import, opset, invocation) = (self.import, self.opset, self.invocation);
        Ok(Namespace {
            import,
            opset,
            invocation,
            parent: Some(self),
            depth,
            names: RefCell::default(),
            shared: RefCell::default(),
        })
    }

    /// The namespace of a function's body, which sees none of its caller's names.
    pub fn of_call<'b>(&'b self, invocation: &'b Invocation<'b>, opset: i64) -> Result<Namespace<'b>> {
        Ok(Namespace { opset, invocation: Some(invocation), parent: None, ..self.inner()? })
    }

    /// `None` for an input that is left out.
    pub fn find(&self, name: &str) -> Result<Option<Value>> {
        let mut namespaces = std::iter::successors(Some(self), |namespace| namespace.parent);
        let found = namespaces.find_map(|namespace| namespace.names.borrow().get(name).copied());
        let missing = || error!(Name, "`{name}` is not an input, an initializer or any node's output");
        if name.is_empty() { Ok(None) } else { found.ok_or_else(missing) }
    }

    pub fn find_required(&self, name: &str) -> Result<Value> {
        self.find(name)?.ok_or_else(|| error!(Format, "`{name}` is needed, but is left out"))
    }

    /// Makes `name` known to the nodes of this namespace, and leaves naming the value in the graph to the caller.
    pub fn bind(&self, name: &str, value: Option<Value>) -> Result<()> {
        ensure!(
            self.names.borrow_mut().insert(name.into(), value).is_none(),
            Name,
            "`{name}` is written twice"
        );
        Ok(())
    }

    pub fn name(&self, value: Value, name: &str) -> Result<()> {
        self.bind(name, Some(value))?;
        let mut model = self.import.model.borrow_mut();
        if self.depth == 0 {
            return model.name(value, name);
        }
        model.suggest_name(value, name);
        Ok(())
    }

    pub fn name_constant(&self, name: &str, array: NDArray) -> Result<()> {
        let value = self.import.model.borrow_mut().constant(array);
        self.name(value, name)
    }

    /// Reads each initializer, and has `declare` give it its name unless its type is narrow.
    pub fn declare_initializers_with(
        &self,
        graph: &GraphProto,
        declare: impl Fn(&String, NDArray) -> Result<()>,
    ) -> Result<()> {
        let tensors = &self.import.tensors;
        let sparse = graph.sparse_initializer.iter().map(|sparse| tensors.read_sparse(sparse));
        let all = graph.initializer.iter().map(|dense| tensors.read(dense)).chain(sparse);
        for (tensor, name) in all.zip(graph.initializer_names()) {
            match tensor.map_err(|error| error.context(format_args!("initializer `{name}`")))? {
                tensor if tensor.narrow.is_none() => declare(&name, tensor.array)?,
                tensor => {
                    self.name(self.import.add_tensor(tensor, &Origin::new(&name, "initializer"))?, &name)?
                }
            }
        }
        Ok(())
    }

    /// Translates the subgraph `graph` on `arguments`, and gives its outputs.
    pub fn inline(&self, graph: &GraphProto, arguments: &[Value]) -> Result<Vec<Value>> {
        let namespace = self.inner()?;
        namespace.declare_initializers_with(graph, |name, array| namespace.name_constant(name, array))?;
        let (inputs, given) = (graph.fed_inputs(), arguments.len());
        ensure!(inputs.len() == given, Format, "it has {} inputs, but must have {given}", inputs.len());
        inputs.iter().zip(arguments).try_for_each(|(input, &value)| namespace.name(value, &input.name))?;
        namespace.translate(&graph.node, &graph.value_info)?;
        let output = |ValueInfoProto { name, .. }: &ValueInfoProto| {
            let value = namespace.find_required(name)?;
            match self.import.narrow(value) {
                Some(found) => bail!(
                    Unsupported,
                    "output `{name}` is {}, which a subgraph cannot give",
                    found.narrow.name
                ),
                None => Ok(value),
            }
        };
        graph.output.iter().map(output).collect()
    }

    pub fn translate(&self, nodes: &[NodeProto], declared: &[ValueInfoProto]) -> Result<()> {
        let ranks: FxHashMap<_, _> =
            declared.iter().filter_map(|value| Some((&value.name, value.rank()?))).collect();
        for node in in_running_order(nodes)? {
            self.translate_node(node).map_err(|error| error.context(node.label()))?;
            for (name, &rank) in node.output.iter().filter_map(|name| ranks.get_key_value(name)) {
                let open =
                    self.find(name)?.filter(|&value| self.import.model.borrow().fact(value).rank().is_none());
                self.import.claimed_ranks.borrow_mut().extend(open.map(|value| (value, rank)));
            }
        }
        Ok(())
    }

    fn translate_node(&self, node: &NodeProto) -> Result<()> {
        self.import.model.borrow_mut().count_node()?;
        let has_references = node.attribute.iter().any(|attribute| !attribute.ref_attr_name.is_empty());
        let resolved = match self.invocation {
            Some(invocation) if has_references => &invocation.resolve(node)?,
            None if has_references => {
                bail!(Format, "an attribute refers to a function's, outside any function")
            }
            _ => node,
        };
        match (self.import.translators.get(node), self.import.functions.get(node)) {
            (Err(_), Some(function)) => self.call(function, resolved),
            (translator, _) => {
                let site = Site::new(resolved, self)?;
                let first_output = translator?(&site)?;
                site.finish(first_output)
            }
        }
    }
}

/// ONNX asks for nodes in this order already, but tools that edit models do not all keep it.
fn in_running_order(nodes: &[NodeProto]) -> Result<impl Iterator<Item = &NodeProto>> {
    let mut writers = FxHashMap::default();
    for (position, node) in nodes.iter().enumerate() {
        writers.extend(node.output.iter().filter(|name| !name.is_empty()).map(|name| (name, position)));
    }
    let producers = |node| reads(node).into_iter().filter_map(|name| writers.get(name).copied()).collect();
    let order = running_order(&nodes.iter().map(producers).collect::<Vec<_>>(), |at| nodes[at].label())?;
    Ok(order.into_iter().map(|position| &nodes[position]))
}

/// A node's inputs, and the outer names that its subgraphs read. Recursion is bounded by the decoder's limit.
fn reads(node: &NodeProto) -> Vec<&String> {
    let mut names: Vec<_> = node.input.iter().collect();
    for graph in node.subgraphs() {
        let weights: Vec<_> = graph.initializer_names().collect();
        let local: FxHashSet<_> = (graph.input.iter().map(|input| &input.name))
            .chain(&weights)
            .chain(graph.node.iter().flat_map(|node| &node.output))
            .collect();
        let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| &output.name));
        names.extend(read.filter(|name| !local.contains(name)));
    }
    names
}
