//! A convolution's weights as each of CUDA's methods reads them, and the methods for their gradient.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::conv::{
    Conv,
    cuda::{
        self,
        gradient::{self, Factor},
        winograd,
    },
};
use ndgraph_runtime::cuda::Gpu;

use crate::{
    prelude::*,
    run::workspace_bytes,
    select::{
        convolution::ConvolutionParameters,
        epilogue::{BIAS, Offer, RESIDUAL},
        weight_gradient::{add_products, by_patches, by_tiles, filter_transform, of_depthwise},
    },
};

/// A batch of products needs about this many results to occupy a GPU.
const RESULTS_TO_FILL_A_GPU: usize = 4 << 20;
const FEWEST_TERMS_IN_A_PART: usize = 256;

/// 3×3 HWIO weights as Winograd's method reads them.
static TRANSFORM: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("transform_filters", "")
        .input(Input::new("w", DTypeSet::FLOAT))
        .shape(|call| {
            let [_, _, channels, filters] = call.dims(0)?;
            Ok(ArrayType::new(DType::Float32, [winograd::POSITIONS.into(), channels, filters]))
        })
        .composite(|scope, call| {
            let weights = call.array(0)?;
            let taps = scope.reshape(weights, &[9, weights.len() / 9])?;
            let positions = scope.call("matmul", &[&filter_transform()?, &taps], &Args::new())?;
            Ok([positions.reshape(&call.output(0)?.shape.extents()?)?])
        })
        .into()
});

/// HWIO weights, as the kernel's `ConvOperands` want them.
pub(super) fn arranged(scope: &mut Scope<'_>, conv: &Conv, weights: &NDArray) -> Result<NDArray> {
    if winograd::suits(conv, weights.dtype()) {
        scope.prepack(&TRANSFORM, weights, &Args::new())
    } else if conv.is_depthwise() {
        Ok(weights.clone())
    } else {
        weights.permute(&[3, 0, 1, 2])
    }
}

pub(super) fn takes_map(
    gpu: Option<&Gpu>,
    parameters: &ConvolutionParameters,
    offer: &Offer<'_>,
) -> Result<bool> {
    let [bias, residual] = [BIAS, RESIDUAL].map(|position| offer.inputs[position].is_some());
    let parts = cuda::EpilogueParts { bias, residual, relu: parameters.relu };
    cuda::takes_map(gpu, &parameters.conv, offer.result.dtype(), parts)
}

/// A dry run names a GPU that may not exist.
fn library_workspace(device: Device, conv: &Conv, dtype: DType, factor: Factor) -> Result<Option<usize>> {
    let Device::Cuda(ordinal) = device else { return Ok(None) };
    Gpu::get(ordinal).map_or(Ok(None), |gpu| gradient::workspace_bytes(gpu, conv, dtype, factor))
}

static LIBRARY_GRADIENT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("conv_gradient_kernel", "")
        .input(Input::new("other", DTypeSet::FLOAT))
        .input(Input::like("dy", 0))
        .shape(|call| {
            let (conv @ Conv { window, .. }, factor) = call.args().parameters::<(Conv, Factor)>()?;
            let shape = match factor {
                Factor::Input => [window.batch, window.y.input, window.x.input, window.channels],
                Factor::Weights => [conv.filters, window.y.kernel, window.x.kernel, conv.group_channels()],
            };
            Ok(ArrayType::new(call.input(0).dtype, &shape[..]))
        })
        .workspace(|call| {
            let (conv, factor) = call.args().parameters::<(Conv, Factor)>()?;
            let bytes = library_workspace(call.device(), conv, call.input(0).dtype, *factor)?;
            Ok(workspace_bytes([(DType::UInt8, bytes.unwrap_or(0))]))
        })
        .cuda(|k| {
            let (conv, factor) = k.args().parameters::<(Conv, Factor)>()?;
            let Some(stream) = k.launcher().stream() else { return Ok(()) };
            let arrays = [k.outputs()[0], k.input(0), k.input(1)];
            // SAFETY: kernels get dense operands, and `conv` was derived from their shapes.
            unsafe {
                gradient::run(stream, (conv, *factor), arrays, &|bytes| k.take_workspace(DType::UInt8, bytes))
            }
        })
        .into()
});

