//! The gradients of maps and reductions.

use ndgraph_kernels::{
    expr::Formula,
    reduce::{Combiner, Reduction},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Extents, Order, Result, ShapeInfo};

use crate::{Args, run::Scope};

/// A gradient that is ready to be computed: its formula, and which arrays that reads.
type Planned = Option<(Formula, Vec<usize>)>;

/// The gradient of a map's input at `position`, with that input's type.
pub(super) fn of_map(
    scope: &mut Scope<'_>,
    formula: &Formula,
    inputs: &[&NDArray],
    upstream: &[Option<NDArray>],
    position: usize,
) -> Result<Option<NDArray>> {
    let (seeded, seeds): (Vec<_>, Vec<_>) =
        upstream.iter().enumerate().filter_map(|(output, seed)| Some((output, seed.as_ref()?))).unzip();
    let input = inputs[position];
    // The terms of a sum are not rounded to a half.
    let is_summed = seeds.iter().any(|seed| seed.len() != input.len());
    let dtype = if is_summed { input.dtype().accumulator() } else { input.dtype() };
    let arrays: Vec<_> = inputs.iter().copied().chain(seeds).collect();
    let gradient = compute(scope, formula.gradient(position, &seeded, dtype)?, &arrays)?;
    gradient.map(|gradient| scope.gradient_like(&gradient, input)).transpose()
}

fn compute(scope: &mut Scope<'_>, planned: Planned, arrays: &[&NDArray]) -> Result<Option<NDArray>> {
    let Some((formula, reads)) = planned else { return Ok(None) };
    evaluate(scope, &formula, &reads.iter().map(|&read| arrays[read]).collect::<Vec<_>>()).map(Some)
}

fn evaluate(scope: &mut Scope<'_>, formula: &Formula, inputs: &[&NDArray]) -> Result<NDArray> {
    if formula.is_copy() {
        return Ok(inputs[0].clone());
    }
    Ok(scope.map_formula(formula.clone(), inputs)?.remove(0))
}

/// The gradient of a reduction's input `x`, in a shape that broadcasts to its own.
pub(super) fn of_reduction(
    scope: &mut Scope<'_>,
    reduction: &Reduction,
    x: &NDArray,
    upstream: &NDArray,
) -> Result<Option<NDArray>> {
    let (axes, (before, combiner, after)) = (reduction.axes(), reduction.parts());
    let combine = match combiner {
        Combiner::Sum => "reduce_sum",
        Combiner::Product => "reduce_prod",
        Combiner::Max => "reduce_max",
        Combiner::Min => "reduce_min",
        _ => return Ok(None),
    };
    let Some(wide) = before.output_dtypes().next().filter(|dtype| dtype.is_float()) else { return Ok(None) };
    let Some(through_after) = after.gradient(0, &[0], wide)? else { return Ok(None) };
    let args = Args::new().with("axes", axes.iter().collect::<Vec<_>>()).with("keep_dims", true);
    let reduce = |scope: &mut Scope<'_>, op: &str, terms: &NDArray| match axes.iter().next() {
        Some(_) => scope.call(op, &[terms], &args),
        None => Ok(terms.clone()),
    };
    let kept: Extents =
        (0..x.rank()).map(|axis| if axes.contains(axis) { 1 } else { x.shape()[axis] }).collect();
    let (terms, total) = if combiner != Combiner::Sum || through_after.1.contains(&0) {
        let terms = evaluate(scope, before, &[x])?;
        (terms.clone(), reduce(scope, combine, &terms)?)
    } else {
        let unread = NDArray::placeholder(ShapeInfo::dense(wide, &[], Order::C)?, scope.device());
        (unread.clone(), unread)
    };
    let upstream = scope.reshape(upstream, &kept)?;
    let Some(d_total) = compute(scope, Some(through_after), &[&total, &upstream])? else { return Ok(None) };
    let d_terms = match combiner {
        Combiner::Sum => scope.cast(&d_total, wide)?,
        // The product of the other terms. Zeros are counted apart, so that none is divided by.
        Combiner::Product => {
            let [zeros, factors] = scope
                .map_many([&terms], |[term]| [term.eq(0.0).cast(wide), term.ne(0.0).select(term, 1.0)])?;
            let (zeros, product) = (reduce(scope, "reduce_sum", &zeros)?, reduce(scope, combine, &factors)?);
            // This is 0, but a second derivative needs its slope by a term that is.
            let vanishing = scope.map([&terms], |[term]| term.eq(0.0).select(term, 0.0))?;
            let vanishing =
                if scope.is_taping() { reduce(scope, "reduce_sum", &vanishing)? } else { vanishing };
            scope.map(
                [&terms, &zeros, &vanishing, &product, &d_total],
                |[term, zeros, vanishing, product, d_total]| {
                    let (is_zero, others) =
                        (term.eq(0.0), term.ne(0.0).select(product / term, product) * d_total);
                    let (other_zeros, their_sum) =
                        (zeros - is_zero.cast(wide), vanishing - is_zero.select(term, 0.0));
                    other_zeros.eq(0.0).select(
                        others,
                        (other_zeros.eq(1.0) & others.abs().lt(f64::INFINITY))
                            .select(others * their_sum, 0.0),
                    )
                },
            )?
        }
        // Ties share the gradient, as in PyTorch's `amax`.
        _ => {
            let ties = scope.map([&terms, &total], |[term, total]| term.eq(total).cast(wide))?;
            let count = reduce(scope, "reduce_sum", &ties)?;
            scope.map([&terms, &total, &count, &d_total], |[term, total, count, d_total]| {
                term.eq(total).cast(wide) * (d_total / count)
            })?
        }
    };
    compute(scope, before.gradient(0, &[0], x.dtype())?, &[x, &d_terms])
}
