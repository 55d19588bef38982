//! Kernels that are driven by integer arrays, or that make them.

mod atomic_scatter;
pub mod bounds;
pub mod gather;
pub mod positions;
pub mod saved_rows;
pub mod scatter;
pub mod search;
pub mod sequence_mask;
pub mod sort;
pub mod suppress;

use ndgraph_shape::{Result, ensure};

use crate::cuda::word;

#[inline]
fn locate(index: i64, extent: usize) -> Result<usize> {
    let position = if index < 0 { index + extent as i64 } else { index };
    ensure!(
        (0..extent as i64).contains(&position),
        Value,
        "index {index} is out of range for an axis of extent {extent}"
    );
    Ok(position as usize)
}
