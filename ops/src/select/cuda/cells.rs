//! A strided convolution of bytes with few channels, as one with no stride over cells of several pixels (space to depth).
//!
//! The tensor cores' kernel can then copy its patches in whole packs.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    cuda::PACK_BYTES,
    nn::window::{Axis, Window},
    quant::cuda::{MOST_COUNTED, bytes::CHANNEL_MULTIPLE, images},
};

use super::quantized::padded;
use crate::{
    prelude::*,
    select::quantized::{BYTES, ByteProduct},
};

/// The window over the cells.
fn folded(window: &Window) -> Window {
    let [y, x] = [window.y, window.x].map(|axis| {
        let kernel = axis.kernel.div_ceil(axis.stride);
        Axis { input: axis.output + kernel - 1, output: axis.output, kernel, ..Axis::UNIT }
    });
    let channels = (window.y.stride * window.x.stride).saturating_mul(window.channels).min(MOST_COUNTED);
    Window { batch: window.batch, y, x, channels: channels.next_multiple_of(PACK_BYTES) }
}

static FOLD_PIXELS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("fold_pixels_kernel", "")
        .input(Input::new("x", BYTES).strided())
        .input(Input::like("zero_point", 0).optional())
        .shape(|call| {
            let Window { batch, y, x, channels } = folded(call.args().parameters()?);
            Ok(ArrayType::new(call.input(0).dtype, &[batch, y.input, x.input, channels][..]))
        })
        // SAFETY: the result is dense, and `in_cells` has checked its size.
        .cuda(|k| unsafe {
            images::fold_pixels(
                k.launcher(),
                k.args().parameters()?,
                k.input(0),
                k.optional(1),
                k.outputs()[0],
            )
        })
        .into()
});

/// HWIO weights as `[filters, terms]` for the cells of some strides. The taps that are added are zeros.
static FOLD_FILTERS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("fold_filters", "")
        .input(Input::new("w", BYTES))
        .shape(|call| {
            let (shape, &[down, across]) =
                (call.input(0).shape.extents()?, call.args().parameters::<[usize; 2]>()?);
            let cell = (down * across * shape[2]).next_multiple_of(PACK_BYTES);
            Ok(ArrayType::new(
                call.input(0).dtype,
                &[shape[3], shape[0].div_ceil(down) * shape[1].div_ceil(across) * cell][..],
            ))
        })
        .composite(|scope, call| {
            let (w, &[down, across]) = (call.array(0)?, call.args().parameters::<[usize; 2]>()?);
            let [height, width, channels, filters] = std::array::from_fn(|axis| w.shape()[axis]);
            let (rows, columns) = (height.div_ceil(down), width.div_ceil(across));
            let whole = scope.allocate(w.dtype(), &[rows * down, columns * across, channels, filters])?;
            scope.fill(&whole, Scalar::Int(0))?;
            scope.copy_into(w, &whole.slice(0, 0..height)?.slice(1, 0..width)?)?;
            let by_cell = whole
                .reshape(&[rows, down, columns, across * channels, filters])?
                .permute(&[4, 0, 2, 1, 3])?;
            let cells = scope.reshape(&by_cell, &[filters, rows * columns, down * across * channels])?;
            Ok([padded(scope, &cells, PACK_BYTES, None)?.reshape(&call.output(0)?.shape.extents()?)?])
        })
        .into()
});

/// If it pays: the window over the cells, the cells, and the weights as the kernel reads them.
pub(super) fn in_cells(
    scope: &mut Scope<'_>,
    window: &Window,
    product: ByteProduct<'_>,
) -> Result<Option<(Window, [NDArray; 2])>> {
    let (axes, cells) = ([window.y, window.x], folded(window));
    let is_few = window.channels < PACK_BYTES;
    // A zero point of the weights would give the added taps a value.
    let pays = is_few
        && product.y_zero.is_none()
        && axes.iter().any(|axis| axis.stride > 1)
        && axes.iter().all(|axis| axis.dilation == 1 && axis.stride <= axis.kernel)
        && cells.taps() * cells.channels
            <= 2 * window.taps() * window.channels.next_multiple_of(CHANNEL_MULTIPLE)
        && cells.input_len() <= MOST_COUNTED;
    if !pays {
        return Ok(None);
    }
    let x = scope.apply(&FOLD_PIXELS, &[Some(product.x), product.x_zero], &Args::of(*window), &[])?.remove(0);
    let w = scope.prepack(&FOLD_FILTERS, product.y, &Args::of(axes.map(|axis| axis.stride)))?;
    Ok(Some((cells, [x, w])))
}
