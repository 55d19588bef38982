//! Statistics over some axes, and ops that scale an array by its own.

use super::reduction::{axes, reduced_type};
use crate::{
    families::{
        elementwise::merging::sum_of,
        lists::if_determined,
        nn::normalization::check_parameters,
        wide::{Wide, keeping},
    },
    prelude::*,
};

/// Smaller values are raised to this, as they are in ND4J and TensorFlow.
const LEAST_EPSILON: f64 = 1.001e-5;

fn over_axes(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .list("axes", "The axes that are taken together; none means all.")
        .shape(|call| if_determined(axes(call)).map(|_| call.input(0).clone()))
}

/// `x` less its mean over `axes`, then that mean, then the variance.
fn moments(scope: &mut Scope<'_>, x: &NDArray, axes: AxisSet) -> Result<[NDArray; 3]> {
    let mean = scope.call("reduce_mean", &[x], &keeping(axes))?;
    let centred = scope.map([x, &mean], |[x, mean]| x - mean)?;
    let squares = scope.map([&centred], |[centred]| centred * centred)?;
    Ok([centred, mean, scope.call("reduce_mean", &[&squares], &keeping(axes))?])
}

fn standardize(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 1]> {
    let ([x], axes) = (inputs.first()?, axes(call)?);
    // The mean of equal values may be rounded, but that of their differences from one of them is exactly 0.
    let pivot = axes.iter().try_fold(x.clone(), |view, axis| view.slice(axis, 0..1))?;
    let shifted = scope.map([x, &pivot], |[x, pivot]| x - pivot)?;
    let [centred, _, variance] = moments(scope, &shifted, axes)?;
    let scale = scope.map([&variance], |[variance]| variance.ne(0.0).select(1.0 / variance.sqrt(), 0.0))?;
    Ok([scope.map([&centred, &scale], |[centred, scale]| centred * scale)?])
}

fn clip_by_norm(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 1]> {
    let ([x], most) = (inputs.first()?, call.arg::<f64>("max_norm")?);
    ensure!(most >= 0.0, Value, "`max_norm` must not be negative, but is {most}");
    let norm = scope.call("reduce_norm2", &[x], &keeping(axes(call)?))?;
    let scale = scope.map([&norm], |[norm]| norm.le(most).select(norm.constant(1.0), most / norm))?;
    Ok([scope.map([x, &scale], |[x, scale]| x * scale)?])
}

fn lrn(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 1]> {
    let [x] = inputs.first()?;
    let axis = normalize_axis(call.arg("axis")?, x.rank())?;
    let (before, channels) = (call.arg::<usize>("depth")?, x.shape()[axis]);
    let after = call.arg::<Option<usize>>("depth_after")?.unwrap_or(before);
    let [before, after] = [before, after].map(|reach| reach.min(channels));
    let mut paddings = vec![0; 2 * x.rank()];
    paddings[2 * axis..][..2].copy_from_slice(&[before, after]);
    let squares = scope.map([x], |[x]| x * x)?;
    let padded = scope.call("pad", &[&squares], &Args::new().with("paddings", paddings))?;
    let shifted = (0..=before + after).map(|shift| padded.slice(axis, shift..shift + channels));
    let total = sum_of(scope, &shifted.collect::<Result<Vec<_>>>()?)?;
    let (bias, alpha, beta): (f64, f64, f64) = (call.arg("bias")?, call.arg("alpha")?, call.arg("beta")?);
    // `exp` and `log` are vectorised on the CPU, and `pow` is not.
    Ok([scope.map([x, &total], |[x, total]| x * ((total * alpha + bias).log() * -beta).exp())?])
}

fn is_training(call: &Call<'_>) -> Result<bool> {
    Ok(call.arg::<Option<bool>>("training")?.unwrap_or(call.optional(3).is_none()))
}

fn channel_axis(call: &Call<'_>) -> Result<usize> {
    Ok(if call.arg::<&str>("layout")? == "NCHW" { 1 } else { 3 })
}

fn fused_batch_norm_types(call: &Call<'_>) -> Result<[ArrayType; 3]> {
    let (channels, is_training) = (call.dims::<4>(0).and(channel_axis(call))?, is_training(call)?);
    let has_statistics = call.optional(3).and(call.optional(4)).is_some();
    ensure!(
        is_training || has_statistics,
        Value,
        "`mean` and `variance` are required unless `training` is set"
    );
    let names = &["scale", "offset", "mean", "variance"][..if is_training { 2 } else { 4 }];
    let y = check_parameters(call, AxisSet::new(&[channels as i64], 4)?, names)?;
    Ok([y, call.input(1).clone(), call.input(1).clone()])
}

