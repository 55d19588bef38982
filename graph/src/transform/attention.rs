//! Recognising attention, as exporters spell out both eager code and `scaled_dot_product_attention`.

use ndgraph_ops::Args;

use super::pattern::{Match, Walk};
use crate::ir::{Instruction, Ir, Value};

/// A mask and a position bias.
const MOST_ADDENDS: usize = 2;

/// Matches `matmul(softmax(matmul(q, kᵀ) + addends), v)`. Constants may scale q, kᵀ and their product; all from the
/// addends on may be computed in a wider dtype, and the softmax may have its NaNs replaced by zeros and then a dropout.
pub(super) fn recognize<'a>(mut walk: Walk<'a>, last: &'a Instruction) -> Match {
    let ir = walk.ir;
    let [weights, v] = plain_matmul(&walk, last)?;
    let weights = before_casts(&mut walk, weights);
    let dropout = walk.step_if(weights, as_dropout);
    let weights = before_casts(&mut walk, dropout.map_or(weights, |dropout| dropout.0));
    let guarded = before_guard(&mut walk, weights);
    let softmax = walk.step(guarded.unwrap_or(weights), if guarded.is_some() { 2 } else { 1 })?;
    let [logits] = softmax.call_of(&walk.records.softmax)?;
    let scores = before_casts(&mut walk, logits);
    let AttentionScores { walk, q, keys, scale, addends } =
        AttentionScores::read(walk, scores, MOST_ADDENDS)?;
    let [k, flat] = before_flat_transpose(&walk, keys).map_or([None; 2], |values| values.map(Some));
    let narrow_v = walk.producer(v).and_then(|cast| cast.call_of(&walk.records.cast)).map(|[v]| v);
    let v = narrow_v
        .filter(|&narrow| is_widened(ir, narrow, v) && ir.fact(narrow).dtype() == ir.fact(q).dtype())
        .unwrap_or(v);
    let is_float = |&value: &Value| ir.fact(value).dtype().is_some_and(|dtype| dtype.is_float());
    let checks = [
        (walk.is_last_axis(softmax.arg("axis").ok()?, logits), "its softmax is not over the keys"),
        ([q, keys].iter().all(|&value| ir.fact(value).dtype() == ir.fact(v).dtype()), "its dtypes differ"),
        (addends.iter().chain([&v]).all(is_float), "its inputs are not all floats"),
    ];
    let mut inputs =
        vec![Some(q), Some(keys), Some(v), addends.first().copied(), addends.get(1).copied(), k, flat];
    let mut args = Args::new().with("scale", scale).with("guarded", guarded.is_some());
    if let Some((_, seed, keep)) = dropout {
        inputs.push(Some(seed));
        args = args.with("keep_probability", keep);
    }
    let op = &walk.records.fused_attention;
    walk.fuse(op, inputs, args, &checks)
}

/// The input, the seed and the chance of being kept. The kernel drops other weights than `dropout` would with that
/// seed, so it must be one that differs in each run.
fn as_dropout(walk: &Walk<'_>, dropout: &Instruction) -> Option<(Value, Value, f64)> {
    let [x, seed] = dropout.call_of(&walk.records.dropout)?;
    let is_fresh = walk.ir.producer(seed)?.origin.name == super::seeds::ORIGIN;
    let is_plain = dropout.input(1).is_none() && dropout.args.get("noise_shape").is_none();
    (is_fresh && is_plain).then_some((x, seed, dropout.arg("keep_probability").ok()?))
}

fn plain_matmul(walk: &Walk<'_>, instruction: &Instruction) -> Option<[Value; 2]> {
    instruction
        .call_of(&walk.records.matmul)
        .filter(|_| instruction.transposes_weights(walk.records) == Some(false))
}

/// Whether `narrow` is a half, and `wide` has the dtype that it is summed in.
fn is_widened(ir: &Ir, narrow: Value, wide: Value) -> bool {
    let dtypes = ir.fact(narrow).dtype().zip(ir.fact(wide).dtype());
    dtypes.is_some_and(|(narrow, wide)| narrow.is_float() && narrow != wide && narrow.accumulator() == wide)
}

/// Steps back over conversions between floats.
fn before_casts(walk: &mut Walk<'_>, mut value: Value) -> Value {
    let source = |walk: &Walk<'_>, cast: &Instruction| {
        let [source] = cast.call_of(&walk.records.cast)?;
        (walk.ir.fact(source).dtype()?.is_float() && walk.ir.fact(cast.outputs[0]).dtype()?.is_float())
            .then_some(source)
    };
    while let Some(earlier) = walk.step_if(value, source) {
        value = earlier;
    }
    value
}

/// The `x` of `select(isnan(x), 0, x)`.
fn before_guard(walk: &mut Walk<'_>, value: Value) -> Option<Value> {
    let (mut attempt, records) = (walk.clone(), walk.records);
    let [condition, zero, x] = attempt.call(value, &records.select)?;
    let is_guard = attempt.call(condition, &records.isnan)? == [x] && attempt.number(zero)? == 0.0;
    is_guard.then(|| *walk = attempt).map(|()| x)
}

/// Steps back over a product or quotient with a constant, and gives the factor.
fn before_scaling(walk: &mut Walk<'_>, value: Value) -> (Value, f64) {
    let scaling = walk.step_if(value, |walk, instruction| {
        let scaling = match instruction.call_of(&walk.records.divide) {
            Some([x, divisor]) => (x, walk.number(divisor)?.recip()),
            None => instruction
                .either_way(&walk.records.multiply)
                .find_map(|[x, factor]| Some((x, walk.number(factor)?)))?,
        };
        Some(scaling).filter(|scaling| scaling.1.is_normal())
    });
    scaling.unwrap_or((value, 1.0))
}

/// `scale * matmul(q, keys) + addends`.
struct AttentionScores<'a> {
    walk: Walk<'a>,
    q: Value,
    keys: Value,
    scale: f64,
    addends: Vec<Value>,
}

impl<'a> AttentionScores<'a> {
    fn read(mut walk: Walk<'a>, value: Value, most_addends: usize) -> Option<Self> {
        if let Some([a, b]) = walk.call(value, &walk.records.add) {
            return [[a, b], [b, a]].into_iter().find_map(|[earlier, addend]| {
                let mut scores = Self::read(walk.clone(), earlier, most_addends.checked_sub(1)?)?;
                scores.addends.push(addend);
                Some(scores)
            });
        }
        let widening = |walk: &Walk<'_>, cast: &Instruction| {
            cast.call_of(&walk.records.cast)
                .map(|[half]| half)
                .filter(|&half| is_widened(walk.ir, half, value))
        };
        let value = walk.step_if(value, widening).unwrap_or(value);
        let (product, outer) = before_scaling(&mut walk, value);
        let product = walk.step(product, 1)?;
        let [(q, left), (keys, right)] =
            plain_matmul(&walk, product)?.map(|factor| before_scaling(&mut walk, factor));
        Some(Self { walk, q, keys, scale: outer * left * right, addends: Vec::new() })
    }
}

/// Gives k and its merged form, where `keys` may be a transpose by way of three axes that `views` could not prove to be
/// one. If their shapes bear that reading out in a run, the copy goes unread.
fn before_flat_transpose(walk: &Walk<'_>, keys: Value) -> Option<[Value; 2]> {
    let flat = walk.transpose(walk.reshape(keys)?.0).filter(|&flat| walk.ir.fact(flat).rank() == Some(3))?;
    Some([walk.reshape(flat)?.0, flat])
}
