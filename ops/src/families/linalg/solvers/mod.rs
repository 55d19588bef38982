//! Factorisations, linear systems and functions of matrices.
//!
//! Each public op flattens its batch, widens its dtype and calls a private op on arrays of shape
//! [count, rows, columns]. Gradients are written with ops that have gradients themselves.

mod cholesky;
mod determinant;
mod eig;
mod eigh;
mod least_squares;
mod lu;
mod matrices;
mod qr;
mod samples;
mod spectral;
mod sqrtm;
mod svd;
mod systems;
