//! Putting a graph in evaluation mode, as the trainer and the ONNX writer do.

use ndgraph_ops::Args;
use ndgraph_shape::Result;
use rustc_hash::FxHashMap;

use crate::definition::{Graph, Node};

/// `graph` with its dropouts off, and with each batch norm that has running statistics using those.
pub(crate) fn for_evaluation(mut graph: Graph) -> Result<Graph> {
    switch_dropout(&mut graph, false);
    let readers = graph.nodes.iter().flat_map(|node| {
        let inputs = node.inputs.iter().enumerate();
        inputs.filter_map(move |(at, name)| Some(((node.op.as_str(), at, name.as_deref()?), node)))
    });
    let (readers, stored) = (FxHashMap::from_iter(readers), FxHashMap::from_iter(graph.stored()));
    // The ONNX importer writes `of_batch + (running - of_batch) * momentum`.
    let running = |of_batch: &String| {
        let lag = readers.get(&("subtract", 1, of_batch.as_str()))?;
        let kept = readers.get(&("multiply", 0, lag.outputs.first()?.as_str()))?;
        readers.get(&("add", 1, kept.outputs.first()?.as_str()))?;
        let momentum = stored.get(kept.inputs.get(1)?.as_deref()?).filter(|array| array.rank() == 0)?;
        Some((lag.inputs[0].clone(), *momentum))
    };
    let mut twins = Vec::new();
    for (position, node) in graph.nodes.iter().enumerate().filter(|entry| entry.1.op == "batchnorm_training")
    {
        if let ([x, gamma, beta], [y, mean, variance]) = (&node.inputs[..], &node.outputs[..])
            && let Some(((mean, momentum), (variance, _))) = running(mean).zip(running(variance))
        {
            let args = Args::new().with("axes", [1]).with("momentum", momentum.to_scalars()?[0]);
            let args =
                node.args.get("eps").into_iter().fold(args, |args, eps| args.with("epsilon", eps.clone()));
            let inputs = vec![x.clone(), mean, variance, gamma.clone(), beta.clone()];
            let name = node.name.clone();
            twins.push((position, Node { name, inputs, args, ..Node::new("batchnorm", &[], &[y]) }));
        }
    }
    // The first node stays, for whatever reads the batch's statistics.
    for (position, twin) in twins {
        graph.nodes[position].outputs[0].push_str("%by_batch");
        graph.nodes.push(twin);
    }
    Ok(graph)
}

/// Calls `change` on each node, those of functions and subgraphs included.
fn change_nodes(graph: &mut Graph, change: impl Fn(&mut Node)) {
    let functions = graph.functions.iter_mut().flat_map(|function| &mut function.nodes);
    let mut pending = Vec::from_iter(graph.nodes.iter_mut().chain(functions));
    while let Some(node) = pending.pop() {
        change(node);
        pending.extend(node.subgraphs.iter_mut().flat_map(|entry| &mut entry.1.nodes));
    }
}

pub(crate) fn switch_dropout(graph: &mut Graph, is_on: bool) {
    change_nodes(graph, |node| {
        if node.op == "dropout" && node.args.get("training") != Some(&is_on.into()) {
            node.args = std::mem::take(&mut node.args).with("training", is_on);
        }
    });
}

/// Stops the dropout of the ops that have no arg `training`. That loses their rates, so [`for_evaluation`] leaves them.
pub(crate) fn remove_other_dropout(graph: &mut Graph) {
    change_nodes(graph, |node| match node.op.as_str() {
        "alpha_dropout" => {
            node.op = "identity".into();
            node.inputs.truncate(1);
            node.args = Args::new();
        }
        "dropout_attention" | "fused_attention" if node.args.get("keep_probability").is_some() => {
            node.args = std::mem::take(&mut node.args).with("keep_probability", 1.0f64);
        }
        "transducer_joint" | "transducer_joint_forward" => {
            node.args = std::mem::take(&mut node.args).with("dropout_prob", 0.0f64);
            // Only a ReLU now gives it a mask.
            if !node.args.get("relu").is_some_and(|relu| relu.parse::<bool>().is_ok_and(|is_on| is_on)) {
                node.outputs.truncate(1);
            }
        }
        _ => {}
    });
}