pub(super) fn gradient_of_halves(
    scope: &mut Scope<'_>,
    conv: &Conv,
    factor: Factor,
    [other, dy]: [&NDArray; 2],
) -> Result<Option<NDArray>> {
    let (dtype, window) = (dy.dtype(), conv.window);
    if dtype == dtype.accumulator() {
        return Ok(None);
    }
    if window.is_pointwise() && conv.groups == 1 {
        let rows = scope.reshape(dy, &[window.output_pixels(), conv.filters])?;
        let other_matrix = scope.reshape(other, &[other.len() / other.shape()[3], other.shape()[3]])?;
        let swapped = if factor == Factor::Input { "transpose_y" } else { "transpose_x" };
        let product = scope.call("matmul", &[&rows, &other_matrix], &Args::new().with(swapped, true))?;
        return Ok(Some(match factor {
            Factor::Input => product.reshape(&window.output_shape(window.channels))?,
            Factor::Weights => {
                product.reshape(&[conv.filters, 1, 1, window.channels])?.permute(&[1, 2, 3, 0])?
            }
        }));
    }
    if library_workspace(scope.device(), conv, dtype, factor)?.is_none() {
        return Ok(None);
    }
    let other = if factor == Factor::Input { other.permute(&[3, 0, 1, 2])? } else { other.clone() };
    let inputs = [Some(&other), Some(dy)];
    let gradient = scope.apply(&LIBRARY_GRADIENT, &inputs, &Args::of((*conv, factor)), &[])?.remove(0);
    Ok(Some(if factor == Factor::Input { gradient } else { gradient.permute(&[1, 2, 3, 0])? }))
}

pub(super) fn weight_gradient(scope: &mut Scope<'_>, conv: &Conv, [x, dy]: [&NDArray; 2]) -> Result<NDArray> {
    if conv.is_depthwise() {
        of_depthwise(scope, conv, [x, dy])
    } else if winograd::suits(conv, x.dtype()) {
        by_tiles(scope, conv, [x, dy], add_products_in_parts)
    } else {
        by_patches(scope, conv, [x, dy], cuda::row_len(conv, x.dtype()), add_products_in_parts)
    }
}

/// Like [`add_products`]. Results are few and sums long, so each sum is cut into equal parts, which join the batch.
fn add_products_in_parts(
    scope: &mut Scope<'_>,
    earlier: Option<&NDArray>,
    [a, b]: [&NDArray; 2],
) -> Result<NDArray> {
    let ([batch, terms, m], n) = (std::array::from_fn(|axis| a.shape()[axis]), b.shape()[2]);
    let wanted = (RESULTS_TO_FILL_A_GPU / (batch * m * n)).min(terms / FEWEST_TERMS_IN_A_PART).max(1);
    let parts = 1 << wanted.ilog2().min(terms.trailing_zeros());
    let cut = |array: &NDArray| array.reshape(&[batch * parts, terms / parts, array.shape()[2]]).ok();
    let (2.., Some(a), Some(b)) = (parts, cut(a), cut(b)) else {
        return add_products(scope, earlier, [a, b]);
    };
    let products = scope.call("matmul", &[&a, &b], &Args::new().with("transpose_x", true))?;
    let by_part = products.reshape(&[batch, parts, m, n])?;
    let sums = scope.call("reduce_sum", &[&by_part], &Args::new().with("axes", [1]))?;
    earlier.map_or(Ok(sums.clone()), |earlier| scope.map([earlier, &sums], |[earlier, sum]| earlier + sum))
}
