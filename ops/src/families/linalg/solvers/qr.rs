//! `qr`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, qr, substitution::Triangle};

use super::{matrices::*, samples, spectral::*, systems::substitute};
use crate::prelude::*;

/// From xᵀ, gives Rᵀ with the reflections above its diagonal, and Qᵀ.
static FACTOR: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("factor_qr", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float64])))
        .arg(Param::count("q_columns", ""))
        .shape(|call| {
            let [count, _, rows] = call.dims(0)?;
            Ok([
                call.input(0).clone(),
                ArrayType::new(DType::Float64, [count, Dim::Known(call.arg("q_columns")?), rows]),
            ])
        })
        .workspace(on_cuda(|call| qr::cuda_workspace(batch_of(call)?, call.arg("q_columns")?, call.device())))
        .cpu(|k| qr::cpu(Batch::of(k.input(0)), k.read(0)?, k.write(0)?, k.write(1)?))
        .cuda(|k| {
            let (outputs, take) =
                ([0, 1].map(|at| k.outputs()[at]), |dtype, len| k.take_workspace(dtype, len));
            // SAFETY: kernels get dense operands, and the two rules above give the outputs and the workspace.
            unsafe { qr::cuda(k.launcher(), k.input(0), outputs, &take) }
        })
        .into()
});

/// The first `q_columns` of Q and the first `r_rows` of R, for scaled matrices. R's diagonal may have any signs.
pub(super) fn householder(
    scope: &mut Scope<'_>,
    x: &NDArray,
    q_columns: usize,
    r_rows: usize,
) -> Result<[NDArray; 2]> {
    let [packed, q] = run(scope, &FACTOR, &[&transposed(x)?], &Args::new().with("q_columns", q_columns))?;
    let r = scope.call("tril", &[&packed.slice(2, 0..r_rows)?], &Args::new())?;
    Ok([transposed(&q)?, transposed(&r)?])
}

fn factor(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let x = stacked(scope, call, call.input(0).dtype)?;
    if x.is_empty() {
        return without_elements(scope, call);
    }
    let ([count, rows, columns], scaled) = (extents(&x), Scaled::new(scope, &x)?);
    let inner = if call.arg("full_matrices")? { rows } else { rows.min(columns) };
    let [q, r] = householder(scope, &scaled.matrices, inner, inner)?;
    let mut signs = signs_of(scope, &diagonal_of(&r)?)?;
    if inner > columns {
        let ones = NDArray::scalar(1f64)?.broadcast_to(&[count, inner - columns])?;
        signs = scope.call("concat", &[&signs, &ones], &Args::new().with("axis", 1))?;
    }
    let q = scaled.vectors(scope, &q, &as_rows(&signs)?)?;
    // Adding 0 turns -0 into 0.
    let r =
        scope.map([&r, &as_columns(&signs)?, &scaled.scales], |[r, sign, scale]| r * sign * scale + 0.0)?;
    unstacked(scope, call, &[q, r])
}

/// With as many columns as Q has, it is (dQ + Q S) R⁻ᵀ, where S is symmetric and has the lower triangle of
/// R dRᵀ - dQᵀ Q. Further columns are Q times those of R.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let x = stacked_wide(scope, backward)?;
    let [_, height, width] = extents(&x);
    let size = height.min(width);
    check_determined(backward, 0, size)?;
    let [q, r] = stacked_results(scope, backward, "qr", backward.args().given())?;
    let (dq, dr) = (upstream_like(scope, backward, 0, &q)?, upstream_like(scope, backward, 1, &r)?);
    let (q, mut dq, r, dr) =
        (q.slice(2, 0..size)?, dq.slice(2, 0..size)?, r.slice(1, 0..size)?, dr.slice(1, 0..size)?);
    let (square, further) = (r.slice(2, 0..size)?, dr.slice(2, size..width)?);
    if width > size {
        let through_r = product(scope, &[&x.slice(2, size..width)?, &transposed(&further)?])?;
        dq = sum(scope, &dq, &through_r)?;
    }
    let of_r = product(scope, &[&square, &transposed(&dr.slice(2, 0..size)?)?])?;
    let (of_q, [rows, columns]) = (product(scope, &[&transposed(&dq)?, &q])?, places(scope, &square)?);
    let inner = scope.map([&of_r, &of_q], |[of_r, of_q]| of_r - of_q)?;
    let inner = scope
        .map([&inner, &transposed(&inner)?, &rows, &columns], |[own, mirrored, row, column]| {
            row.ge(column).select(own, mirrored)
        })?;
    let turned = product(scope, &[&q, &inner])?;
    let total = sum(scope, &dq, &turned)?;
    let mut dx = transposed(&substitute(scope, &square, Triangle::UPPER, &transposed(&total)?)?)?;
    if width > size {
        let rest = product(scope, &[&q, &further])?;
        dx = scope.call("concat", &[&dx, &rest], &Args::new().with("axis", 2))?;
    }
    input_gradient(scope, backward, &dx)
}

declare_ops![
    on_matrices("qr", "x = q @ r, where q has orthonormal columns, and r is upper triangular with no negative element on its diagonal.")
        .outputs(["q", "r"])
        .arg(full_matrices("Whether q is square, or has only as many columns as the shorter side of x."))
        .shape(|call| {
            let (batch, rows, columns) = matrix_dims(call, 0)?;
            let inner = if call.arg("full_matrices")? { rows } else { shorter(rows, columns) };
            Ok([[rows, inner], [inner, columns]].map(|matrix| ArrayType::new(call.input(0).dtype, joined(batch, &matrix))))
        })
        .composite(factor)
        .gradient(gradient)
        .sample(samples::general([2, 5, 3]))
        .sample(samples::general([1, 9, 12]))
        .sample(samples::general([2, 35, 40]))
        .sample(samples::general([1, 75, 36]).arg("full_matrices", true)),
];
