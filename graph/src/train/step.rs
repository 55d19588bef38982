//! From a model to the graph of one step of training.
//!
//! The step decides on the device whether to change anything. If the loss or the gradient is not finite, every variable
//! keeps its value, and the host only has to report it.

use ndgraph_kernels::expr::Expr;
use ndgraph_ops::{
    Args,
    distributed::{can_queue, rank_and_size},
    run::dense_copy,
};
use ndgraph_runtime::{Device, LaunchContext, NDArray};
use ndgraph_shape::{DType, Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Training,
    builder::{Builder, Term},
    modes,
    optimizer::Optimizer,
    parallel, recompute, weights,
};
use crate::{
    definition::{Graph, Node},
    evaluation::{remove_other_dropout, switch_dropout},
    options::{CompileOptions, Pass},
};

/// The variable that counts batches.
pub(super) const STEPS: &str = "ndgraph.steps";
/// In the names of a filter's variable and states, if their axes have been moved.
const CHANNELS_LAST: &str = "/%channels_last";
/// A gradient that overflows at this scale would do so at any.
const SMALLEST_LOSS_SCALE: f64 = 1.0 / 65536.0;
/// PyTorch adds this to the norm that it clips.
const NORM_EPSILON: f64 = 1e-6;

pub(super) struct TrainingStep {
    /// Its outputs are the loss, the gradient's norm, and whether training can go on.
    pub(super) graph: Graph,
    /// What to compile it with.
    pub(super) options: CompileOptions,
    /// The names of the trained weights.
    pub(super) weights: Vec<String>,
    /// For each variable that is part of the model, the name that it has there.
    pub(super) model_names: FxHashMap<String, String>,
}

/// A trained weight's variable, and its shape.
type Weight<'a> = (Term, &'a [usize]);

impl TrainingStep {
    /// `model` is in evaluation mode.
    pub(super) fn new(model: &Graph, device: Device, training: &Training) -> Result<Self> {
        let (optimizer, mut options) =
            (Optimizer::new(&training.optimizer, &training.args)?, training.options.clone());
        if training.is_data_parallel && can_queue(device)? {
            // A captured collective would keep its communicator from being aborted when a rank is lost.
            options = options.without(Pass::Replay);
            options.plans_sums_over_ranks = true;
        }
        let model = Graph { outputs: vec![training.loss.clone()], carries: Vec::new(), ..model.clone() };
        let linker = model.link(&options.registry)?;
        let dtype = linker.dtype(&training.loss).map_err(|error| error.context("the loss"))?;
        let not_float =
            || error!(DType, "the loss must be of floats, but is {}", linker.describe(&training.loss));
        let loss = Term::new(&training.loss, dtype.filter(|dtype| dtype.is_float()).ok_or_else(not_float)?);
        let validated = model.validate_with(&options.registry)?;
        let mut norms = modes::batch_norms(&model, &validated, training.has_batch_statistics)?;
        let statistics =
            FxHashSet::from_iter(norms.iter().flat_map(|norm| norm.statistics.map(|entry| entry.0)));
        let mut untrainable = statistics.clone();
        untrainable.extend(modes::all_statistics(&model, &model.nodes));
        let chosen = weights::choose(&model, &validated, &untrainable, training)?;
        norms.retain(|_| training.has_batch_statistics);

        let mut builder = Builder::new(model.clone(), "forward");
        switch_dropout(&mut builder.graph, training.has_dropout);
        if !training.has_dropout {
            remove_other_dropout(&mut builder.graph);
        }
        let replaced = FxHashSet::from_iter(norms.iter().map(modes::BatchNorm::output));
        builder.graph.nodes.retain(|node| !replaced.contains(node.outputs[0].as_str()));
        let live = statistics.iter().copied().filter(|_| training.has_batch_statistics);
        weights::remove(&mut builder.graph, chosen.iter().map(|entry| entry.0.as_str()).chain(live));
        for norm in &norms {
            norm.add_live(&mut builder, &validated, training.is_data_parallel)?;
        }
        let mut model_names = FxHashMap::from_iter(
            builder.graph.variables.iter().map(|entry| (entry.0.clone(), entry.0.clone())),
        );
        let (mut weights, filters) = (Vec::new(), channels_first_filters(&model));
        for (name, array) in &chosen {
            let (variable, shape) = add_weight(&mut builder, name, array, filters.contains(name.as_str()))?;
            model_names.insert(variable.name.clone(), name.clone());
            weights.push((variable, shape));
        }
        let weights = Vec::from_iter(weights.iter().map(|(variable, shape)| (variable.clone(), &shape[..])));
        let loss = builder.cast(&loss, loss.dtype.accumulator());
        let loss = builder.call("reduce_sum", &[&loss], Args::new());
        builder.graph.outputs = vec![loss.name];

        let forward = builder.graph.with_patterns_fused(&options)?;
        let loss = Term::new(&forward.outputs[0], loss.dtype);
        let is_scaled = options.precision.half() == Some(DType::Float16)
            || chosen.iter().any(|entry| entry.1.dtype() == DType::Float16);
        let mut builder = Builder::new(forward, "step");
        let scale = match is_scaled {
            true => builder.filled("ndgraph.loss_scale", optimizer.loss_scale, DType::Float64, &[])?,
            false => builder.number(1.0, DType::Float64)?,
        };
        let factor = builder.cast(&scale, loss.dtype);
        let objective = builder.call("multiply", &[&loss, &factor], Args::new());
        let wrt = Vec::from_iter(weights.iter().map(|weight| weight.0.name.as_str()));
        builder.graph = builder.graph.gradients_as_written(&objective.name, &wrt, &options.registry)?;
        recompute::blocks(&mut builder, &training.recomputed, &options.registry)?;

        let gradients = builder.graph.outputs[1..].iter().zip(&weights);
        let gradients = gradients.map(|(name, (weight, shape))| (Term::new(name, weight.dtype), *shape));
        let results = Vec::from_iter([(loss, &[][..])].into_iter().chain(gradients));
        let (results, ranks) = match training.is_data_parallel {
            true => {
                (parallel::sum(&mut builder, &results, options.plans_sums_over_ranks), rank_and_size()?.1)
            }
            false => (results.into_iter().map(|result| result.0).collect(), 1),
        };
        let updates =
            Updates { builder: &mut builder, optimizer: &optimizer, scale, is_scaled, ranks: ranks as f64 };
        updates.add(&results[0], &weights, &results[1..])?;
        let graph = Graph { sources: model.sources.clone(), ..builder.graph };
        Ok(Self {
            graph,
            options,
            weights: chosen.iter().map(|entry| entry.0.clone()).collect(),
            model_names,
        })
    }
}

