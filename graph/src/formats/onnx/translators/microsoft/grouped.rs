//! `GroupQueryAttention`: attention with shared heads of keys, a cache and rotary embeddings.
//!
//! `seqlens_k` says where each item's new steps go in the cache. A cache of open length is taken to *grow*: they go at
//! its end, so it is a concatenation, and each run checks that they do. Any other is a *buffer*, written where it says.
//! With `sliding_window_cache` it is a *window*: a buffer of any length, which drops its oldest steps when it is full.

use super::{
    super::{
        attention::{fused, stages, step_numbers, weighted_sum},
        heads::*,
        prelude::*,
    },
    refuse_if_set,
    rotary::{angles, counted_from, rotary_embedding, rotate},
};

pub(in super::super) const TABLE: Table =
    &[("com.microsoft.GroupQueryAttention", attention), ("com.microsoft.RotaryEmbedding", rotary_embedding)];

const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
const LAST_KEYS: usize = 5;
const TOTAL: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITIONS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_GAINS: usize = 14;
const KEY_GAINS: usize = 15;
const QUERY_COUNTS: usize = 16;
const SCORES_OUTPUT: usize = 3;

/// The queries, and the new keys and values, as [batch, heads, steps, width].
fn projections(node: &Site<'_>) -> Result<[Value; 3]> {
    let (heads, shared) = (node.attribute::<i64>("num_heads")?, node.attribute::<i64>("kv_num_heads")?);
    match (node.input(0)?, node.optional_input(1), node.optional_input(2)) {
        (q, Some(k), Some(v)) => {
            Ok([to_heads(node, q, heads)?, to_heads(node, k, shared)?, to_heads(node, v, shared)?])
        }
        (packed, None, None) => {
            let all = heads.saturating_add(shared.saturating_mul(2));
            split(node, to_heads(node, packed, all)?, 1, [heads, shared, shared])
        }
        _ => bail!(Format, "keys and values must be given together"),
    }
}

/// Each head of `x` after an RMS norm, if input `gains` is there. The attribute `epsilon` overrides the common one.
fn normalized(node: &Site<'_>, x: Value, gains: usize, epsilon: &str) -> Result<Value> {
    let epsilon = node.attribute_or(epsilon, node.attribute_or("qk_norm_epsilon", 1e-6f32)?)?;
    let Some(gains) = node.optional_input(gains) else { return Ok(x) };
    let wide = node.cast(x, DType::Float32)?;
    let squares = node.call("square", &[wide])?;
    let mean = node.op("reduce_mean", &[squares]).arg("axes", [-1]).arg("keep_dims", true).add()?;
    let inverse = node.call("rsqrt", &[node.call("add", &[mean, node.scalar_like(mean, epsilon)?])?])?;
    let unit = node.call("multiply", &[wide, inverse])?;
    node.cast(node.call("multiply", &[unit, node.cast(gains, DType::Float32)?])?, node.dtype(x))
}

/// Input `position` as int64 of shape [batch or 1, 1].
fn column(node: &Site<'_>, position: usize) -> Result<Value> {
    node.op("reshape", &[node.cast(node.input(position)?, DType::Int64)?]).arg("shape", [-1, 1]).add()
}

/// How many keys each item has, with the new ones.
fn key_counts(node: &Site<'_>) -> Result<Value> {
    node.call("add", &[column(node, LAST_KEYS)?, node.vector(&[1])?])
}

/// The position of each item's first step in `x`. A first prompt may be padded at its end, and starts at 0.
fn first_position(node: &Site<'_>, x: Value) -> Result<Value> {
    let steps = if node.optional_input(QUERY_COUNTS).is_some() {
        column(node, QUERY_COUNTS)?
    } else {
        extent(node, x, 2)?
    };
    node.call("maximum", &[node.call("subtract", &[key_counts(node)?, steps])?, node.vector(&[0])?])
}

/// Runs `compute`, unless an earlier layer has, on the same inputs and with as many steps in `x`.
fn across_layers(
    node: &Site<'_>,
    what: &str,
    x: Value,
    compute: impl FnOnce() -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let Some(steps) = node.shape(x).map(|shape| shape[2]) else { return compute() };
    let inputs = [LAST_KEYS, TOTAL, QUERY_COUNTS].map(|position| node.optional_input(position));
    node.shared(format!("{what} {inputs:?} {steps:?}"), compute)
}

