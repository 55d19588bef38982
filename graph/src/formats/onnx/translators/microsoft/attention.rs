//! `Attention`, which projects its input, its quantised form, and `MultiHeadAttention`, which is given the projections.

use super::{
    super::{
        attention::{fused, stages, step_numbers, weighted_sum},
        heads::*,
        integer_products::{operand, to_floats},
        prelude::*,
    },
    plus_input, refuse_if_set,
};

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft.Attention", |node| {
        let projected = plus_input(node, binary(node, "matmul")?, 2)?;
        self_attention(
            node,
            projected,
            node.optional_input(4),
            Masks { keys: node.optional_input(3), bias: node.optional_input(5) },
        )
    }),
    ("com.microsoft.MultiHeadAttention", multi_head_attention),
    ("com.microsoft.QAttention", |node| {
        let (factors, scales) =
            ([operand(node, [0, 6])?, operand(node, [1, 7])?], [node.input(3)?, node.input(4)?]);
        let projected = to_floats(node, factors, scales, node.optional_input(2))?;
        self_attention(
            node,
            projected,
            node.optional_input(8),
            Masks { keys: node.optional_input(5), bias: None },
        )
    }),
];

const SCORES_OUTPUT: usize = 3;

struct Masks {
    /// Integers that say which keys are padding.
    keys: Option<Value>,
    /// Added to the scores.
    bias: Option<Value>,
}

/// Whether each key counts, from any of the forms that such a mask takes.
fn is_unmasked(node: &Site<'_>, mask: Value, q: Value, k: Value) -> Result<Value> {
    let is_set = |mask| node.call("greater", &[mask, node.scalar_like(mask, 0)?]);
    let (zero, keys) = (node.vector(&[0])?, extent(node, k, 2)?);
    match node.rank(mask)? {
        // Where each item's keys end. If it is twice as long as the batch, where they start comes next.
        1 => {
            let (batch, steps) = (extent(node, q, 0)?, step_numbers(node, k)?);
            let twice = node.call("add", &[batch, batch])?;
            let part = |x, bounds| with_unit_axes(node, slice(node, x, 0, bounds)?, &[1, 2, 3]);
            let has_starts = node.call("equals", &[extent(node, mask, 0)?, twice])?;
            let starts = part(node.call("concat", &[mask, mask])?, [batch, twice])?;
            let is_started =
                node.call("greater_equal", &[steps, node.call("select", &[has_starts, starts, zero])?])?;
            node.call("boolean_and", &[is_started, node.call("less", &[steps, part(mask, [zero, batch])?])?])
        }
        2 => is_set(with_unit_axes(node, mask, &[1, 2])?),
        3 => is_set(with_unit_axes(node, mask, &[1])?),
        // It is for the longest sequence.
        4 => {
            let first = node.call("subtract", &[keys, extent(node, q, 2)?])?;
            is_set(slice(node, slice(node, mask, 2, [first, keys])?, 3, [zero, keys])?)
        }
        rank => bail!(Shape, "the mask must have rank 1 to 4, not {rank}"),
    }
}

/// What is added to the scores, unless that is nothing. If it `is_causal`, the last query lines up with the last key.
fn addend(node: &Site<'_>, masks: Masks, q: Value, k: Value, is_causal: bool) -> Result<Option<Value>> {
    let number = |number: f32| NDArray::scalar(number).map(|array| node.constant(array));
    let (filter, mut addend) = (node.attribute_or("mask_filter_value", -10_000f32)?, masks.bias);
    if let Some(mask) = masks.keys {
        let extents = [q, k].map(|x| node.shape(x).map(|shape| [shape[0], shape[2]]));
        let build = || {
            Ok(vec![node.call("select", &[is_unmasked(node, mask, q, k)?, number(0.0)?, number(filter)?])?])
        };
        let is_known = extents.iter().all(Option::is_some);
        let padding = if is_known {
            node.shared(format!("padding {mask:?} {filter} {extents:?}"), build)?
        } else {
            build()?
        }[0];
        addend = Some(addend.map_or(Ok(padding), |bias| node.call("add", &[bias, padding]))?);
    }
    if !is_causal {
        return Ok(addend);
    }
    let first = node.call("subtract", &[extent(node, k, 2)?, extent(node, q, 2)?])?;
    let queries = node.call("add", &[with_unit_axes(node, step_numbers(node, q)?, &[1])?, first])?;
    let is_visible = node.call("less_equal", &[step_numbers(node, k)?, queries])?;
    let masked =
        |addend| node.call("select", &[is_visible, addend, node.scalar_like(addend, f64::NEG_INFINITY)?]);
    addend.map_or(Ok(is_visible), masked).map(Some)
}

