//! Matrix multiplication and linear algebra.

pub mod epilogue;
pub mod gemm;
pub mod matmul;
pub mod solvers;
