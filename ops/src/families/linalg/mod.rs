//! Matrix multiplication and linear algebra.

mod contraction;
mod determinant;
mod diagonals;
mod einsum;
pub(crate) mod fused;
mod grouped_matmul;
pub(crate) mod matmul;
mod matmul_gradient;