/// From [batch, heads, steps, width] to [batch, steps, heads * width].
fn attend(node: &Site<'_>, [q, k, v]: [Value; 3], masks: Masks) -> Result<Value> {
    let is_causal = node.attribute_or("unidirectional", false)?;
    if node.wants_output(SCORES_OUTPUT) {
        let [.., scores, weights] = stages(node, q, k, addend(node, masks, q, k, is_causal)?, 0.0)?;
        node.set_output(SCORES_OUTPUT, node.cast(scores, node.dtype(q))?);
        return from_heads(node, weighted_sum(node, weights, v, q)?);
    }
    // The fused op lines the first query up with the first key.
    let is_square = node.shape(q).zip(node.shape(k)).is_some_and(|(q, k)| q[2] == k[2]);
    let mask = addend(node, masks, q, k, is_causal && !is_square)?;
    from_heads(
        node,
        fused(node, [q, k, v])?.optional_input(mask).arg("causal", is_causal && is_square).add()?,
    )
}

/// The slice at `index` of `axis`, without that axis.
fn entry(node: &Site<'_>, x: Value, axis: i64, index: i64) -> Result<Value> {
    let part = slice(node, x, axis, [node.vector(&[index])?, node.vector(&[index + 1])?])?;
    node.op("squeeze", &[part]).arg("axes", [axis]).add()
}

/// The last axis of `projected` has the queries, the keys and the values. The first axis of `past` has the last two.
fn self_attention(node: &Site<'_>, projected: Value, past: Option<Value>, masks: Masks) -> Result<Value> {
    ["do_rotary", "past_present_share_buffer"].into_iter().try_for_each(|name| refuse_if_set(node, name))?;
    // It applies only with `do_rotary`.
    node.irrelevant::<i64>("rotary_embedding_dim")?;
    let parts = match node.optional_attribute::<&[i64]>("qkv_hidden_sizes")? {
        Some(&[q, k, v]) => split(node, projected, 2, [q, k, v])?.into(),
        Some(sizes) => bail!(Format, "`qkv_hidden_sizes` must have 3 entries, not {}", sizes.len()),
        None => node.op("split", &[projected]).arg("axis", 2).arg("count", 3).add_with_outputs(3)?,
    };
    let by_head = |position: usize| to_heads(node, parts[position], node.attribute("num_heads")?);
    let [q, mut k, mut v] = [by_head(0)?, by_head(1)?, by_head(2)?];
    if past.is_some() || node.wants_output(1) {
        let new = node.call("stack", &[k, v])?;
        let present = past.map_or(Ok(new), |past| node.op("concat", &[past, new]).arg("axis", 3).add())?;
        node.set_output(1, present);
        (k, v) = (entry(node, present, 0, 0)?, entry(node, present, 0, 1)?);
    }
    attend(node, [q, k, v], masks)
}

/// The queries, keys and values as [batch, heads, steps, width], with their biases.
fn projections(node: &Site<'_>) -> Result<[Value; 3]> {
    let (heads, query) = (node.attribute::<i64>("num_heads")?, node.input(0)?);
    // From [batch, steps, heads, 2 or 3, width].
    let unpack = |packed, index| join_heads(node, entry(node, packed, 3, index)?);
    let given = match (node.optional_input(1), node.optional_input(2)) {
        (Some(key), Some(value)) => [query, key, value],
        (Some(packed), None) => [query, unpack(packed, 0)?, unpack(packed, 1)?],
        (None, None) => [unpack(query, 0)?, unpack(query, 1)?, unpack(query, 2)?],
        (None, Some(_)) => bail!(Format, "values are given without keys"),
    };
    let by_head = |position: usize| {
        let mut x = given[position];
        // Keys and values that are split already come from a cache, and have their biases.
        if position > 0 && node.rank(x)? == 4 {
            return Ok(x);
        }
        if let Some(bias) = node.optional_input(3) {
            let start =
                node.call("multiply", &[extent(node, given[0], 2)?, node.vector(&[position as i64])?])?;
            let end = node.call("add", &[start, extent(node, x, 2)?])?;
            x = node.call("add", &[x, slice(node, bias, 0, [start, end])?])?;
        }
        to_heads(node, x, heads)
    };
    Ok([by_head(0)?, by_head(1)?, by_head(2)?])
}

fn multi_head_attention(node: &Site<'_>) -> Result<Value> {
    let mut all = projections(node)?;
    let has_both = node.optional_input(6).is_some() == node.optional_input(7).is_some();
    ensure!(has_both, Format, "past keys and past values must be given together");
    for (position, present) in all.iter_mut().enumerate().skip(1) {
        if let Some(past) = node.optional_input(5 + position) {
            *present = node.op("concat", &[past, *present]).arg("axis", 2).add()?;
        }
        node.set_output(position, *present);
    }
    attend(node, all, Masks { keys: node.optional_input(4), bias: node.optional_input(5) })
}
