//! Softmax and layer normalisation, over the last axis of dense arrays.

pub mod cpu;
pub mod cuda;
