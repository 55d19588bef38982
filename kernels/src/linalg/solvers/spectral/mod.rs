//! Eigenvalues and singular values of square float64 matrices, whose elements are finite and at most about 1.
//!
//! Each vector is a row of its output. An output of vectors that is empty is not computed.

mod cpu;
mod cuda;
mod singular_values;
mod tridiagonal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decomposition {
    /// Singular values from the largest, then the left vectors and the right ones.
    Singular,
    /// From the upper triangle: eigenvalues from the least, then their vectors.
    Symmetric,
    /// From the transposed matrix: eigenvalues as pairs (real, imaginary) in any order, then their vectors.
    ///
    /// A conjugate pair is adjacent, with the positive imaginary part first. Its two rows hold the real and the
    /// imaginary parts of the first one's vector.
    General,
}
