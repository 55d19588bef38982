//! Ops that pick some of a tensor's elements.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Gather", |node| gather(node, "gather", "axis")),
    ("GatherElements", |node| gather(node, "gather_elements", "axis")),
    ("GatherND", |node| gather(node, "gather_nd", "batch_dims")),
    ("ReverseSequence", |node| {
        node.op("reverse_sequence", &node.all_inputs()?)
            .arg("batch_axis", node.attribute_or("batch_axis", 1i64)?)
            .arg("sequence_axis", node.attribute_or("time_axis", 0i64)?)
            .add()
    }),
    ("Slice", slice),
    ("Trilu", trilu),
];

/// `attribute` is also the name of the op's arg.
fn gather(node: &Site<'_>, op: &'static str, attribute: &'static str) -> Result<Value> {
    node.op(op, &[node.input(0)?, node.input(1)?]).arg(attribute, node.attribute_or(attribute, 0i64)?).add()
}

fn slice(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let mut starts = node.moved_ints("starts", 10, 1)?;
    let steps = node.optional_ints(4)?;
    if may_be_below(steps.as_ref(), 0) && may_be_below(starts.as_ref(), -1) {
        starts = Some(Ints::Computed(starts_within(node, x)?));
    }
    node.op("slice_axes", &[x])
        .ints("starts", starts)
        .ints("ends", node.moved_ints("ends", 10, 2)?)
        .ints("axes", node.moved_ints("axes", 10, 3)?)
        .ints("steps", steps)
        .add()
}

fn may_be_below(ints: Option<&Ints>, bound: i64) -> bool {
    match ints {
        Some(Ints::Known(list)) => list.iter().any(|&value| value < bound),
        other => other.is_some(),
    }
}

/// Stepping backwards from before the first element gives nothing in Python, but that element in ONNX.
fn starts_within(node: &Site<'_>, x: Value) -> Result<Value> {
    let starts = node.input(1)?;
    let axes = match node.optional_input(3) {
        Some(axes) => axes,
        None => node.call("range", &[node.call("size", &[starts])?])?,
    };
    let extents = node.call("gather", &[node.call("shape_of", &[x])?, axes])?;
    node.call("maximum", &[starts, node.call("neg", &[extents])?])
}

fn trilu(node: &Site<'_>) -> Result<Value> {
    let op = if node.attribute_or("upper", true)? { "triu" } else { "tril" };
    node.op(op, &[node.input(0)?]).optional_input(node.optional_input(1)).add()
}
