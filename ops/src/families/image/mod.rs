//! Resizing, sampling and boxes.

mod resize;
pub(crate) mod sampling;
mod suppression;
