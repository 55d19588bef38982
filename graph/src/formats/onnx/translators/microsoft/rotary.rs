//! Rotary embeddings whose angles are rows of two tables.

use super::super::{heads::*, prelude::*};

/// The rows of the tables at `positions`, [batch or 1, steps], with an axis for the heads between those two.
pub(super) fn angles(node: &Site<'_>, tables: [Value; 2], positions: Value) -> Result<Vec<Value>> {
    let positions = with_unit_axes(node, positions, &[1])?;
    tables.into_iter().map(|table| node.call("gather", &[table, positions])).collect()
}

/// Turns as many of each head's leading elements as there are pairs of `angles`.
pub(super) fn rotate(node: &Site<'_>, x: Value, angles: &[Value], interleaved: bool) -> Result<Value> {
    node.op("rotary_embedding", &[x, angles[0], angles[1]])
        .optional_arg("rotated", known_extent(node, angles[0], -1).map(|pairs| pairs.saturating_mul(2)))
        .arg("interleaved", interleaved)
        .add()
}

/// The positions of the steps of `x`, [batch, heads, steps, width], from `first` on.
pub(super) fn counted_from(node: &Site<'_>, first: Value, x: Value) -> Result<Value> {
    node.call("add", &[first, with_unit_axes(node, node.call("range", &[extent(node, x, 2)?])?, &[0])?])
}

pub(super) fn rotary_embedding(node: &Site<'_>) -> Result<Value> {
    // No kernel of ONNX Runtime's applies the first, and the second only turns a check off.
    node.irrelevant::<f32>("scale")?;
    node.irrelevant::<i64>("is_packed_batching")?;
    let (x, ids, tables) = (node.input(0)?, node.input(1)?, [node.input(2)?, node.input(3)?]);
    let (heads, rotated) =
        (node.attribute_or("num_heads", 0i64)?, node.attribute_or("rotary_embedding_dim", 0i64)?);
    let width = known_extent(node, tables[0], 1).map(|pairs| pairs.saturating_mul(2));
    let by_head = match (node.rank(x)?, known_extent(node, x, 2).zip(width)) {
        (4, _) => x,
        // Heads that are turned whole are as wide as the tables say.
        (3, Some((hidden, width @ 1..))) if rotated == 0 => to_heads(node, x, hidden / width)?,
        (3, _) => to_heads(node, x, heads)?,
        (rank, _) => bail!(Shape, "the input must have rank 3 or 4, not {rank}"),
    };
    // A single position is that of the first step.
    let positions = if node.rank(ids)? == 2 {
        ids
    } else {
        counted_from(node, node.op("reshape", &[ids]).arg("shape", [1]).add()?, by_head)?
    };
    let angles = angles(node, tables, positions)?;
    let y = node
        .op("rotary_embedding", &[by_head, angles[0], angles[1]])
        .optional_arg("rotated", (rotated != 0).then_some(rotated))
        .arg("interleaved", node.attribute_or("interleaved", false)?)
        .add()?;
    if by_head == x { Ok(y) } else { from_heads(node, y) }
}
