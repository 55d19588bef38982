//! Matmul and convolution with a bias, a residual and a ReLU, which every device's kernels apply as they store a result.

use super::matmul;
use crate::{families::nn::convolution, prelude::*};

/// `xw_plus_b`, `conv1d` and `conv2d` with an epilogue, for a graph's passes to put in their place. They are not
/// registered. Each has an optional bias, a fourth input `residual` that is added to the result, and an arg `relu`.
pub fn fused_ops() -> [Op; 3] {
    [matmul::fused(), convolution::fused(1), convolution::fused(2)]
        .map(|op| op.input(Input::like("residual", 0).optional()).arg(Param::bool("relu", "").default(false)))
        // Graphs are differentiated before they are fused, and the plain op's gradient knows no epilogue.
        .map(Op::without_gradient)
}

/// The position of a fused op's residual.
pub(crate) const RESIDUAL: usize = 3;

/// The `relu` arg, which only fused ops declare.
pub(crate) fn has_relu(call: &Call<'_>) -> Result<bool> {
    call.args().given().get("relu").map_or(Ok(false), |relu| relu.parse())
}

/// Checks that the input at `position`, if there is one, broadcasts to `shape`.
pub(crate) fn check_addend(call: &Call<'_>, position: usize, shape: &Shape) -> Result<()> {
    let Some(given) = call.optional(position).map(|addend| &addend.shape) else { return Ok(()) };
    ensure!(
        given.broadcasts_to(shape),
        Shape,
        "`{}` has shape {given}, which does not broadcast to the result's {shape}",
        call.input_name(position)
    );
    Ok(())
}
