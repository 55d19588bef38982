//! Attention spelled out with its scores stored, from which its gradient is derived.

use ndgraph_kernels::nn::attention::Zeros;

use crate::{
    prelude::*,
    select::attention::{Problem, spread},
};

/// What [`Problem::attend`] gives.
pub(super) fn with_scores(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    problem: Problem<'_>,
) -> Result<[NDArray; 1]> {
    let (shape, dtype) = (call.output(0)?.shape.extents()?, problem.q.dtype());
    let (wide, groups, scores_shape) =
        (dtype.accumulator(), problem.groups(&shape), problem.scores_shape(&shape));
    let mut operand = |array| spread(&scope.cast(array, wide)?, &shape, groups);
    let [q, k, v] = [operand(problem.q)?, operand(problem.k)?, operand(problem.v)?];
    let args = Args::new().with("transpose_y", true).with("alpha", problem.scale);
    let mut scores = scope.call("matmul", &[&q, &k], &args)?;
    let hidden = f64::NEG_INFINITY;
    if let Some(mask) = problem.mask {
        let mask = spread(&mask.broadcast_to(&scores_shape)?, &shape, groups)?;
        scores = scope.map([&scores, &mask], |[score, mask]| match mask.dtype() {
            DType::Bool => mask.select(score, hidden),
            _ => score + mask.cast(wide),
        })?;
    }
    if problem.causal {
        let positions =
            |count: usize, shape: &[usize]| NDArray::from_slice(&try_collect(0..count as i64)?, shape);
        let (queries, keys) = (q.shape()[q.rank() - 2], k.shape()[k.rank() - 2]);
        let (query, key) = (positions(queries, &[queries, 1])?, positions(keys, &[keys])?);
        scores =
            scope.map([&scores, &query, &key], |[score, query, key]| key.le(query).select(score, hidden))?;
    }
    let weights = if problem.zeros == Zeros::Never {
        scope.call("softmax", &[&scores], &Args::new())?
    } else {
        // A masked row's scores are replaced too, or its NaN weights would reach the gradient.
        let visible = scope.map([&scores], |[score]| score.ne(hidden).cast(wide))?;
        let count =
            scope.call("reduce_sum", &[&visible], &Args::new().with("axes", [-1]).with("keep_dims", true))?;
        let scores = scope.map([&scores, &count], |[score, count]| count.gt(0.0).select(score, 0.0))?;
        let weights = scope.call("softmax", &[&scores], &Args::new())?;
        scope.map([&weights, &count], |[weight, count]| count.gt(0.0).select(weight, 0.0))?
    };
    let result = scope.call("matmul", &[&weights, &v], &Args::new())?;
    let result = scope.reshape(&result, &shape)?;
    Ok([scope.cast(&result, dtype)?])
}
