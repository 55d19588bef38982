//! Laying a window's patches out, and summing them back into images. Arrays are channels-last.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::{
    fold::{self, Terms},
    window::{Axis, Window},
};
use ndgraph_shape::{ShapeInfo, Strides};

use crate::{
    prelude::*,
    select::{LONGEST_WINDOW, apply_kernel, in_float64},
};

/// Columns have an axis of taps, which the values of windows lack.
fn terms<V, P>(rank: usize, values: V, weights: Option<V>, positions: Option<P>) -> Terms<V, P> {
    match (weights, positions) {
        (Some(weights), _) => Terms::Weighted(values, weights),
        (_, Some(positions)) => Terms::Selected(values, positions),
        _ if rank == 5 => Terms::Columns(values),
        _ => Terms::Shared(values),
    }
}

static FOLD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("fold_kernel", "")
        .input(Input::new("values", DTypeSet::FLOAT))
        .input(Input::like("weights", 0).optional())
        .input(Input::new("positions", DTypeSet::INTEGER).optional())
        .shape(|call| {
            let window: &Window = call.args().parameters()?;
            Ok(ArrayType::new(
                call.input(0).dtype,
                &[window.batch, window.y.input, window.x.input, window.channels][..],
            ))
        })
        .cpu(|k| {
            let window = k.args().parameters()?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                let terms = terms(k.input(0).rank(), k.read(0)?, k.read_optional(1)?, k.read_optional(2)?);
                fold::cpu::fold::<T>(window, terms, k.write(0)?)
            })
        })
        .cuda(|k| {
            let window = k.args().parameters()?;
            let terms = terms(k.input(0).rank(), k.input(0), k.optional(1), k.optional(2));
            // SAFETY: kernels get dense operands, and the callers of `fold` give the shapes that it documents.
            unsafe { fold::cuda::fold(k.launcher(), window, terms, k.outputs()[0]) }
        })
        .into()
});

/// Sums the terms into NHWC images. Values are `[batch, y.output, x.output, channels]`, but columns have their taps
/// before the channels.
pub(super) fn fold(
    scope: &mut Scope<'_>,
    [y, x]: [Axis; 2],
    terms: Terms<&NDArray, &NDArray>,
    destination: Option<&NDArray>,
) -> Result<NDArray> {
    let (values, weights, positions) = match terms {
        Terms::Columns(values) | Terms::Shared(values) => (values, None, None),
        Terms::Weighted(values, weights) => (values, Some(weights), None),
        Terms::Selected(values, positions) => (values, None, Some(positions)),
    };
    let window = Window { batch: values.shape()[0], y, x, channels: values.shape()[values.rank() - 1] };
    let (inputs, args) = ([Some(values), weights, positions], Args::of(window));
    let readers = |axis: Axis| axis.kernel.min(axis.output);
    if readers(y).saturating_mul(readers(x)) > LONGEST_WINDOW {
        return in_float64(scope, inputs, destination, |scope, inputs| {
            apply_kernel(scope, &FOLD, &inputs, &args, None)
        });
    }
    apply_kernel(scope, &FOLD, &inputs, &args, destination)
}

/// Folds `[batch, windows, taps, rest...]` to `[batch, axis.input, rest...]`.
pub(super) fn fold_axis(scope: &mut Scope<'_>, axis: Axis, columns: &NDArray) -> Result<NDArray> {
    let (batch, rest) = (columns.shape()[0], &columns.shape()[3..]);
    let flat = scope.reshape(columns, &[batch, 1, axis.output, axis.kernel, rest.iter().product()])?;
    fold(scope, [Axis::UNIT, axis], Terms::Columns(&flat), None)?
        .reshape(&[&[batch, axis.input], rest].concat())
}

/// A view of `[batch, spatial..., rest...]` as `[batch, windows..., taps..., rest...]`, over a copy if it must be
/// padded with `fill`.
pub(super) fn patches(scope: &mut Scope<'_>, images: &NDArray, axes: &[Axis], fill: f64) -> Result<NDArray> {
    let mut padded = images.clone();
    if axes.iter().any(|axis| axis.pad_begin > 0 || axis.reach() > axis.input) {
        let mut paddings = vec![0; 2 * images.rank()];
        for (pair, axis) in paddings[2..].chunks_mut(2).zip(axes) {
            pair.copy_from_slice(&[axis.pad_begin, axis.reach().saturating_sub(axis.pad_begin + axis.input)]);
        }
        padded = scope.call("pad", &[images], &Args::new().with("paddings", paddings).with("value", fill))?;
    }
    let own = |axis: usize| (padded.shape()[axis], padded.strides()[axis]);
    // A step that is never taken might overflow.
    let stepping =
        |at: usize, count: usize, step: usize| (count, if count > 1 { own(at).1 * step as isize } else { 0 });
    let windows = (1..).zip(axes).map(|(at, axis)| stepping(at, axis.output, axis.stride));
    let taps = (1..).zip(axes).map(|(at, axis)| stepping(at, axis.kernel, axis.dilation));
    let rest = (1 + axes.len()..padded.rank()).map(own);
    let (shape, strides): (Extents, Strides) =
        [own(0)].into_iter().chain(windows).chain(taps).chain(rest).unzip();
    padded.view(ShapeInfo::strided(padded.dtype(), &shape, &strides)?, 0)
}
