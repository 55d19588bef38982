//! Matmul and convolution with a bias, a residual and a ReLU, which every device's kernels apply as they store a result.

use super::matmul;
use crate::{families::nn::convolution, prelude::*};

/// `xw_plus_b`, `conv1d` and `conv2d` with an epilogue, for a graph's transforms to put in their place. They are not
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

/// The shape of a fused op's result, which a residual may make larger than that of its `product`.
pub(crate) fn with_residual(call: &Call<'_>, product: Shape) -> Result<Shape> {
    call.optional(RESIDUAL).map_or(Ok(product.clone()), |residual| product.broadcast(&residual.shape))
}

/// A fused op as the ops that it stands for, since no kernel takes a residual that is larger than its product.
pub(crate) fn spelled_out(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (name, none) = (call.args.op.name().trim_start_matches("fused_"), Args::new());
    let zero = NDArray::from_scalars(call.input(0).dtype, &[], [Scalar::Float(0.0)])?;
    let mut inputs: Vec<_> = (0..RESIDUAL).filter_map(|position| call.optional_array(position)).collect();
    inputs.extend((name == "xw_plus_b" && inputs.len() < RESIDUAL).then_some(&zero));
    let given = call.args().given().iter().filter(|(name, _)| *name != "relu");
    let args = given.fold(Args::new(), |args, (name, value)| args.with(name.to_owned(), value.clone()));
    let product = scope.call(name, &inputs, &args)?;
    let sum = scope.call("add", &[&product, call.array(RESIDUAL)?], &none)?;
    Ok([if has_relu(call)? { scope.call("relu", &[&sum], &none)? } else { sum }])
}
