//! Attention's operands as CUDA's kernels read them. Those for tensor cores move whole packs.

use ndgraph_kernels::{
    cuda::PACK_BYTES,
    nn::attention::{
        Sizes,
        cuda::{has_packed_rows, hopper, suits_tensor_cores},
    },
};

use crate::{
    prelude::*,
    select::attention::{Problem, SPANS},
};

pub(super) fn attend(scope: &mut Scope<'_>, problem: Problem<'_>, result: &NDArray) -> Result<()> {
    let features = |array: &NDArray| array.shape()[array.rank() - 1];
    let wants_packs = suits_tensor_cores(result.dtype(), features(problem.q), features(result));
    let mut readable = |array: &NDArray| {
        if wants_packs { dense_unless(scope, array, has_packed_rows) } else { Ok(array.clone()) }
    };
    let (q, k, v) = (readable(problem.q)?, readable(problem.k)?, readable(problem.v)?);
    let mask = problem.readable_mask(scope, result)?;
    let problem = Problem { q: &q, k: &k, v: &v, mask: mask.as_ref(), ..problem };
    let spans = mask_spans(scope, problem, result.shape(), problem.seed.is_some())?;
    problem.apply(scope, spans.as_ref(), result)
}

pub(super) fn gradient(
    scope: &mut Scope<'_>,
    problem: Problem<'_>,
    backward: &Backward<'_>,
) -> Result<Option<[NDArray; 3]>> {
    let dy = backward.upstream(0)?;
    let mask = problem.readable_mask(scope, &dy)?;
    let problem = Problem { mask: mask.as_ref(), ..problem };
    let ([q, k, v], mask) = problem.spread_inputs(dy.shape())?;
    let (sizes, mask_strides) =
        (Sizes::new(q.shape(), k.shape(), v.shape()), mask.as_ref().map(|mask| mask.strides()));
    if !hopper::takes_gradient(scope.device(), dy.dtype(), q.shape(), &sizes, problem.scale, mask_strides) {
        return Ok(None);
    }
    let y = backward.result(scope, 0)?;
    let [q, k, v, y, dy] =
        [problem.q, problem.k, problem.v, &y, &dy].map(|array| dense_unless(scope, array, hopper::can_map));
    let problem = Problem { q: &q?, k: &k?, v: &v?, ..problem };
    let (y, dy) = (y?, dy?);
    let spans = mask_spans(scope, problem, dy.shape(), true)?;
    problem.apply_gradient(scope, spans.as_ref(), [&y, &dy]).map(Some)
}

/// `array` itself if it starts on a pack and `is_readable` holds of its shape and strides, and else a dense copy.
fn dense_unless(
    scope: &mut Scope<'_>,
    array: &NDArray,
    is_readable: fn(&[usize], &[isize]) -> bool,
) -> Result<NDArray> {
    let is_kept =
        array.byte_offset().is_multiple_of(PACK_BYTES) && is_readable(array.shape(), array.strides());
    if is_kept { Ok(array.clone()) } else { scope.dense(array) }
}

/// Which keys the mask leaves alone and which it hides, if that is worth finding. The layers of a graph share them.
fn mask_spans(
    scope: &mut Scope<'_>,
    problem: Problem<'_>,
    shape: &[usize],
    is_for_training: bool,
) -> Result<Option<NDArray>> {
    if problem.mask.is_none() {
        return Ok(None);
    }
    let ([q, k, v], Some(mask)) = problem.spread_inputs(shape)? else { return Ok(None) };
    let mut repeated = (0..mask.rank() - 1).filter(|&axis| mask.strides()[axis] == 0);
    let distinct = repeated.try_fold(mask.clone(), |part, axis| part.slice(axis, 0..1))?;
    let sizes = Sizes::new(q.shape(), k.shape(), v.shape());
    if !hopper::wants_spans(scope.device(), q.dtype(), &sizes, distinct.len(), is_for_training) {
        return Ok(None);
    }
    let find =
        |scope: &mut Scope<'_>| Ok(scope.apply(&SPANS, &[Some(&distinct)], &Args::new(), &[])?.into_vec());
    Ok(scope.shared("mask spans".into(), &[Some(&distinct)], find)?.pop())
}
