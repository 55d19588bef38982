//! Attention's operands as CUDA's kernels read them. The one for tensor cores moves whole packs.

use ndgraph_kernels::{cuda::PACK_BYTES, nn::attention};

use crate::{prelude::*, select::attention::Problem};

pub(super) fn attend(scope: &mut Scope<'_>, problem: Problem<'_>, result: &NDArray) -> Result<()> {
    let features = |array: &NDArray| array.shape()[array.rank() - 1];
    let wants_packs =
        attention::cuda::suits_tensor_cores(result.dtype(), features(problem.q), features(result));
    let mut readable = |array: &NDArray| {
        let is_packed = array.byte_offset().is_multiple_of(PACK_BYTES)
            && attention::cuda::has_packed_rows(array.shape(), array.strides());
        if wants_packs && !is_packed { scope.dense(array) } else { Ok(array.clone()) }
    };
    let (q, k, v) = (readable(problem.q)?, readable(problem.k)?, readable(problem.v)?);
    let mask = match problem.readable_mask(scope, result)? {
        Some(mask) if wants_packs => Some(with_padded_rows(scope, &mask)?),
        mask => mask,
    };
    Problem { q: &q, k: &k, v: &v, mask: mask.as_ref(), ..problem }.apply(scope, result)
}

/// A copy of `mask` whose rows are whole packs, if they are not, and if it is small beside the scores. The layers of a
/// graph share it.
fn with_padded_rows(scope: &mut Scope<'_>, mask: &NDArray) -> Result<NDArray> {
    let (last, mut shape) = (mask.rank() - 1, Extents::from_slice(mask.shape()));
    let mut repeated = (0..last).filter(|&axis| mask.strides()[axis] == 0 && shape[axis] > 1).peekable();
    let padding = shape[last].next_multiple_of(attention::cuda::LANES) - shape[last];
    if padding == 0 || repeated.peek().is_none() {
        return Ok(mask.clone());
    }
    let distinct = repeated.try_fold(mask.clone(), |part, axis| part.slice(axis, 0..1))?;
    let padded = scope.shared("padded mask".into(), &[Some(&distinct)], |scope| {
        let padded =
            scope.allocate(mask.dtype(), &[&distinct.shape()[..last], &[shape[last] + padding]].concat())?;
        scope.copy_into(&distinct, &padded.slice(last, 0..shape[last])?)?;
        scope.fill(&padded.slice(last, shape[last]..shape[last] + padding)?, Scalar::Int(0))?;
        Ok(vec![padded])
    })?;
    shape[last] += padding;
    padded[0].broadcast_to(&shape)
}