/// The constants that convolutions read with their channels before their taps.
fn channels_first_filters(model: &Graph) -> FxHashSet<&str> {
    let is_channels_first = |node: &&Node| {
        matches!(node.op.as_str(), "conv1d" | "conv2d")
            && node
                .args
                .get("weight_layout")
                .is_some_and(|layout| layout.parse::<&str>().is_ok_and(|axes| axes.starts_with("OI")))
    };
    model.nodes.iter().filter(is_channels_first).filter_map(|node| node.inputs.get(1)?.as_deref()).collect()
}

/// Adds the variable of the weight `name`, and gives its shape. That of a half is a float32 from which each step rounds
/// it. That of a filter has its channels last, as convolutions read it and give its gradient.
fn add_weight(
    builder: &mut Builder,
    name: &str,
    array: &NDArray,
    is_filter: bool,
) -> Result<(Term, Vec<usize>)> {
    let (dtype, wide, rank) = (array.dtype(), array.dtype().accumulator(), array.rank());
    let is_moved = is_filter && array.shape()[1] > 1 && array.shape()[2..].iter().product::<usize>() > 1;
    let moved = || array.permute(&Vec::from_iter([0].into_iter().chain(2..rank).chain([1])));
    let own_name = if dtype == wide { name.into() } else { format!("{name}/{wide}") };
    let (own_name, initial) = match is_moved {
        true => (own_name + CHANNELS_LAST, converted(&moved()?, wide)?),
        false => (own_name, if dtype == wide { array.clone() } else { converted(array, wide)? }),
    };
    let (shape, weight) = (initial.shape().into(), Term::new(name, dtype));
    let variable = builder.variable(own_name, initial);
    if is_moved {
        let rounded = builder.cast(&variable, dtype);
        builder.node(
            "permute",
            &[&rounded],
            Args::new().with("permutation", channels_second(rank)),
            &[&weight],
        );
    } else if dtype != wide {
        builder.node("cast", &[&variable], Args::new().with("dtype", dtype), &[&weight]);
    }
    Ok((variable, shape))
}

fn channels_second(rank: usize) -> Vec<usize> {
    Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1))
}

/// A variable of a step, with its axes in the model's order and under the name that it would then have.
pub(super) fn in_model_order((name, array): (String, NDArray)) -> Result<(String, NDArray)> {
    if !name.contains(CHANNELS_LAST) {
        return Ok((name, array));
    }
    let view = array.permute(&channels_second(array.rank()))?;
    Ok((name.replace(CHANNELS_LAST, ""), dense_copy(&LaunchContext::new(array.device())?, &view)?))
}

/// A copy of `array` on the host, as `dtype`.
pub(super) fn converted(array: &NDArray, dtype: DType) -> Result<NDArray> {
    let copy = dense_copy(&LaunchContext::CPU, array)?;
    if copy.dtype() == dtype {
        return Ok(copy);
    }
    Ok(ndgraph_ops::call("cast", &[&copy], &Args::new().with("dtype", dtype))?.remove(0))
}

fn is_finite(x: Expr<'_>) -> Expr<'_> {
    x.abs().lt(f64::INFINITY)
}

/// Adds what follows the gradients.
struct Updates<'a> {
    builder: &'a mut Builder,
    optimizer: &'a Optimizer,
    /// What the loss was multiplied by.
    scale: Term,
    /// Whether that is a variable, which follows the overflows.
    is_scaled: bool,
    /// Over how many the loss and the gradients are summed.
    ranks: f64,
}

