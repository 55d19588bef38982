//! Running graphs on the user's inputs.

use std::hash::BuildHasher;

use ndgraph_ops::Registry;
use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, Result, ensure};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Batch, OutputError, weights::cast};
use crate::{
    definition::{Graph, Node},
    exec::CompiledGraph,
    validate::Validated,
};

type NamedOutputs = Vec<(String, NDArray)>;

fn numbers(array: &NDArray) -> Result<Vec<f64>> {
    cast(array, DType::Float64)?.to_vec()
}

/// Compiles `graph` so that it draws the same random numbers as its quantised forms, or they would count as error.
fn with_fixed_draws(graph: &Graph, device: Device) -> Result<CompiledGraph> {
    let mut graph = graph.clone();
    for node in &mut graph.nodes {
        let is_present = |position: usize| node.inputs.get(position).is_some_and(Option::is_some);
        let draws = Registry::global()
            .get(&node.op)
            .is_ok_and(|op| op.repeats_draws_of().is_none() && op.lacks_seed(&node.args, &is_present));
        if draws {
            node.args = node.args.clone().with("seed", FxBuildHasher.hash_one(&node.outputs) as u32 as usize);
        }
    }
    graph.compile(device)
}

fn run(compiled: &CompiledGraph, batches: &[Batch<'_>], index: usize) -> Result<NamedOutputs> {
    let in_batch = |error: ndgraph_shape::Error| error.context(format!("batch {index}"));
    compiled.run(batches[index]).map_err(|error| if batches.len() > 1 { in_batch(error) } else { error })
}

/// The least and the most of 0 and each of the values `names`, over all batches.
pub(super) fn ranges(
    graph: &Graph,
    validated: &Validated<'_>,
    names: &[String],
    device: Device,
    batches: &[Batch<'_>],
) -> Result<FxHashMap<String, [f32; 2]>> {
    let mut probed = graph.clone();
    probed.outputs.clear();
    for (name, op) in names.iter().flat_map(|name| [(name, "reduce_min"), (name, "reduce_max")]) {
        let mut extreme = format!("{name}%{op}");
        while validated.linker.contains(&extreme) {
            extreme.push('\'');
        }
        probed = probed.node(Node::new(op, &[name], &[&extreme])).output(extreme);
    }
    let mut ranges = vec![[0f32; 2]; names.len()];
    let compiled = if names.is_empty() { return Ok(FxHashMap::default()) } else { probed.compile(device)? };
    for index in 0..batches.len() {
        for (at, (_, extreme)) in run(&compiled, batches, index)?.iter().enumerate() {
            let (extreme, [least, most]) = (numbers(extreme)?[0] as f32, ranges[at / 2]);
            let name = &names[at / 2];
            ensure!(
                extreme.is_finite(),
                Value,
                "`{name}` holds {extreme} in batch {index}, so it cannot be calibrated"
            );
            ranges[at / 2] = [least.min(extreme), most.max(extreme)];
        }
    }
    Ok(names.iter().cloned().zip(ranges).collect())
}

/// Sums over the elements of one output, as it is in floats and as it is quantised.
#[derive(Clone, Default)]
struct Comparison {
    squares: [f64; 2],
    products: f64,
    squared_errors: f64,
    largest: f64,
}

impl Comparison {
    fn add(&mut self, exact: &NDArray, rounded: &NDArray) -> Result<()> {
        if exact.shape() != rounded.shape() {
            (self.squared_errors, self.largest) = (f64::INFINITY, f64::INFINITY);
            return Ok(());
        }
        for (exact, rounded) in numbers(exact)?.into_iter().zip(numbers(rounded)?) {
            let error = if exact.is_finite() && rounded.is_finite() {
                self.squares = [self.squares[0] + exact * exact, self.squares[1] + rounded * rounded];
                self.products += exact * rounded;
                (exact - rounded).abs()
            } else if exact == rounded || (exact.is_nan() && rounded.is_nan()) {
                0.0
            } else {
                f64::INFINITY
            };
            self.squared_errors += error * error;
            self.largest = self.largest.max(error);
        }
        Ok(())
    }

    fn relative(&self) -> f64 {
        if self.largest == 0.0 { 0.0 } else { (self.squared_errors / self.squares[0]).sqrt() }
    }

    fn cosine(&self) -> f64 {
        let norms = self.squares[0].sqrt() * self.squares[1].sqrt();
        if self.largest == 0.0 { 1.0 } else { self.products / norms.max(f64::MIN_POSITIVE) }
    }
}

/// The error of each output of `quantized` over all batches, and what `graph` gives for the first.
pub(super) fn errors(
    graph: &Graph,
    quantized: &Graph,
    device: Device,
    batches: &[Batch<'_>],
) -> Result<(Vec<OutputError>, NamedOutputs)> {
    let compiled = [with_fixed_draws(graph, device)?, with_fixed_draws(quantized, device)?];
    let mut first = NamedOutputs::new();
    let mut comparisons = vec![Comparison::default(); graph.outputs.len()];
    for index in 0..batches.len() {
        let (exact, rounded) = (run(&compiled[0], batches, index)?, run(&compiled[1], batches, index)?);
        for ((comparison, exact), rounded) in comparisons.iter_mut().zip(&exact).zip(&rounded) {
            comparison.add(&exact.1, &rounded.1)?;
        }
        if index == 0 {
            first = exact;
        }
    }
    let error = |(own, (name, _)): (&Comparison, &(String, NDArray))| OutputError {
        name: name.clone(),
        relative: own.relative(),
        largest: own.largest,
        cosine: own.cosine(),
    };
    Ok((comparisons.iter().zip(&first).map(error).collect(), first))
}

/// The largest relative error among the outputs of `graph`.
pub(super) fn largest_error(
    graph: &Graph,
    device: Device,
    batch: Batch<'_>,
    exact: &NamedOutputs,
) -> Result<f64> {
    with_fixed_draws(graph, device)?.run(batch)?.iter().zip(exact).try_fold(
        0f64,
        |largest, (rounded, exact)| {
            let mut comparison = Comparison::default();
            comparison.add(&exact.1, &rounded.1).map(|()| largest.max(comparison.relative()))
        },
    )
}