fn with_rotation(node: &Site<'_>, x: Value) -> Result<Value> {
    let (ids, tables) =
        (node.optional_input(POSITIONS), [COSINES, SINES].map(|position| node.optional_input(position)));
    let interleaved = node.attribute_or("rotary_interleaved", false)?;
    if !node.attribute_or("do_rotary", false)? {
        return Ok(x);
    }
    let angles = across_layers(node, &format!("angles {ids:?} {tables:?}"), x, || {
        let tables = [node.input(COSINES)?, node.input(SINES)?];
        let Some(ids) = ids else {
            return angles(node, tables, counted_from(node, first_position(node, x)?, x)?);
        };
        if node.optional_input(QUERY_COUNTS).is_some() {
            return angles(node, tables, ids);
        }
        // Of a first prompt's positions, only the very first is read.
        let first = slice(
            node,
            node.op("reshape", &[ids]).arg("shape", [-1]).add()?,
            0,
            [node.vector(&[0])?, node.vector(&[1])?],
        )?;
        let is_first_prompt = node.call("equals", &[column(node, TOTAL)?, extent(node, x, 2)?])?;
        angles(node, tables, node.call("select", &[is_first_prompt, counted_from(node, first, x)?, ids])?)
    })?;
    rotate(node, x, &angles, interleaved)
}

/// The shape of `x`, but with `length` steps.
fn shape_with_steps(node: &Site<'_>, x: Value, length: Value) -> Result<Value> {
    node.call("concat", &[extent(node, x, 0)?, extent(node, x, 1)?, length, extent(node, x, 3)?])
}

/// The steps of `past`, those of `new`, and one of zeros.
fn joined(node: &Site<'_>, past: Value, new: Value) -> Result<Value> {
    let shape = shape_with_steps(node, new, node.vector(&[1])?)?;
    let blank = node.call("expand", &[node.scalar_like(new, 0)?, shape])?;
    node.op("concat", &[past, new, blank]).arg("axis", 2).add()
}

/// For each item, the steps of `sources` that its row of `picks`, of `length` elements, names.
fn picked(node: &Site<'_>, sources: Value, picks: Value, length: Value) -> Result<Value> {
    let shape = shape_with_steps(node, sources, length)?;
    let picks = node.call("expand", &[with_unit_axes(node, picks, &[1, 3])?, shape])?;
    node.op("gather_elements", &[sources, picks]).arg("axis", 2).add()
}

/// The buffer `past`, or a longer one, with the `new` steps after each item's own and then zeros.
fn written(node: &Site<'_>, past: Value, new: Value) -> Result<Value> {
    let (held, first) = (extent(node, past, 2)?, first_position(node, new)?);
    let total = node.op("reshape", &[column(node, TOTAL)?]).arg("shape", [1]).add()?;
    let length = node.call("maximum", &[held, total])?;
    let fits = node.call(
        "boolean_and",
        &[node.call("less_equal", &[first, held])?, node.call("less_equal", &[key_counts(node)?, length])?],
    )?;
    let fits = node.asserted(fits, "`seqlens_k` must fit the cache of GroupQueryAttention")?;
    let rows = node.call("range", &[length])?;
    let among_new = node.call("minimum", &[node.call("subtract", &[rows, first])?, extent(node, new, 2)?])?;
    let is_past = node.call("boolean_and", &[node.call("less", &[rows, first])?, fits])?;
    let picks = node.call("select", &[is_past, rows, node.call("add", &[held, among_new])?])?;
    picked(node, joined(node, past, new)?, picks, length)
}

/// One run's use of a window.
struct Slide {
    /// What the queries read, since they may need steps that the run drops.
    sources: Value,
    /// The position of each of those in its item's whole sequence: [batch, steps]. An unused one is beyond its end.
    positions: Value,
    present: Value,
}

