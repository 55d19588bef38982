//! Attention's gradient. A kernel gives it if the device has one, and else products do, for some queries at a time.
//! A mask's gradient and second derivatives are derived from attention spelled out, with all its scores stored.

use std::ops::Range;

use ndgraph_kernels::nn::attention::{Zeros, dropout::boost};

use crate::{
    prelude::*,
    select::attention::{Problem, spread},
};

/// About how many scores exist at once.
const SCORE_BUDGET: usize = 1 << 24;
/// Products with fewer rows would be slow.
const FEWEST_QUERIES: usize = 128;

/// Whether the gradient must be that of [`with_scores`]. `masks` are the positions of what is added to the scores.
pub(super) fn needs_scores(scope: &Scope<'_>, backward: &Backward<'_>, masks: &[usize]) -> Result<bool> {
    let has_empty_input = backward.array(0)?.is_empty() || backward.array(1)?.is_empty();
    Ok(scope.is_taping() || has_empty_input || masks.iter().any(|&position| backward.wants(position)))
}

/// The gradients of q, k and v, in memory that is linear in the length. They may have yet to be summed where those broadcast.
pub(super) fn of_operands(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    problem: Problem<'_>,
) -> Result<[NDArray; 3]> {
    let shape = backward.output(0)?.shape.extents()?;
    let [dq, dk, dv] = match scope.selector().attention_gradient(scope, problem, backward)? {
        Some(gradients) => gradients,
        None => Spelled::new(scope, problem, &shape)?.gradients(scope, &backward.upstream(0)?)?,
    };
    let groups = problem.groups(&shape);
    let mut over_members = |gradient: NDArray| match groups {
        Some(_) => {
            scope.call("reduce_sum", &[&spread(&gradient, &shape, groups)?], &Args::new().with("axes", [-3]))
        }
        None => Ok(gradient),
    };
    Ok([dq, over_members(dk)?, over_members(dv)?])
}

/// What [`Problem::attend`] gives.
pub(super) fn with_scores(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    problem: Problem<'_>,
) -> Result<[NDArray; 1]> {
    let shape = call.output(0)?.shape.extents()?;
    let spelled = Spelled::new(scope, problem, &shape)?;
    let weights = spelled.weights(scope, 0..tokens(&spelled.q), tokens(&spelled.k))?;
    let kept = problem.kept(scope, weights.shape(), 0)?;
    let weights = spelled.dropped_out(scope, &weights, kept.as_ref())?;
    let result = scope.call("matmul", &[&weights, &spelled.v], &Args::new())?;
    let result = scope.reshape(&result, &shape)?;
    Ok([scope.cast(&result, problem.q.dtype())?])
}

fn tokens(array: &NDArray) -> usize {
    array.shape()[array.rank() - 2]
}

fn rows(array: &NDArray, tokens: Range<usize>) -> Result<NDArray> {
    array.slice(array.rank() - 2, tokens)
}

/// Attention as products and a softmax, on wide operands with the same leading axes.
struct Spelled<'a> {
    problem: Problem<'a>,
    /// The result's.
    shape: &'a [usize],
    q: NDArray,
    k: NDArray,
    v: NDArray,
}

impl<'a> Spelled<'a> {
    fn new(scope: &mut Scope<'_>, problem: Problem<'a>, shape: &'a [usize]) -> Result<Self> {
        let mut operand = |array| Self::wide(scope, problem, shape, array);
        Ok(Self { problem, shape, q: operand(problem.q)?, k: operand(problem.k)?, v: operand(problem.v)? })
    }

    fn wide(
        scope: &mut Scope<'_>,
        problem: Problem<'_>,
        shape: &[usize],
        array: &NDArray,
    ) -> Result<NDArray> {
        spread(&scope.cast(array, problem.q.dtype().accumulator())?, shape, problem.groups(shape))
    }

