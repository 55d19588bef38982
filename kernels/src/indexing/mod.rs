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

use ndgraph_shape::{DType, Result, ensure};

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

/// The unsigned integer of `bytes`, or of 8 bytes if that is less.
pub(crate) fn word(bytes: usize) -> DType {
    [DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64][bytes.ilog2().min(3) as usize]
}