impl Updates<'_> {
    fn add(mut self, loss: &Term, weights: &[Weight<'_>], gradients: &[Term]) -> Result<()> {
        let &Optimizer { accumulate, clip_norm, .. } = self.optimizer;
        let (builder, scale) = (&mut *self.builder, &self.scale);
        let (own_updates, mut totals, mut sums) =
            (std::mem::take(&mut builder.graph.updates), gradients.to_vec(), Vec::new());
        for ((weight, shape), total) in weights.iter().zip(&mut totals).filter(|_| accumulate > 1.0) {
            let sum = builder.filled(&format!("{}/gradient_sum", weight.name), 0.0, weight.dtype, shape)?;
            *total = builder.call("add", &[&sum, total], Args::new());
            sums.push(sum);
        }
        let (loss, batches) =
            (&builder.formula([loss], |[loss]| loss / self.ranks)?, accumulate * self.ranks);
        let norm = builder.call("global_norm", &Vec::from_iter(&totals), Args::new());
        let norm = builder.call("cast", &[&norm], Args::new().with("dtype", DType::Float64));
        let norm = builder.formula([&Term { dtype: DType::Float64, ..norm }, scale], |[norm, scale]| {
            norm / (scale * batches)
        })?;
        let factor = builder.formula([&norm, scale], |[norm, scale]| {
            (clip_norm / (norm + NORM_EPSILON)).min(1.0) / (scale * batches)
        })?;

        let steps = builder.filled(STEPS, 0.0, DType::Int64, &[])?;
        let updates = builder.filled("ndgraph.updates", 0.0, DType::Int64, &[])?;
        let floor = if self.is_scaled { SMALLEST_LOSS_SCALE } else { f64::INFINITY };
        let goes_on = builder.formula([loss, &norm, scale], |[loss, norm, scale]| {
            is_finite(loss) & (is_finite(norm) | scale.gt(floor))
        })?;
        let count = builder.cast(&steps, DType::Float64);
        let is_due = builder
            .formula([&goes_on, &count], |[goes_on, count]| goes_on & ((count + 1.0) % accumulate).eq(0.0))?;
        let applies = builder.formula([&is_due, &norm], |[is_due, norm]| is_due & is_finite(norm))?;

        let mut by_dtype = FxHashMap::default();
        for ((weight, shape), total) in weights.iter().zip(&totals) {
            if let std::collections::hash_map::Entry::Vacant(place) = by_dtype.entry(weight.dtype.name()) {
                let shared = self.optimizer.shared(builder, &updates, &applies, weight.dtype)?;
                place.insert((shared, builder.cast(&factor, weight.dtype)));
            }
            let (shared, factor) = &by_dtype[weight.dtype.name()];
            self.optimizer.update(builder, shared, (weight, shape), [total, factor])?;
        }
        for (sum, total) in sums.iter().zip(&totals) {
            let next =
                builder.formula([&goes_on, &is_due, total, sum], |[goes_on, is_due, total, sum]| {
                    goes_on.select(is_due.select(total.constant(0.0), total), sum)
                })?;
            builder.update(sum, &next);
        }
        for (variable, next) in own_updates {
            // Only the names matter to `select`.
            let [variable, next] = [variable, next].map(|name| Term::new(name, DType::Bool));
            let next = builder.call("select", &[&goes_on, &next, &variable], Args::new());
            builder.update(&variable, &next);
        }
        for (counter, counts) in [(&steps, &goes_on), (&updates, &applies)] {
            let increment = builder.cast(counts, DType::Int64);
            let next = builder.call("add", &[counter, &increment], Args::new());
            builder.update(counter, &next);
        }
        builder.graph.outputs = [loss, &norm, &goes_on].map(|term| term.name.clone()).into();
        if self.is_scaled { self.adjust_scale(&is_due, &applies) } else { Ok(()) }
    }

    /// Halves the scale after an overflow, and doubles it after enough updates without one.
    fn adjust_scale(&mut self, is_due: &Term, applies: &Term) -> Result<()> {
        let (builder, enough) = (&mut *self.builder, self.optimizer.loss_scale_steps);
        let streak = builder.filled("ndgraph.updates_at_loss_scale", 0.0, DType::Float64, &[])?;
        let next = builder.formula([is_due, applies, &streak], |[is_due, applies, streak]| {
            is_due.select((applies & (streak + 1.0).lt(enough)).select(streak + 1.0, 0.0), streak)
        })?;
        builder.update(&streak, &next);
        let next =
            builder.formula([is_due, applies, &next, &self.scale], |[is_due, applies, streak, scale]| {
                is_due.select(applies.select(streak.eq(0.0).select(scale * 2.0, scale), scale * 0.5), scale)
            })?;
        builder.update(&self.scale, &next);
        Ok(())
    }
}
