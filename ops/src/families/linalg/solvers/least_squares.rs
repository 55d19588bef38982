//! `lstsq`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::substitution::Triangle;

use super::{
    matrices::*,
    samples,
    systems::{matrix_gradient, on_systems, solution_type, solver, substitute},
};
use crate::prelude::*;

/// Solves `a y = b` through the QR factors of `a`, or of its transpose if it is wide. `solve` takes the square system
/// that is left, and which triangle of its matrix is filled.
fn through_qr(
    scope: &mut Scope<'_>,
    a: &NDArray,
    b: &NDArray,
    solve: impl FnOnce(&mut Scope<'_>, &NDArray, Triangle, &NDArray) -> Result<NDArray>,
) -> Result<NDArray> {
    let is_wide = a.shape()[1] < a.shape()[2];
    let factors =
        scope.call_all("qr", &[Some(&if is_wide { transposed(a)? } else { a.clone() })], &Args::new())?;
    let (q, r) = (&factors[0], &factors[1]);
    if is_wide {
        let weights = solve(scope, &transposed(r)?, Triangle::LOWER, b)?;
        return product(scope, &[q, &weights]);
    }
    let projected = product(scope, &[&transposed(q)?, b])?;
    solve(scope, r, Triangle::UPPER, &projected)
}

/// `r` with `marker` for each element of its diagonal that is at most `cutoff` times its largest element, and that largest.
fn marking_small_pivots(
    scope: &mut Scope<'_>,
    r: &NDArray,
    cutoff: f64,
    marker: f64,
) -> Result<[NDArray; 2]> {
    let (largest, [rows, columns]) = (reduced(scope, "reduce_norm_max", r, &[1, 2])?, places(scope, r)?);
    let marked = scope.map([r, &largest, &rows, &columns], |[r, largest, row, column]| {
        (row.eq(column) & r.le(largest * cutoff)).select(r.constant(marker), r)
    })?;
    Ok([marked, largest])
}

/// The pseudo-inverse of triangular matrices times `b`. Singular values up to `cutoff` times the largest count as 0.
///
/// The SVD is slow, so it is given zeros for each matrix that has no such value for certain.
fn pseudo_solve(
    scope: &mut Scope<'_>,
    r: &NDArray,
    triangle: Triangle,
    b: &NDArray,
    cutoff: f64,
) -> Result<NDArray> {
    let [marked, largest] = marking_small_pivots(scope, r, cutoff, f64::NAN)?;
    let ones = identity(scope, DType::Float64, extents(r))?;
    let sides = scope.map([&ones, &largest], |[one, largest]| one * largest)?;
    let (inverse, scaled) = (
        substitute(scope, &marked, triangle, &sides)?,
        scope.map([r, &largest], |[r, largest]| r / largest)?,
    );
    // The product of these two norms is at least the largest singular value over the least.
    let [norm, inverse_norm] = [scaled, inverse].map(|x| reduced(scope, "reduce_norm2", &x, &[1, 2]));
    let is_regular =
        scope.map([&norm?, &inverse_norm?], |[norm, inverse]| (norm * inverse * cutoff).lt(0.5))?;
    let direct = substitute(scope, &marked, triangle, b)?;

    let doubtful = scope.map([r, &is_regular], |[r, is_regular]| is_regular.select(r.constant(0.0), r))?;
    let factors = scope.call_all("svd", &[Some(&doubtful)], &Args::new())?;
    let (s, projected) = (as_columns(&factors[0])?, product(scope, &[&transposed(&factors[1])?, b])?);
    let weights = scope.map([&projected, &s, &s.slice(1, 0..1)?], |[projected, s, largest]| {
        s.le(largest * cutoff).select(s.constant(0.0), projected / s)
    })?;
    let truncated = product(scope, &[&factors[2], &weights])?;
    scope.map([&is_regular, &direct, &truncated], |[is_regular, direct, truncated]| {
        is_regular.select(direct, truncated)
    })
}

/// The pseudo-inverse of `x` times `b`.
static LEAST_NORM: LazyLock<Arc<Op>> = LazyLock::new(|| {
    solver("least_norm")
        .arg(Param::float("cutoff", ""))
        .composite(|scope, call| {
            let cutoff = call.arg("cutoff")?;
            Ok([through_qr(scope, call.array(0)?, call.array(1)?, |scope, r, triangle, b| {
                pseudo_solve(scope, r, triangle, b, cutoff)
            })?])
        })
        .gradient(gradient)
        .into()
});

/// With P the pseudo-inverse, db = Pᵀ dy and da = -db yᵀ + (b - a y) (P db)ᵀ + (Pᵀ y) (dy - aᵀ db)ᵀ.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[Option<NDArray>; 2]> {
    let (a, b, dy, args) =
        (backward.array(0)?, backward.array(1)?, backward.upstream(0)?, backward.args().given());
    let flipped = transposed(a)?;
    let [db] = run(scope, &LEAST_NORM, &[&flipped, &dy], args)?;
    let da = backward.if_wanted(0, || {
        let y = backward.result(scope, 0)?;
        let ([back], [dual]) =
            (run(scope, &LEAST_NORM, &[a, &db], args)?, run(scope, &LEAST_NORM, &[&flipped, &y], args)?);
        let mut shortfall = |target: &NDArray, matrix: &NDArray, solution: &NDArray| {
            let reached = product(scope, &[matrix, solution])?;
            scope.map([target, &reached], |[target, reached]| target - reached)
        };
        let (residual, unreached) = (shortfall(b, a, &y)?, shortfall(&dy, &flipped, &db)?);
        let (of_residual, of_rest) = (
            product(scope, &[&residual, &transposed(&back)?])?,
            product(scope, &[&dual, &transposed(&unreached)?])?,
        );
        let direct = matrix_gradient(scope, &db, &y)?;
        scope.map([&direct, &of_residual, &of_rest], |[p, q, r]| p + q + r)
    })?;
    Ok([da, Some(db)])
}

