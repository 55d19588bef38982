//! Bringing what an earlier format says up to the current one.

use ndgraph_ops::{Registry, gradient::node::SUFFIX};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Graph, Node, definition::Function};

/// In format 1 their results have the dtype of their terms. They had no aliases.
const TOTALS: [&str; 10] = [
    "reduce_sum",
    "reduce_prod",
    "reduce_norm1",
    "reduce_sqnorm",
    "cumsum",
    "cumprod",
    "segment_sum",
    "segment_prod",
    "unsorted_segment_sum",
    "unsorted_segment_prod",
];

pub(super) fn graph(graph: &mut Graph, format: u32) {
    if format == 1 {
        rename_functions_that_became_ops(graph);
        for_each_node(&mut graph.nodes, &keep_dtype);
    }
    functions(&mut graph.functions, format);
}

pub(super) fn functions(functions: &mut [Function], format: u32) {
    if format == 1 {
        functions.iter_mut().for_each(|function| for_each_node(&mut function.nodes, &keep_dtype));
    }
}

/// Recursion is bounded by the parser's limit on depth.
fn for_each_node(nodes: &mut [Node], change: &impl Fn(&mut Node)) {
    for node in nodes {
        change(node);
        node.subgraphs.iter_mut().for_each(|(_, subgraph)| for_each_node(&mut subgraph.nodes, change));
    }
}

/// The op that `node` calls, or whose gradient it is.
fn forward_op(node: &Node) -> &str {
    node.op.strip_suffix(SUFFIX).unwrap_or(&node.op)
}

fn keep_dtype(node: &mut Node) {
    if TOTALS.contains(&forward_op(node)) && node.args.get("keep_dtype").is_none() {
        node.args = std::mem::take(&mut node.args).with("keep_dtype", true);
    }
}

/// A built-in op may since have taken the name of one of the file's functions, which the file's nodes still mean.
fn rename_functions_that_became_ops(graph: &mut Graph) {
    let is_built_in =
        |name: &str| Registry::global().find(name).is_some_and(|op| op.is_ok_and(|op| !op.is_added));
    let mut taken: FxHashSet<_> = graph.functions.iter().map(|function| function.name.clone()).collect();
    let mut renamed = FxHashMap::default();
    for function in graph.functions.iter_mut().filter(|function| is_built_in(&function.name)) {
        let mut name = format!("own_{}", function.name);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        renamed.insert(std::mem::replace(&mut function.name, name.clone()), name);
    }
    let rename = |node: &mut Node| {
        if let Some((old, new)) = renamed.get_key_value(forward_op(node)) {
            node.op.replace_range(..old.len(), new);
        }
    };
    for_each_node(&mut graph.nodes, &rename);
    graph.functions.iter_mut().for_each(|function| for_each_node(&mut function.nodes, &rename));
}
