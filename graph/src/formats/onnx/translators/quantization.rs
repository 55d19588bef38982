//! Converting between floats and the codes that stand for them.

use super::{
    heads::{extent, with_unit_axes},
    narrow::{encoding, minifloat, numbers},
    prelude::*,
};
use crate::formats::onnx::{
    narrow::{Kind, Narrow},
    tensor,
};

pub(super) const TABLE: Table = &[
    ("DequantizeLinear", dequantize),
    ("DequantizePacked", dequantize_packed),
    ("DynamicQuantizeLinear", |node| {
        node.set_outputs(&node.op("dynamic_quantize_linear", &[node.input(0)?]).add_with_outputs(3)?)
    }),
    ("QuantizeLinear", quantize),
    ("com.microsoft.DequantizeLinear", dequantize),
    ("com.microsoft.QuantizeLinear", quantize),
];

/// An attribute in which 0 means that it is not set.
fn stated(node: &Site<'_>, name: &str) -> Result<Option<i64>> {
    Ok(node.optional_attribute(name)?.filter(|&number| number != 0))
}

fn stated_dtype(node: &Site<'_>, name: &str) -> Result<Option<DType>> {
    stated(node, name)?.map(tensor::dtype).transpose()
}

fn linear(node: &Site<'_>, op: &'static str, x: Value, scale: Value, dtype: Option<DType>) -> Result<Value> {
    node.op(op, &[x, scale])
        .optional_input(node.optional_input(2))
        .optional_arg("axis", node.optional_attribute::<i64>("axis")?)
        .optional_arg("block_size", stated(node, "block_size")?)
        .optional_arg("dtype", dtype)
        .add()
}

/// `parameter`, which has an element for each block of `size` along `axis`, with one for each element of `x` there.
pub(super) fn by_element(node: &Site<'_>, parameter: Value, x: Value, axis: i64, size: i64) -> Result<Value> {
    ensure!(size > 0, Value, "`block_size` must be positive, not {size}");
    if let Some((own, whole)) = node.shape(parameter).zip(node.shape(x)) {
        let at = normalize_axis(axis, whole.len())?;
        let blocks = whole[at].try_map(|extent| Ok(extent.div_ceil(size as usize)))?;
        let fits = own.len() == whole.len() && own[at].may_equal(blocks);
        ensure!(
            fits,
            Shape,
            "{whole} has {blocks} blocks of {size} on axis {axis}, which shape {own} does not match"
        );
    }
    let blocks =
        node.call("divide", &[node.call("range", &[extent(node, x, axis)?])?, node.vector(&[size])?])?;
    node.op("gather", &[parameter, blocks]).arg("axis", axis).add()
}

/// The node's scale or zero point in a shape that broadcasts to `x`. The ops for integers see to this themselves.
fn spread(node: &Site<'_>, parameter: Value, x: Value) -> Result<Value> {
    let (axis, block_size) = (node.attribute_or("axis", 1i64)?, stated(node, "block_size")?);
    if node.shape(parameter).is_some_and(|shape| shape.len() <= 1 && shape.element_count() == Dim::Known(1)) {
        return node.op("reshape", &[parameter]).arg("shape", [0i64; 0]).add();
    }
    if let Some(size) = block_size {
        return by_element(node, parameter, x, axis, size);
    }
    let (rank, own) = (node.rank(x)?, node.rank(parameter)?);
    ensure!(own == 1, Shape, "without `block_size`, a scale or zero point must have rank 0 or 1, not {own}");
    with_unit_axes(node, parameter, &Vec::from_iter(1..(rank - normalize_axis(axis, rank)?) as i64))
}

/// `op` of `x` and the zero point of a narrow float, if there is one.
fn with_zero_point(node: &Site<'_>, op: &'static str, x: Value) -> Result<Value> {
    let Some(zero_point) = node.optional_input(2) else { return Ok(x) };
    node.call(op, &[x, spread(node, numbers(node, zero_point)?, x)?])
}

fn quantize(node: &Site<'_>) -> Result<Value> {
    let (x, scale) = (numbers(node, node.input(0)?)?, numbers(node, node.input(1)?)?);
    let own = if node.dtype(scale).is_float() { node.dtype(scale) } else { DType::Float64 };
    let precision = stated_dtype(node, "precision")?.unwrap_or(own);
    let (x, scale, code) =
        (node.cast(x, precision)?, node.cast(scale, precision)?, stated(node, "output_dtype")?);
    let narrow = code.map_or_else(|| node.narrow(node.optional_input(2)?), Narrow::of);
    if let Some(float @ Narrow { kind: Kind::Float, .. }) = narrow {
        let ratio = node.call("divide", &[x, spread(node, scale, x)?])?;
        return Ok(
            node.as_narrow(encoding(node, with_zero_point(node, "add", ratio)?, float)?.add()?, narrow)
        );
    }
    // It applies only to floats.
    node.irrelevant::<bool>("saturate")?;
    let y = linear(node, "quantize_linear", x, scale, code.map(tensor::holding_dtype).transpose()?)?;
    let Some([least, most]) = narrow.map(Narrow::range) else { return Ok(y) };
    Ok(node.as_narrow(node.op("clip_by_value", &[y]).arg("min", least).arg("max", most).add()?, narrow))
}

fn dequantize(node: &Site<'_>) -> Result<Value> {
    let (x, scale, dtype) =
        (node.input(0)?, numbers(node, node.input(1)?)?, stated_dtype(node, "output_dtype")?);
    if minifloat(node, x).is_none() {
        return linear(node, "dequantize_linear", x, scale, dtype);
    }
    let centred = with_zero_point(node, "subtract", numbers(node, x)?)?;
    node.cast(node.call("multiply", &[centred, spread(node, scale, x)?])?, dtype.unwrap_or(node.dtype(scale)))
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
