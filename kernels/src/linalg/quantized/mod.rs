//! Products with weights that stay in 8 bits or fewer.

pub mod blocks;
pub mod bytes;
pub mod cuda;
mod tiles;
