//! `cholesky` and `logdet`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, cholesky, substitution::Triangle};

use super::{determinant::log_of_diagonal, matrices::*, samples, systems::substitute};
use crate::prelude::*;

/// Gives the upper factor U.
static FACTOR: LazyLock<Arc<Op>> = LazyLock::new(|| {
    on_stack("factor_cholesky")
        .shape(same_square)
        .workspace(on_cuda(|call| cholesky::cuda_workspace(batch_of(call)?, call.device())))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in ACCUMULATOR => cholesky::cpu::<T>(Batch::of(k.input(0)), k.read(0)?, k.write(0)?)))
        // SAFETY: kernels get dense operands, and the two rules above give the output and the workspace.
        .cuda(|k| unsafe { cholesky::cuda(k.launcher(), k.input(0), k.outputs()[0], &|dtype, len| k.take_workspace(dtype, len)) })
        .gradient(gradient)
        .into()
});

/// U⁻¹ S U⁻ᵀ / 2, where S is symmetric and has the lower triangle of U dUᵀ.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let upper = backward.result(scope, 0)?;
    let inner = product(scope, &[&upper, &transposed(&backward.upstream(0)?)?])?;
    let [rows, columns] = places(scope, &inner)?;
    let inner = scope
        .map([&inner, &transposed(&inner)?, &rows, &columns], |[own, mirrored, row, column]| {
            row.ge(column).select(own, mirrored) * 0.5
        })?;
    let halfway = substitute(scope, &upper, Triangle::UPPER, &inner)?;
    Ok([substitute(scope, &upper, Triangle::UPPER, &transposed(&halfway)?)?])
}

fn upper_factor(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    let x = stacked_wide(scope, call)?;
    run(scope, &FACTOR, &[&x], &Args::new()).map(|[upper]| upper)
}

declare_ops![
    on_matrices(
        "cholesky",
        "The lower triangular L for which L @ Lᵀ = x, for symmetric positive definite matrices."
    )
    .shape(same_square)
    .composite(|scope, call| {
        let upper = upper_factor(scope, call)?;
        unstacked(scope, call, &[transposed(&upper)?])
    })
    .square_samples(samples::positive_definite),
    on_matrices("logdet", "The logarithm of the determinant of symmetric positive definite matrices.")
        .shape(one_for_each)
        .composite(|scope, call| {
            let upper = upper_factor(scope, call)?;
            log_of_diagonal(scope, call, &upper, 2.0)
        })
        .sample(samples::positive_definite(samples::SQUARES[0])),
];
