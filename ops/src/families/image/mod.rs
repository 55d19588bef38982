//! Colours, resizing, sampling and boxes.

mod color;
mod drawing;
mod resize;
pub(crate) mod sampling;
mod suppression;
