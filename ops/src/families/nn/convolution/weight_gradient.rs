//! The gradient of a convolution's weights: matrix products over the pixels, in float32 or float64.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::conv::{self, Conv, cuda::winograd, line_sums};

use super::{Convolution, chunks::chunks, forward::kernel_conv, zeros};
use crate::{
    families::{
        linalg::epilogue::widened,
        nn::window_kernel::{kernel_op, kernel_window, window_args},
    },
    prelude::*,
};

/// A batch of products needs about this many results to occupy a GPU.
const RESULTS_TO_FILL_A_GPU: usize = 4 << 20;
const FEWEST_TERMS_IN_A_PART: usize = 256;

/// Declares a kernel op over `count` of a convolution's pixels or tiles, from `first` on.
fn chunk_op(name: &str) -> Op {
    ["filters", "groups", "first", "count"]
        .into_iter()
        .fold(kernel_op(name), |op, name| op.arg(Param::count(name, "")))
}

/// The patches of `count` output pixels from `first` on, as `[count, groups, patch]`. CUDA pads each patch.
static UNFOLD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    chunk_op("unfold_kernel")
        .shape(|call| {
            let (dtype, conv) =
                (call.input(0).dtype, kernel_conv(call.args(), &call.input(0).shape.extents()?)?);
            let len = if call.device() == Device::Cpu {
                conv.filter_len()
            } else {
                conv::cuda::row_len(&conv, dtype)
            };
            Ok(ArrayType::new(dtype, &[call.arg("count")?, conv.groups, len][..]))
        })
        .cpu(|k| {
            let conv = kernel_conv(k.args(), k.input(0).shape())?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                conv::cpu::unfold::<T>(&conv, k.read(0)?, k.arg("first")?, k.write(0)?)
            })
        })
        .cuda(|k| {
            let (conv, first, output) =
                (kernel_conv(k.args(), k.input(0).shape())?, k.arg("first")?, k.outputs()[0]);
            // SAFETY: kernels get dense operands, and the shape rule gave the output a row for each pixel and group.
            unsafe {
                conv::cuda::unfold(
                    k.launcher(),
                    &conv,
                    k.input(0),
                    first..first + output.shape()[0],
                    output.address(),
                )
            }
        })
        .into()
});

static LINE_SUMS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    kernel_op("line_sums_kernel")
        .input(Input::like("dy", 0))
        .shape(|call| {
            let window = kernel_window(call.args(), &call.input(0).shape.extents()?)?;
            let shape = [window.batch * window.y.output, window.y.kernel, window.x.kernel, 1, window.channels];
            Ok(ArrayType::new(call.input(0).dtype, &shape[..]))
        })
        .cpu(|k| {
            let window = kernel_window(k.args(), k.input(0).shape())?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => line_sums::cpu::<T>(&window, k.read(0)?, k.read(1)?, k.write(0)?))
        })
        .cuda(|k| {
            let window = kernel_window(k.args(), k.input(0).shape())?;
            // SAFETY: kernels get dense operands, and `weight_gradient` passes the window's, widened.
            unsafe { line_sums::cuda(k.launcher(), &window, [k.input(0), k.input(1), k.outputs()[0]]) }
        })
        .into()
});

/// Only for CUDA: the tiles of the input and of `dy`, transformed for Winograd's method.
static TILES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    chunk_op("transform_tiles_kernel")
        .input(Input::like("dy", 0))
        .shape(|call| {
            let count = call.arg::<usize>("count")?;
            Ok([0, 1].map(|at| {
                ArrayType::new(
                    DType::Float32,
                    [winograd::POSITIONS.into(), count.into(), call.input(at).shape[3]],
                )
            }))
        })
        .cuda(|k| {
            let (conv, first) = (kernel_conv(k.args(), k.input(0).shape())?, k.arg("first")?);
            let (inputs, outputs) = ([k.input(0), k.input(1)], [k.outputs()[0], k.outputs()[1]]);
            // SAFETY: kernels get dense operands, and `weight_gradient` has checked that the method suits them.
            unsafe { winograd::transform_for_gradient(k.launcher(), &conv, first, inputs, outputs) }
        })
        .into()
});

