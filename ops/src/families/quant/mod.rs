//! Numbers that are stored as small integers or floats.

mod blocks;
mod codes;
mod convolution;
mod fake;
mod float8;
mod gguf;
mod linear;
mod minifloat;
mod product;
pub(crate) mod rescaled;

/// The extension of a record that multiplies or convolves narrow weights.
pub struct NarrowProduct;
