//! The parts of transformers other than softmax attention.

use super::{heads::*, prelude::*};

pub(super) const TABLE: Table = &[
    ("GeGLU", |node| {
        let approximate = node.optional_attribute::<&str>("approximate")?;
        gated(node, |x| node.op("gelu", &[x]).optional_arg("approximate", approximate).add())
    }),
    ("GroupedMatMul", grouped_product),
    ("LinearAttention", linear_attention),
    ("RotaryEmbedding", rotary_embedding),
    ("SwiGLU", |node| gated(node, |x| super::activation::swish(node, x, 1.0))),
];

/// The second input times `gate` of the first, rounded once.
fn gated(node: &Site<'_>, gate: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let (x, dtype) = (node.input(0)?, node.dtype(node.input(0)?));
    node.cast(node.call("multiply", &[gate(node.cast(x, dtype.accumulator())?)?, node.input(1)?])?, dtype)
}

fn grouped_product(node: &Site<'_>) -> Result<Value> {
    let mut weights = node.input(1)?;
    if node.attribute_or("transB", 0i64)? != 0 {
        weights = node.op("permute", &[weights]).arg("permutation", [0, 2, 1]).add()?;
    }
    node.op("grouped_matmul", &[node.input(0)?, weights, node.input(2)?])
        .optional_input(node.optional_input(3))
        .add()
}

fn rotary_embedding(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let (by_head, head_axis) = match node.rank(x)? {
        3 => (split_heads(node, x, node.attribute("num_heads")?)?, 2),
        4 => (x, 1),
        rank => bail!(Shape, "the input must have rank 3 or 4, not {rank}"),
    };
    // With rank 4, the shape tells it.
    node.irrelevant::<i64>("num_heads")?;
    let by_position = |position| {
        let table = node.input(position)?;
        let rows = node.optional_input(3).map_or(Ok(table), |ids| node.call("gather", &[table, ids]))?;
        with_unit_axes(node, rows, &[head_axis])
    };
    let y = node
        .op("rotary_embedding", &[by_head, by_position(1)?, by_position(2)?])
        .optional_arg(
            "rotated",
            node.optional_attribute::<i64>("rotary_embedding_dim")?.filter(|&count| count != 0),
        )
        .arg("interleaved", node.attribute_or("interleaved", false)?)
        .add()?;
    if by_head == x { Ok(y) } else { join_heads(node, y) }
}

fn linear_attention(node: &Site<'_>) -> Result<Value> {
    // It is a hint for speed.
    node.irrelevant::<i64>("chunk_size")?;
    let (rule, decay, beta) =
        (node.attribute_or("update_rule", "gated_delta")?, node.optional_input(4), node.optional_input(5));
    let implied = [["linear", "delta"], ["gated", "gated_delta"]][usize::from(decay.is_some())]
        [usize::from(beta.is_some())];
    ensure!(rule == implied, Format, "`update_rule` is {rule:?}, but the inputs are those of {implied:?}");
    let key_heads = node.attribute("kv_num_heads")?;
    let heads = node.optional_attribute("v_num_heads")?.filter(|&heads| heads != 0).unwrap_or(key_heads);
    let q = split_heads(node, node.input(0)?, node.attribute("q_num_heads")?)?;
    let (k, v) = (split_heads(node, node.input(1)?, key_heads)?, split_heads(node, node.input(2)?, heads)?);

    let past = node.optional_input(3);
    let dtype = node.dtype(q);
    let state = past
        .map(|past| if node.dtype(past) == dtype { Ok(past) } else { node.cast(past, dtype.accumulator()) });
    let outputs = node
        .op("linear_attention", &[q, k, v])
        .optional_input(state.transpose()?)
        .optional_input(decay.map(|decay| split_heads(node, decay, heads)).transpose()?)
        .optional_input(beta.map(|beta| with_unit_axes(node, beta, &[3])).transpose()?)
        .optional_arg("scale", node.optional_attribute::<f32>("scale")?.filter(|&scale| scale != 0.0))
        .arg("all_states", node.wants_output(2))
        .add_with_outputs(2 + usize::from(node.wants_output(2)))?;
    for (position, &states) in outputs.iter().enumerate().skip(1) {
        node.set_output(position, node.cast(states, node.dtype(past.unwrap_or(q)))?);
    }
    join_heads(node, outputs[0])
}
