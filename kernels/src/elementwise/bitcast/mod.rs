//! Copies an array's bytes to an array of another dtype.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
};

static BITCAST: Module = Module(&[include_str!("bitcast.cu")]);

/// # Safety
/// Both must be dense, aligned arrays of as many bytes that are prepared for the launcher's stream.
pub unsafe fn cuda(launcher: &Launcher<'_>, x: Operand<'_>, y: Operand<'_>) -> Result<()> {
    let bytes = x.len() * x.dtype().size();
    let word = if bytes.is_multiple_of(8) { DType::UInt64 } else { DType::UInt8 };
    let count = bytes / word.size();
    // SAFETY: the caller's contract.
    unsafe { launch!(launcher, BITCAST.bitcast[word], Grid::covering(count, 256), (x, y, count)) }
}
