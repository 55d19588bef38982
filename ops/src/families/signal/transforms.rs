//! `dft` and `stft`. A last axis of extent 2 holds real and imaginary parts, and one of extent 1 real numbers.

use ndgraph_shape::ShapeInfo;

use super::fft;
use crate::{
    families::lists::{host_integers, if_determined, with_shape},
    prelude::*,
};

/// The integer called `name`, if it is given.
fn positive(call: &Call<'_>, name: &str) -> Result<Option<Dim>> {
    let Some(value) = if_determined(call.int(name))? else { return Ok(Some(Dim::Unknown)) };
    let check = |value: i64| {
        ensure!(value > 0, Value, "`{name}` must be positive, not {value}");
        Ok(Dim::Known(value as usize))
    };
    value.map(check).transpose()
}

fn check_parts(call: &Call<'_>, is_inverse: bool) -> Result<()> {
    let shape = &call.input(0).shape;
    let (allowed, expected): (&[usize], _) = match (call.arg("onesided")?, is_inverse) {
        (false, _) => (&[1, 2], "1 or 2"),
        (true, false) => (&[1], "1 for a one-sided transform"),
        (true, true) => (&[2], "2 for a one-sided inverse"),
    };
    ensure!(
        shape.len() >= 2 && shape[shape.len() - 1].known().is_none_or(|parts| allowed.contains(&parts)),
        Shape,
        "`x` has shape {shape}, but needs an axis to transform and then one of extent {expected}"
    );
    Ok(())
}

fn bins(call: &Call<'_>, length: Dim) -> Result<Dim> {
    if call.arg("onesided")? { length.try_map(|length| Ok(length / 2 + 1)) } else { Ok(length) }
}

fn signal_axis(call: &Call<'_>) -> Result<usize> {
    let rank = call.input(0).rank();
    let axis = normalize_axis(call.int("axis")?.unwrap_or(-2), rank)?;
    ensure!(
        axis + 1 < rank,
        Value,
        "the last axis holds the parts of each number, so it cannot be transformed"
    );
    Ok(axis)
}

fn gives_reals(call: &Call<'_>) -> Result<bool> {
    Ok(call.arg("inverse")? && call.arg("onesided")?)
}

fn signal_length(call: &Call<'_>, axis: usize) -> Result<Dim> {
    let (given, from_half) = (call.input(0).shape[axis], gives_reals(call)?);
    let own = || {
        given.try_map(|extent| {
            let length = if from_half { 2 * extent.saturating_sub(1) } else { extent };
            ensure!(length > 0, Shape, "an axis of extent {extent} is too short to transform");
            Ok(length)
        })
    };
    positive(call, "length")?.map_or_else(own, Ok)
}

fn dft_type(call: &Call<'_>) -> Result<ArrayType> {
    check_parts(call, call.arg("inverse")?)?;
    let mut shape = call.input(0).shape.clone();
    match if_determined(signal_axis(call))? {
        Some(axis) if gives_reals(call)? => shape[axis] = signal_length(call, axis)?,
        Some(axis) => shape[axis] = bins(call, signal_length(call, axis)?)?,
        None => shape.fill(Dim::Unknown),
    }
    shape[call.input(0).rank() - 1] = Dim::Known(if gives_reals(call)? { 1 } else { 2 });
    Ok(with_shape(call, shape))
}

