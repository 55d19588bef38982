//! The form of attention that a transform puts in place of products and a softmax.

use ndgraph_kernels::nn::attention::Zeros;

use super::{
    dropout, gradient,
    grouped::{repeated, repeated_shape},
    sample, split, with_dropout,
};
use crate::{
    families::linalg::matmul::product_shape, prelude::*, select::attention::Problem, views::transposed,
};

const ADDENDS: [usize; 2] = [3, 4];
const K: usize = 5;
const FLAT: usize = 6;

/// It is registered because the graph of a gradient names it.
pub(super) fn fused_attention() -> Op {
    let op = Op::new(
        "fused_attention",
        "`attention` as a graph's transforms write it: matmul(softmax(scale * matmul(q, keys) + mask + bias), v), for \
         any shapes that those ops take. If k is given, flat is a reshape of it, and keys a reshape of flat with its \
         last two axes swapped.",
    )
        .input(Input::new("q", DTypeSet::FLOAT))
        .input(Input::like("keys", 0))
        .input(Input::like("v", 0))
        .input(Input::new("mask", DTypeSet::FLOAT).optional())
        .input(Input::new("bias", DTypeSet::FLOAT).optional())
        .input(Input::like("k", 0).optional())
        .input(Input::new("flat", DTypeSet::FLOAT).optional().shape_only())
        .arg(Param::float("scale", "The factor on the scores.").default(1.0))
        .arg(Param::bool("guarded", "Whether NaNs of the softmax become zeros.").default(false))
        .arg(
            Param::count("repeats", "For how many consecutive heads each head of keys and v stands.")
                .default(1),
        )
        .shape(result_type)
        .composite(compose)
        .gradient(differentiate)
        .with_halves(Halves::Preferred);
    with_dropout(op).tolerance(4.0).sample(sample(&[&[2, 3, 8], &[2, 8, 5], &[2, 5, 8], &[5]]))
}

fn addends<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a ArrayType> {
    ADDENDS.into_iter().filter_map(|position| call.optional(position))
}

/// The shape of `matmul(q, keys)`.
fn scores_shape(call: &Call<'_>) -> Result<Shape> {
    product_shape(&call.input(0).shape, &repeated_shape(call.input(1), call.arg("repeats")?), [false; 3])
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let weights = addends(call).try_fold(scores_shape(call)?, |all, addend| all.broadcast(&addend.shape))?;
    Ok(ArrayType::new(
        call.input(0).dtype,
        product_shape(&weights, &repeated_shape(call.input(2), call.arg("repeats")?), [false; 3])?,
    ))
}

/// For shapes that the kernel does not take, or takes more slowly.
fn spelled_out(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (q, scale, none) = (call.array(0)?, call.arg::<f64>("scale")?, Args::new());
    let [keys, v] = [1, 2].map(|position| repeated(scope, call.array(position)?, call.arg("repeats")?));
    let scores = scope.call("matmul", &[q, &keys?], &Args::new().with("alpha", scale))?;
    let masked =
        mask(scope, call)?.map_or(Ok(scores.clone()), |mask| scope.call("add", &[&scores, &mask], &none))?;
    let weights = scope.call("softmax", &[&masked], &none)?;
    let weights = match call.arg("guarded")? {
        true => scope.map([&weights], |[weight]| weight.eq(weight).select(weight, 0.0).cast(q.dtype()))?,
        false => scope.cast(&weights, q.dtype())?,
    };
    let weights = match dropout(call)? {
        (Some(seed), keep) => {
            let inputs = [Some(&weights), None, Some(&seed)];
            scope.call_all("dropout", &inputs, &Args::new().with("keep_probability", keep))?.remove(0)
        }
        (None, _) => weights,
    };
    Ok([scope.call("matmul", &[&weights, &v?], &none)?])
}

fn mask(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Option<NDArray>> {
    match ADDENDS.map(|position| call.optional_array(position)) {
        [Some(mask), Some(bias)] => scope.call("add", &[mask, bias], &Args::new()).map(Some),
        [mask, bias] => Ok(mask.or(bias).cloned()),
    }
}

fn suits_kernel(scope: &Scope<'_>, call: &Call<'_>) -> Result<bool> {
    let (scores, q, v) = (scores_shape(call)?, call.array(0)?, call.array(2)?);
    let heads = |shape: &Shape| shape.iter().nth_back(2).copied();
    Ok((0..3).all(|position| call.input(position).rank() >= 2)
        && (call.arg::<usize>("repeats")? == 1 || heads(&call.input(0).shape) == heads(&scores))
        && scope.selector().fuses_heads(q.dtype(), q.shape()[q.rank() - 1], v.shape()[v.rank() - 1])
        && addends(call).all(|addend| addend.shape.broadcasts_to(&scores)))
}

/// The input `k`, if it is `keys` transposed.
fn unswapped_keys<'a>(call: &Call<'a>) -> Result<Option<&'a NDArray>> {
    let swapped = transposed(call.array(1)?)?;
    let only_leading_axes_merge = |k: &&NDArray| {
        let matrix = |shape: &Shape| split(shape).map(|shape| shape.1);
        k.shape() == swapped.shape() && matrix(&call.input(FLAT).shape) == matrix(&call.input(K).shape)
    };
    Ok(call.optional_array(K).filter(only_leading_axes_merge))
}

fn with_problem<R>(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    then: impl FnOnce(&mut Scope<'_>, Problem<'_>) -> Result<R>,
) -> Result<R> {
    let (mask, swapped, (seed, keep_probability)) =
        (mask(scope, call)?, transposed(call.array(1)?)?, dropout(call)?);
    let problem = Problem {
        q: call.array(0)?,
        k: unswapped_keys(call)?.unwrap_or(&swapped),
        v: call.array(2)?,
        mask: mask.as_ref(),
        scale: call.arg("scale")?,
        causal: false,
        zeros: if call.arg("guarded")? { Zeros::Always } else { Zeros::Never },
        seed: seed.as_ref(),
        keep_probability,
        // Exporters merge the heads next.
        joins_heads: true,
    };
    then(scope, problem)
}

fn compose(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    if !suits_kernel(scope, call)? {
        return spelled_out(scope, call);
    }
    with_problem(scope, call, |scope, problem| problem.attend(scope, call))
}

fn differentiate(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    if !suits_kernel(scope, backward)? {
        return backward.through(scope, spelled_out);
    }
    if gradient::needs_scores(scope, backward, &ADDENDS)? {
        return backward.through(scope, |scope, call| {
            with_problem(scope, call, |scope, problem| gradient::with_scores(scope, call, problem))
        });
    }
    let [dq, dk, dv] =
        with_problem(scope, backward, |scope, problem| gradient::of_operands(scope, backward, problem))?;
    let mut gradients = vec![Some(dq), None, Some(dv), None, None, None];
    match unswapped_keys(backward)? {
        Some(_) if backward.wants(K) => gradients[K] = Some(dk),
        _ => gradients[1] = Some(transposed(&dk)?),
    }
    Ok(gradients)
}
