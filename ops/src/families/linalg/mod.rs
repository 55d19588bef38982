//! Matrix multiplication and linear algebra.

mod blas;
mod contraction;
mod diagonals;
mod einsum;
pub(crate) mod fused;
mod grouped_matmul;
mod main_diagonal;
pub(crate) mod matmul;
mod matmul_gradient;
mod solvers;
