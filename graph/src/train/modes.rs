//! Batch norm in training mode.
//!
//! Every model is first put in evaluation mode, which is how a trainer hands it back. A step is made from that form.

use ndgraph_ops::Args;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{AxisSet, DType, Result, ensure, error};
use rustc_hash::FxHashMap;

use super::builder::{Builder, Term};
use crate::{
    definition::{Graph, Node},
    validate::Validated,
};

/// A `batchnorm` node whose statistics the graph stores.
pub(super) struct BatchNorm<'a> {
    node: &'a Node,
    /// The mean and the variance.
    pub(super) statistics: [(&'a str, &'a NDArray); 2],
}

/// The batch norms that the loss depends on. If they are to be `live`, one that cannot be is an error.
pub(super) fn batch_norms<'a>(
    graph: &'a Graph,
    validated: &Validated<'a>,
    live: bool,
) -> Result<Vec<BatchNorm<'a>>> {
    let (nodes, stored) = (validated.needed().0, FxHashMap::from_iter(graph.stored()));
    let (mut reads, mut sources) = (FxHashMap::<&str, usize>::default(), FxHashMap::default());
    for node in &nodes {
        node.inputs.iter().flatten().for_each(|name| *reads.entry(name.as_str()).or_default() += 1);
        if matches!(node.op.as_str(), "cast" | "identity" | "reshape") {
            sources.insert(node.outputs[0].as_str(), node.inputs[0].as_deref());
        }
    }
    let statistic = |node: &'a Node, position: usize| {
        let chain = std::iter::successors(node.inputs[position].as_deref(), |name| *sources.get(name)?);
        stored.get_key_value(chain.last()?).map(|(&name, &array)| (name, array))
    };
    let advice = "switch batch statistics off, or give each batch norm statistics of its own";
    let mut found = Vec::new();
    for &node in &nodes {
        let is_nested = node.subgraphs.iter().any(|entry| has_batch_norm(&entry.1.nodes));
        let is_called = graph.functions.iter().any(|one| one.name == node.op && has_batch_norm(&one.nodes));
        ensure!(
            !live || !is_nested && !is_called,
            Unsupported,
            "{}: a batch norm within it cannot update its statistics; switch batch statistics off",
            node.label()
        );
        if node.op == "batchnorm"
            && let Some(pair) = statistic(node, 1).zip(statistic(node, 2))
        {
            let statistics = <[_; 2]>::from(pair);
            if let Some((name, _)) = statistics.iter().find(|(name, _)| live && reads[name] > 1) {
                return Err(error!(
                    Unsupported,
                    "{}: `{name}` is read elsewhere too; {advice}",
                    node.label()
                ));
            }
            found.push(BatchNorm { node, statistics });
        }
    }
    Ok(found)
}

/// What `nodes` give to any batch norm as its mean or its variance, within subgraphs and `graph`'s functions too.
pub(super) fn all_statistics<'a>(graph: &'a Graph, nodes: &'a [Node]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for node in nodes {
        let function = graph.functions.iter().find(|function| function.name == node.op);
        let positions: Vec<usize> = match (node.op.as_str(), function) {
            ("batchnorm", _) => vec![1, 2],
            ("fused_batch_norm", _) => vec![3, 4],
            (_, Some(function)) => {
                let inner = all_statistics(graph, &function.nodes);
                (0..function.inputs.len())
                    .filter(|&at| inner.contains(&function.inputs[at].0.as_str()))
                    .collect()
            }
            _ => Vec::new(),
        };
        names.extend(positions.into_iter().filter_map(|at| node.inputs.get(at)?.as_deref()));
        for (_, subgraph) in &node.subgraphs {
            names.extend(all_statistics(graph, &subgraph.nodes));
        }
    }
    names
}

fn has_batch_norm(nodes: &[Node]) -> bool {
    let holds_one = |node: &Node| node.subgraphs.iter().any(|entry| has_batch_norm(&entry.1.nodes));
    nodes.iter().any(|node| node.op == "batchnorm" || holds_one(node))
}

