//! Constants, and tensors that are made from numbers.

use super::prelude::*;
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("Range", range),
];

fn constant(node: &Site<'_>) -> Result<Value> {
    if let Some(tensor) = node.tensor_attribute("value")?.or(node.sparse_attribute("sparse_value")?) {
        return node.tensor(tensor);
    }
    let array = if let Some(number) = node.optional_attribute::<f32>("value_float")? {
        NDArray::scalar(number)?
    } else if let Some(number) = node.optional_attribute::<i64>("value_int")? {
        NDArray::scalar(number)?
    } else if let Some(list) = node.optional_attribute::<&[f32]>("value_floats")? {
        NDArray::from_slice(list, &[list.len()])?
    } else if let Some(list) = node.optional_attribute::<&[i64]>("value_ints")? {
        NDArray::from_slice(list, &[list.len()])?
    } else {
        bail!(Unsupported, "only numbers are supported, not strings");
    };
    Ok(node.constant(array))
}

fn constant_of_shape(node: &Site<'_>) -> Result<Value> {
    let value =
        node.tensor_attribute("value")?.map_or_else(|| NDArray::scalar(0f32), tensor::Tensor::plain)?;
    ensure!(value.len() == 1, Format, "attribute `value` must have one element, not {}", value.len());
    let fill = node.op("fill", &[]).ints("shape", node.optional_ints(0)?);
    fill.arg("value", value.to_scalars()?[0]).arg("dtype", value.dtype()).add()
}

fn eye_like(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.optional_attribute("dtype")?.map_or(Ok(node.dtype(x)), tensor::dtype)?;
    let extents = node.op("reshape", &[node.call("shape_of", &[x])?]).arg("shape", [2]).add()?;
    node.op("eye", &[extents]).arg("diagonal", node.attribute_or("k", 0i64)?).arg("dtype", dtype).add()
}

fn range(node: &Site<'_>) -> Result<Value> {
    // Each element is computed in float64, which is at least what this can ask for.
    node.irrelevant::<i64>("stash_type")?;
    node.call("range", &[node.input(0)?, node.input(1)?, node.input(2)?])
}
