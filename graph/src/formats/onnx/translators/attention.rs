//! Softmax attention: the fused op where it fits, and the steps that it stands for otherwise.

use super::{heads::*, prelude::*};
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table =
    &[("Attention", attention), ("ai.onnx.preview.FlexAttention", flex_attention)];

const MASK: usize = 3;
const PAST_KEYS: usize = 4;
const PAST_VALUES: usize = 5;
const KEY_COUNTS: usize = 6;
const SCORES_OUTPUT: usize = 3;

/// The input at `position` as [batch, heads, steps, width].
fn by_head(node: &Site<'_>, position: usize, attribute: &str) -> Result<Value> {
    let x = node.input(position)?;
    match node.rank(x)? {
        3 => to_heads(node, x, node.attribute(attribute)?),
        4 => match node.optional_attribute::<i64>(attribute)?.zip(known_extent(node, x, 1)) {
            Some((stated, own)) if stated != own => {
                bail!(Shape, "`{attribute}` is {stated}, but input {position} has {own} heads")
            }
            _ => Ok(x),
        },
        rank => bail!(Shape, "input {position} must have rank 3 or 4, not {rank}"),
    }
}

/// The keys or values at `position`, after any from the past. They are also the output at that position.
fn present(node: &Site<'_>, position: usize, past: usize) -> Result<Value> {
    let mut all = by_head(node, position, "kv_num_heads")?;
    if let Some(past) = node.optional_input(past) {
        all = node.op("concat", &[past, all]).arg("axis", 2).add()?;
    }
    node.set_output(position, all);
    Ok(all)
}

pub(super) fn step_numbers(node: &Site<'_>, x: Value) -> Result<Value> {
    node.call("range", &[extent(node, x, 2)?])
}

/// Whether each query may see each key, by their positions. `is_causal` is false if the fused op sees to that.
fn visibility(node: &Site<'_>, q: Value, k: Value, is_causal: bool) -> Result<Option<Value>> {
    let window = |name| {
        let size = if node.opset >= 25 { node.attribute_or(name, -1i64)? } else { -1 };
        ensure!(size >= -1, Value, "`{name}` cannot be {size}");
        Ok((size >= 0).then_some(size))
    };
    let (behind, ahead) = (window("left_window_size")?, window("right_window_size")?);
    let ahead = if is_causal { Some(0) } else { ahead };
    let counts =
        node.optional_input(KEY_COUNTS).map(|counts| with_unit_axes(node, counts, &[1, 2, 3])).transpose()?;
    let mut conditions = Vec::new();
    if let Some(counts) = counts {
        conditions.push(node.call("less", &[step_numbers(node, k)?, counts])?);
    }
    if behind.or(ahead).is_some() {
        let first = match (counts, node.optional_input(PAST_KEYS)) {
            (Some(counts), _) => node.call("subtract", &[counts, extent(node, q, 2)?])?,
            (_, Some(past)) => extent(node, past, 2)?,
            _ => node.vector(&[0])?,
        };
        let queries = node.call("add", &[with_unit_axes(node, step_numbers(node, q)?, &[1])?, first])?;
        let lead = node.call("subtract", &[step_numbers(node, k)?, queries])?;
        for (op, bound) in [("greater_equal", behind.map(|size| -size)), ("less_equal", ahead)] {
            conditions.extend(bound.map(|bound| node.call(op, &[lead, node.vector(&[bound])?])).transpose()?);
        }
    }
    let Some(last) = conditions.pop() else { return Ok(None) };
    conditions.into_iter().try_fold(last, |all, next| node.call("boolean_and", &[all, next])).map(Some)
}

/// The value with which `mask` hides a key.
fn hidden(node: &Site<'_>, mask: Value) -> f64 {
    if node.dtype(mask) == DType::Bool { 0.0 } else { f64::NEG_INFINITY }
}

