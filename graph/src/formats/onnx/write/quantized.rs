//! The nodes that quantising a graph has changed, and what that leaves unread.

use ndgraph_shape::{Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Edits;
use crate::{
    definition::Node,
    formats::onnx::proto::{GraphProto, NodeProto},
};

/// The inputs that make the file's node `written`, which was translated to `old` alone, compute `new`. `None` if they
/// are different calls.
pub(super) fn rewired(written: &NodeProto, old: &Node, new: &Node) -> Result<Option<Vec<String>>> {
    if (&old.op, &old.args) != (&new.op, &new.args) {
        return Ok(None);
    }
    let names = |node: &Node| Vec::from_iter(node.inputs.iter().flatten().cloned());
    let is_direct = written.input.iter().filter(|name| !name.is_empty()).eq(&names(old));
    is_direct.then(|| Some(names(new))).ok_or_else(part_of_a_node)
}

pub(super) fn part_of_a_node() -> ndgraph_shape::Error {
    error!(
        Unsupported,
        "it belongs to a layer that is only part of a node in the ONNX file; exclude that layer, or save the graph as .json"
    )
}

/// Adds what `node` and its subgraphs read. A subgraph's own names do no harm.
fn add_reads<'a>(node: &'a NodeProto, reads: &mut Vec<&'a String>) {
    reads.extend(&node.input);
    for subgraph in node.subgraphs() {
        reads.extend(subgraph.output.iter().map(|output| &output.name));
        subgraph.node.iter().for_each(|inner| add_reads(inner, reads));
    }
}

/// The initializers and the nodes' outputs in `file` that no output depends on after `edits`.
pub(super) fn unread(file: &GraphProto, edits: &Edits) -> FxHashSet<String> {
    // An added node takes the place of the file's.
    let nodes = file.node.iter().chain(&edits.nodes);
    let writers =
        FxHashMap::from_iter(nodes.flat_map(|node| node.output.iter().map(move |name| (name, node))));
    let (mut pending, mut needed) =
        (Vec::from_iter(edits.outputs.iter().map(|output| &output.name)), FxHashSet::default());
    while let Some(name) = pending.pop() {
        let is_new = !name.is_empty() && needed.insert(name);
        let Some(node) = writers.get(name).filter(|_| is_new) else { continue };
        pending.extend(&node.output);
        match edits.rewired.get(name) {
            Some(inputs) => pending.extend(inputs),
            None => add_reads(node, &mut pending),
        }
    }
    let written = file.node.iter().flat_map(|node| node.output.clone());
    file.initializer_names()
        .chain(written)
        .filter(|name| !name.is_empty() && !needed.contains(name))
        .collect()
}
