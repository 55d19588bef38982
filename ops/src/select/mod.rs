//! The choice of kernel, library, layout and packing.
//!
//! A record says what its op means. It turns its inputs into views in one form, such as channels-last images, and
//! hands them to the device's `Selector`. The files beside this one hold those forms and the kernel records that
//! both devices share; `cpu/` and `cuda/` hold the choices. Kernel records take a struct of parameters, not named args.

pub(crate) mod attention;
pub(crate) mod convolution;
mod cpu;
mod cuda;
pub mod epilogue;
mod halves;
pub(crate) mod joint_tiles;
pub(crate) mod matmul;
pub(crate) mod quantized;
mod weight_gradient;

pub use cuda::maps::{batch_of_maps, many_maps};
pub use cuda::prologue::{Laid, with_prologue};
pub(crate) use halves::{LONGEST_WINDOW, apply_kernel, in_float64, widened};
use ndgraph_kernels::nn::{
    conv::{Conv, cuda::gradient::Factor},
    window::Window,
};

use self::{
    attention::Problem,
    convolution::ConvolutionEpilogue,
    epilogue::Offer,
    matmul::Matmul,
    quantized::{BlockProduct, ByteProduct, Float8Product},
};
use crate::prelude::*;

/// Everything that a composite does differently on different devices.
pub(crate) trait Selector {
    /// The dtype in which the device's float kernels take and give arrays of `dtype`.
    fn working_dtype(&self, dtype: DType) -> DType;

    /// It may leave the destination alone.
    fn matmul(&self, scope: &mut Scope<'_>, matmul: Matmul<'_>) -> Result<NDArray>;

    /// The bytes of workspace for a matmul that gives `results` sums of `depth` terms each.
    fn matmul_workspace(&self, dtype: DType, results: usize, depth: usize) -> usize;

    /// A recurrent layer's weights, as the matmul in each of its steps reads them.
    fn recurrent_weights(&self, scope: &mut Scope<'_>, weights: &NDArray) -> Result<NDArray>;

    /// Convolves NHWC images with HWIO weights.
    fn convolution(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        weights: &NDArray,
        epilogue: ConvolutionEpilogue<'_>,
    ) -> Result<NDArray>;

    /// The gradient of HWIO weights, from dense, non-empty NHWC arrays of float32 or float64.
    fn weight_gradient(
        &self,
        scope: &mut Scope<'_>,
        conv: &Conv,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray>;

    /// A float64 vector that adds up to the sum of the squares of all the `arrays`. There are some, and none is empty.
    fn sums_of_squares(&self, scope: &mut Scope<'_>, arrays: &[&NDArray]) -> Result<NDArray> {
        let sums = scope.allocate(DType::Float64, &[arrays.len()])?;
        for (position, array) in arrays.iter().enumerate() {
            let wide = scope.cast(array, array.dtype().accumulator())?;
            let sum = scope.call("reduce_sqnorm", &[&wide], &Args::new())?;
            scope.copy_into(&sum, &sums.slice(0, position..position + 1)?.reshape(&[])?)?;
        }
        Ok(sums)
    }

    /// Whether batch norm's sums over `x` are quicker as a row formula, which also fuses, than by their own kernel.
    fn sums_channels_as_rows(&self, _x: &NDArray) -> bool {
        false
    }

    /// The gradient of one factor of a convolution, from the other and `dy`, if the device has a method that keeps
    /// halves as they are. Images are NHWC and weights HWIO, and none is empty.
    fn gradient_of_halves(
        &self,
        _: &mut Scope<'_>,
        _: &Conv,
        _: Factor,
        _: [&NDArray; 2],
    ) -> Result<Option<NDArray>> {
        Ok(None)
    }

    /// The device's kernel for 8-bit integers. Without one, they are multiplied as floats.
    fn byte_product(&self) -> Option<fn(&mut Scope<'_>, ByteProduct<'_>) -> Result<NDArray>> {
        None
    }

    /// Convolves NHWC images of 8-bit integers with HWIO weights, if there is a kernel that needs no patches.
    fn byte_convolution(&self, _: &mut Scope<'_>, _: &Conv, _: ByteProduct<'_>) -> Result<Option<NDArray>> {
        Ok(None)
    }

    /// The outputs of `dynamic_quantize_linear`, if a kernel gives them faster than reductions and maps do.
    fn quantize_dynamically(&self, _: &mut Scope<'_>, _: &NDArray) -> Result<Option<[NDArray; 3]>> {
        Ok(None)
    }

    /// The maxima of NHWC images of 8-bit integers, if there is a kernel for them.
    fn byte_max_pool(&self, _: &mut Scope<'_>, _: &Window, _: &NDArray) -> Result<Option<NDArray>> {
        Ok(None)
    }

    /// Rows times weights that are quantised in blocks.
    fn block_product(&self, scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
        product.expanded(scope)
    }

    /// The product of 8-bit floats, if there is a kernel for it.
    fn float8_product(&self, _: &mut Scope<'_>, _: Float8Product<'_>) -> Result<Option<NDArray>> {
        Ok(None)
    }

    /// About how many elements of a convolution's patches may exist at once.
    fn patch_budget(&self) -> usize;

    /// About how many hidden values and logits a tile of a transducer's joint network may have.
    fn joint_tile_budget(&self) -> usize;

    /// Writes attention's result to `result`, which is not empty.
    fn attention(&self, scope: &mut Scope<'_>, problem: Problem<'_>, result: &NDArray) -> Result<()>;

    /// The gradients of q, k and v, each with the result's leading axes, if a kernel can give them. Nothing is empty.
    fn attention_gradient(
        &self,
        scope: &mut Scope<'_>,
        problem: Problem<'_>,
        backward: &Backward<'_>,
    ) -> Result<Option<[NDArray; 3]>>;

    /// Whether attention's kernel beats two matmuls and a softmax on heads of these sizes.
    fn fuses_heads(&self, dtype: DType, depth: usize, width: usize) -> bool;

    /// Takes `[lines, width, inner]` to `[lines, down, width, across, inner]` by repeating its pixels.
    fn repeat_pixels(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        down: usize,
        across: usize,
    ) -> Result<NDArray>;

    /// Whether there is a kernel that resamples two adjacent axes in one pass.
    fn resamples_two_axes(&self) -> bool;

    /// Whether criss-cross attention's spreading kernel takes its features as planes, and not as vectors.
    fn spreads_planes(&self) -> bool;

    /// Whether one kernel gives criss-cross attention for a `q` of this shape, and a `v` with this many channels.
    fn fuses_criss_cross(&self, _dtype: DType, _q: &[usize], _values: usize) -> bool {
        false
    }

    /// Whether the kernel can apply the offered map to its result, and gains by it.
    fn takes_map(&self, offer: &Offer<'_>) -> Result<bool>;
}

pub(crate) fn selector(device: Device) -> &'static dyn Selector {
    match device {
        Device::Cpu => &cpu::Cpu,
        _ => &cuda::Cuda,
    }
}

impl Scope<'_> {
    pub(crate) fn selector(&self) -> &'static dyn Selector {
        selector(self.device())
    }
}

/// A float parameter that is compared by its bits, so that equal parameters always give equal results.
#[derive(Clone, Copy, Debug)]
struct Exact(f64);

impl PartialEq for Exact {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}