/// The node's own mask, as bools or floats.
fn given_mask(node: &Site<'_>, k: Value) -> Result<Option<Value>> {
    let Some(mut mask) = node.optional_input(MASK) else { return Ok(None) };
    if node.dtype(mask).is_integer() {
        mask = node.cast(mask, node.dtype(k))?;
    }
    if node.opset < 24
        || known_extent(node, mask, -1).is_some_and(|own| Some(own) == known_extent(node, k, 2))
    {
        return Ok(Some(mask));
    }
    // Since opset 24, keys beyond the end of the mask are hidden.
    let missing = node.call("subtract", &[extent(node, k, 2)?, extent(node, mask, -1)?])?;
    let after = node.call("maximum", &[missing, node.vector(&[0])?])?;
    let others = node.vector(&vec![0; (2 * node.rank(mask)?).saturating_sub(1)])?;
    let paddings =
        node.op("reshape", &[node.call("concat", &[others, after])?]).arg("shape", [-1, 2]).add()?;
    node.op("pad", &[mask, paddings]).arg("value", hidden(node, mask)).add().map(Some)
}

fn mask(node: &Site<'_>, q: Value, k: Value, is_causal: bool) -> Result<Option<Value>> {
    match (given_mask(node, k)?, visibility(node, q, k, is_causal)?) {
        (Some(mask), Some(is_visible)) => {
            node.call("select", &[is_visible, mask, node.scalar_like(mask, hidden(node, mask))?]).map(Some)
        }
        (mask, is_visible) => Ok(mask.or(is_visible)),
    }
}

/// The keys or values `x`, with a head for each head of `q`.
fn shared_out(node: &Site<'_>, x: Value, q: Value) -> Result<Value> {
    if known_extent(node, x, 1).is_some_and(|own| Some(own) == known_extent(node, q, 1)) {
        return Ok(x);
    }
    // Unless the heads divide evenly, the last index is out of range.
    let sharers = node.call("divide", &[extent(node, q, 1)?, extent(node, x, 1)?])?;
    let heads = node.call("divide", &[node.call("range", &[extent(node, q, 1)?])?, sharers])?;
    node.op("gather", &[x, heads]).arg("axis", 1).add()
}

fn widened(node: &Site<'_>, x: Value) -> Result<Value> {
    node.cast(x, node.dtype(x).accumulator())
}

/// In ONNX Runtime's own ops, 0 stands for the usual scale.
fn stated_scale(node: &Site<'_>) -> Result<Option<f32>> {
    Ok(node
        .optional_attribute("scale")?
        .filter(|&scale| scale != 0.0 || node.proto().domain != "com.microsoft"))
}

fn scaled_scores(node: &Site<'_>, q: Value, k: Value) -> Result<Value> {
    let factors = [widened(node, q)?, widened(node, shared_out(node, k, q)?)?];
    let products = node.op("matmul", &factors).arg("transpose_y", true).add()?;
    let scale = match stated_scale(node)? {
        Some(scale) => node.scalar_like(products, scale)?,
        None => node.call("rsqrt", &[node.cast(extent(node, q, 3)?, node.dtype(products))?])?,
    };
    node.call("multiply", &[products, scale])
}

/// The dtype that the softmax is asked for in.
fn precision(node: &Site<'_>) -> Result<Option<DType>> {
    node.optional_attribute("softmax_precision")?.map(tensor::dtype).transpose()
}

/// Whether the fused op, which computes halves in float32, is as precise as the node asks.
fn is_precise_enough(node: &Site<'_>, q: Value) -> Result<bool> {
    Ok(precision(node)? != Some(DType::Float64) || node.dtype(q) == DType::Float64)
}

pub(super) fn fused<'a>(node: &Site<'a>, inputs: [Value; 3]) -> Result<PendingCall<'a>> {
    Ok(node.op("attention", &inputs).optional_arg("scale", stated_scale(node)?))
}

pub(super) fn weighted_sum(node: &Site<'_>, weights: Value, v: Value, q: Value) -> Result<Value> {
    let v = widened(node, shared_out(node, v, q)?)?;
    node.cast(node.call("matmul", &[node.cast(weights, node.dtype(v))?, v])?, node.dtype(q))
}

