//! The gradients of a convolution of halves, through cuDNN.

use std::sync::Arc;

use ndgraph_runtime::{
    Operand,
    cuda::{Gpu, Library, Stream},
};
use ndgraph_shape::{DType, Result, error};

use super::{Conv, CudnnPlan, CudnnProblem, EpilogueParts, for_cudnn};
pub use crate::vendor::cudnn::Factor;

/// cuDNN does not say into how many parts it cuts a sum over the pixels, so longer ones are left to our own methods.
const MOST_PIXELS: usize = 4 << 20;

fn plan(gpu: &Gpu, conv: &Conv, dtype: DType, factor: Factor) -> Result<Option<Arc<CudnnPlan>>> {
    let suits = dtype != dtype.accumulator()
        && !conv.is_depthwise()
        && (factor == Factor::Input || conv.window.output_pixels() <= MOST_PIXELS);
    if !suits || Library::CUDNN.load().is_err() {
        return Ok(None);
    }
    let forward = for_cudnn(conv, dtype, EpilogueParts::default());
    CudnnPlan::get(gpu, &CudnnProblem { gradient: Some(factor), ..forward })
}

/// The workspace that [`run`] takes, if cuDNN has an engine that suits. No array may be empty.
pub fn workspace_bytes(gpu: &Gpu, conv: &Conv, dtype: DType, factor: Factor) -> Result<Option<usize>> {
    Ok(plan(gpu, conv, dtype, factor)?.map(|plan| plan.workspace_bytes))
}

/// Writes the `gradient` of `factor`, given the `other` factor and `dy`. Weights are in OHWI order.
///
/// # Safety
/// The operands must be dense, of the shapes that `conv` gives, and prepared for `stream`.
pub unsafe fn run(
    stream: &Stream,
    (conv, factor): (&Conv, Factor),
    [gradient, other, dy]: [Operand<'_>; 3],
    take_workspace: &dyn Fn(usize) -> Result<*mut u8>,
) -> Result<()> {
    let plan = plan(stream.gpu(), conv, dy.dtype(), factor)?
        .ok_or_else(|| error!(Unsupported, "cuDNN has no engine for this gradient"))?;
    let [input, weights] = if factor == Factor::Input { [gradient, other] } else { [other, gradient] };
    let arrays = [Some(input), Some(weights), Some(dy), None, None].map(|array| array.map(Operand::address));
    // SAFETY: the caller's contract, and the plan is for these shapes.
    unsafe { plan.run(stream, arrays, take_workspace(plan.workspace_bytes)?) }
}
