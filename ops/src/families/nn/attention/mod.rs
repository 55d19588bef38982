//! Scaled dot-product attention.

mod fused;
mod gradient;
mod grouped;

use ndgraph_kernels::nn::attention::Zeros;
use ndgraph_shape::Order;

use self::fused::fused_attention;
pub use self::grouped::spread_heads;
use crate::{
    families::{lists::check_one_element, random::probability},
    prelude::*,
    select::attention::{MASKS, Problem},
};

const MASK: usize = 3;
const KEEP: &str = "keep_probability";

/// The leading axes, and the last two.
fn split(shape: &Shape) -> Option<(Shape, [Dim; 2])> {
    shape.split_last_chunk().map(|(leading, &matrix)| (leading.into(), matrix))
}

/// The shapes of the scores and of the result.
fn shapes(q: &Shape, k: &Shape, v: &Shape) -> Result<(Shape, Shape)> {
    let check = || {
        let (Some((q, [queries, depth])), Some((k, [keys, key_depth])), Some((v, [values, width]))) =
            (split(q), split(k), split(v))
        else {
            bail!(Shape, "each needs an axis of tokens and one of features")
        };
        depth.unify(key_depth, "the sizes of queries and keys")?;
        let keys = keys.unify(values, "the numbers of keys and values")?;
        let mut shared = k.broadcast(&v)?;
        if let (Some(&heads), Some(own)) = (q.last(), shared.last_mut())
            && heads != Dim::Known(1)
        {
            if let (Some(heads), Some(own)) = (heads.known(), own.known()) {
                ensure!(
                    heads.is_multiple_of(own),
                    Shape,
                    "{heads} heads cannot share {own} heads of keys equally"
                );
            }
            *own = Dim::Known(1);
        }
        let mut scores = q.broadcast(&shared)?;
        scores.push(queries);
        let mut result = scores.clone();
        scores.push(keys);
        result.push(width);
        Ok((scores, result))
    };
    check().map_err(|error: ndgraph_shape::Error| error.context(format_args!("q {q}, k {k} and v {v}")))
}

fn check_mask(mask: &Shape, scores: &Shape) -> Result<()> {
    ensure!(
        mask.broadcasts_to(scores),
        Shape,
        "`mask` has shape {mask}, which does not broadcast to the scores' {scores}"
    );
    Ok(())
}

/// Adds dropout on the weights to an op's record.
fn with_dropout(op: Op) -> Op {
    op.seeded_if(|args, _| args.get::<f64>(KEEP).is_ok_and(|keep| keep < 1.0))
        .arg(Param::float(KEEP, "The chance that a weight is kept.").default(1.0))
}

/// The seed, if `call` drops weights, and the chance that one is kept.
fn dropout(call: &Call<'_>) -> Result<(Option<NDArray>, f64)> {
    let keep = if call.args.op.seed_position().is_some() { call.arg(KEEP)? } else { 1.0 };
    Ok(((keep < 1.0).then(|| call.seed()).transpose()?, keep))
}

fn with_problem<R>(call: &Call<'_>, then: impl FnOnce(Problem<'_>) -> Result<R>) -> Result<R> {
    let (q, (seed, keep_probability)) = (call.array(0)?, dropout(call)?);
    let usual_scale = (q.shape()[q.rank() - 1].max(1) as f64).sqrt().recip();
    then(Problem {
        q,
        k: call.array(1)?,
        v: call.array(2)?,
        mask: call.optional_array(MASK),
        scale: call.arg::<Option<f64>>("scale")?.unwrap_or(usual_scale),
        causal: call.arg("causal")?,
        zeros: if call.arg::<&str>("masked_rows")? == "nan" { Zeros::Never } else { Zeros::IfMasked },
        seed: seed.as_ref(),
        keep_probability,
        joins_heads: !q.shape_info().is_dense(Order::C),
    })
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (scores, result) = shapes(&call.input(0).shape, &call.input(1).shape, &call.input(2).shape)?;
    call.optional(MASK).map_or(Ok(()), |mask| check_mask(&mask.shape, &scores))?;
    if let Some(seed) = call.args.op.seed_position() {
        probability(call, KEEP).and(check_one_element(call, seed, "seed"))?;
    }
    Ok(ArrayType::new(call.input(0).dtype, result))
}

fn differentiate(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    if gradient::needs_scores(scope, backward, &[MASK])? {
        return backward.through(scope, |scope, call| {
            with_problem(call, |problem| gradient::with_scores(scope, call, problem))
        });
    }
    Ok(with_problem(backward, |problem| gradient::of_operands(scope, backward, problem))?.map(Some).into())
}

fn attention(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .with_halves(Halves::Preferred)
        .input(Input::new("q", DTypeSet::FLOAT))
        .input(Input::like("k", 0))
        .input(Input::like("v", 0))
        .input(Input::new("mask", MASKS).optional())
        .arg(Param::float("scale", "The factor on the scores. By default, 1 / sqrt(depth)."))
        .arg(Param::bool("causal", "Lets query i attend only to keys up to i.").default(false))
        .arg(
            Param::choice("masked_rows", &["zeros", "nan"], "What a query gives if all its scores are -inf.")
                .default("zeros"),
        )
        .shape(result_type)
        .composite(|scope, call| with_problem(call, |problem| problem.attend(scope, call)))
        .gradient(differentiate)
        .tolerance(4.0)
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -1.0, 1.0))
}

declare_ops![
    fused_attention(),
    attention(
        "attention",
        "softmax(scale * q kᵀ + mask) v, without storing the scores. q is [.., heads, queries, depth], k is \
         [.., heads, keys, depth] and v is [.., heads, keys, width]. Leading axes broadcast, and k and v may have \
         fewer heads, each shared by consecutive heads of q. The mask broadcasts to [.., heads, queries, keys]: \
         floats are added, and bools are true for the keys to attend to. On CUDA the weights of halves are \
         rounded to their dtype before they meet v, and a key whose addend is 60,000 or more below the largest of its \
         row may be skipped."
    )
    .aliases(["scaled_dot_product_attention"])
    .bp_with(Bp::new().of([0, 1, 2]).keeping_halves())
    .sample(sample(&[&[2, 4, 3, 5], &[2, 2, 6, 5], &[2, 2, 6, 7], &[2, 1, 3, 6]]).arg("scale", 2))
    .sample(sample(&[&[2, 9, 8], &[10, 8], &[10, 16], &[10]]).arg("causal", true))
    .sample(sample(&[&[3, 8], &[70, 8], &[70, 8]]).arg("masked_rows", "nan"))
    .sample(sample(&[&[4, 1, 8], &[2, 70, 8], &[2, 70, 8], &[70]]))
    .sample(sample(&[&[17, 8], &[8, 8], &[8, 8], &[8]]).arg("scale", -1)),
    with_dropout(attention(
        "dropout_attention",
        "`attention` that sets weights to 0 at random, after the softmax, and divides the others by keep_probability."
    ))
    .bp_with(Bp::new().of([0, 1, 2]).keeping_halves())
    .sample(sample(&[&[4, 9, 8], &[2, 19, 8], &[2, 19, 8], &[9, 19]]).arg(KEEP, 0.7))
];
