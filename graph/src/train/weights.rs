//! Which of a graph's constants and variables are trained.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, did_you_mean, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Training;
use crate::{
    definition::Graph,
    ir::{Ir, Region, Value},
    validate::Validated,
};

/// Makes a constant of each weight that an ONNX file stores as a copy of another. They are equal, but not tied.
pub(super) fn untie(mut graph: Graph) -> Graph {
    let copies = FxHashSet::from_iter(graph.onnx_source.iter().flat_map(|source| source.copies.clone()));
    let constants = FxHashMap::from_iter(graph.constants.iter().cloned());
    graph.nodes.retain(|node| {
        let copy = match (&node.inputs[..], &node.outputs[..]) {
            ([Some(original)], [name]) if node.op == "identity" && copies.contains(name) => constants
                .get(original)
                .filter(|array| array.dtype().is_float() && array.rank() > 0)
                .map(|array| (name.clone(), array.clone())),
            _ => None,
        };
        copy.map(|copy| graph.constants.push(copy)).is_none()
    });
    graph
}

/// The weights that `training` asks for, in the graph's order. The one output of `graph` is the loss.
pub(super) fn choose(
    graph: &Graph,
    validated: &Validated<'_>,
    statistics: &FxHashSet<&str>,
    training: &Training,
) -> Result<Vec<(String, NDArray)>> {
    let (stored, linker, modules) = (graph.stored(), &validated.linker, module_paths(graph));
    let mut reached = FxHashSet::from_iter(linker.get(&training.loss));
    follow_gradient(&linker.ir, &linker.ir.region, &mut reached);
    let updated = FxHashSet::from_iter(graph.updates.iter().map(|update| update.0.as_str()));
    let variables = FxHashSet::from_iter(graph.variables.iter().map(|variable| variable.0.as_str()));
    let literals = FxHashSet::from_iter(graph.literals.iter().map(String::as_str));

    let obstacle = |name: &str, array: &NDArray| {
        let checks = [
            (array.dtype().is_float(), "it is not of floats"),
            (!statistics.contains(name), "it is a statistic of a batch norm"),
            (!updated.contains(name), "the graph updates it already"),
            (
                linker.get(name).is_some_and(|value| reached.contains(&value)),
                "no gradient of the loss reaches it",
            ),
        ];
        checks.into_iter().find(|check| !check.0).map(|check| check.1)
    };
    // A scalar is far more often an epsilon or a scale than a weight. Importers make the names with `%`.
    let is_weight = |name: &str, array: &NDArray| {
        let is_literal = array.rank() == 0 || literals.contains(name) || name.contains('%');
        (variables.contains(name) || !is_literal) && obstacle(name, array).is_none()
    };
    let fits = |pattern: &str, name: &str| {
        matches(pattern, name) || modules.get(name).into_iter().flatten().any(|path| matches(pattern, path))
    };
    let unmatched = |pattern: &str| {
        let hint = did_you_mean(pattern, stored.iter().map(|entry| entry.0));
        error!(Name, "`{pattern}` matches no weight that the loss depends on{hint}")
    };

    let (mut chosen, everything) = (FxHashSet::default(), ["*".to_owned()]);
    for pattern in if training.trainable.is_empty() { &everything } else { &training.trainable[..] } {
        if let Some(&(name, array)) = stored.iter().find(|entry| entry.0 == pattern) {
            obstacle(name, array)
                .map_or(Ok(()), |why| Err(error!(Value, "`{name}` cannot be trained: {why}")))?;
            chosen.insert(name);
            continue;
        }
        let found = stored.iter().filter(|&&(name, array)| fits(pattern, name) && is_weight(name, array));
        let found = Vec::from_iter(found.map(|entry| entry.0));
        found.first().ok_or_else(|| unmatched(pattern))?;
        chosen.extend(found);
    }
    for pattern in &training.frozen {
        stored.iter().find(|entry| fits(pattern, entry.0)).ok_or_else(|| unmatched(pattern))?;
        chosen.retain(|name| !fits(pattern, name));
    }
    ensure!(!chosen.is_empty(), Value, "every weight is frozen, so there is nothing to train");
    let chosen = stored.iter().filter(|entry| chosen.contains(entry.0));
    Ok(chosen.map(|&(name, array)| (name.into(), array.clone())).collect())
}

/// Adds to `reached` the values to which a gradient flows from those in it.
fn follow_gradient(ir: &Ir, region: &Region, reached: &mut FxHashSet<Value>) {
    for instruction in region.instructions.iter().rev().map(|&id| &ir[id]) {
        if instruction.outputs.iter().any(|&value| reached.contains(&value) && ir.fact(value).may_be_float())
        {
            for inner in &instruction.regions {
                reached.extend(&inner.outputs);
                follow_gradient(ir, inner, reached);
            }
            let passing = (0..instruction.inputs.len()).filter(|&at| instruction.op.passes_gradient_to(at));
            reached.extend(passing.filter_map(|position| instruction.input(position)));
        }
    }
}

/// For each value, the nodes that read it and are named as PyTorch names them, with `/a/b/MatMul` as `a.b.MatMul`.
/// That exporter calls a matrix `onnx::MatMul_787`, so only its reader tells which layer it belongs to.
fn module_paths(graph: &Graph) -> FxHashMap<&str, Vec<String>> {
    let mut paths = FxHashMap::<_, Vec<_>>::default();
    for node in &graph.nodes {
        if let Some(path) = node.name.as_deref().and_then(module_path) {
            for input in node.inputs.iter().flatten() {
                paths.entry(input.as_str()).or_default().push(path.clone());
            }
        }
    }
    paths
}

pub(super) fn module_path(node_name: &str) -> Option<String> {
    node_name.strip_prefix('/').map(|path| path.replace('/', "."))
}

/// Whether `name` is `pattern` with any text in place of each `*`.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let [first, middle @ .., last] = &Vec::from_iter(pattern.split('*'))[..] else { return pattern == name };
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Removes the constants, variables and inputs called `names`, so that a step's variables can take their place.
pub(super) fn remove<'a>(graph: &mut Graph, names: impl Iterator<Item = &'a str>) {
    let names = FxHashSet::from_iter(names);
    graph.inputs.retain(|input| !names.contains(input.name.as_str()));
    graph.constants.retain(|entry| !names.contains(entry.0.as_str()));
    graph.variables.retain(|entry| !names.contains(entry.0.as_str()));
}
