//! What all CPU kernels share: SIMD dispatch, threading, scratch memory and vectorisable maths.

pub mod lanes;
pub(crate) mod math;
pub(crate) mod matrix;
pub mod parallel;
mod pool;
mod real;
mod scratch;
pub mod simd;
mod team;
pub(crate) mod vector;

pub use real::{Float, Real};
pub use scratch::{try_with_scratch, with_scratch};