fn slide(node: &Site<'_>, past: Value, new: Value) -> Result<Slide> {
    let window = node.attribute_or("local_window_size", -1i64)?;
    ensure!(window > 0, Value, "`sliding_window_cache` needs a positive `local_window_size`");
    // A window keeps its length, so `seqlens_k` says all that the total would.
    node.input(TOTAL)?;
    let (held, first, counts) = (extent(node, past, 2)?, first_position(node, new)?, key_counts(node)?);
    let (zero, one, window) = (node.vector(&[0])?, node.vector(&[1])?, node.vector(&[window])?);
    let call = |op: &'static str, a: Value, b: Value| node.call(op, &[a, b]);

    // A full cache drops all but what the next token needs, so the number of tokens says how many are gone.
    let slack = call("maximum", call("subtract", held, window)?, zero)?;
    let at_once = call("add", slack, one)?;
    let dropped = |tokens: Value| -> Result<Value> {
        let excess = call("maximum", call("subtract", tokens, held)?, zero)?;
        call("multiply", call("divide", call("add", excess, slack)?, at_once)?, at_once)
    };
    let (rows, dropped_before) = (step_numbers(node, past)?, dropped(first)?);
    let fits = call("boolean_and", call("greater_equal", held, window)?, call("greater", counts, zero)?)?;
    let claim = "with `sliding_window_cache`, the cache must hold `local_window_size` steps, and `seqlens_k` cannot be negative";
    let before = call("add", rows, dropped_before)?;
    let is_used = call("boolean_and", call("less", before, first)?, node.asserted(fits, claim)?)?;
    // The unused steps may hold anything, and a weight of 0 would not hide a NaN.
    let past =
        node.call("select", &[with_unit_axes(node, is_used, &[1, 3])?, past, node.scalar_like(past, 0)?])?;
    let sources = joined(node, past, new)?;
    let parts = [node.call("select", &[is_used, before, counts])?, counted_from(node, first, new)?, counts];
    let positions = node.op("concat", &parts).arg("axis", 1).add()?;

    let after = call("add", rows, dropped(counts)?)?;
    let among_new = node.call(
        "select",
        &[call("less", after, counts)?, call("subtract", after, first)?, extent(node, new, 2)?],
    )?;
    let picks = node.call(
        "select",
        &[
            call("less", after, first)?,
            call("subtract", after, dropped_before)?,
            call("add", held, among_new)?,
        ],
    )?;
    Ok(Slide { sources, positions, present: picked(node, sources, picks, held)? })
}

/// Whether each query sees each key of `k`: [batch, 1, queries, keys]. Without `positions`, the keys count from 0.
fn visibility(node: &Site<'_>, q: Value, k: Value, positions: Option<Value>, grows: bool) -> Result<Value> {
    let (is_causal, window) =
        (node.attribute_or("causal", true)?, node.attribute_or("local_window_size", -1i64)?);
    ensure!(window == -1 || (is_causal && window > 0), Value, "`local_window_size` cannot be {window} here");
    let compute = || {
        let (keys, counts) = (positions.map_or_else(|| step_numbers(node, k), Ok)?, key_counts(node)?);
        let mut is_key = node.call("less", &[keys, counts])?;
        if grows {
            let (length, equals) = (extent(node, k, 2)?, |a, b| node.call("equals", &[a, b]));
            let ends_there =
                node.call("boolean_or", &[equals(counts, length)?, equals(extent(node, q, 2)?, length)?])?;
            let holds = node.call("boolean_and", &[ends_there, equals(column(node, TOTAL)?, length)?])?;
            let claim = "GroupQueryAttention's cache of open length must be full, with no padding, as `seqlens_k` and `total_sequence_length` give it";
            is_key = node.call("boolean_and", &[is_key, node.asserted(holds, claim)?])?;
        }
        let mut is_visible = with_unit_axes(node, is_key, &[1, 2])?;
        let queries = with_unit_axes(node, counted_from(node, first_position(node, q)?, q)?, &[1, 3])?;
        let keys = if positions.is_some() { with_unit_axes(node, keys, &[1, 2])? } else { keys };
        let lag = node.call("subtract", &[queries, keys])?;
        for (op, bound) in
            [("greater_equal", is_causal.then_some(0)), ("less", (window > 0).then_some(window))]
        {
            let Some(bound) = bound else { continue };
            is_visible =
                node.call("boolean_and", &[is_visible, node.call(op, &[lag, node.vector(&[bound])?])?])?;
        }
        Ok(vec![is_visible])
    };
    // A layer whose cache has not grown as the first has is caught by the mask's shape.
    Ok(if grows {
        across_layers(node, &format!("mask {is_causal} {window}"), q, compute)?
    } else {
        compute()?
    }[0])
}

/// `x` cut, or padded with zeros, so that its last axis has `length` elements.
fn with_length(node: &Site<'_>, x: Value, length: Value) -> Result<Value> {
    let paddings = node
        .op("reshape", &[node.call("concat", &[node.vector(&[0; 7])?, length])?])
        .arg("shape", [4, 2])
        .add()?;
    slice(node, node.call("pad", &[x, paddings])?, 3, [node.vector(&[0])?, length])
}

