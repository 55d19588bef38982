//! Products and convolutions of 8-bit integers.

use super::{convolution::spatial_rank, prelude::*, window::sliding};

pub(super) const TABLE: Table = &[
    ("ConvInteger", |node| convolution(node, operand(node, [0, 2])?, operand(node, [1, 3])?)),
    ("MatMulInteger", |node| product(node, operand(node, [0, 2])?, operand(node, [1, 3])?)),
    ("QLinearConv", |node| quantized_convolution(node, node.input(0)?)),
    ("QLinearMatMul", |node| {
        let sums = product(node, operand(node, [0, 2])?, operand(node, [3, 5])?)?;
        requantize(node, sums, joint_scale(node, along(node, node.input(1)?, 1)?, node.input(4)?)?, 6)
    }),
    ("com.microsoft.DynamicQuantizeMatMul", |node| {
        let rounded = node.op("dynamic_quantize_linear", &[node.input(0)?]).add_with_outputs(3)?;
        let factors = [(rounded[0], Some(rounded[2])), operand(node, [1, 3])?];
        to_floats(node, factors, [rounded[1], node.input(2)?], node.optional_input(4))
    }),
    ("com.microsoft.MatMulIntegerToFloat", |node| {
        let factors = [operand(node, [0, 4])?, operand(node, [1, 5])?];
        to_floats(node, factors, [node.input(2)?, node.input(3)?], node.optional_input(6))
    }),
    ("com.microsoft.QGemm", gemm),
];

/// Integers, and their zero point.
type QuantizedOperand = (Value, Option<Value>);

/// The inputs at these positions.
pub(super) fn operand(node: &Site<'_>, [integers, zero_point]: [usize; 2]) -> Result<QuantizedOperand> {
    Ok((node.input(integers)?, node.optional_input(zero_point)))
}

/// A vector as one that broadcasts along the axis that has `later_axes` after it. Any other `parameter` stays.
fn along(node: &Site<'_>, parameter: Value, later_axes: usize) -> Result<Value> {
    let is_one = node.shape(parameter).is_some_and(|shape| shape.element_count() == Dim::Known(1));
    if later_axes == 0 || node.rank(parameter)? != 1 {
        return Ok(parameter);
    }
    if is_one {
        return node.op("squeeze", &[parameter]).arg("axes", [0]).add();
    }
    node.op("expand_dims", &[parameter]).arg("axes", Vec::from_iter(1..=later_axes)).add()
}

fn product(node: &Site<'_>, (x, x_zero): QuantizedOperand, (y, y_zero): QuantizedOperand) -> Result<Value> {
    let x_zero = x_zero.map(|zero| along(node, zero, 1)).transpose()?;
    node.op("matmul_integer", &[x, y]).optional_input(x_zero).optional_input(y_zero).add()
}

fn convolution(
    node: &Site<'_>,
    (x, x_zero): QuantizedOperand,
    (weights, weight_zero): QuantizedOperand,
) -> Result<Value> {
    sliding(node, ["conv_integer"; 3], spatial_rank(node, x, weights)?, &[x, weights])?
        .optional_input(x_zero)
        .optional_input(weight_zero)
        .arg("groups", node.attribute_or("group", 1i64)?)
        .add()
}

/// The scale of a product, in float32.
fn joint_scale(node: &Site<'_>, left: Value, right: Value) -> Result<Value> {
    node.call("multiply", &[node.cast(left, DType::Float32)?, node.cast(right, DType::Float32)?])
}

/// Takes `sums` that have this `scale` to the scale in input `position`, and the zero point that follows it.
pub(super) fn requantize(node: &Site<'_>, sums: Value, scale: Value, position: usize) -> Result<Value> {
    let factor = node.call("divide", &[scale, node.cast(node.input(position)?, DType::Float32)?])?;
    let scaled = node.call("multiply", &[sums, factor])?;
    node.call("quantize_linear", &[scaled, node.scalar_like(scaled, 1)?, node.input(position + 1)?])
}

pub(super) fn quantized_convolution(node: &Site<'_>, x: Value) -> Result<Value> {
    let spatial_axes = node.rank(node.input(3)?)?.saturating_sub(2);
    let mut sums = convolution(node, (x, node.optional_input(2)), operand(node, [3, 5])?)?;
    if let Some(bias) = node.optional_input(8) {
        sums = node.call("add", &[sums, along(node, bias, spatial_axes)?])?;
    }
    requantize(node, sums, joint_scale(node, node.input(1)?, along(node, node.input(4)?, spatial_axes)?)?, 6)
}

/// The product of the numbers that the factors stand for, in the dtype of their scales.
pub(super) fn to_floats(
    node: &Site<'_>,
    [x, y]: [QuantizedOperand; 2],
    scales: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let scale = joint_scale(node, along(node, scales[0], 1)?, scales[1])?;
    let scaled = node.call("multiply", &[product(node, x, y)?, scale])?;
    node.cast(bias.map_or(Ok(scaled), |bias| node.call("add", &[scaled, bias]))?, node.dtype(scales[0]))
}

fn gemm(node: &Site<'_>) -> Result<Value> {
    let factor = |positions, flag| -> Result<QuantizedOperand> {
        let (matrix, zero_point) = operand(node, positions)?;
        let order = if node.attribute_or(flag, false)? { [1, 0] } else { [0, 1] };
        Ok((node.op("permute", &[matrix]).arg("permutation", order).add()?, zero_point))
    };
    let mut sums = product(node, factor([0, 2], "transA")?, factor([3, 5], "transB")?)?;
    if let Some(bias) = node.optional_input(6) {
        sums = node.call("add", &[sums, bias])?;
    }
    let left = node.input(1)?;
    let left = node.call("multiply", &[left, node.scalar_like(left, node.attribute_or("alpha", 1f32)?)?])?;
    let scale = joint_scale(node, left, node.input(4)?)?;
    if node.optional_input(7).is_some() {
        requantize(node, sums, scale, 7)
    } else {
        node.call("multiply", &[sums, scale])
    }
}