impl BatchNorm<'_> {
    pub(super) fn output(&self) -> &str {
        &self.node.outputs[0]
    }

    /// Adds nodes that give its output from the batch's statistics, and variables that follow those as PyTorch's do.
    /// The caller has removed the node and its statistics.
    pub(super) fn add_live(
        &self,
        builder: &mut Builder,
        validated: &Validated<'_>,
        is_parallel: bool,
    ) -> Result<()> {
        let (node, op) = (self.node, validated.linker.ir.registry.get("batchnorm")?);
        let (args, len) = (op.bind(&node.args), self.statistics[0].1.len() as f64);
        let momentum: f64 = args.get("momentum")?;
        let is_share = (0.0..=1.0).contains(&momentum);
        ensure!(is_share, Value, "{}: `momentum` must be from 0 to 1, not {momentum}", node.label());
        let unknown = || error!(Unsupported, "{}: training needs the rank of its input", node.label());
        let name = node.inputs[0].as_deref().ok_or_else(unknown)?;
        let input = validated.value_type(name).ok_or_else(unknown)?;
        let (x, axes) =
            (Term::new(name, input.dtype), AxisSet::new(&args.get::<Vec<i64>>("axes")?, input.rank())?);
        let over_ranks = |builder: &mut Builder, term: Term| {
            if is_parallel { builder.call("all_reduce", &[&term], Args::new()) } else { term }
        };
        let size = Term { dtype: DType::Int64, ..builder.call("size", &[&x], Args::new()) };
        let size = builder.cast(&size, DType::Float64);
        let size = over_ranks(builder, size);
        let count = builder.formula([&size], |[size]| size / len)?;

        let mut live = node.clone();
        let [mean, variance] = if let [x, _, _, gamma @ Some(_), beta @ Some(_)] = &node.inputs[..]
            && axes.iter().eq([1])
            && !is_parallel
        {
            let statistics = [(); 2].map(|()| builder.fresh(DType::Float64));
            (live.op, live.inputs) =
                ("batchnorm_training".into(), vec![x.clone(), gamma.clone(), beta.clone()]);
            live.args = Args::new().with("eps", args.get::<f64>("epsilon")?);
            live.outputs.extend(statistics.iter().map(|term| term.name.clone()));
            statistics
        } else {
            let others = Vec::from_iter(axes.complement(input.rank()).iter());
            ensure!(!others.is_empty(), Shape, "{}: its input has no axis for the batch", node.label());
            let average = |builder: &mut Builder, terms: &Term| {
                let along = Args::new().with("axes", &others[..]).with("keep_dims", true);
                let sums = builder.call("reduce_sum", &[terms], along);
                let sums = over_ranks(builder, sums);
                builder.formula([&sums, &count], |[sum, count]| sum / count.cast(sum.dtype()))
            };
            let x = builder.cast(&x, x.dtype.accumulator());
            let mean = average(builder, &x)?;
            let squares = builder.formula([&x, &mean], |[x, mean]| (x - mean) * (x - mean))?;
            let statistics = [mean, average(builder, &squares)?];
            for (input, statistic) in live.inputs[1..].iter_mut().zip(&statistics) {
                let given = input.as_ref().and_then(|name| validated.value_type(name)).ok_or_else(unknown)?;
                *input = Some(builder.reshape(statistic, &given.shape.extents()?).name);
            }
            statistics
        };
        builder.graph.nodes.push(live);

        let unbiased = builder
            .formula([&variance, &count], |[variance, count]| variance * count / (count - 1.0).max(1.0))?;
        for ((name, array), of_batch) in self.statistics.into_iter().zip([mean, unbiased]) {
            let (running, of_batch) =
                (builder.variable(name, array.clone()), builder.reshape(&of_batch, array.shape()));
            let next = builder.formula([&running, &of_batch], |[running, of_batch]| {
                running.cast(DType::Float64) * momentum + of_batch * (1.0 - momentum)
            })?;
            let next = builder.cast(&next, running.dtype);
            if builder.graph.updates.iter().all(|update| update.0 != name) {
                builder.update(&running, &next);
            }
        }
        Ok(())
    }
}
