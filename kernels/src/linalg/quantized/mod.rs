//! The CPU's products with weights that stay in 8 bits or fewer.

pub mod blocks;
pub mod bytes;
mod tiles;
