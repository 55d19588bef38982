//! Channels-last pooling on CUDA.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::Pooling;
use crate::{
    accumulate::LONGEST_CHAIN,
    cuda::{ByValue, Grid, Launcher, Module, index_dtype, lanes_dividing},
    launch,
    nn::window::Window,
};

static POOL: Module = Module(&[include_str!("../window.cuh"), include_str!("pool.cu")]);

/// # Safety
/// Both must be dense, aligned arrays of the shapes that `window` gives, prepared for the launcher's stream.
pub unsafe fn pool(
    launcher: &Launcher<'_>,
    window: &Window,
    pooling: Pooling,
    input: Operand<'_>,
    output: Operand<'_>,
) -> Result<()> {
    let lanes = lanes_dividing(window.channels, input.dtype());
    let packs = output.len() / lanes;
    let (index, grid) = (index_dtype(output.len(), &[]), Grid::covering(packs, 256));
    let (is_max, count_padding) =
        (pooling == Pooling::Max, pooling == Pooling::Average { count_padding: true });
    let is_long_sum = !is_max && window.y.kernel.saturating_mul(window.x.kernel) > LONGEST_CHAIN;
    let folded = if is_long_sum { DType::Float64 } else { input.dtype().accumulator() };
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            POOL.pool[input.dtype(), folded, index, lanes, is_max],
            grid,
            (input, output, packs, ByValue(*window), count_padding)
        )
    }
}
