//! Computing marked blocks of a model again in the backward pass, so that only their inputs are kept.

use ndgraph_ops::{Args, Registry};
use ndgraph_shape::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    builder::{Builder, Term},
    weights::{matches, module_path},
};
use crate::{definition::Node, ir::GRADIENT_OF};

fn is_gradient(node: &Node) -> bool {
    node.name.as_ref().is_some_and(|name| name.starts_with(GRADIENT_OF))
}

/// The shortest start of the node's dotted name that `pattern` matches, if there is one.
fn block_of(node: &Node, pattern: &str) -> Option<String> {
    let name = node.name.as_ref().or(node.outputs.first()).filter(|_| !is_gradient(node))?;
    let path = module_path(name).unwrap_or_else(|| name.clone());
    let mut ends = path.match_indices('.').map(|dot| dot.0).chain([path.len()]);
    ends.find(|&end| matches(pattern, &path[..end])).map(|end| path[..end].into())
}

/// Puts a copy of each block before the first node of a gradient that reads within it. The nodes are in running order.
pub(super) fn blocks(builder: &mut Builder, patterns: &[String], registry: &Registry) -> Result<()> {
    if patterns.is_empty() {
        return Ok(());
    }
    let (linker, nodes) = (builder.graph.link(registry)?, std::mem::take(&mut builder.graph.nodes));
    for pattern in patterns {
        let is_used = nodes.iter().any(|node| block_of(node, pattern).is_some());
        ensure!(is_used, Name, "`{pattern}` matches no node to recompute");
    }
    let block = |node: &Node| {
        let is_repeatable = node.subgraphs.is_empty()
            && registry.get(&node.op).is_ok_and(|op| !op.is_impure() && !op.is_graph_only());
        patterns.iter().filter(|_| is_repeatable).find_map(|pattern| block_of(node, pattern))
    };
    let blocks = Vec::from_iter(nodes.iter().map(block));
    // The nodes of each block, and the block of each value that nothing outside it reads in the forward pass.
    let (mut members, mut owners) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
    for (node, block) in nodes.iter().zip(&blocks).filter(|entry| !is_gradient(entry.0)) {
        for name in node.inputs.iter().flatten() {
            if owners.get(name).copied() != block.as_ref() {
                owners.remove(name);
            }
        }
        if let Some(block) = block {
            members.entry(block).or_default().push(node);
            owners.extend(node.outputs.iter().map(|name| (name, block)));
        }
    }
    let stored = FxHashSet::from_iter(builder.graph.stored().into_iter().map(|entry| entry.0.to_owned()));
    let mut copies = FxHashMap::<String, String>::default();
    for node in &nodes {
        let mut node = node.clone();
        let reads_copies = is_gradient(&node);
        for name in node.inputs.iter_mut().flatten().filter(|_| reads_copies) {
            let Some(block) = owners.get(&*name) else { continue };
            if let Some(members) = members.remove(block) {
                let as_copied = |name: &str| {
                    let dtype = linker.dtype(name).ok().flatten().filter(|dtype| dtype.is_float());
                    dtype.filter(|_| !stored.contains(name)).map(|dtype| Term::new(name, dtype))
                };
                copies.extend(repeat(builder, &members, &as_copied));
            }
            copies.get(&*name).into_iter().for_each(|copy| name.clone_from(copy));
        }
        builder.graph.nodes.push(node);
    }
    Ok(())
}

/// Adds `nodes` again, and gives the new name of each value. They read copies of the inputs that `as_copied` picks, or
/// else a plan would see that they do the same work as before.
fn repeat(
    builder: &mut Builder,
    nodes: &[&Node],
    as_copied: &dyn Fn(&str) -> Option<Term>,
) -> FxHashMap<String, String> {
    let (mut names, mut inputs) =
        (FxHashMap::<String, String>::default(), FxHashMap::<String, String>::default());
    let written = FxHashSet::from_iter(nodes.iter().flat_map(|node| &node.outputs));
    for &node in nodes {
        let mut copy = node.clone();
        for name in copy.inputs.iter_mut().flatten() {
            if let Some(term) =
                as_copied(name).filter(|_| !written.contains(name) && !inputs.contains_key(name))
            {
                inputs.insert(name.clone(), builder.call("identity", &[&term], Args::new()).name);
            }
            names.get(name).or(inputs.get(name)).into_iter().for_each(|new| name.clone_from(new));
        }
        if copy.inputs != node.inputs {
            copy.name = node.name.as_ref().or(node.outputs.first()).map(|name| format!("recomputed {name}"));
            copy.outputs.iter_mut().for_each(|name| name.push_str("%recomputed"));
            names.extend(node.outputs.iter().cloned().zip(copy.outputs.iter().cloned()));
            builder.graph.nodes.push(copy);
        }
    }
    names
}
