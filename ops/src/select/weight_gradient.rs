//! The ways to a convolution's weight gradient that both devices have. Their arrays are dense float32 or float64.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::nn::{
    conv::{self, Conv, cuda::winograd, line_sums},
    window::Window,
};

use super::{LONGEST_WINDOW, convolution::chunks, in_float64};
use crate::prelude::*;

/// Gives `earlier` plus the transposes of `[batch, terms, m]` times `[batch, terms, n]`.
pub(super) type AddProducts = fn(&mut Scope<'_>, Option<&NDArray>, [&NDArray; 2]) -> Result<NDArray>;

#[derive(Debug, PartialEq)]
struct UnfoldParameters {
    conv: Conv,
    pixels: Range<usize>,
    row_len: usize,
}

/// The patches of some output pixels, as `[pixels, groups, row_len]`.
static UNFOLD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("unfold_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| {
            let UnfoldParameters { conv, pixels, row_len } = call.args().parameters()?;
            Ok(ArrayType::new(call.input(0).dtype, &[pixels.len(), conv.groups, *row_len][..]))
        })
        .cpu(|k| {
            let UnfoldParameters { conv, pixels, .. } = k.args().parameters()?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => conv::cpu::unfold::<T>(conv, k.read(0)?, pixels.start, k.write(0)?))
        })
        .cuda(|k| {
            let UnfoldParameters { conv, pixels, .. } = k.args().parameters()?;
            // SAFETY: kernels get dense operands, and the shape rule gave the output a row for each pixel and group.
            unsafe { conv::cuda::unfold(k.launcher(), conv, k.input(0), pixels.clone(), k.outputs()[0].address()) }
        })
        .into()
});

static LINE_SUMS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("line_sums_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("dy", 0))
        .shape(|call| {
            let Window { batch, y, x, channels } = *call.args().parameters()?;
            Ok(ArrayType::new(call.input(0).dtype, &[batch * y.output, y.kernel, x.kernel, 1, channels][..]))
        })
        .cpu(|k| {
            let window = k.args().parameters()?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => line_sums::cpu::<T>(window, k.read(0)?, k.read(1)?, k.write(0)?))
        })
        .cuda(|k| {
            let window = k.args().parameters()?;
            // SAFETY: kernels get dense operands, and `of_depthwise` is given the window's, widened.
            unsafe { line_sums::cuda(k.launcher(), window, [k.input(0), k.input(1), k.outputs()[0]]) }
        })
        .into()
});

/// With one filter for each channel: a sum over each line of the output, and then over the lines.
pub(super) fn of_depthwise(scope: &mut Scope<'_>, conv: &Conv, [x, dy]: [&NDArray; 2]) -> Result<NDArray> {
    let sum = |scope: &mut Scope<'_>, inputs: [Option<&NDArray>; 2]| {
        let lines = scope.apply(&LINE_SUMS, &inputs, &Args::of(conv.window), &[])?;
        scope.call("reduce_sum", &[&lines[0]], &Args::new().with("axes", [0]))
    };
    let inputs = [Some(x), Some(dy)];
    if conv.window.x.output > LONGEST_WINDOW {
        in_float64(scope, inputs, None, sum)
    } else {
        sum(scope, inputs)
    }
}

/// An [`AddProducts`] that is one matmul.
pub(super) fn add_products(
    scope: &mut Scope<'_>,
    earlier: Option<&NDArray>,
    [a, b]: [&NDArray; 2],
) -> Result<NDArray> {
    let a = a.permute(&[0, 2, 1])?;
    match earlier {
        Some(earlier) => scope.call("xw_plus_b", &[&a, b, earlier], &Args::new()),
        None => scope.call("matmul", &[&a, b], &Args::new()),
    }
}

