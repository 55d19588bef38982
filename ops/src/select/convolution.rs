//! A convolution of channels-last images over two axes, and its kernel record.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::{
    expr::Formula,
    nn::conv::{self, Conv, cpu::Method},
};
use ndgraph_runtime::cuda::Gpu;

use super::{
    LONGEST_WINDOW, apply_kernel,
    epilogue::{BIAS, RESIDUAL, with_map},
    in_float64,
};
use crate::{prelude::*, run::workspace_bytes};

/// A matmul over fewer pixels spends its time on reading the weights.
const FEWEST_CHUNK_PIXELS: usize = 512;

/// `destination = relu?(convolution + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConvolutionEpilogue<'a> {
    pub bias: Option<&'a NDArray>,
    pub residual: Option<&'a NDArray>,
    pub relu: bool,
    pub destination: Option<&'a NDArray>,
}

#[derive(Debug, PartialEq)]
pub(super) struct ConvolutionParameters {
    pub conv: Conv,
    pub relu: bool,
    pub map: Option<Formula>,
}

/// Convolves NHWC images with HWIO weights.
pub(crate) fn convolve_images(
    scope: &mut Scope<'_>,
    conv: &Conv,
    x: &NDArray,
    weights: &NDArray,
    epilogue: ConvolutionEpilogue<'_>,
) -> Result<NDArray> {
    // Matrix products see to their own long sums, but small groups have other kernels.
    if conv.makes_good_products() || conv.filter_len() <= LONGEST_WINDOW {
        return scope.selector().convolution(scope, conv, x, weights, epilogue);
    }
    let ConvolutionEpilogue { bias, residual, relu, destination } = epilogue;
    in_float64(
        scope,
        [Some(x), Some(weights), bias, residual],
        destination,
        |scope, [x, weights, bias, residual]| {
            let (x, weights) = x.zip(weights).ok_or_else(|| error!(Value, "a factor is missing"))?;
            let epilogue = ConvolutionEpilogue { bias, residual, relu, destination: None };
            scope.selector().convolution(scope, conv, x, weights, epilogue)
        },
    )
}

/// Runs the kernel. The weights are packed for the CPU, and for CUDA as its `ConvOperands` say.
pub(super) fn apply(
    scope: &mut Scope<'_>,
    conv: &Conv,
    [x, weights]: [&NDArray; 2],
    ConvolutionEpilogue { bias, residual, relu, destination }: ConvolutionEpilogue<'_>,
) -> Result<NDArray> {
    let args = Args::of(ConvolutionParameters { conv: *conv, relu, map: None });
    apply_kernel(scope, &KERNEL, &[Some(x), Some(weights), bias, residual], &args, destination)
}

/// Nearly equal ranges of `count` items, each of which has `pixels` patches of `patch_len` elements. They bound how
/// much of a gradient's patches exists at once.
pub(crate) fn chunks(
    scope: &Scope<'_>,
    count: usize,
    pixels: usize,
    patch_len: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let most = ((scope.selector().patch_budget() / patch_len).max(FEWEST_CHUNK_PIXELS) / pixels).max(1);
    let len = count.div_ceil(count.div_ceil(most));
    // Whole multiples of 8 keep every chunk aligned.
    let len = if len > 8 { len.next_multiple_of(8) } else { len };
    (0..count).step_by(len).map(move |first| first..count.min(first + len))
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("conv_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("w", 0))
        .input(Input::like("bias", 0).optional())
        .input(Input::like("residual", 0).optional())
        .shape(|call| {
            let Conv { window, filters, .. } = call.args().parameters::<ConvolutionParameters>()?.conv;
            Ok(ArrayType::new(call.input(0).dtype, &window.output_shape(filters)[..]))
        })
        .workspace(workspace)
        .cpu(on_cpu)
        .cuda(on_cuda)
        .into()
});

fn workspace(call: &Call<'_>) -> Result<usize> {
    let Device::Cuda(ordinal) = call.device() else { return Ok(0) };
    let &ConvolutionParameters { ref conv, relu, .. } = call.args().parameters()?;
    let [bias, residual] = [BIAS, RESIDUAL].map(|position| call.optional(position).is_some());
    // A dry run names a GPU that may not exist.
    let (gpu, parts) = (Gpu::get(ordinal).ok(), conv::cuda::EpilogueParts { bias, residual, relu });
    let pieces = conv::cuda::workspace(gpu, conv, call.input(0).dtype, parts)?;
    Ok(workspace_bytes(pieces.map(|bytes| (DType::UInt8, bytes))))
}

fn on_cpu(k: &CpuKernel<'_>) -> Result<()> {
    let &ConvolutionParameters { ref conv, relu, ref map } = k.args().parameters()?;
    with_map(
        map.as_ref(),
        |at| k.optional(at),
        k.outputs(),
        |map| {
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                let (bias, residual) = (k.read_optional(BIAS)?, k.read_optional(RESIDUAL)?);
                let operands = conv::cpu::ConvOperands::<T> { input: k.read(0)?, weights: k.read(1)?, bias, residual, relu, map };
                // SAFETY: the map was made from this kernel's operands.
                unsafe { Method::choose(conv).run(conv, &operands, k.write(0)?) }
            })
        },
    )
}

fn on_cuda(k: &CudaKernel<'_>) -> Result<()> {
    let &ConvolutionParameters { ref conv, relu, ref map } = k.args().parameters()?;
    let (input, weights, output) = (k.input(0), k.input(1), k.outputs()[0]);
    let (bias, residual) = (k.optional(BIAS), k.optional(RESIDUAL));
    with_map(
        map.as_ref(),
        |at| k.optional(at),
        k.outputs(),
        |map| {
            let operands = conv::cuda::ConvOperands { input, weights, output, bias, residual, relu, map };
            // SAFETY: kernels get dense operands, and `conv` was derived from their shapes.
            unsafe {
                conv::cuda::run(k.launcher(), conv, operands, &|bytes| k.take_workspace(DType::UInt8, bytes))
            }
        },
    )
}
