//! CUDA's choices: what cuBLASLt, cuDNN and our own kernels each need of their operands.

mod attention;
mod cells;
mod convolution;
pub(super) mod maps;
mod matmul;
pub(super) mod prologue;
pub(super) mod quantized;
mod squares;

use ndgraph_kernels::{
    linalg,
    nn::{
        attention::cuda::beats_matmuls,
        conv::{
            Conv,
            cuda::{LARGEST_CHUNK, gradient::Factor},
        },
        criss_cross::cuda::Persistent,
        window::Window,
    },
};
use ndgraph_runtime::cuda::Gpu;
use ndgraph_shape::LoopNest;

use super::{
    Selector,
    attention::Problem,
    convolution::ConvolutionEpilogue,
    epilogue::{Offer, OpenParameters},
    matmul::Matmul,
    quantized::{BlockProduct, ByteProduct, Float8Product},
};
use crate::prelude::*;

/// A convolution's thread holds up to 32 copies of a map, so a longer one would be slow to compile.
const MOST_MAP_NODES: usize = 48;
/// A deeper nest of loops over a map's inputs is passed in a much larger parameter.
const MOST_MAP_LOOPS: usize = 4;

pub(super) struct Cuda;

impl Selector for Cuda {
    fn working_dtype(&self, dtype: DType) -> DType {
        dtype
    }

    fn matmul(&self, scope: &mut Scope<'_>, matmul: Matmul<'_>) -> Result<NDArray> {
        let is_float = matmul.a.dtype().is_float();
        if is_float { matmul::for_library(scope, matmul)? } else { matmul }.apply(scope, false)
    }

    fn matmul_workspace(&self, dtype: DType, results: usize, depth: usize) -> usize {
        linalg::matmul::cuda::workspace_bytes(dtype, results, depth)
    }

    fn recurrent_weights(&self, scope: &mut Scope<'_>, weights: &NDArray) -> Result<NDArray> {
        let is_readable = weights.strides()[1] == 1 && linalg::matmul::cuda::can_read(weights.shape_info());
        if is_readable { Ok(weights.clone()) } else { scope.dense(weights) }
    }

    fn convolution(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        weights: &NDArray,
        epilogue: ConvolutionEpilogue<'_>,
    ) -> Result<NDArray> {
        let weights = convolution::arranged(scope, conv, weights)?;
        super::convolution::apply(scope, conv, [x, &weights], epilogue)
    }

    fn weight_gradient(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        convolution::weight_gradient(scope, conv, [x, dy])
    }

    fn gradient_of_halves(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        factor: Factor,
        arrays: [&NDArray; 2],
    ) -> Result<Option<NDArray>> {
        convolution::gradient_of_halves(scope, conv, factor, arrays)
    }

    fn byte_product(&self) -> Option<fn(&mut Scope<'_>, ByteProduct<'_>) -> Result<NDArray>> {
        Some(quantized::multiply_bytes)
    }

    fn byte_convolution(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        product: ByteProduct<'_>,
    ) -> Result<Option<NDArray>> {
        quantized::convolve_bytes(scope, conv, product)
    }

    fn byte_max_pool(&self, scope: &mut Scope<'_>, window: &Window, x: &NDArray) -> Result<Option<NDArray>> {
        quantized::max_pool(scope, window, x)
    }

    fn block_product(&self, scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
        quantized::multiply_blocks(scope, product)
    }

    fn float8_product(&self, scope: &mut Scope<'_>, product: Float8Product<'_>) -> Result<Option<NDArray>> {
        quantized::multiply_float8(scope, product)
    }

    fn joint_tile_budget(&self) -> usize {
        160 << 20
    }

    fn sums_of_squares(&self, scope: &mut Scope<'_>, arrays: &[&NDArray]) -> Result<NDArray> {
        squares::sums_of_squares(scope, arrays)
    }

    fn sums_channels_as_rows(&self, x: &NDArray) -> bool {
        // That is the layout of a network in mixed precision. Elsewhere the kernel's sums in float64 are as quick.
        x.dtype() != x.dtype().accumulator() && x.strides()[1] == 1 && x.shape()[1].is_multiple_of(8)
    }

    fn patch_budget(&self) -> usize {
        LARGEST_CHUNK
    }

    fn attention(&self, scope: &mut Scope<'_>, problem: Problem<'_>, result: &NDArray) -> Result<()> {
        attention::attend(scope, problem, result)
    }

    fn attention_gradient(
        &self,
        scope: &mut Scope<'_>,
        problem: Problem<'_>,
        backward: &Backward<'_>,
    ) -> Result<Option<[NDArray; 3]>> {
        attention::gradient(scope, problem, backward)
    }

    fn fuses_heads(&self, dtype: DType, depth: usize, width: usize) -> bool {
        beats_matmuls(dtype, depth, width)
    }

    fn repeat_pixels(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        down: usize,
        across: usize,
    ) -> Result<NDArray> {
        let [lines, width, inner] = std::array::from_fn(|axis| x.shape()[axis]);
        let copy = scope.allocate(x.dtype(), &[lines, down, width, across, inner])?;
        scope.copy_into(&x.reshape(&[lines, 1, width, 1, inner])?, &copy).map(|()| copy)
    }

    fn resamples_two_axes(&self) -> bool {
        false
    }

    fn fuses_criss_cross(&self, dtype: DType, q: &[usize], values: usize) -> bool {
        Persistent::takes(dtype, q, values)
    }

    fn spreads_planes(&self) -> bool {
        false
    }

    /// Only our own kernels can, and they store the map's one output where they would have stored their result.
    fn takes_map(&self, offer: &Offer<'_>) -> Result<bool> {
        let loops = offer
            .further
            .first()
            .map_or(1, |first| LoopNest::new(first.shape(), 0..first.rank(), offer.further).depth());
        if !offer.is_in_place || offer.formula.node_count() > MOST_MAP_NODES || loops > MOST_MAP_LOOPS {
            return Ok(false);
        }
        let Device::Cuda(ordinal) = offer.device else { return Ok(false) };
        // A dry run names a GPU that may not exist.
        let gpu = Gpu::get(ordinal).ok();
        match offer.kernel.parameters {
            OpenParameters::Matmul(parameters) => matmul::takes_map(gpu, parameters, offer),
            OpenParameters::Convolution(parameters) => convolution::takes_map(gpu, parameters, offer),
            OpenParameters::Narrow(_) => Ok(true),
        }
    }
}
