//! Grouped convolution, max pooling and rearranging of 8-bit integers.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{ByteOperands, RESULTS_HEADER, step};
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, PACK_BYTES, lanes_dividing},
    launch,
    linalg::epilogue::cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
    nn::{conv::Conv, window::Window},
};

static IMAGES: Module = Module(&[
    include_str!("../../nn/window.cuh"),
    RESULTS_HEADER,
    EPILOGUE_HEADER,
    include_str!("images.cu"),
]);

const THREADS: usize = 256;

/// `Extents` in images.cu.
fn extents(output: Operand<'_>, lanes: usize) -> ByValue<[Divisor; 3]> {
    ByValue([output.shape()[3] / lanes, output.shape()[2], output.shape()[1]].map(Divisor::new))
}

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
    let word = if window.channels.is_multiple_of(4) { DType::UInt32 } else { DType::UInt8 };
    let words = if word == DType::UInt8 { 1 } else { lanes_dividing(window.channels / 4, word) };
    let lanes = words * word.size();
    let (grid, extents) = (Grid::covering(y.len() / lanes, THREADS), extents(y, lanes));
    // SAFETY: the caller's contract. The kernel awaits the previous one before it touches an array.
    unsafe {
        launch!(launcher, IMAGES.max_pool[x.dtype(), word, words], grid.overlapping(), (x, y, ByValue(*window), extents))
    }
}

/// Moves the pixels that `window` passes in each move into the channels of one cell (space to depth).
///
/// # Safety
/// The operands are prepared for the launcher's stream, and `x` is as `window` describes it. `cells` is dense NHWC, has
/// whole packs of channels, and has no more than [`MOST_COUNTED`](super::MOST_COUNTED) elements.
pub unsafe fn fold_pixels(
    launcher: &Launcher<'_>,
    window: &Window,
    x: Operand<'_>,
    zero_point: Option<Operand<'_>>,
    cells: Operand<'_>,
) -> Result<()> {
    let strides: [isize; 4] = std::array::from_fn(|axis| x.strides()[axis]);
    // SAFETY: the caller's contract. The kernel awaits the previous one before it touches an array.
    unsafe {
        launch!(
            launcher,
            IMAGES.fold_pixels[x.dtype(), window.y.stride, window.x.stride, window.channels],
            Grid::covering(cells.len() / PACK_BYTES, THREADS).overlapping(),
            (x, zero_point, cells, ByValue(*window), ByValue(strides), extents(cells, PACK_BYTES))
        )
    }
}
