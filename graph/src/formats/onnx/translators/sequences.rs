//! Sequences within a model, which become lists.

use super::prelude::*;
use crate::formats::onnx::tensor::dtype;

pub(super) const TABLE: Table = &[
    ("ConcatFromSequence", |node| {
        let op = if node.attribute_or("new_axis", false)? { "stack_list" } else { "concat_list" };
        node.op(op, &[node.input(0)?]).arg("axis", node.attribute::<i64>("axis")?).add()
    }),
    ("SequenceAt", |node| binary(node, "read_list")),
    ("SequenceConstruct", |node| {
        let items = node.all_inputs()?;
        items.iter().try_fold(empty(node, node.dtype(items[0]))?, |list, &item| append(node, list, item))
    }),
    ("SequenceEmpty", |node| empty(node, dtype(node.attribute_or("dtype", 1i64)?)?)),
    ("SequenceInsert", |node| append(node, node.input(0)?, node.input(1)?)),
    ("SequenceLength", |node| unary(node, "size_list")),
    ("SplitToSequence", split),
];

fn empty(node: &Site<'_>, dtype: DType) -> Result<Value> {
    node.op("create_list", &[]).arg("dtype", dtype).add()
}

pub(super) fn append(node: &Site<'_>, list: Value, item: Value) -> Result<Value> {
    node.op("write_list", &[list]).optional_input(None).optional_input(Some(item)).add()
}

fn split(node: &Site<'_>) -> Result<Value> {
    let (x, axis) = (node.input(0)?, node.attribute_or("axis", 0i64)?);
    let (keeps_axis, split) = (node.attribute_or("keepdims", true)?, node.optional_input(1));
    // PyTorch exports `unbind` with a size of 1, beside which ONNX Runtime still heeds `keepdims`.
    let is_by_ones = split.is_none_or(|size| node.scalar_of(size) == Some(Scalar::Int(1)));
    if is_by_ones && !keeps_axis {
        return node.op("unstack_list", &[x]).arg("axis", axis).add();
    }
    let mut sizes = split.unwrap_or(node.constant(NDArray::scalar(1i64)?));
    if node.rank(sizes)? == 0 {
        let size = node.cast(sizes, DType::Int64)?;
        let extent =
            node.call("gather", &[node.call("shape_of", &[x])?, node.scalar_like(size, axis as f64)?])?;
        let starts = node.call("range", &[node.scalar_like(size, 0)?, extent, size])?;
        sizes = node.call("minimum", &[node.call("subtract", &[extent, starts])?, size])?;
    }
    // No parts have the rank that parts would have.
    let no_parts = node.shape(x).map(|shape| blank_shape(&shape));
    let list = node
        .op("create_list", &[])
        .arg("dtype", node.dtype(x))
        .optional_arg("element_shape", no_parts)
        .add()?;
    node.op("split_list", &[list, x, sizes]).arg("axis", axis).add()
}

/// What an empty list is taken to hold in place of items of `shape`, whose open extents become 0.
pub(super) fn blank_shape(shape: &Shape) -> Vec<usize> {
    shape.iter().map(|dim| dim.known().unwrap_or(0)).collect()
}