/// A regulariser is more equations for a tall matrix, and more unknowns for a wide one.
fn least_squares(scope: &mut Scope<'_>, call: &Call<'_>, a: &NDArray, b: &NDArray) -> Result<NDArray> {
    let ([count, rows, unknowns], ridge) = (extents(a), call.arg::<f64>("l2_regularizer")?);
    let size = rows.min(unknowns);
    // The larger of what rounding the elements, and what factoring them, can make of a singular value of 0.
    let cutoff = (epsilon(a.dtype()) * (size as f64).sqrt()).max(f64::EPSILON * rows.max(unknowns) as f64);
    let (mut a, mut b) = (scope.cast(a, DType::Float64)?, scope.cast(b, DType::Float64)?);
    if ridge > 0.0 {
        let (ones, axis) =
            (identity(scope, DType::Float64, [count, size, size])?, if rows < unknowns { 2 } else { 1 });
        let penalty = scope.map([&ones], |[one]| one * ridge.sqrt())?;
        a = scope.call("concat", &[&a, &penalty], &Args::new().with("axis", axis))?;
        if axis == 1 {
            let zeros = NDArray::scalar(0f64)?.broadcast_to(&[count, size, b.shape()[2]])?;
            b = scope.call("concat", &[&b, &zeros], &Args::new().with("axis", 1))?;
        }
    }
    let [y] = if call.arg("full_rank")? {
        [through_qr(scope, &a, &b, |scope, r, triangle, b| {
            // Substitution refuses a pivot of 0.
            let [marked, _] = marking_small_pivots(scope, r, cutoff, 0.0)?;
            substitute(scope, &marked, triangle, b)
        })?]
    } else {
        run(scope, &LEAST_NORM, &[&a, &b], &Args::new().with("cutoff", cutoff))?
    };
    y.slice(1, 0..unknowns)
}

declare_ops![
    on_systems(
        "lstsq",
        "The y that minimises |a @ y - b|² + l2_regularizer * |y|², and of several the one of least norm. The shapes are as \
         in solve, but a may have any shape and rank.",
        least_squares,
    )
    .aliases(["solve_ls", "MatrixSolveLs"])
    .arg(Param::float("l2_regularizer", "The weight of the squared norm of y.").default(0.0))
    .arg(Param::bool("full_rank", "Whether a lower rank is an error, which saves a little time.").default(false))
    .shape(|call| {
        let ridge: f64 = call.arg("l2_regularizer")?;
        ensure!(ridge >= 0.0 && ridge.is_finite(), Value, "`l2_regularizer` must be finite and at least 0, not {ridge}");
        solution_type(call)
    })
    .sample(samples::general([2, 5, 3]).random(&[2, 5, 4]))
    .sample(samples::general([1, 3, 5]).random(&[3]))
    .sample(samples::general([2, 5, 3]).random(&[5, 4]).arg("full_rank", true))
    .sample(samples::general([1, 3, 5]).random(&[3]).arg("full_rank", true))
    .sample(samples::general([1, 5, 3]).random(&[5, 2]).arg("l2_regularizer", 0.5))
    .sample(samples::general([1, 3, 5]).random(&[3, 2]).arg("l2_regularizer", 0.5)),
];
