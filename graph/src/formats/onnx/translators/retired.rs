//! Experimental ops that ONNX has dropped. Older converters wrote them, and ONNX Runtime still runs them.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Affine", |node| {
        let scaled = times(node, node.input(0)?, node.attribute_or("alpha", 1.0)?)?;
        node.call("add", &[scaled, node.scalar_like(scaled, node.attribute_or("beta", 0f32)?)?])
    }),
    ("Crop", crop),
    ("DynamicSlice", |node| {
        node.op("slice_axes", &[node.input(0)?])
            .ints("starts", node.optional_ints(1)?)
            .ints("ends", node.optional_ints(2)?)
            .ints("axes", node.optional_ints(3)?)
            .add()
    }),
    ("ImageScaler", image_scaler),
    ("ParametricSoftplus", |node| stretched(node, "softplus")),
    ("ScaledTanh", |node| stretched(node, "tanh")),
];

fn times(node: &Site<'_>, x: Value, factor: f32) -> Result<Value> {
    node.call("multiply", &[x, node.scalar_like(x, factor)?])
}

/// `alpha * op(beta * x)`.
fn stretched(node: &Site<'_>, op: &'static str) -> Result<Value> {
    let curve = node.call(op, &[times(node, node.input(0)?, node.attribute("beta")?)?])?;
    times(node, curve, node.attribute("alpha")?)
}

fn image_scaler(node: &Site<'_>) -> Result<Value> {
    let scaled = times(node, node.input(0)?, node.attribute_or("scale", 1.0)?)?;
    let Some(bias) = node.optional_attribute::<&[f32]>("bias")? else { return Ok(scaled) };
    let bias = node.constant(NDArray::from_slice(bias, &[bias.len(), 1, 1])?);
    node.call("add", &[scaled, node.cast(bias, node.dtype(scaled))?])
}

/// `scale` is the height and the width of the result, and overrides the bottom and right borders.
fn crop(node: &Site<'_>) -> Result<Value> {
    let border: &[i64] = node.attribute("border")?;
    let &[left @ (0..), top @ (0..), right @ (0..), bottom @ (0..)] = border else {
        bail!(Format, "`border` must be four counts of pixels, not {border:?}");
    };
    let ends = match node.optional_attribute::<&[i64]>("scale")? {
        None => [bottom, right].map(|margin| if margin == 0 { i64::MAX } else { -margin }),
        Some(&[height @ (0..), width @ (0..)]) => [top.saturating_add(height), left.saturating_add(width)],
        Some(other) => bail!(Format, "`scale` must be a height and a width, not {other:?}"),
    };
    node.op("slice_axes", &[node.input(0)?])
        .arg("starts", [top, left])
        .arg("ends", ends)
        .arg("axes", [2, 3])
        .add()
}
