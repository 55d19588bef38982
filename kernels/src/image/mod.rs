//! Resizing and sampling.

pub mod resample;
pub mod roi_align;
pub mod roi_pool;
