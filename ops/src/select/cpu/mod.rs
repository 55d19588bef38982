//! The CPU's choices. Its kernels compute halves in float32, and read constant weights from packed panels.

mod attention;
mod bfloat16;
mod blocks;
mod bytes;
mod packing;
mod repeat;

use ndgraph_kernels::nn::{
    conv::{Conv, cpu::Method},
    window::Window,
};

use super::{
    Selector,
    attention::Problem,
    convolution::{self, ConvolutionEpilogue},
    epilogue::Offer,
    matmul::Matmul,
    quantized::{BlockProduct, ByteProduct},
    weight_gradient,
};
use crate::prelude::*;

/// Narrower weights would be mostly padding once they are packed.
const FEWEST_PACKED_COLUMNS: usize = 8;

pub(super) struct Cpu;

impl Selector for Cpu {
    fn working_dtype(&self, dtype: DType) -> DType {
        dtype.accumulator()
    }

    fn matmul(&self, scope: &mut Scope<'_>, mut matmul: Matmul<'_>) -> Result<NDArray> {
        if let Some(result) = bfloat16::multiply(scope, &matmul)? {
            return Ok(result);
        }
        let b = &matmul.b;
        let is_packed = b.dtype().is_float()
            && matches!(*b.shape(), [_, columns] if columns >= FEWEST_PACKED_COLUMNS)
            && scope.is_constant(b);
        if is_packed {
            matmul.b = packing::matrix(scope, b)?;
        }
        matmul.apply(scope, is_packed)
    }

    fn matmul_workspace(&self, _: DType, _: usize, _: usize) -> usize {
        0
    }

    fn recurrent_weights(&self, scope: &mut Scope<'_>, weights: &NDArray) -> Result<NDArray> {
        packing::matrix(scope, weights)
    }

    fn convolution(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        weights: &NDArray,
        epilogue: ConvolutionEpilogue<'_>,
    ) -> Result<NDArray> {
        if bfloat16::suits(scope, conv, weights) {
            return bfloat16::convolve(scope, conv, [x, weights], 1.0, epilogue);
        }
        let packed = packing::filters(scope, conv, weights)?;
        convolution::apply(scope, conv, [x, &packed], epilogue)
    }

    fn weight_gradient(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        if conv.is_depthwise() {
            return weight_gradient::of_depthwise(scope, conv, [x, dy]);
        }
        if x.dtype() == DType::Float32 && Method::choose(conv) == Method::Winograd {
            return weight_gradient::by_tiles(scope, conv, [x, dy], weight_gradient::add_products);
        }
        weight_gradient::by_patches(scope, conv, [x, dy], conv.filter_len(), weight_gradient::add_products)
    }

    fn byte_product(&self) -> Option<fn(&mut Scope<'_>, ByteProduct<'_>) -> Result<NDArray>> {
        Some(bytes::multiply)
    }

    fn byte_convolution(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        product: ByteProduct<'_>,
    ) -> Result<Option<NDArray>> {
        // A tile would use one column in sixteen.
        (!conv.is_depthwise()).then(|| bytes::convolve(scope, conv, product)).transpose()
    }

    fn quantize_dynamically(&self, scope: &mut Scope<'_>, x: &NDArray) -> Result<Option<[NDArray; 3]>> {
        (x.dtype() == DType::Float32 && !x.is_empty())
            .then(|| bytes::quantize_dynamically(scope, x))
            .transpose()
    }

    fn byte_max_pool(&self, scope: &mut Scope<'_>, window: &Window, x: &NDArray) -> Result<Option<NDArray>> {
        bytes::max_pool(scope, window, x).map(Some)
    }

    fn block_product(&self, scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
        blocks::multiply(scope, product)
    }

    /// Few enough to be read back from the cache.
    fn joint_tile_budget(&self) -> usize {
        4 << 20
    }

    fn patch_budget(&self) -> usize {
        1 << 20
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
        attention::gradient(scope, problem, &backward.upstream(0)?).map(Some)
    }

    fn fuses_heads(&self, _: DType, _: usize, _: usize) -> bool {
        true
    }

    fn repeat_pixels(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        down: usize,
        across: usize,
    ) -> Result<NDArray> {
        repeat::pixels(scope, x, [down, across])
    }

    fn resamples_two_axes(&self) -> bool {
        true
    }

    /// It makes its own vectors, a few channels at a time.
    fn spreads_planes(&self) -> bool {
        true
    }

    fn takes_map(&self, _: &Offer<'_>) -> Result<bool> {
        Ok(true)
    }
}
