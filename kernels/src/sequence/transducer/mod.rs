//! The transducer (RNN-T) joint and losses.
//!
//! Each item of a batch is a lattice of cells, frames × steps, and each cell is one row of an array.

mod items;
pub mod joint;
mod layout;
pub mod loss;
pub mod pruning;
pub mod tiles;
pub mod transcripts;

pub use items::DeviceItems;
pub use layout::{Item, TransducerLayout, TransducerPacking};