fn dft(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (axis, output, is_inverse) =
        (signal_axis(call)?, scope.output(call, 0)?, call.arg::<bool>("inverse")?);
    if output.is_empty() {
        return Ok([output]);
    }
    let length = Shape::from([signal_length(call, axis)?]).extents()?[0];
    let [part_axis, last] = [2, 1].map(|from_end| output.rank() - from_end);
    let order: Vec<_> = (0..output.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let (x, destination) = (call.array(0)?.permute(&order)?, output.permute(&order)?);
    // The parts in the order that this direction needs, cut down to those that `like` has.
    let part_of = |array: &NDArray, like: &NDArray| {
        let ordered = array.slice(part_axis, Slice::new(None, None, if is_inverse { -1 } else { 1 }))?;
        ordered.slice(part_axis, 0..like.shape()[part_axis])?.slice(last, 0..like.shape()[last])
    };

    let shape = [&x.shape()[..part_axis], &[2, length]].concat();
    let signals = scope.allocate(DType::Float64, &shape)?;
    let x = x.slice(last, 0..if gives_reals(call)? { length / 2 + 1 } else { length })?;
    if x.shape() != shape {
        scope.fill(&signals, Scalar::Int(0))?;
    }
    if gives_reals(call)? {
        // Each bin but the first and the middle one also stands for its conjugate, which adds as much to the real part.
        let counts =
            try_collect((0..x.shape()[last]).map(|bin| if 2 * bin % length == 0 { 1.0 } else { 2.0 }))?;
        let counts = NDArray::from_slice::<f64>(&counts, &[counts.len()])?;
        scope.map_into(&part_of(&signals, &x)?, [&x, &counts], |[x, count]| x * count)?;
    } else {
        scope.copy_into(&x, &part_of(&signals, &x)?)?;
    }
    let rows = signals.reshape(&[signals.len() / (2 * length), 2, length])?;
    let spectra = part_of(&fft::transform(scope, &rows)?.reshape(&shape)?, &destination)?;
    let divisor = if is_inverse { length as f64 } else { 1.0 };
    scope.map_into(&destination, [&spectra], |[x]| x / divisor)?;
    Ok([output])
}

const WINDOW: usize = 2;

/// The length of a frame, and the step from one to the next.
fn framing(call: &Call<'_>) -> Result<[Dim; 2]> {
    let step = positive(call, "frame_step")?;
    let step = step.ok_or_else(|| error!(Value, "`frame_step` is required, as an input or as an arg"))?;
    let window = call.optional(WINDOW).map(|_| call.dims::<1>(WINDOW)).transpose()?;
    let length = match (positive(call, "frame_length")?, window) {
        (Some(length), Some([window])) => {
            length.unify(window, "`frame_length` and the length of `window`")?
        }
        (Some(length), None) | (None, Some([length])) => length,
        (None, None) => batch_and_samples(call)?[1],
    };
    Ok([length, step])
}

/// A signal of rank 2 is real.
fn batch_and_samples(call: &Call<'_>) -> Result<[Dim; 2]> {
    if call.input(0).rank() == 2 {
        return call.dims(0);
    }
    let [batch, samples, _] = call.dims(0)?;
    check_parts(call, false).map(|()| [batch, samples])
}

fn stft_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([batch, samples], [length, step]) = (batch_and_samples(call)?, framing(call)?);
    let frames = match [samples, length, step].map(Dim::known) {
        [Some(samples), Some(length), Some(step)] => {
            ensure!((1..=samples).contains(&length), Shape, "{samples} samples hold no frame of {length}");
            Dim::Known((samples - length) / step + 1)
        }
        _ => Dim::Unknown,
    };
    Ok(with_shape(call, [batch, frames, bins(call, length)?, Dim::Known(2)].into()))
}

fn stft(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, framing) = (call.array(0)?, Shape::from(framing(call)?).extents()?);
    let x = if x.rank() == 2 { &x.reshape(&[x.shape()[0], x.shape()[1], 1])? } else { x };
    let (length, step, count) =
        (framing[0], framing[1].min(x.shape()[1]), call.output(0)?.shape.extents()?[1]);
    let (shape, strides) = ([x.shape()[0], count, length, x.shape()[2]], x.strides());
    let strides = [strides[0], strides[1] * step as isize, strides[1], strides[2]];
    let mut frames = x.view(ShapeInfo::strided(x.dtype(), &shape, &strides)?, 0)?;
    if let Some(window) = call.optional_array(WINDOW) {
        let wide = x.dtype().accumulator();
        frames = scope.map([&frames, &window.reshape(&[length, 1])?], |[x, weight]| x.cast(wide) * weight)?;
    }
    let spectra =
        scope.call("dft", &[&frames], &Args::new().with("onesided", call.arg::<bool>("onesided")?))?;
    Ok([scope.cast(&spectra, x.dtype())?])
}

fn onesided(default: bool) -> Param {
    Param::bool("onesided", "Whether the signal is real, and its spectrum has only length / 2 + 1 bins.")
        .default(default)
}

declare_ops![
    Op::new(
        "dft",
        "The discrete Fourier transform. The last axis holds real and imaginary parts, or real numbers if its \
         extent is 1."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(host_integers("length"))
    .input(host_integers("axis"))
    .arg(Param::int("length", "The length that the signal is cut or padded to."))
    .arg(Param::int("axis", "The axis to transform.").default(-2))
    .arg(Param::bool("inverse", "Whether to go from a spectrum to its signal.").default(false))
    .arg(onesided(false))
    .shape(dft_type)
    .composite(dft)
    .tolerance(10.0)
    .sample(Sample::new().random(&[5, 3, 2]).arg("axis", 0))
    .sample(Sample::new().random(&[3, 4, 2]).arg("length", 67).arg("inverse", true).arg("onesided", true)),
    Op::new(
        "stft",
        "The dft of each windowed frame of x, from [batch, samples] or [batch, samples, 1 or 2] to [batch, frames, bins, 2]. \
         The signal is not padded."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(host_integers("frame_step"))
    .input(Input::like("window", 0).optional())
    .input(host_integers("frame_length"))
    .arg(Param::int("frame_step", "How far apart frames start."))
    .arg(Param::int("frame_length", "The length of a frame; unset, that of the window or else of the signal."))
    .arg(onesided(true))
    .shape(stft_type)
    .composite(stft)
    .sample(Sample::new().random(&[2, 11, 1]).values(&[], [3]).uniform(&[4], 0.0, 1.0)),
];
