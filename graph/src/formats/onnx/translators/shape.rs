//! Ops that ask about a shape, change it, or join, split and pad tensors.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("CenterCropPad", center_crop_pad),
    ("Concat", |node| {
        node.op("concat", &node.all_inputs()?).arg("axis", node.attribute::<i64>("axis")?).add()
    }),
    ("DepthToSpace", |node| in_blocks(node, "depth_to_space")),
    ("Expand", |node| with_ints(node, "expand", "shape")?.add()),
    ("Flatten", |node| {
        node.op("flatten_2d", &[node.input(0)?]).arg("axis", node.attribute_or("axis", 1i64)?).add()
    }),
    ("Pad", pad),
    ("Reshape", |node| {
        with_ints(node, "reshape", "shape")?
            .arg("zero_copies_extent", !node.attribute_or("allowzero", false)?)
            .add()
    }),
    ("Shape", shape),
    ("Size", |node| unary(node, "size")),
    ("SpaceToDepth", |node| in_blocks(node, "space_to_depth")),
    ("Split", split),
    ("Squeeze", |node| with_axes(node, "squeeze")),
    ("Tile", |node| with_ints(node, "tile", "repeats")?.add()),
    ("Transpose", |node| {
        node.op("permute", &[node.input(0)?])
            .optional_arg("permutation", node.optional_attribute::<&[i64]>("perm")?)
            .add()
    }),
    ("Unsqueeze", |node| with_axes(node, "expand_dims")),
];

/// Starts `op` of the first input, with the integers of the second as its `name`.
fn with_ints<'a>(node: &Site<'a>, op: &'static str, name: &'static str) -> Result<PendingCall<'a>> {
    Ok(node.op(op, &[node.input(0)?]).ints(name, node.optional_ints(1)?))
}

fn with_axes(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.op(op, &[node.input(0)?]).ints("axes", node.moved_ints("axes", 13, 1)?).add()
}

fn in_blocks(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.op(op, &[node.input(0)?])
        .arg("block_size", node.attribute::<i64>("blocksize")?)
        .arg("mode", node.attribute_or("mode", "DCR")?.to_lowercase())
        .add()
}

fn shape(node: &Site<'_>) -> Result<Value> {
    node.op("shape_of", &[node.input(0)?])
        .optional_arg("start", node.optional_attribute::<i64>("start")?)
        .optional_arg("end", node.optional_attribute::<i64>("end")?)
        .add()
}

fn split(node: &Site<'_>) -> Result<Value> {
    let (x, axis, count) = (node.input(0)?, node.attribute_or("axis", 0i64)?, node.output_count());
    ensure!(count > 0, Format, "it has no outputs");
    let sizes = match (node.moved_ints("split", 13, 1)?, node.optional_attribute::<i64>("num_outputs")?) {
        (sizes, None) => sizes,
        (None, Some(stated)) => {
            ensure!(stated == count as i64, Format, "`num_outputs` is {stated}, but it has {count} outputs");
            uneven_sizes(node, x, axis, stated)?
        }
        _ => bail!(Format, "`split` and `num_outputs` cannot both be given"),
    };
    let call = match sizes {
        Some(sizes) => node.op("split_v", &[x]).ints("sizes", Some(sizes)),
        None => node.op("split", &[x]).arg("count", count),
    };
    let parts = call.arg("axis", axis).add_with_outputs(count)?;
    parts.iter().enumerate().for_each(|(position, &part)| node.set_output(position, part));
    Ok(parts[0])
}

/// The sizes of `count` parts of which the last may be smaller, unless they are sure to be equal.
fn uneven_sizes(node: &Site<'_>, x: Value, axis: i64, count: i64) -> Result<Option<Ints>> {
    let known = node.shape(x).and_then(|shape| shape[normalize_axis(axis, shape.len()).ok()?].known());
    if known.is_some_and(|extent| extent as i64 % count == 0) {
        return Ok(None);
    }
    let extent = node.call("gather", &[node.call("shape_of", &[x])?, node.vector(&[axis])?])?;
    let rounded_up = node.call("add", &[extent, node.vector(&[count - 1])?])?;
    let size = node.call("divide", &[rounded_up, node.vector(&[count])?])?;
    let leading = node.op("tile", &[size]).arg("repeats", [count - 1]).add()?;
    Ok(Some(Ints::Computed(node.call("concat", &[leading, node.vector(&[-1])?])?)))
}

fn pad(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let pads = node.moved_ints("pads", 11, 1)?.ok_or_else(|| error!(Format, "`pads` is missing"))?;
    // ONNX lists all the beginnings and then all the ends, where `pad` takes a pair for each axis.
    let paddings = match (pads, node.optional_input(3)) {
        (Ints::Known(pads), None) if pads.len().is_multiple_of(2) => {
            let (beginnings, ends) = pads.split_at(pads.len() / 2);
            Ints::Known(beginnings.iter().zip(ends).flat_map(|(&before, &after)| [before, after]).collect())
        }
        (Ints::Known(pads), axes) => Ints::Computed(pair_for_each_axis(node, x, node.vector(&pads)?, axes)?),
        (Ints::Computed(pads), axes) => Ints::Computed(pair_for_each_axis(node, x, pads, axes)?),
    };
    let call = node
        .op("pad", &[x])
        .ints("paddings", Some(paddings))
        .arg("mode", node.attribute_or("mode", "constant")?);
    match node.opset {
        ..11 => call.optional_arg("value", node.optional_attribute::<f32>("value")?).add(),
        _ => call.optional_input(node.optional_input(2)).add(),
    }
}

fn center_crop_pad(node: &Site<'_>) -> Result<Value> {
    let (x, axes) =
        (node.input(0)?, node.optional_attribute("axes")?.map(|axes| node.vector(axes)).transpose()?);
    let mut extents = node.call("shape_of", &[x])?;
    if let Some(axes) = axes {
        extents = node.call("gather", &[extents, axes])?;
    }
    // Division truncates, so an odd element is added or removed at the end.
    let growth = node.call("subtract", &[node.input(1)?, extents])?;
    let before = node.call("divide", &[growth, node.vector(&[2])?])?;
    let pads = node.call("concat", &[before, node.call("subtract", &[growth, before])?])?;
    node.call("pad", &[x, pair_for_each_axis(node, x, pads, axes)?])
}

/// Rearranges `pads` to shape [rank, 2], with zeros for the axes of `x` that are not among `axes`.
fn pair_for_each_axis(node: &Site<'_>, x: Value, pads: Value, axes: Option<Value>) -> Result<Value> {
    let pairs = node.call("permute", &[node.op("reshape", &[pads]).arg("shape", [2, -1]).add()?])?;
    let Some(axes) = axes else { return Ok(pairs) };
    let all_axes = node.call("range", &[node.call("rank", &[x])?])?;
    let padded_axes = node.call("gather", &[all_axes, axes])?;
    let is_padded =
        node.call("equals", &[node.op("expand_dims", &[all_axes]).arg("axes", [1]).add()?, padded_axes])?;
    node.call("matmul", &[node.cast(is_padded, node.dtype(pairs))?, pairs])
}
