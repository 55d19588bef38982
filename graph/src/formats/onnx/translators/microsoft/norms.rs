//! Normalisations that have taken in a residual or the embeddings before them.

use super::{
    super::{
        heads::extent,
        normalization::{layer_norm, rms_norm},
        prelude::*,
    },
    plus_input,
};

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft.EmbedLayerNormalization", |node| {
        embed(node, node.optional_input(8), |_, floats| Ok(floats))
    }),
    ("com.microsoft.QEmbedLayerNormalization", |node| {
        embed(node, None, |position, codes| {
            node.call("dequantize_linear", &[codes, node.input(position + 6)?, node.input(position + 11)?])
        })
    }),
    ("com.microsoft.SkipLayerNormalization", |node| {
        layer_norm(node, [with_skip(node, 4)?, node.input(2)?], node.optional_input(3), true)
    }),
    ("com.microsoft.SkipSimplifiedLayerNormalization", |node| {
        let [y, inverse] = rms_norm(node, with_skip(node, 3)?, node.input(2)?)?;
        if node.wants_output(1) {
            node.set_output(1, node.call("zeros_like", &[inverse])?);
        }
        node.set_output(2, inverse);
        Ok(y)
    }),
];

/// The sum that is normalised, which is also an output. The bias comes first, so that it joins the product before it.
fn with_skip(node: &Site<'_>, bias: usize) -> Result<Value> {
    let sum = node.call("add", &[plus_input(node, node.input(0)?, bias)?, node.input(1)?])?;
    node.set_output(3, sum);
    Ok(sum)
}

/// `to_floats` converts what has been read from the input at a position.
fn embed(
    node: &Site<'_>,
    positions: Option<Value>,
    to_floats: impl Fn(usize, Value) -> Result<Value>,
) -> Result<Value> {
    let (words, look_up) =
        (node.input(0)?, |table, ids| to_floats(table, node.call("gather", &[node.input(table)?, ids])?));
    let positions = positions.map_or_else(|| node.call("range", &[extent(node, words, 1)?]), Ok)?;
    let mut sum = node.call("add", &[look_up(2, words)?, look_up(3, positions)?])?;
    if let Some(segments) = node.optional_input(1) {
        sum = node.call("add", &[sum, look_up(4, segments)?])?;
    }
    node.set_output(2, sum);

    // It only tells ONNX Runtime's shape inference whether there is a second output.
    node.irrelevant::<i64>("mask_index_type")?;
    // How many ones each row of the mask has, and with no mask 0.
    let mask = node.optional_input(7).map_or_else(|| node.call("zeros_like", &[words]), Ok)?;
    let is_one = node.call("equals", &[mask, node.scalar_like(mask, 1)?])?;
    node.set_output(1, node.cast(node.op("reduce_sum", &[is_one]).arg("axes", [1]).add()?, DType::Int32)?);

    let parameter = |position| to_floats(position, node.input(position)?);
    layer_norm(node, [sum, parameter(5)?], Some(parameter(6)?), false)
}