/// The attention weights, and the scores at each of the three stages before them.
pub(super) fn stages(
    node: &Site<'_>,
    q: Value,
    k: Value,
    mask: Option<Value>,
    cap: f32,
) -> Result<[Value; 4]> {
    let scores = scaled_scores(node, q, k)?;
    let mut capped = scores;
    if cap > 0.0 {
        let cap = node.scalar_like(scores, cap)?;
        capped =
            node.call("multiply", &[node.call("tanh", &[node.call("divide", &[scores, cap])?])?, cap])?;
    }
    let never = node.scalar_like(scores, f64::NEG_INFINITY)?;
    let masked = match mask {
        Some(mask) if node.dtype(mask) == DType::Bool => node.call("select", &[mask, capped, never])?,
        Some(mask) => node.call("add", &[capped, node.cast(mask, node.dtype(scores))?])?,
        None => capped,
    };
    let precise = if is_precise_enough(node, q)? { masked } else { node.cast(masked, DType::Float64)? };
    let is_hidden = node.call("equals", &[masked, never])?;
    // This also gives zeros for a row that is hidden entirely.
    let weights =
        node.call("select", &[is_hidden, node.scalar_like(precise, 0)?, node.call("softmax", &[precise])?])?;
    Ok([scores, capped, masked, weights])
}

fn attention(node: &Site<'_>) -> Result<Value> {
    let [has_past, has_past_values, has_counts] =
        [PAST_KEYS, PAST_VALUES, KEY_COUNTS].map(|position| node.optional_input(position).is_some());
    ensure!(has_past == has_past_values, Format, "past keys and past values must be given together");
    ensure!(!(has_past && has_counts), Format, "past keys and `nonpad_kv_seqlen` cannot both be given");
    let (q, k, v) =
        (by_head(node, 0, "q_num_heads")?, present(node, 1, PAST_KEYS)?, present(node, 2, PAST_VALUES)?);
    let (is_causal, cap) = (node.attribute_or("is_causal", false)?, node.attribute_or("softcap", 0f32)?);
    let stage = node.attribute_or("qk_matmul_output_mode", 0i64)?;
    ensure!((0..4).contains(&stage), Value, "`qk_matmul_output_mode` must be from 0 to 3, not {stage}");

    let y = if cap > 0.0 || node.wants_output(SCORES_OUTPUT) || !is_precise_enough(node, q)? {
        let stages = stages(node, q, k, mask(node, q, k, is_causal)?, cap)?;
        if node.wants_output(SCORES_OUTPUT) {
            node.set_output(SCORES_OUTPUT, node.cast(stages[stage as usize], node.dtype(q))?);
        }
        weighted_sum(node, stages[3], v, q)?
    } else {
        // The fused op lines the first query up with the first key.
        let is_offset = has_past || has_counts;
        fused(node, [q, k, node.cast(v, node.dtype(q))?])?
            .optional_input(mask(node, q, k, is_causal && is_offset)?)
            .arg("causal", is_causal && !is_offset)
            .add()?
    };
    if node.rank(node.input(0)?)? == 3 { from_heads(node, y) } else { Ok(y) }
}
/// `x` after the graph in the attribute `name`, if there is one.
fn modified(node: &Site<'_>, name: &str, x: Value) -> Result<Value> {
    if !node.has_attribute(name) {
        return Ok(x);
    }
    match node.inline(name, &[x])?[..] {
        [result] => Ok(result),
        _ => bail!(Format, "`{name}` must have one output"),
    }
}

fn flex_attention(node: &Site<'_>) -> Result<Value> {
    let [q, k, v] = [node.input(0)?, node.input(1)?, node.input(2)?];
    if is_precise_enough(node, q)? && !node.has_attribute("score_mod") && !node.has_attribute("prob_mod") {
        return fused(node, [q, k, v])?.add();
    }
    let scores =
        node.cast(scaled_scores(node, q, k)?, precision(node)?.unwrap_or(node.dtype(q).accumulator()))?;
    let weights = node.call("softmax", &[modified(node, "score_mod", scores)?])?;
    weighted_sum(node, modified(node, "prob_mod", weights)?, v, q)
}
