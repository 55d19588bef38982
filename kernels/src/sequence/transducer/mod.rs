//! The transducer (RNN-T) joint and loss.
//!
//! Each item of a batch is a lattice of cells, frames × steps, and each cell is one row of an array.

mod items;
pub mod joint;
mod layout;
pub mod loss;

pub use items::DeviceItems;
pub use layout::{Item, TransducerLayout, TransducerPacking};
