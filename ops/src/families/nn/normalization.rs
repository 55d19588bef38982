//! Layer normalisation, and batch normalisation with given statistics.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::rows;

use super::rows::{along, like_input, over_axes};
use crate::prelude::*;

static LAYER_NORM_ROWS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("layer_norm_rows", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("gain", 0))
        .input(Input::like("bias", 0).optional())
        .arg(Param::float("epsilon", ""))
        .shape(like_input)
        .cpu(|k| {
            dispatch!(k.input(0).dtype(), T in FLOAT => {
                rows::cpu::layer_norm::<T>(k.read(0)?, k.write(0)?, k.read(1)?, k.read_optional(2)?, k.arg("epsilon")?)
            })
        })
        // SAFETY: kernels get dense operands, and `layer_norm` reshapes the gain and bias to a row's length.
        .cuda(|k| unsafe {
            rows::cuda::layer_norm(k.launcher(), [k.input(0), k.outputs()[0], k.input(1)], k.optional(2), k.arg("epsilon")?)
        })
        .into()
});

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

/// For channels-last data, which the row kernel would need transposed. In a graph the maps join the reductions.
fn layer_norm_across_rows(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    axes: AxisSet,
    channels: AxisSet,
) -> Result<NDArray> {
    let (x, epsilon) = (call.array(0)?, call.arg::<f64>("epsilon")?);
    let wide = x.dtype().accumulator();
    // Measuring from one of the values keeps the variance of those with a large mean.
    let origin = axes.iter().try_fold(x.clone(), |part, axis| part.slice(axis, 0..1))?;
    let origin = scope.cast(&origin, wide)?;
    let offsets = scope.map([x, &origin], |[x, origin]| x - origin)?;
    let mean = along(scope, "reduce_mean", axes, &offsets)?;
    let squares =
        scope.map([x, &origin, &mean], |[x, origin, mean]| (x - origin - mean) * (x - origin - mean))?;
    let variance = along(scope, "reduce_mean", axes, &squares)?;
    let (gain, bias) = (spanning(scope, call, channels, 1, 1)?, spanning(scope, call, channels, 2, 0)?);
    let scale = scope.map([&gain, &variance], |[gain, variance]| gain / (variance + epsilon).sqrt())?;
    scope.map([x, &origin, &mean, &scale, &bias], |[value, origin, mean, scale, bias]| {
        ((value - origin - mean) * scale + bias).cast(x.dtype())
    })
}

fn layer_norm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((axes, channels), x) = (layer_norm_axes(call)?, call.array(0)?);
    let args = Args::new().with("epsilon", call.arg::<f64>("epsilon")?);
    let normalise = |scope: &mut Scope<'_>,
                     rows: &NDArray,
                     gain: &NDArray,
                     bias: Option<&NDArray>,
                     out: Option<&NDArray>| {
        Ok(scope.apply(&LAYER_NORM_ROWS, &[Some(rows), Some(gain), bias], &args, &[out])?.remove(0))
    };
    if channels == axes {
        let run = |scope: &mut Scope<'_>, rows: &NDArray, out: Option<&NDArray>| {
            normalise(scope, rows, call.array(1)?, call.optional_array(2), out)
        };
        return Ok([over_axes(scope, call, axes, run)?]);
    }
    let innermost = x.shape_info().axes_by_stride().into_iter().rfind(|&axis| x.shape()[axis] > 1);
    if innermost.is_some_and(|axis| !axes.contains(axis)) && !x.is_empty() {
        return Ok([layer_norm_across_rows(scope, call, axes, channels)?]);
    }
    // The gain varies between rows, so it is applied afterwards, to values that have not been rounded to a half.
    let wide = x.dtype().accumulator();
    let standardized = over_axes(scope, &call.without_destinations(), axes, |scope, rows, _| {
        let ones = NDArray::from_scalars(wide, &[], [Scalar::Int(1)])?.broadcast_to(&rows.shape()[1..])?;
        let rows = if wide == x.dtype() { rows.clone() } else { scope.map([rows], |[x]| x.cast(wide))? };
        normalise(scope, &rows, &ones, None, None)
    })?;
    let (gain, bias, output) = (
        spanning(scope, call, channels, 1, 1)?,
        spanning(scope, call, channels, 2, 0)?,
        scope.output(call, 0)?,
    );
    scope.map_into(&output, [&standardized, &gain, &bias], |[x, gain, bias]| x * gain + bias)?;
    Ok([output])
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
        .shape(|call| check_parameters(call, batchnorm_axes(call)?, &["mean", "variance", "gamma", "beta"]))
        .composite(batchnorm)
        .bp_with(Bp::new().note(
            "The statistics count as inputs of their own, whereas ND4J takes them to be those of x. For that, use \
             batchnorm_training_bp.",
        ))
        .with_halves(Halves::Accepted)
        .sample(Sample::new().random(&[4, 5]).random(&[5]).uniform(&[5], 0.5, 2.0))
        .sample(Sample::new().random(&[2, 3, 16, 16]).random(&[3]).uniform(&[3], 0.5, 2.0).random(&[3]).random(&[3]).arg("axes", 1)),
];
