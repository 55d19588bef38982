//! Grouped convolution and max pooling of 8-bit integers.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{ByteOperands, RESULTS_HEADER, step};
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, lanes_dividing},
    launch,
    linalg::epilogue::cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
    nn::{conv::Conv, window::Window},
};

static IMAGES: Module = Module(&[
    include_str!("../../../nn/window.cuh"),
    RESULTS_HEADER,
    EPILOGUE_HEADER,
    include_str!("images.cu"),
]);

const THREADS: usize = 256;

/// # Safety
/// The operands are prepared for the launcher's stream, and are NHWC images and HWIO weights as `conv` describes them. No
/// extent exceeds [`MOST_COUNTED`](super::MOST_COUNTED).
pub unsafe fn convolve_groups(
    launcher: &Launcher<'_>,
    conv: &Conv,
    operands: &ByteOperands<'_>,
) -> Result<()> {
    let &ByteOperands { x, w, x_zero, w_zero, result, map, .. } = operands;
    let adjacent = if conv.is_depthwise() { conv.filters } else { conv.group_filters() };
    let lanes = lanes_dividing(adjacent, DType::Float16);
    let map = DeviceMap::new(map, result, lanes);
    // SAFETY: the caller's contract.
    unsafe {
        launch_with_map!(
            launcher,
            IMAGES.convolve_groups[
                x.dtype(), w.dtype(), operands.scaled_dtype(), result.dtype(), conv.is_depthwise(), lanes
            ],
            Grid::covering(result.len() / lanes, THREADS),
            (
                x, w, x_zero, w_zero, step(w_zero), ByValue(conv.window), conv.filters as i32, conv.groups as i32,
                ByValue(operands.results())
            ),
            map
        )
    }
}

/// # Safety
/// The operands are dense, prepared for the launcher's stream, and as `window` describes them. `y` has no more than
/// [`MOST_COUNTED`](super::MOST_COUNTED) elements.
pub unsafe fn max_pool(
    launcher: &Launcher<'_>,
    window: &Window,
    x: Operand<'_>,
    y: Operand<'_>,
) -> Result<()> {
    let lanes = lanes_dividing(window.channels, x.dtype());
    let (grid, packs) = (Grid::covering(y.len() / lanes, THREADS), Divisor::new(window.channels / lanes));
    // SAFETY: the caller's contract. The kernel awaits the previous one before it touches an array.
    unsafe {
        launch!(launcher, IMAGES.max_pool[x.dtype(), lanes], grid.overlapping(), (x, y, ByValue(*window), packs))
    }
}