fn fused_batch_norm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let (x, scale, offset, axis) = (call.array(0)?, call.array(1)?, call.array(2)?, channel_axis(call)?);
    let epsilon = call.arg::<f64>("epsilon")?.max(LEAST_EPSILON);
    let (results, correction) = if is_training(call)? {
        let (there, back) =
            if axis == 1 { ([0, 1, 2, 3], [0, 1, 2, 3]) } else { ([0, 3, 1, 2], [0, 2, 3, 1]) };
        let (moved, count) = (x.permute(&there)?, (x.len() / scale.len().max(1)) as f64);
        let mut results = scope.call_all(
            "batchnorm_training",
            &[&moved, scale, offset].map(Some),
            &Args::new().with("eps", epsilon),
        )?;
        results[0] = results[0].permute(&back)?;
        (results, count / (count - 1.0).max(1.0))
    } else {
        let (mean, variance, args) =
            (call.array(3)?, call.array(4)?, Args::new().with("axes", axis).with("epsilon", epsilon));
        (
            vec![
                scope.call("batchnorm", &[x, mean, variance, scale, offset], &args)?,
                mean.clone(),
                variance.clone(),
            ],
            1.0,
        )
    };
    let [mean, variance] = scope.map_many([&results[1], &results[2]], |[mean, variance]| {
        [mean, variance * correction].map(|statistic| statistic.cast(scale.dtype()))
    })?;
    Ok([results[0].clone(), mean, variance])
}

declare_ops![
    over_axes("moments", "The mean and the variance.")
        .outputs(["mean", "variance"])
        .arg(Param::bool("keep_dims", "Whether reduced axes stay, with extent 1.").default(false))
        .shape(|call| Ok(vec![reduced_type(call)?; 2]))
        .wide_composite(|scope, call, inputs| {
            let [_, mean, variance] = moments(scope, inputs.first::<1>()?[0], axes(call)?)?;
            Ok([mean, variance])
        })
        .sample(Sample::new().random(&[2, 3, 4]).values(&[2], [0, 2]))
        .sample(Sample::new().random(&[3, 5]).arg("keep_dims", true)),
    over_axes("standardize", "x less its mean, over its standard deviation. Equal values give 0.")
        .wide_composite(standardize)
        .bp()
        .sample(Sample::new().random(&[2, 3, 4]).values(&[2], [0, 2]))
        .sample(Sample::new().random(&[3, 5]).arg("axes", -1)),
    over_axes("clip_by_norm", "x, scaled down wherever its 2-norm over some axes is above max_norm.")
        .aliases(["clipbynorm"])
        .arg(Param::float("max_norm", "The largest norm of the result.").required())
        .wide_composite(clip_by_norm)
        .bp_with(Bp::new().upstream_at(1).aliases(["clipbynorm_bp"]))
        .sample(Sample::new().random(&[6, 3]).arg("axes", 1).arg("max_norm", 4)),
    Op::new("lrn", "Local response normalisation: x / (bias + alpha * the sum of squares of nearby channels) ^ beta.")
        .aliases(["local_response_normalization"])
        .input(Input::new("x", DTypeSet::FLOAT))
        .arg(Param::count("depth", "How many channels the sum reaches on each side.").default(5))
        .arg(Param::float("bias", "Added to the scaled sum.").default(1.0))
        .arg(Param::float("alpha", "The factor on the sum.").default(1.0))
        .arg(Param::float("beta", "The power.").default(0.5))
        .arg(Param::int("axis", "The axis of the channels.").default(-1))
        .arg(Param::count("depth_after", "How far the sum reaches towards later channels; unset, depth."))
        .shape(|call| normalize_axis(call.arg("axis")?, call.input(0).rank()).map(|_| call.input(0).clone()))
        .wide_composite(lrn)
        .bp()
        .sample(Sample::new().random(&[1, 2, 2, 7]))
        .sample(Sample::new().random(&[2, 5, 3]).arg("axis", 1).arg("depth", 1).arg("depth_after", 2).arg("beta", 0.75)),
    Op::new(
        "fused_batch_norm",
        "Batch normalisation of images. In training it uses the batch's statistics, and returns its mean and unbiased \
         variance. Otherwise it uses and returns those given, where ND4J returns zeros.",
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::like_or_accumulator("scale", 0))
    .input(Input::like_or_accumulator("offset", 0))
    .input(Input::like_or_accumulator("mean", 0).optional())
    .input(Input::like_or_accumulator("variance", 0).optional())
    .outputs(["y", "mean", "variance"])
    .arg(Param::choice("layout", &["NHWC", "NCHW"], "The order of the axes of x and of the result.").default("NHWC"))
    .arg(Param::bool("training", "Whether to use the batch's statistics; unset, if none are given."))
    .arg(Param::float("epsilon", "Added to the variance; at least 1.001e-5 is.").default(0.001))
    .shape(fused_batch_norm_types)
    .composite(fused_batch_norm)
    .sample(Sample::new().random(&[2, 2, 4, 3]).random(&[3]).random(&[3]))
    .sample(Sample::new().random(&[2, 3, 2, 4]).random(&[3]).random(&[3]).random(&[3]).uniform(&[3], 0.5, 2.0).arg("layout", "NCHW")),
];
