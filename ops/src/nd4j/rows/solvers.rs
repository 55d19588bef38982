//! Factorisations, linear systems, diagonals and the special functions.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Dim, bail};

use super::{OpRow, Outputs, row};
use crate::nd4j::named::Binding;

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("axpy").t("alpha"),
    row("batched_gemm").then(batched_gemm),
    row("diag").then(diag),
    row("digamma").then(digamma),
    row("lu").i("index_dtype"),
    row("qr").b("full_matrices"),
    row("svd").i("full_matrices compute_vectors _"),
    row("solve").b("adjoint"),
    row("triangular_solve").b("lower adjoint"),
    row("lstsq").t("l2_regularizer").then(lstsq),
    row("tri").i("rows columns diagonal"),
];

/// The flags may be BLAS's codes. The extents that follow them only repeat those of the matrices.
fn batched_gemm(mut binding: Binding<'_, '_>) -> Outputs {
    for (name, &code) in ["transpose_a", "transpose_b"].into_iter().zip(binding.translation.i.rest(0)) {
        match code {
            0 | 111 => binding.set(name, false),
            1 | 112 => binding.set(name, true),
            _ => bail!(Value, "`{name}` must be 0, 1, 111 or 112, not {code}"),
        }
    }
    binding.emit()
}

/// A scalar, a row and a column all count as vectors.
fn diag(mut binding: Binding<'_, '_>) -> Outputs {
    let x = binding.input(0)?;
    if matches!(x.shape().as_deref(), Some([] | [Dim::Known(1), _] | [_, Dim::Known(1)])) {
        binding.inputs[0] = Some(x.apply_with("reshape", "shape", [-1]));
    }
    binding.emit()
}

/// ND4J gives +∞ at every pole.
fn digamma(binding: Binding<'_, '_>) -> Outputs {
    let x = binding.input(0)?.float();
    let is_pole = x.binary("equals", x.apply("floor").binary("minimum", 0.0));
    let infinity = binding.translation.constant(NDArray::scalar(f64::INFINITY)).cast(x.dtype());
    is_pole.select(infinity, x.apply("digamma")).finish()
}

/// ND4J's flag chooses between two methods, and only the fast one applies the regulariser.
fn lstsq(mut binding: Binding<'_, '_>) -> Outputs {
    if binding.translation.b.get(0) == Some(false) {
        binding.set("l2_regularizer", 0.0);
    }
    binding.emit()
}
