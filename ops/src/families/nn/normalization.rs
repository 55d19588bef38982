//! Layer normalisation, and batch normalisation with given statistics.

use ndgraph_kernels::reduce::rows::normalizers;

use super::rows::{along, like_input};
use crate::prelude::*;

/// The axes that are normalised, and those that the gain and bias span.
fn layer_norm_axes(call: &Call<'_>) -> Result<(AxisSet, AxisSet)> {
    let rank = call.input(0).rank();
    let axes = AxisSet::or_all(&call.arg::<Vec<i64>>("axes")?, rank)?;
    let channels = match call.arg::<Option<bool>>("channels_first")? {
        None if call.input(1).rank() == axes.iter().count() => axes,
        Some(false) => AxisSet::new(&[-1], rank)?,
        _ => AxisSet::new(&[1], rank)?,
    };
    Ok((axes, channels))
}

/// Checks that each input after the first has the extents of the first's `axes`.
pub(crate) fn check_parameters(call: &Call<'_>, axes: AxisSet, names: &[&str]) -> Result<ArrayType> {
    let wanted: Shape = axes.iter().map(|axis| call.input(0).shape[axis]).collect();
    for (name, given) in
        names.iter().zip(1..).filter_map(|(name, position)| Some((name, &call.optional(position)?.shape)))
    {
        let fits = given.agrees_with(&wanted);
        let (x, axes) = (&call.input(0).shape, axes.iter().collect::<Vec<_>>());
        ensure!(
            fits,
            Shape,
            "`{name}` has shape {given}, but must span axes {axes:?} of x {x}, which is {wanted}"
        );
    }
    like_input(call)
}

/// The parameter at `position`, or `default`, as a view that broadcasts along the other axes of the first input.
fn spanning(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    axes: AxisSet,
    position: usize,
    default: i128,
) -> Result<NDArray> {
    let x = call.array(0)?;
    let shape: Extents =
        (0..x.rank()).map(|axis| if axes.contains(axis) { x.shape()[axis] } else { 1 }).collect();
    match call.optional_array(position) {
        Some(parameter) => scope.reshape(parameter, &shape),
        None => NDArray::from_scalars(x.dtype(), &[], [Scalar::Int(default)]),
    }
}

fn layer_norm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((axes, channels), x) = (layer_norm_axes(call)?, call.array(0)?);
    let gain = spanning(scope, call, channels, 1, 1)?;
    let bias = call.optional(2).map(|_| spanning(scope, call, channels, 2, 0)).transpose()?;
    let formula = normalizers::layer_norm(x.shape_info(), axes, bias.is_some(), call.arg("epsilon")?)?;
    let inputs: Vec<_> = [x, &gain].into_iter().chain(&bias).collect();
    Ok([scope.rows(formula, &inputs, call.destination(0))?])
}

fn layer_norm_gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    let ((axes, channels), epsilon) = (layer_norm_axes(backward)?, backward.arg::<f64>("epsilon")?);
    let (dtype, dy) = (backward.input(0).dtype, backward.upstream(0)?);
    let (x, gain) =
        (scope.cast(backward.array(0)?, dtype.accumulator())?, spanning(scope, backward, channels, 1, 1)?);
    let mean = along(scope, "reduce_mean", axes, &x)?;
    let squares = scope.map([&x, &mean], |[x, mean]| (x - mean) * (x - mean))?;
    let variance = along(scope, "reduce_mean", axes, &squares)?;
    let scale = scope.map([&variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?;
    // The gradient of the gain is the sum of these.
    let products = |scope: &mut Scope<'_>| {
        scope.map([&dy, &x, &mean, &scale], |[dy, x, mean, scale]| dy * (x - mean) * scale)
    };
    let dx = backward.if_wanted(0, || {
        let terms = scope.map([&dy, &gain], |[dy, gain]| (dy * gain).cast(x.dtype()))?;
        let shift = along(scope, "reduce_mean", axes, &terms)?;
        let terms = scope.map([&dy, &gain, &x, &mean], |[dy, gain, x, mean]| dy * gain * (x - mean))?;
        let covariance = along(scope, "reduce_mean", axes, &terms)?;
        let tilt = scope.map([&covariance, &scale], |[covariance, scale]| covariance * scale * scale)?;
        scope.map(
            [&dy, &gain, &x, &mean, &shift, &tilt, &scale],
            |[dy, gain, x, mean, shift, tilt, scale]| {
                ((dy * gain - shift - (x - mean) * tilt) * scale).cast(dtype)
            },
        )
    })?;
    let per_channel = |scope: &mut Scope<'_>, terms| {
        scope.sum_to(&terms, gain.shape())?.reshape(backward.array(1)?.shape())
    };
    let dgain = backward.if_wanted(1, || products(scope).and_then(|terms| per_channel(scope, terms)))?;
    Ok(vec![dx, dgain, backward.if_wanted(2, || per_channel(scope, dy.clone()))?])
}

