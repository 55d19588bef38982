//! `lu`, and the factorisation that determinants and linear systems start with.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, lu, substitution::Triangle};

use super::{matrices::*, samples, systems::substitute};
use crate::prelude::*;

/// Gives the factors, the permutation and its sign.
pub(super) static FACTOR: LazyLock<Arc<Op>> = LazyLock::new(|| {
    on_stack("factor_lu")
        .arg(Param::bool("refuses_singular", "").default(false))
        .shape(|call| {
            let [count, size, _] = call.dims(0)?;
            Ok([
                call.input(0).clone(),
                ArrayType::new(DType::Int32, [count, size]),
                ArrayType::new(DType::Int32, [count]),
            ])
        })
        .workspace(on_cuda(|call| lu::cuda_workspace(batch_of(call)?, call.device())))
        .cpu(|k| {
            let (batch, refuses_singular) = (Batch::of(k.input(0)), k.arg("refuses_singular")?);
            dispatch!(batch.dtype, T in ACCUMULATOR => {
                lu::cpu::<T>(batch, refuses_singular, k.read(0)?, (k.write(0)?, k.write(1)?, k.write(2)?))
            })
        })
        .cuda(|k| {
            let (outputs, take) =
                ([0, 1, 2].map(|at| k.outputs()[at]), |dtype, len| k.take_workspace(dtype, len));
            // SAFETY: kernels get dense operands, and the two rules above give the outputs and the workspace.
            unsafe { lu::cuda(k.launcher(), k.arg("refuses_singular")?, k.input(0), outputs, &take) }
        })
        .gradient(gradient)
        .into()
});

/// The matrices P for which P x = L U.
pub(super) fn permutation_matrices(
    scope: &mut Scope<'_>,
    factors: &NDArray,
    permutation: &NDArray,
) -> Result<NDArray> {
    let [_, columns] = places(scope, factors)?;
    scope.map([&as_columns(permutation)?, &columns], |[source, column]| {
        source.eq(column).cast(factors.dtype())
    })
}

/// Pᵀ L⁻ᵀ (the part of Lᵀ dL below the diagonal + the rest of dU Uᵀ) U⁻ᵀ.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let (factors, permutation, dy) =
        (backward.result(scope, 0)?, backward.result(scope, 1)?, backward.upstream(0)?);
    let lower = by_place(scope, &factors, |[x, row, column]| {
        row.gt(column).select(x, row.eq(column).cast(x.dtype()))
    })?;
    let upper = scope.call("triu", &[&factors], &Args::new())?;
    // The other triangle of `dy` reaches only the part of each product that is dropped.
    let (below, above) =
        (product(scope, &[&transposed(&lower)?, &dy])?, product(scope, &[&dy, &transposed(&upper)?])?);
    let [rows, columns] = places(scope, &factors)?;
    let inner = scope.map([&below, &above, &rows, &columns], |[below, above, row, column]| {
        row.gt(column).select(below, above)
    })?;
    let inner = substitute(scope, &factors, Triangle::UPPER, &transposed(&inner)?)?;
    let inner =
        substitute(scope, &transposed(&factors)?, Triangle::UNIT_LOWER.transposed(), &transposed(&inner)?)?;
    let order = permutation_matrices(scope, &factors, &permutation)?;
    Ok([product(scope, &[&transposed(&order)?, &inner])?])
}

declare_ops![
    on_matrices(
        "lu",
        "The LU factorisation of square matrices, with partial pivoting: x[permutation] = L U. `factors` holds U, and \
         below the diagonal L, whose own diagonal is ones. A singular matrix has a 0 on U's diagonal.",
    )
    .outputs(["factors", "permutation"])
    .arg(Param::dtype("index_dtype", DTypeSet::INDEXING, "The dtype of the permutation.").default(DType::Int32))
    .shape(|call| {
        let (batch, size) = square_dims(call)?;
        Ok([call.input(0).clone(), ArrayType::new(call.arg("index_dtype")?, joined(batch, &[size]))])
    })
    .composite(|scope, call| {
        let x = stacked_wide(scope, call)?;
        let results: [_; 2] = run(scope, &FACTOR, &[&x], &Args::new())?;
        unstacked(scope, call, &results)
    })
    .square_samples(samples::general),
];
