//! Quantisation, and products and convolutions of 8-bit integers.

use super::{convolution::convolve, prelude::*};
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table = &[
    ("ConvInteger", |node| integer_convolution(node, [0, 2], [1, 3])),
    ("DequantizeLinear", dequantize),
    ("DequantizePacked", dequantize_packed),
    ("DynamicQuantizeLinear", |node| {
        node.set_outputs(&node.op("dynamic_quantize_linear", &[node.input(0)?]).add_with_outputs(3)?)
    }),
    ("MatMulInteger", |node| integer_product(node, [0, 2], [1, 3])),
    ("QLinearConv", quantized_convolution),
    ("QLinearMatMul", |node| {
        requantize(
            node,
            integer_product(node, [0, 2], [3, 5])?,
            [along(node, node.input(1)?, 1)?, node.input(4)?],
        )
    }),
    ("QuantizeLinear", quantize),
];

/// The positions of an operand and of its zero point among a node's inputs.
type Operand = [usize; 2];

/// A dtype attribute in which 0 means that it is not set.
fn stated_dtype(node: &Site<'_>, name: &str) -> Result<Option<DType>> {
    node.optional_attribute(name)?.filter(|&code| code != 0).map(tensor::dtype).transpose()
}

fn linear(node: &Site<'_>, op: &'static str, x: Value, scale: Value) -> Result<Value> {
    node.op(op, &[x, scale])
        .optional_input(node.optional_input(2))
        .optional_arg("axis", node.optional_attribute::<i64>("axis")?)
        .optional_arg("block_size", node.optional_attribute::<i64>("block_size")?.filter(|&size| size != 0))
        .optional_arg("dtype", stated_dtype(node, "output_dtype")?)
        .add()
}

fn quantize(node: &Site<'_>) -> Result<Value> {
    // It applies only to 8-bit floats, which are refused.
    node.irrelevant::<bool>("saturate")?;
    let (x, scale) = (node.input(0)?, node.input(1)?);
    let own = if node.dtype(scale).is_float() { node.dtype(scale) } else { DType::Float64 };
    let precision = stated_dtype(node, "precision")?.unwrap_or(own);
    linear(node, "quantize_linear", node.cast(x, precision)?, node.cast(scale, precision)?)
}

fn dequantize(node: &Site<'_>) -> Result<Value> {
    linear(node, "dequantize_linear", node.input(0)?, node.input(1)?)
}

fn dequantize_packed(node: &Site<'_>) -> Result<Value> {
    let (name, shape) = (node.attribute::<&str>("format")?, node.attribute::<&[i64]>("shape")?);
    let format =
        name.strip_prefix("gguf:").ok_or_else(|| error!(Unsupported, "{name:?} is not a GGUF format"))?;
    ensure!(shape.iter().all(|&extent| extent >= 0), Format, "`shape` {shape:?} has a negative extent");
    let flat = node.op("dequantize_gguf", &[node.input(0)?]).arg("format", format).add()?;
    let shaped = node.op("reshape", &[flat]).arg("shape", shape).arg("zero_copies_extent", false).add()?;
    node.cast(shaped, tensor::dtype(node.attribute_or("output_dtype", 1)?)?)
}

/// A vector as one that broadcasts along the axis that has `later_axes` after it. Any other `parameter` stays.
fn along(node: &Site<'_>, parameter: Value, later_axes: usize) -> Result<Value> {
    if later_axes == 0 || node.rank(parameter)? != 1 {
        return Ok(parameter);
    }
    node.op("expand_dims", &[parameter]).arg("axes", Vec::from_iter(1..=later_axes)).add()
}

/// An operand less its zero point, as floats.
fn centred(
    node: &Site<'_>,
    [operand, zero_point]: Operand,
    later_axes: usize,
    dtype: DType,
) -> Result<Value> {
    let x = node.input(operand)?;
    let own = node.dtype(x);
    ensure!(own.is_integer() && own.size() == 1, DType, "input {operand} must be int8 or uint8, not {own}");
    let Some(zero_point) = node.optional_input(zero_point) else { return node.cast(x, dtype) };
    ensure!(node.dtype(zero_point) == own, DType, "the zero point of input {operand} must be {own} too");
    node.call("subtract", &[node.cast(x, dtype)?, node.cast(along(node, zero_point, later_axes)?, dtype)?])
}

fn integer_product(node: &Site<'_>, left: Operand, right: Operand) -> Result<Value> {
    node.call(
        "exact_matmul",
        &[centred(node, left, 1, DType::Float32)?, centred(node, right, 0, DType::Float32)?],
    )
}

/// In float64, because the fast methods for float32 round.
fn integer_convolution(node: &Site<'_>, x: Operand, weights: Operand) -> Result<Value> {
    let later_axes = node.rank(node.input(weights[0])?)?.saturating_sub(1);
    let (x, weights) =
        (centred(node, x, 0, DType::Float64)?, centred(node, weights, later_axes, DType::Float64)?);
    // Going through int64 makes a sum that is too large wrap.
    node.cast(node.cast(convolve(node, x, weights, None)?, DType::Int64)?, DType::Int32)
}

fn quantized_convolution(node: &Site<'_>) -> Result<Value> {
    let spatial_axes = node.rank(node.input(3)?)?.saturating_sub(2);
    let mut sums = integer_convolution(node, [0, 2], [3, 5])?;
    if let Some(bias) = node.optional_input(8) {
        sums = node.call("add", &[sums, along(node, bias, spatial_axes)?])?;
    }
    requantize(node, sums, [node.input(1)?, along(node, node.input(4)?, spatial_axes)?])
}

/// Takes sums of products of operands with these `scales` to the scale and zero point in inputs 6 and 7.
fn requantize(node: &Site<'_>, sums: Value, scales: [Value; 2]) -> Result<Value> {
    let wide = |value| node.cast(value, DType::Float32);
    let scale = node.call("multiply", &[wide(scales[0])?, wide(scales[1])?])?;
    let scaled = node.call("multiply", &[sums, node.call("divide", &[scale, wide(node.input(6)?)?])?])?;
    node.call("quantize_linear", &[scaled, node.scalar_like(scaled, 1)?, node.input(7)?])
}