/// For what the fused op does not do: a cap on the scores, a sink in the softmax, and giving the scores.
fn in_stages(
    node: &Site<'_>,
    [q, k, v]: [Value; 3],
    mask: Value,
    cap: f32,
    sinks: Option<Value>,
) -> Result<Value> {
    let [.., scores, mut weights] = stages(node, q, k, Some(mask), cap)?;
    if let Some(sinks) = sinks {
        // A sink is one more score, for a value of zeros.
        let total = node.op("reduce_logsumexp", &[scores]).arg("axes", [-1]).arg("keep_dims", true).add()?;
        let sinks = node.op("reshape", &[sinks]).arg("shape", [-1, 1, 1]).add()?;
        weights = node.call(
            "multiply",
            &[weights, node.call("sigmoid", &[node.call("subtract", &[total, sinks])?])?],
        )?;
    }
    if node.wants_output(SCORES_OUTPUT) {
        let is_hidden = node.call("equals", &[scores, node.scalar_like(scores, f64::NEG_INFINITY)?])?;
        let shown = match node.attribute("qk_output")? {
            1i64 => node.call("select", &[is_hidden, node.scalar_like(scores, 0)?, scores])?,
            2 => weights,
            other => bail!(Value, "with an output for the scores, `qk_output` must be 1 or 2, not {other}"),
        };
        let total = node.op("reshape", &[column(node, TOTAL)?]).arg("shape", [1]).add()?;
        node.set_output(SCORES_OUTPUT, node.cast(with_length(node, shown, total)?, node.dtype(q))?);
    }
    weighted_sum(node, weights, v, q)
}

fn attention(node: &Site<'_>) -> Result<Value> {
    refuse_if_set(node, "kv_cache_bit_width")?;
    for name in ["k_quant_type", "v_quant_type"] {
        let kind = node.attribute_or(name, "NONE")?;
        ensure!(kind == "NONE", Unsupported, "a `{name}` of {kind:?} is not supported");
    }
    // It applies only to an output.
    node.irrelevant::<i64>("qk_output")?;

    let ([q, k, v], pasts) =
        (projections(node)?, [PAST_KEYS, PAST_VALUES].map(|position| node.optional_input(position)));
    ensure!(
        pasts[0].is_some() == pasts[1].is_some(),
        Format,
        "past keys and past values must be given together"
    );
    let has_both = node.optional_input(QUERY_GAINS).is_some() == node.optional_input(KEY_GAINS).is_some();
    ensure!(has_both, Format, "`q_norm_weight` and `k_norm_weight` must be given together");
    let (q, k) = (
        normalized(node, q, QUERY_GAINS, "q_norm_epsilon")?,
        normalized(node, k, KEY_GAINS, "k_norm_epsilon")?,
    );
    let (q, k) = (with_rotation(node, q)?, with_rotation(node, k)?);
    let slides = node.attribute_or("sliding_window_cache", false)?;
    let grows = !slides
        && node.optional_input(QUERY_COUNTS).is_none()
        && pasts[0].is_none_or(|past| known_extent(node, past, 2).is_none_or(|length| length == 0));
    let present = |past, new| match past {
        None => Ok(new),
        Some(past) if grows => node.op("concat", &[past, new]).arg("axis", 2).add(),
        Some(past) => written(node, past, new),
    };
    let (k, v, positions) = if slides {
        let is_plain = node.optional_input(BIAS).is_none() && !node.wants_output(SCORES_OUTPUT);
        ensure!(
            is_plain,
            Unsupported,
            "`sliding_window_cache` is not supported with `attention_bias` or `output_qk`"
        );
        let (keys, values) =
            (slide(node, node.input(PAST_KEYS)?, k)?, slide(node, node.input(PAST_VALUES)?, v)?);
        node.set_outputs(&[q, keys.present, values.present])?;
        (keys.sources, values.sources, Some(keys.positions))
    } else {
        let (k, v) = (present(pasts[0], k)?, present(pasts[1], v)?);
        node.set_outputs(&[q, k, v])?;
        (k, v, None)
    };

    let mut mask = visibility(node, q, k, positions, grows)?;
    if let Some(bias) = node.optional_input(BIAS) {
        let bias = if grows { bias } else { with_length(node, bias, extent(node, k, 2)?)? };
        mask = node.call("select", &[mask, bias, node.scalar_like(bias, f64::NEG_INFINITY)?])?;
    }
    let (cap, is_smooth) =
        (node.attribute_or("softcap", 0f32)?, node.attribute_or("smooth_softmax", 0i64)? == 1);
    let sinks = node.optional_input(SINKS).or(is_smooth.then(|| node.scalar_like(q, 0)).transpose()?);
    let y = if cap > 0.0 || sinks.is_some() || node.wants_output(SCORES_OUTPUT) {
        in_stages(node, [q, k, v], mask, cap, sinks)?
    } else {
        fused(node, [q, k, v])?.optional_input(Some(mask)).add()?
    };
    from_heads(node, y)
}
