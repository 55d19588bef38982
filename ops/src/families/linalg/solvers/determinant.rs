//! `matrix_determinant` and `log_matrix_determinant`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, determinant, substitution::Triangle};

use super::{lu, matrices::*, samples, systems::substitute};
use crate::prelude::*;

/// The product of the diagonal of float64 LU factors and the sign of their permutation.
static MULTIPLY_PIVOTS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("multiply_pivots", "")
        .input(Input::new("factors", DTypeSet::of(&[DType::Float64])))
        .input(Input::new("signs", DTypeSet::of(&[DType::Int32])))
        .shape(one_for_each)
        .cpu(|k| determinant::cpu(Batch::of(k.input(0)), k.read(0)?, k.read(1)?, k.write(0)?))
        // SAFETY: kernels get dense operands, and the inputs are outputs of one factorisation.
        .cuda(|k| unsafe { determinant::cuda(k.launcher(), k.input(0), k.input(1), k.outputs()[0]) })
        .gradient(|scope, backward| {
            let (y, dy, pivots) =
                (backward.result(scope, 0)?, backward.upstream(0)?, diagonal_of(backward.array(0)?)?);
            let [y, dy] = [y, dy].map(|x| x.reshape(&[x.len(), 1]));
            let slopes = scope.map([&y?, &dy?, &pivots], |[y, dy, pivot]| dy * y / pivot)?;
            Ok([scope.call("matrix_diag", &[&slopes], &Args::new())?])
        })
        .into()
});

/// The matrix of cofactors: the determinant times the transposed inverse.
///
/// A pivot of 0 is replaced by a tiny one, which cancels in that product, so a singular matrix has cofactors too.
fn cofactors(scope: &mut Scope<'_>, x: &NDArray) -> Result<NDArray> {
    let [factors, permutation, signs] = run(scope, &lu::FACTOR, &[x], &Args::new())?;
    let (largest, [rows, columns]) = (reduced(scope, "reduce_norm_max", x, &[1, 2])?, places(scope, x)?);
    let factors = scope.map([&factors, &largest, &rows, &columns], |[x, largest, row, column]| {
        (row.eq(column) & x.eq(0.0)).select(x + (largest * 1e-30).max(1e-300), x)
    })?;
    let [determinants] = run(scope, &MULTIPLY_PIVOTS, &[&factors, &signs], &Args::new())?;
    let order = lu::permutation_matrices(scope, &factors, &permutation)?;
    let scaled = scope
        .map([&order, &determinants.reshape(largest.shape())?], |[order, determinant]| order * determinant)?;
    let halfway = substitute(scope, &factors, Triangle::UNIT_LOWER, &scaled)?;
    transposed(&substitute(scope, &factors, Triangle::UPPER, &halfway)?)
}

/// The gradient of an op that gives one number for each matrix, whose slopes are `slopes`.
fn chained(scope: &mut Scope<'_>, backward: &Backward<'_>, slopes: &NDArray) -> Result<[NDArray; 1]> {
    let dy = backward.upstream(0)?;
    let dy = scope.reshape(&dy, &[dy.len(), 1, 1])?;
    let dx = scope.map([slopes, &dy], |[slope, dy]| slope * dy)?;
    input_gradient(scope, backward, &dx)
}

/// `factor` times the sum of the logarithms of the magnitudes on each diagonal.
pub(super) fn log_of_diagonal(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    x: &NDArray,
    factor: f64,
) -> Result<Vec<NDArray>> {
    let logarithms = scope.map([&diagonal_of(x)?], |[x]| x.abs().log() * factor)?;
    let total = reduced(scope, "reduce_sum", &logarithms, &[1])?;
    unstacked(scope, call, &[total])
}

declare_ops![
    on_matrices("matrix_determinant", "The determinant of each matrix on the last two axes.")
        .shape(one_for_each)
        .composite(|scope, call| {
            // The error of every pivot adds to that of the product, so all dtypes are factored in float64.
            let x = stacked(scope, call, DType::Float64)?;
            let [factors, _, signs] = run(scope, &lu::FACTOR, &[&x], &Args::new())?;
            let determinants: [_; 1] = run(scope, &MULTIPLY_PIVOTS, &[&factors, &signs], &Args::new())?;
            unstacked(scope, call, &determinants)
        })
        .gradient(|scope, backward| {
            let x = stacked(scope, backward, DType::Float64)?;
            let slopes = cofactors(scope, &x)?;
            chained(scope, backward, &slopes)
        })
        .sample(Sample::new().uniform(&[2, 3, 3], -2.0, 2.0))
        .square_samples(samples::general),
    on_matrices(
        "log_matrix_determinant",
        "The logarithm of the absolute value of each matrix's determinant."
    )
    .shape(one_for_each)
    .composite(|scope, call| {
        let x = stacked_wide(scope, call)?;
        let [factors] = run(scope, &lu::FACTOR, &[&x], &Args::new())?;
        log_of_diagonal(scope, call, &factors, 1.0)
    })
    .gradient(|scope, backward| {
        let x = stacked_wide(scope, backward)?;
        let inverse = scope.call("matrix_inverse", &[&x], &Args::new())?;
        chained(scope, backward, &transposed(&inverse)?)
    })
    .sample(samples::general(samples::SQUARES[0])),
];