/// `earlier` plus the transposes of `[batch, terms, m]` times `[batch, terms, n]`.
fn add_products(
    scope: &mut Scope<'_>,
    earlier: Option<&NDArray>,
    a: &NDArray,
    b: &NDArray,
) -> Result<NDArray> {
    let ([batch, terms, m], n) = (std::array::from_fn(|axis| a.shape()[axis]), b.shape()[2]);
    // Results are few and sums long, so on a GPU each sum is cut into equal parts, which join the batch.
    let wanted = (RESULTS_TO_FILL_A_GPU / (batch * m * n)).min(terms / FEWEST_TERMS_IN_A_PART).max(1);
    let parts = 1 << wanted.ilog2().min(terms.trailing_zeros());
    let cut = |array: &NDArray| array.reshape(&[batch * parts, terms / parts, array.shape()[2]]).ok();
    if let (Device::Cuda(_), 2.., Some(a), Some(b)) = (scope.device(), parts, cut(a), cut(b)) {
        let products = scope.call("matmul", &[&a, &b], &Args::new().with("transpose_x", true))?;
        let sums = scope.call(
            "reduce_sum",
            &[&products.reshape(&[batch, parts, m, n])?],
            &Args::new().with("axes", [1]),
        )?;
        return earlier
            .map_or(Ok(sums.clone()), |earlier| scope.map([earlier, &sums], |[earlier, sum]| earlier + sum));
    }
    let a = a.permute(&[0, 2, 1])?;
    match earlier {
        Some(earlier) => scope.call("xw_plus_b", &[&a, b, earlier], &Args::new()),
        None => scope.call("matmul", &[&a, b], &Args::new()),
    }
}

impl Convolution {
    pub(super) fn weight_gradient(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        if let Some(depth) = self.depth {
            return self.weight_gradient_in_planes(scope, depth, x, dy);
        }
        let (dtype, filters) = (x.dtype(), dy.shape()[3]);
        let conv = kernel_conv(UNFOLD.bind(&self.kernel_args(filters)), x.shape())?;
        if x.is_empty() || dy.is_empty() {
            return zeros(scope, dtype, &[self.y.kernel, self.x.kernel, conv.group_channels(), filters]);
        }
        let (x, dy) = (widened(scope, x)?, widened(scope, dy)?);
        let (x, dy) = (scope.dense(&x)?, scope.dense(&dy)?);
        let dw = if conv.is_depthwise() {
            let lines = scope.apply(&LINE_SUMS, &[Some(&x), Some(&dy)], &window_args(self.y, self.x), &[])?;
            scope.call("reduce_sum", &[&lines[0]], &Args::new().with("axes", [0]))?
        } else if scope.device() != Device::Cpu && winograd::suits(&conv, x.dtype()) {
            self.products_of_tiles(scope, &conv, &x, &dy)?
        } else {
            self.products_with_patches(scope, &conv, &x, &dy)?
        };
        scope.cast(&dw, dtype)
    }

    /// Winograd's method in reverse, which has 2.25 times fewer multiplications and as much less to store.
    fn products_of_tiles(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        let mut sums = None;
        for chunk in chunks(scope.device(), winograd::tiles(conv), 1, winograd::tile_len(conv)) {
            let args = self.kernel_args(conv.filters).with("first", chunk.start).with("count", chunk.len());
            let tiles = scope.apply(&TILES, &[Some(x), Some(dy)], &args, &[])?;
            sums = Some(add_products(scope, sums.as_ref(), &tiles[0], &tiles[1])?);
        }
        let (channels, transform) = (
            conv.window.channels,
            NDArray::from_slice(&winograd::filter_transform(), &[winograd::POSITIONS, 9])?,
        );
        let sums = sums.ok_or_else(|| error!(Value, "there are no tiles"))?;
        let sums = scope.reshape(&sums, &[winograd::POSITIONS, channels * conv.filters])?;
        scope.call("matmul", &[&transform, &sums], &Args::new().with("transpose_x", true))?.reshape(&[
            3,
            3,
            channels,
            conv.filters,
        ])
    }

    /// For each group, the transpose of `dy` times the matrix of patches.
    fn products_with_patches(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        let (pixels, groups, len) = (conv.window.output_pixels(), self.groups, conv.filter_len());
        let dy = dy.reshape(&[pixels, groups, conv.group_filters()])?.permute(&[1, 0, 2])?;
        let mut sums: Option<NDArray> = None;
        for chunk in chunks(scope.device(), pixels, 1, groups * len) {
            let patches = if conv.window.is_pointwise() {
                x.reshape(&[pixels, groups, len])?.slice(0, chunk.clone())?
            } else {
                let args =
                    self.kernel_args(conv.filters).with("first", chunk.start).with("count", chunk.len());
                scope.apply(&UNFOLD, &[Some(x)], &args, &[])?.remove(0)
            };
            sums = Some(add_products(
                scope,
                sums.as_ref(),
                &dy.slice(1, chunk)?,
                &patches.permute(&[1, 0, 2])?,
            )?);
        }
        let sums = sums.ok_or_else(|| error!(Value, "there are no patches"))?.slice(2, 0..len)?;
        scope
            .reshape(&sums, &[conv.filters, self.y.kernel, self.x.kernel, conv.group_channels()])?
            .permute(&[1, 2, 3, 0])
    }
}