/// For each group, the transpose of `dy` times the matrix of patches. The device's kernel writes a patch as `row_len`
/// elements.
pub(super) fn by_patches(
    scope: &mut Scope<'_>,
    conv: &Conv,
    [x, dy]: [&NDArray; 2],
    row_len: usize,
    add_products: AddProducts,
) -> Result<NDArray> {
    let (&Conv { window, filters, groups }, len) = (conv, conv.filter_len());
    let pixels = window.output_pixels();
    let dy = dy.reshape(&[pixels, groups, conv.group_filters()])?.permute(&[1, 0, 2])?;
    let mut sums: Option<NDArray> = None;
    for chunk in chunks(scope, pixels, 1, groups * len) {
        let patches = if window.is_pointwise() {
            x.reshape(&[pixels, groups, len])?.slice(0, chunk.clone())?
        } else {
            let args = Args::of(UnfoldParameters { conv: *conv, pixels: chunk.clone(), row_len });
            scope.apply(&UNFOLD, &[Some(x)], &args, &[])?.remove(0)
        };
        sums =
            Some(add_products(scope, sums.as_ref(), [&dy.slice(1, chunk)?, &patches.permute(&[1, 0, 2])?])?);
    }
    let sums = sums.ok_or_else(|| error!(Value, "there are no patches"))?.slice(2, 0..len)?;
    let by_filter =
        scope.reshape(&sums, &[filters, window.y.kernel, window.x.kernel, conv.group_channels()])?;
    by_filter.permute(&[1, 2, 3, 0])
}

/// The matrix that takes a filter's nine taps to Winograd's positions.
pub(super) fn filter_transform() -> Result<NDArray> {
    NDArray::from_slice(&winograd::filter_transform(), &[winograd::POSITIONS, 9])
}

#[derive(Debug, PartialEq)]
struct TileParameters {
    conv: Conv,
    tiles: Range<usize>,
}

/// Some tiles of the input and of `dy`, transformed for Winograd's method.
static TILES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("transform_tiles_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("dy", 0))
        .shape(|call| {
            let TileParameters { conv, tiles } = call.args().parameters()?;
            let planes =
                |width| ArrayType::new(DType::Float32, &[winograd::POSITIONS, tiles.len(), width][..]);
            Ok([conv.window.channels, conv.filters].map(planes))
        })
        .cpu(|k| {
            let TileParameters { conv, tiles } = k.args().parameters()?;
            conv::cpu::transform_for_gradient::<f32>(
                conv,
                tiles.start,
                [k.read(0)?, k.read(1)?],
                [k.write(0)?, k.write(1)?],
            );
            Ok(())
        })
        .cuda(|k| {
            let TileParameters { conv, tiles } = k.args().parameters()?;
            let (inputs, outputs) = ([k.input(0), k.input(1)], [k.outputs()[0], k.outputs()[1]]);
            // SAFETY: kernels get dense operands, and `weight_gradient` has checked that the method suits them.
            unsafe { winograd::transform_for_gradient(k.launcher(), conv, tiles.start, inputs, outputs) }
        })
        .into()
});

/// Winograd's method in reverse, which has 2.25 times fewer multiplications and as much less to store. It takes float32.
pub(super) fn by_tiles(
    scope: &mut Scope<'_>,
    conv: &Conv,
    [x, dy]: [&NDArray; 2],
    add_products: AddProducts,
) -> Result<NDArray> {
    let (mut sums, channels) = (None, conv.window.channels);
    for tiles in chunks(scope, winograd::tiles(conv), 1, winograd::tile_len(conv)) {
        let args = Args::of(TileParameters { conv: *conv, tiles });
        let tiles = scope.apply(&TILES, &[Some(x), Some(dy)], &args, &[])?;
        sums = Some(add_products(scope, sums.as_ref(), [&tiles[1], &tiles[0]])?);
    }
    let sums = sums.ok_or_else(|| error!(Value, "there are no tiles"))?;
    let sums = scope.reshape(&sums, &[winograd::POSITIONS, channels * conv.filters])?;
    let taps =
        scope.call("matmul", &[&filter_transform()?, &sums], &Args::new().with("transpose_x", true))?;
    // The channels come last in memory, as they do in a trainer's weights.
    taps.reshape(&[3, 3, conv.filters, channels])?.permute(&[0, 1, 3, 2])
}
