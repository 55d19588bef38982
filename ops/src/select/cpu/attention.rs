//! Attention's operands as the CPU's kernels read them: halves are widened first.

use crate::{prelude::*, select::attention::Problem};

pub(super) fn attend(scope: &mut Scope<'_>, problem: Problem<'_>, result: &NDArray) -> Result<()> {
    let wide = result.dtype().accumulator();
    if wide == result.dtype() {
        return with_wide_inputs(scope, problem, result, |scope, problem| problem.apply(scope, None, result));
    }
    let y = problem.allocate_result(scope, wide, result.shape())?;
    attend(scope, problem, &y).and_then(|()| scope.copy_into(&y, result))
}

pub(super) fn gradient(scope: &mut Scope<'_>, problem: Problem<'_>, dy: &NDArray) -> Result<[NDArray; 3]> {
    let dy = scope.cast(dy, dy.dtype().accumulator())?;
    // The kernel does not read y, so that need not be kept or computed again.
    with_wide_inputs(scope, problem, &dy, |scope, problem| problem.apply_gradient(scope, None, [&dy, &dy]))
}

/// Calls `then` with the inputs in the dtype of `y`.
fn with_wide_inputs<R>(
    scope: &mut Scope<'_>,
    problem: Problem<'_>,
    y: &NDArray,
    then: impl FnOnce(&mut Scope<'_>, Problem<'_>) -> Result<R>,
) -> Result<R> {
    let [q, k, v] = [problem.q, problem.k, problem.v].map(|array| scope.cast(array, y.dtype()));
    let mask = problem.readable_mask(scope, y)?;
    then(scope, Problem { q: &q?, k: &k?, v: &v?, mask: mask.as_ref(), ..problem })
}
