//! Matrix multiplication and linear algebra.

pub mod gemm;
pub mod matmul;
