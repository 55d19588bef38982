//! Winograd's F(2×2, 3×3) for float32, as on the CPU: two transforms around a batch of 16 products.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Order, Result, ShapeInfo};

use super::{Conv, ConvOperands, chunk_len, chunks};
use crate::{
    cuda::{ByValue, Grid, Launcher, Module},
    launch,
    linalg::{
        epilogue::cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
        matmul::{self, Product},
    },
    nn::window::Axis,
};

static WINOGRAD: Module =
    Module(&[include_str!("../../window.cuh"), EPILOGUE_HEADER, include_str!("winograd.cu")]);

pub const POSITIONS: usize = 16;
/// The channels that one thread transforms.
const LANES: usize = 4;

/// Whether the method applies and is the fastest. The other dtypes have tensor cores, which outrun it.
pub fn suits(conv: &Conv, dtype: DType) -> bool {
    let plain = |axis: &Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.output >= 4;
    let enough = |count: usize| count >= 32 && count.is_multiple_of(LANES);
    dtype == DType::Float32
        && (plain(&conv.window.y) && plain(&conv.window.x) && conv.groups == 1)
        && (enough(conv.window.channels) && enough(conv.filters))
}

/// The 16 × 9 matrix that takes a filter's taps to its positions.
pub fn filter_transform() -> [f32; POSITIONS * 9] {
    let along_one_axis = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    std::array::from_fn(|i| along_one_axis[i / 9 / 4][i % 9 / 3] * along_one_axis[i / 9 % 4][i % 3])
}

pub fn tiles(conv: &Conv) -> usize {
    conv.window.batch * conv.window.y.output.div_ceil(2) * conv.window.x.output.div_ceil(2)
}

/// The elements of scratch that one tile takes.
pub fn tile_len(conv: &Conv) -> usize {
    POSITIONS * (conv.window.channels + conv.filters)
}

pub(super) fn scratch_len(conv: &Conv) -> usize {
    chunk_len(tiles(conv), tile_len(conv)) * tile_len(conv)
}

/// The weights are `[16, channels, filters]`, transformed by [`filter_transform`].
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    conv: &Conv,
    operands: ConvOperands<'_>,
    workspace: *mut [u8],
    scratch: *mut u8,
) -> Result<()> {
    let ConvOperands { input, weights, output, bias, residual, relu, map } = operands;
    let (window, filters, map) = (conv.window, conv.filters, DeviceMap::new(map, output, LANES));
    for tiles in chunks(tiles(conv), tile_len(conv)) {
        let planes = |width| ShapeInfo::dense(DType::Float32, &[POSITIONS, tiles.len(), width], Order::C);
        let grid = |width: usize| Grid::covering(tiles.len() * width / LANES, 128);
        let infos = [planes(window.channels)?, planes(filters)?];
        let a = Operand::new(scratch, &infos[0]);
        let c = Operand::new(a.at(a.len() as isize), &infos[1]);
        let product = Product { a, b: weights, c, alpha: 1.0, bias: None, residual: None, relu: false };
        // SAFETY: the contract of `super::run`, and the scratch holds a chunk.
        unsafe {
            launch!(
                launcher,
                WINOGRAD.transform_inputs[],
                grid(window.channels),
                (input, a, tiles.start, tiles.len(), ByValue(window))
            )?;
            matmul::cuda::run(launcher, &product, workspace)?;
            launch_with_map!(
                launcher,
                WINOGRAD.transform_outputs[],
                grid(filters),
                (c, output, bias, residual, relu, tiles.start, tiles.len(), ByValue(window), filters),
                map
            )?;
        }
    }
    Ok(())
}

/// Transforms the tiles from `first` on, of the input and of the output's gradient, to `[16, tiles, channels]` and
/// `[16, tiles, filters]`. Their products, summed over the tiles, are the gradient of the transformed weights.
///
/// # Safety
/// `conv` must [suit](suits) the method, and all must be dense, aligned arrays of its shapes, prepared for the
/// launcher's stream.
pub unsafe fn transform_for_gradient(
    launcher: &Launcher<'_>,
    conv: &Conv,
    first: usize,
    [input, dy]: [Operand<'_>; 2],
    [inputs, gradients]: [Operand<'_>; 2],
) -> Result<()> {
    let (tiles, window) = (inputs.shape()[1], conv.window);
    let grid = |width: usize| Grid::covering(tiles * width / LANES, 128);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, WINOGRAD.transform_inputs[], grid(window.channels), (input, inputs, first, tiles, ByValue(window)))?;
        launch!(launcher, WINOGRAD.transform_gradients[], grid(conv.filters), (dy, gradients, first, tiles, ByValue(window), conv.filters))
    }
}
