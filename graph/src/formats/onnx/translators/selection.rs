//! Ops that choose elements by their values.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Compress", |node| {
        node.op("compress", &node.all_inputs()?)
            .optional_arg("axis", node.optional_attribute::<i64>("axis")?)
            .add()
    }),
    ("NonMaxSuppression", non_max_suppression),
    ("NonZero", |node| node.call("permute", &[unary(node, "where")?])),
    ("TopK", top_k),
    ("Unique", unique),
];

fn top_k(node: &Site<'_>) -> Result<Value> {
    // The order is left open if it is not set, so a sorted one will do.
    node.irrelevant::<bool>("sorted")?;
    let call = node.op("top_k", &[node.input(0)?]);
    let call = match node.opset {
        ..10 => call.arg("k", node.attribute::<i64>("k")?),
        _ => call.optional_input(Some(node.input(1)?)),
    };
    let call = call
        .arg("axis", node.attribute_or("axis", -1i64)?)
        .arg("largest", node.attribute_or("largest", true)?);
    node.set_outputs(&call.add_with_outputs(2)?)
}

fn unique(node: &Site<'_>) -> Result<Value> {
    let call = node
        .op("unique_all", &[node.input(0)?])
        .optional_arg("axis", node.optional_attribute::<i64>("axis")?)
        .arg("sorted", node.attribute_or("sorted", true)?);
    node.set_outputs(&call.add_with_outputs(4)?)
}

fn non_max_suppression(node: &Site<'_>) -> Result<Value> {
    let [most, overlap, score] = [2, 3, 4].map(|position| node.optional_input(position));
    node.op("non_max_suppression_batched", &[node.input(0)?, node.input(1)?])
        .optional_input(most)
        .optional_input(overlap)
        .optional_input(score)
        .optional_arg("max_count", most.is_none().then_some(0))
        .optional_arg("overlap_threshold", overlap.is_none().then_some(0))
        .arg("box_format", if node.attribute_or("center_point_box", false)? { "center" } else { "corners" })
        .add()
}
