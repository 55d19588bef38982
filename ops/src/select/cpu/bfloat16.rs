//! The kernel record of products and convolutions with constant bfloat16 weights, for a CPU that multiplies those.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    nn::conv::Conv,
    quant::{halves, panels::Panels},
};

use super::{FEWEST_PACKED_COLUMNS, packing};
use crate::{
    prelude::*,
    run::workspace_bytes,
    select::{Exact, convolution::ConvolutionEpilogue, matmul::Matmul, widened},
};

#[derive(Debug, PartialEq)]
struct HalfParameters {
    conv: Conv,
    alpha: Exact,
    relu: bool,
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("conv_bfloat16_kernel", "")
        .input(Input::new("x", DTypeSet::of(&[DType::BFloat16])))
        .input(Input::new("packed", DTypeSet::of(&[DType::Int32])))
        .input(Input::new("bias", DTypeSet::of(&[DType::Float32])).optional())
        .input(Input::like("residual", 0).optional())
        .shape(|call| {
            let HalfParameters { conv, .. } = call.args().parameters()?;
            Ok(ArrayType::new(DType::BFloat16, &conv.window.output_shape(conv.filters)[..]))
        })
        .workspace(|call| {
            let HalfParameters { conv, .. } = call.args().parameters()?;
            Ok(workspace_bytes([(DType::UInt8, halves::workspace_bytes(conv))]))
        })
        .cpu(|k| {
            let &HalfParameters { ref conv, alpha: Exact(alpha), relu } = k.args().parameters()?;
            let (x, weights, residual) = (k.read(0)?, k.read(1)?, k.read_optional(3)?);
            let bias = k.read_optional(2)?.unwrap_or_default();
            let product = halves::Product { conv, x, weights, alpha: alpha as f32, bias, residual, relu };
            product.run(k.write(0)?, k.take_workspace(halves::workspace_bytes(conv))?)
        })
        .into()
});

pub(super) fn suits(scope: &Scope<'_>, conv: &Conv, weights: &NDArray) -> bool {
    weights.dtype() == DType::BFloat16 && scope.is_constant(weights) && halves::suits(conv)
}

pub(super) fn convolve(
    scope: &mut Scope<'_>,
    conv: &Conv,
    [x, weights]: [&NDArray; 2],
    alpha: f64,
    ConvolutionEpilogue { bias, residual, relu, .. }: ConvolutionEpilogue<'_>,
) -> Result<NDArray> {
    let packed = packing::panels(scope, weights, Panels::of(conv, 2), 0)?;
    let bias = bias.map(|bias| widened(scope, bias)).transpose()?;
    let args = Args::of(HalfParameters { conv: *conv, alpha: Exact(alpha), relu });
    Ok(scope.apply(&KERNEL, &[Some(x), Some(&packed), bias.as_ref(), residual], &args, &[])?.remove(0))
}

/// `None` unless the product suits the kernel.
pub(super) fn multiply(scope: &mut Scope<'_>, matmul: &Matmul<'_>) -> Result<Option<NDArray>> {
    let Matmul { a, b, shape, .. } = matmul;
    let &[depth @ (1..), columns @ (FEWEST_PACKED_COLUMNS..)] = b.shape() else { return Ok(None) };
    let (rows, bias) = (a.len() / depth, matmul.bias_row);
    let conv = Conv::of_matrices([rows, depth, columns]);
    if !(suits(scope, &conv, b)
        && bias.is_some() == matmul.bias.is_some()
        && rows * columns == shape.iter().product::<usize>())
    {
        return Ok(None);
    }
    let epilogue = ConvolutionEpilogue {
        bias,
        residual: matmul.residual.as_ref(),
        relu: matmul.relu,
        destination: None,
    };
    convolve(scope, &conv, [a, b], matmul.alpha, epilogue)?.reshape(shape).map(Some)
}
