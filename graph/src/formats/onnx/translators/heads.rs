//! Shape arithmetic for tensors whose last axis holds several attention heads.

use super::prelude::*;

/// The extent of one axis, as a vector of one element.
pub(super) fn extent(node: &Site<'_>, x: Value, axis: i64) -> Result<Value> {
    match known_extent(node, x, axis) {
        Some(extent) => node.vector(&[extent]),
        None => node.call("gather", &[node.call("shape_of", &[x])?, node.vector(&[axis])?]),
    }
}

pub(super) fn known_extent(node: &Site<'_>, x: Value, axis: i64) -> Option<i64> {
    let shape = node.shape(x)?;
    shape[normalize_axis(axis, shape.len()).ok()?].known().map(|extent| extent as i64)
}

/// `x` with the same first two axes and then `rest`, each a vector of one element.
fn reshape_rest(node: &Site<'_>, x: Value, rest: &[Value]) -> Result<Value> {
    let shape = node.call("concat", &[&[extent(node, x, 0)?, extent(node, x, 1)?], rest].concat())?;
    node.op("reshape", &[x, shape]).arg("zero_copies_extent", false).add()
}

/// From [batch, steps, heads * width] to [batch, steps, heads, width].
pub(super) fn split_heads(node: &Site<'_>, x: Value, heads: i64) -> Result<Value> {
    ensure!(heads > 0, Value, "the number of heads must be positive, not {heads}");
    let heads = node.vector(&[heads])?;
    reshape_rest(node, x, &[heads, node.call("divide", &[extent(node, x, 2)?, heads])?])
}

/// The inverse of [`split_heads`].
pub(super) fn join_heads(node: &Site<'_>, x: Value) -> Result<Value> {
    reshape_rest(node, x, &[node.call("multiply", &[extent(node, x, 2)?, extent(node, x, 3)?])?])
}

pub(super) fn swap_heads_and_steps(node: &Site<'_>, x: Value) -> Result<Value> {
    node.op("permute", &[x]).arg("permutation", [0, 2, 1, 3]).add()
}

pub(super) fn with_unit_axes(node: &Site<'_>, x: Value, axes: &[i64]) -> Result<Value> {
    node.op("expand_dims", &[x]).arg("axes", axes).add()
}

/// From [batch, steps, heads * width] to [batch, heads, steps, width].
pub(super) fn to_heads(node: &Site<'_>, x: Value, heads: i64) -> Result<Value> {
    swap_heads_and_steps(node, split_heads(node, x, heads)?)
}

/// The inverse of [`to_heads`].
pub(super) fn from_heads(node: &Site<'_>, x: Value) -> Result<Value> {
    join_heads(node, swap_heads_and_steps(node, x)?)
}

/// The part of `axis` from `start` to before `end`, each a vector of one element.
pub(super) fn slice(node: &Site<'_>, x: Value, axis: i64, [start, end]: [Value; 2]) -> Result<Value> {
    node.op("slice_axes", &[x, start, end]).arg("axes", [axis]).add()
}

/// `axis` in parts of these sizes, which must fill it.
pub(super) fn split(node: &Site<'_>, x: Value, axis: i64, sizes: [i64; 3]) -> Result<[Value; 3]> {
    let parts = node.op("split_v", &[x]).arg("sizes", sizes).arg("axis", axis).add_with_outputs(3)?;
    Ok([parts[0], parts[1], parts[2]])
}
