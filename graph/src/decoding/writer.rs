//! Writing a graph with loops, and other graphs inside it.

use std::cell::{Cell, RefCell};

use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result, ensure};
use rustc_hash::FxHashMap;

use crate::definition::{Extent, Graph, GraphInput, Node, Subgraph};

/// Its methods take `&self`, so that calls nest as the expressions that they write do. Each gives a value's name.
#[derive(Default)]
pub(super) struct Writer {
    pub(super) graph: RefCell<Graph>,
    count: Cell<usize>,
}

/// The inputs that a graph must be given.
pub(super) fn required_inputs(graph: &Graph) -> Vec<&GraphInput> {
    graph.inputs.iter().filter(|input| input.default.is_none()).collect()
}

fn renamed(node: &Node, rename: &dyn Fn(&String) -> String) -> Node {
    let all = |names: &[String]| names.iter().map(rename).collect();
    let subgraph = |(name, own): &(String, Subgraph)| {
        let nodes = own.nodes.iter().map(|node| renamed(node, rename)).collect();
        (name.clone(), Subgraph { inputs: all(&own.inputs), nodes, outputs: all(&own.outputs) })
    };
    Node {
        inputs: node.inputs.iter().map(|name| name.as_ref().map(rename)).collect(),
        outputs: all(&node.outputs),
        subgraphs: node.subgraphs.iter().map(subgraph).collect(),
        name: node.name.clone(),
        op: node.op.clone(),
        args: node.args.clone(),
    }
}

impl Writer {
    fn fresh(&self, stem: &str) -> String {
        format!("{stem}%{}", self.count.replace(self.count.get() + 1))
    }

    /// Adds a node whose output is called `name`.
    pub(super) fn named(&self, name: &str, op: &str, inputs: &[&str], args: Args) -> String {
        self.graph.borrow_mut().nodes.push(Node { args, ..Node::new(op, inputs, &[name]) });
        name.into()
    }

    pub(super) fn call(&self, op: &str, inputs: &[&str], args: Args) -> String {
        self.named(&self.fresh(op), op, inputs, args)
    }

    pub(super) fn op(&self, op: &str, inputs: &[&str]) -> String {
        self.call(op, inputs, Args::new())
    }

    pub(super) fn cast(&self, value: &str, dtype: DType) -> String {
        self.call("cast", &[value], Args::new().with("dtype", dtype))
    }

    pub(super) fn along(&self, op: &str, value: &str, axis: usize) -> String {
        self.call(op, &[value], Args::new().with("axes", [axis]))
    }

    /// A vector of the extents that are the elements of `parts`.
    pub(super) fn shape(&self, parts: &[&str]) -> String {
        self.op("concat", parts)
    }

    /// `value` in the shape of `model`, which inference then knows it to have.
    pub(super) fn shaped_like(&self, value: &str, model: &str) -> String {
        self.op("reshape", &[value, &self.op("shape_of", &[model])])
    }

    pub(super) fn constant(
        &self,
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = i64>,
    ) -> Result<String> {
        let array =
            NDArray::from_scalars(dtype, shape, values.into_iter().map(|value| Scalar::Int(value.into())))?;
        let (name, mut graph) = (self.fresh("constant"), self.graph.borrow_mut());
        graph.constants.push((name.clone(), array));
        graph.literals.push(name.clone());
        Ok(name)
    }

    pub(super) fn int(&self, value: i64) -> Result<String> {
        self.constant(DType::Int64, &[], [value])
    }

    pub(super) fn ints(&self, values: &[i64]) -> Result<String> {
        self.constant(DType::Int64, &[values.len()], values.iter().copied())
    }

    pub(super) fn filled(&self, shape: &str, value: i64, dtype: DType) -> String {
        self.call("fill", &[shape], Args::new().with("value", value).with("dtype", dtype))
    }

    pub(super) fn input(
        &self,
        name: &str,
        dtype: DType,
        shape: Vec<Extent>,
        default: Option<String>,
    ) -> String {
        self.graph.borrow_mut().inputs.push(GraphInput {
            name: name.into(),
            dtype,
            shape: Some(shape),
            default,
        });
        name.into()
    }

    fn subgraph(
        &self,
        count: usize,
        write: impl FnOnce(&[String]) -> Result<Vec<String>>,
    ) -> Result<Subgraph> {
        let inputs = Vec::from_iter((0..count).map(|_| self.fresh("variable")));
        let first = self.graph.borrow().nodes.len();
        let outputs = write(&inputs)?;
        Ok(Subgraph { inputs, nodes: self.graph.borrow_mut().nodes.split_off(first), outputs })
    }

    /// Adds a `while` that runs for as long as `condition` gives any true element. Both functions take its variables.
    pub(super) fn while_any(
        &self,
        name: &str,
        first: Vec<String>,
        condition: impl FnOnce(&[String]) -> String,
        body: impl FnOnce(&[String]) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let condition = self
            .subgraph(first.len(), |variables| Ok(vec![self.op("reduce_any", &[&condition(variables)])]))?;
        let (body, outputs) =
            (self.subgraph(first.len(), body)?, Vec::from_iter(first.iter().map(|_| self.fresh(name))));
        let node = Node {
            inputs: first.into_iter().map(Some).collect(),
            outputs: outputs.clone(),
            ..Node::new("while", &[], &[])
        };
        self.graph
            .borrow_mut()
            .nodes
            .push(node.named(name).subgraph("condition", condition).subgraph("body", body));
        Ok(outputs)
    }

    /// Adds the nodes of `part`, with its required inputs bound to `values`, and gives its outputs. Its own names come to
    /// start with `prefix`.
    pub(super) fn inline(&self, prefix: &str, part: &Graph, values: &[String]) -> Result<Vec<String>> {
        let own = |name: &String| format!("{prefix}/{name}");
        let defaults =
            part.inputs.iter().filter_map(|input| Some((&input.name, own(input.default.as_ref()?))));
        let given = required_inputs(part).into_iter().map(|input| &input.name).zip(values.iter().cloned());
        let bound: FxHashMap<_, _> = defaults.chain(given).collect();
        let rename = |name: &String| bound.get(name).cloned().unwrap_or_else(|| own(name));

        let mut graph = self.graph.borrow_mut();
        for function in &part.functions {
            let known = graph.functions.iter().find(|known| known.name == function.name);
            let (is_new, name) = (known.is_none(), &function.name);
            ensure!(
                is_new || known == Some(function),
                Name,
                "the predictor and the joint have different functions called `{name}`"
            );
            graph.functions.extend(is_new.then(|| function.clone()));
        }
        graph.constants.extend(part.constants.iter().map(|(name, array)| (own(name), array.clone())));
        graph.literals.extend(part.literals.iter().map(own));
        graph.sources.extend(part.sources.iter().cloned());
        graph.nodes.extend(part.nodes.iter().map(|node| renamed(node, &rename)));
        Ok(part.outputs.iter().map(rename).collect())
    }
}