fn batchnorm_axes(call: &Call<'_>) -> Result<AxisSet> {
    AxisSet::new(&call.arg::<Vec<i64>>("axes")?, call.input(0).rank())
}

fn batchnorm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (axes, epsilon, x) = (batchnorm_axes(call)?, call.arg::<f64>("epsilon")?, call.array(0)?);
    let mut parameter = |position, default| spanning(scope, call, axes, position, default);
    let [mean, variance, gamma, beta] =
        [parameter(1, 0)?, parameter(2, 1)?, parameter(3, 1)?, parameter(4, 0)?];
    let wide = x.dtype().accumulator();
    let scale =
        scope.map([&gamma, &variance], |[gamma, variance]| gamma.cast(wide) / (variance + epsilon).sqrt())?;
    Ok([scope.map([x, &mean, &scale, &beta], |[x, mean, scale, beta]| {
        ((x - mean) * scale + beta).cast(x.dtype())
    })?])
}

fn epsilon() -> Param {
    Param::float("epsilon", "Added to the variance.").default(1e-5)
}

declare_ops![
    Op::new("layer_norm", "Normalises x to mean 0 and variance 1 over some axes, then multiplies by gain and adds bias.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("gain", 0))
        .input(Input::like("bias", 0).optional())
        .arg(Param::ints("axes", "The axes to normalise over.").default([-1]))
        .arg(Param::bool(
            "channels_first",
            "Whether gain and bias span axis 1 or the last axis, as in ND4J. Unset, they span the normalised axes if they have as many, and else axis 1.",
        ))
        .arg(epsilon())
        .shape(|call| check_parameters(call, layer_norm_axes(call)?.1, &["gain", "bias"]))
        .composite(layer_norm)
        .gradient(layer_norm_gradient)
        .bp()
        .with_halves(Halves::Accepted)
        .sample(Sample::new().random(&[3, 5]).random(&[5]).random(&[5]))
        .sample(Sample::new().random(&[2, 3, 8]).random(&[3, 8]).arg("axes", [1, 2]))
        .sample(Sample::new().random(&[2, 3, 4, 5]).random(&[3]).random(&[3]).arg("axes", [1, 2, 3]))
        .sample(Sample::new().random(&[1030, 40]).random(&[40]).random(&[40]))
        .sample(Sample::new().random(&[2, 4099]).random(&[4099])),
    Op::new("batchnorm", "(x - mean) / sqrt(variance + epsilon) * gamma + beta, with given statistics.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like_or_accumulator("mean", 0))
        .input(Input::like_or_accumulator("variance", 0))
        .input(Input::like_or_accumulator("gamma", 0).optional())
        .input(Input::like_or_accumulator("beta", 0).optional())
        .arg(Param::ints("axes", "The axes that the other inputs span.").default([-1]))
        .arg(epsilon())
        .arg(Param::float("momentum", "The share of mean and variance that a trainer keeps in each step.").default(0.9))
        .shape(|call| check_parameters(call, batchnorm_axes(call)?, &["mean", "variance", "gamma", "beta"]))
        .composite(batchnorm)
        .bp_with(Bp::new().note(
            "The statistics count as inputs of their own, whereas ND4J takes them to be those of x. For that, use \
             batchnorm_training_bp.",
        ))
        .sample(Sample::new().random(&[4, 5]).random(&[5]).uniform(&[5], 0.5, 2.0))
        .sample(Sample::new().random(&[2, 3, 16, 16]).random(&[3]).uniform(&[3], 0.5, 2.0).random(&[3]).random(&[3]).arg("axes", 1)),
];