    /// The softmax of `queries` over the first `keys` keys.
    fn weights(&self, scope: &mut Scope<'_>, queries: Range<usize>, keys: usize) -> Result<NDArray> {
        let (&Self { problem, shape, .. }, wide, hidden) = (self, self.q.dtype(), f64::NEG_INFINITY);
        let args = Args::new().with("transpose_y", true).with("alpha", problem.scale);
        let mut scores =
            scope.call("matmul", &[&rows(&self.q, queries.clone())?, &rows(&self.k, 0..keys)?], &args)?;
        if let Some(mask) = problem.mask {
            let mask =
                spread(&mask.broadcast_to(&problem.scores_shape(shape))?, shape, problem.groups(shape))?;
            let mask = rows(&mask, queries.clone())?.slice(mask.rank() - 1, 0..keys)?;
            scores = scope.map([&scores, &mask], |[score, mask]| match mask.dtype() {
                DType::Bool => mask.select(score, hidden),
                _ => score + mask.cast(wide),
            })?;
        }
        if problem.causal {
            let positions = |tokens: Range<usize>, shape: &[usize]| {
                NDArray::from_slice(&try_collect(tokens.start as i64..tokens.end as i64)?, shape)
            };
            let (query, key) =
                (positions(queries.clone(), &[queries.len(), 1])?, positions(0..keys, &[keys])?);
            scores = scope
                .map([&scores, &query, &key], |[score, query, key]| key.le(query).select(score, hidden))?;
        }
        if problem.zeros == Zeros::Never {
            return scope.call("softmax", &[&scores], &Args::new());
        }
        // A masked row's scores are replaced too, or its NaN weights would reach the gradient.
        let visible = scope.map([&scores], |[score]| score.ne(hidden).cast(wide))?;
        let count = row_sums(scope, &visible)?;
        let scores = scope.map([&scores, &count], |[score, count]| count.gt(0.0).select(score, 0.0))?;
        let weights = scope.call("softmax", &[&scores], &Args::new())?;
        scope.map([&weights, &count], |[weight, count]| count.gt(0.0).select(weight, 0.0))
    }

    fn dropped_out(
        &self,
        scope: &mut Scope<'_>,
        values: &NDArray,
        kept: Option<&NDArray>,
    ) -> Result<NDArray> {
        let (Some(kept), boost) = (kept, boost(self.problem.keep_probability)) else {
            return Ok(values.clone());
        };
        scope.map([values, kept], |[value, kept]| kept.select(value * boost, 0.0))
    }

    /// They have the result's leading axes.
    fn gradients(&self, scope: &mut Scope<'_>, dy: &NDArray) -> Result<[NDArray; 3]> {
        let (&Self { problem, shape, .. }, queries, all_keys) = (self, tokens(&self.q), tokens(&self.k));
        let (dy, leading) = (Self::wide(scope, problem, shape, dy)?, &shape[..shape.len() - 2]);
        let mut zeros = |like: &NDArray| {
            let gradient = scope.allocate(like.dtype(), like.shape())?;
            scope.fill(&gradient, Scalar::Int(0)).map(|()| gradient)
        };
        let gradients = [zeros(&self.q)?, zeros(&self.k)?, zeros(&self.v)?];
        let at_once = (SCORE_BUDGET / leading.iter().product::<usize>() / all_keys).max(FEWEST_QUERIES);
        for first in (0..queries).step_by(at_once) {
            let own = first..queries.min(first + at_once);
            let keys = 0..if problem.causal { all_keys.min(own.end) } else { all_keys };
            let (q, dy) = (rows(&self.q, own.clone())?, rows(&dy, own.clone())?);
            let (k, v) = (rows(&self.k, keys.clone())?, rows(&self.v, keys.clone())?);
            let weights = self.weights(scope, own.clone(), keys.end)?;
            let kept = problem.kept(scope, weights.shape(), first)?;
            let slopes = scope.call(
                "matmul",
                &[&dy, &v],
                &Args::new().with("transpose_y", true).with("alpha", problem.scale),
            )?;
            let slopes = self.dropped_out(scope, &slopes, kept.as_ref())?;
            let terms = scope.map([&weights, &slopes], |[weight, slope]| weight * slope)?;
            let deltas = row_sums(scope, &terms)?;
            let slopes =
                scope.map([&terms, &weights, &deltas], |[term, weight, delta]| term - weight * delta)?;
            let weights = self.dropped_out(scope, &weights, kept.as_ref())?;
            let products = [
                ([&slopes, &k], own, false),
                ([&slopes, &q], keys.clone(), true),
                ([&weights, &dy], keys, true),
            ];
            for (gradient, (factors, tokens, transposes)) in gradients.iter().zip(products) {
                let product = scope.call("matmul", &factors, &Args::new().with("transpose_x", transposes))?;
                let sums = rows(gradient, tokens)?;
                scope.map_into(&sums, [&sums, &product], |[sum, term]| sum + term)?;
            }
        }
        let [dq, dk, dv] =
            gradients.map(|all| all.reshape(&[leading, &all.shape()[all.rank() - 2..]].concat()));
        Ok([dq?, dk?, dv?])
    }
}

fn row_sums(scope: &mut Scope<'_>, terms: &NDArray) -> Result<NDArray> {
    scope.call("reduce_sum", &[terms], &Args::new().with("axes", [-1]).with("keep_dims", true))
}
