//! Kernels that work on each element by itself.

pub mod assert;
pub mod bitcast;
pub mod map;
pub mod special;
