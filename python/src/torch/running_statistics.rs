//! The update of a batch norm's running statistics. As PyTorch ops it takes longer than the batch norm's own kernels.

use ndgraph_ops::prelude::*;

const BATCHES: usize = 2;
const MEAN: usize = 3;
const COUNTS: usize = 5;

pub fn track_statistics() -> Op {
    let doc = "Counts a batch, and moves the running mean and variance towards its own, unless it has too few values for \
               a variance. It writes over its first three inputs.";
    Op::new("track_statistics", doc)
        .input(Input::new("running_mean", DTypeSet::FLOAT))
        .input(Input::new("running_var", DTypeSet::FLOAT))
        .input(Input::new("batches", DTypeSet::NUMERIC).optional())
        .input(Input::new("mean", DTypeSet::FLOAT))
        .input(Input::new("variance", DTypeSet::FLOAT))
        .input(Input::new("counts", DTypeSet::FLOAT).optional())
        .arg(Param::count("count", "How many values each channel has, unless `counts` says.").required())
        .arg(Param::float("momentum", "The batch's share. Without it, all `batches` have the same."))
        .outputs(["running_mean", "running_var", "batches"])
        .shape(|call| {
            let channels = &call.input(MEAN).shape;
            for running in [&call.input(0).shape, &call.input(1).shape] {
                ensure!(
                    running == channels,
                    Shape,
                    "a running statistic must have shape {channels}, not {running}"
                );
            }
            Ok(Vec::from_iter((0..=BATCHES).filter_map(|position| call.optional(position).cloned())))
        })
        .composite(update)
        .without_gradient()
}

fn update(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let (batches, counts) = (call.optional_array(BATCHES), call.optional_array(COUNTS));
    let count = counts.is_none().then_some(call.arg::<usize>("count")? as f64);
    let momentum = call.arg::<Option<f64>>("momentum")?.or(batches.is_none().then_some(0.0));
    if let Some(batches) = batches {
        scope.map_into(batches, [batches], |[batches]| batches.cast(DType::Float64) + 1.0)?;
    }
    for (position, is_variance) in [(0, false), (1, true)] {
        let (running, latest) = (call.array(position)?, call.array(MEAN + position)?);
        // What is absent is not read, so anything can stand in its place.
        let inputs = [running, latest, batches.unwrap_or(latest), counts.unwrap_or(latest)];
        scope.map_into(running, inputs, |inputs| {
            let [running, latest, batches, counts] = inputs.map(|input| input.cast(DType::Float64));
            let count = count.map_or(counts, |count| counts.constant(count));
            let momentum = momentum.map_or_else(|| 1.0 / batches, |momentum| batches.constant(momentum));
            let latest = if is_variance { latest * count / (count - 1.0) } else { latest };
            count.gt(1.0).select(running + (latest - running) * momentum, running)
        })?;
    }
    Ok((0..=BATCHES).filter_map(|position| call.optional_array(position).cloned()).collect())
}
