//! The built-in ops, in a folder for each family. Each file registers its own ops with `declare_ops!`.

mod elementwise;
mod image;
pub(crate) mod indexing;
pub(crate) mod linalg;
pub(crate) mod lists;
pub(crate) mod nn;
pub(crate) mod quant;
mod random;
mod reduce;
pub(crate) mod sequence;
mod shape;
mod signal;
mod training;
mod wide;
