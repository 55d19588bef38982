//! Convolution as a matrix product for each group, with a row for each output pixel that holds its patch.

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Order, Result, ShapeInfo};

use super::{Conv, ConvOperands, apply_epilogue, chunk_len, chunks};
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, PACK_BYTES, index_dtype},
    launch,
    linalg::matmul::{self, Product},
    nn::window::{Axis, Window},
};

static PATCHES: Module = Module(&[include_str!("../../window.cuh"), include_str!("patches.cu")]);

/// Rows are padded to whole packs, without which cuBLASLt has no fast kernel.
pub fn row_len(conv: &Conv, dtype: DType) -> usize {
    conv.filter_len().next_multiple_of(PACK_BYTES / dtype.size())
}

/// Whether the input is already the matrix of patches.
pub(super) fn is_in_place(conv: &Conv, dtype: DType) -> bool {
    conv.window.is_pointwise() && row_len(conv, dtype) == conv.filter_len()
}

/// The elements of scratch that one output pixel takes.
fn pixel_len(conv: &Conv, dtype: DType) -> usize {
    if is_in_place(conv, dtype) { 0 } else { conv.groups * row_len(conv, dtype) }
}

/// Room for the filters if they need padding, and for a chunk of patches.
pub(super) fn scratch_len(conv: &Conv, dtype: DType) -> usize {
    let (row_len, pixel_len) = (row_len(conv, dtype), pixel_len(conv, dtype));
    let filters = if row_len == conv.filter_len() { 0 } else { conv.filters };
    filters * row_len + chunk_len(conv.window.output_pixels(), pixel_len) * pixel_len
}

/// Mirrors `PatchRows` in patches.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct PatchRows {
    divisors: [Divisor; 6],
    first_row: usize,
    packs: usize,
}

/// Writes the patches of `pixels` to `matrix`, with each pixel's groups side by side.
///
/// # Safety
/// `input` must be the window's, and `matrix` aligned, with [`row_len`] elements for each pixel and group. Both
/// must be prepared for the launcher's stream.
pub unsafe fn gather(
    launcher: &Launcher<'_>,
    conv: &Conv,
    input: Operand<'_>,
    pixels: Range<usize>,
    matrix: *mut u8,
) -> Result<()> {
    let (&Conv { window, groups, .. }, dtype) = (conv, input.dtype());
    let lanes = PACK_BYTES / dtype.size();
    let (packs_per_row, run_taps) = (row_len(conv, dtype) / lanes, conv.run_taps());
    let run_len = run_taps * conv.group_channels();
    let divisors =
        [packs_per_row, groups, window.x.output, window.y.output, run_len, window.x.kernel / run_taps];
    let rows = PatchRows {
        divisors: divisors.map(Divisor::new),
        first_row: pixels.start * groups,
        packs: pixels.len() * groups * packs_per_row,
    };

    // The zeros that end a row count as up to a pack of further taps.
    let reach = |axis: Axis| axis.pad_begin + axis.input + axis.pad_end + lanes * axis.dilation;
    let padded_image = reach(window.y).saturating_mul(reach(window.x)).saturating_mul(window.channels);
    let index = index_dtype(padded_image.max(pixels.end * groups).max(rows.packs * lanes), &[]);
    let (has_whole_packs, grid) =
        (conv.group_channels().is_multiple_of(lanes), Grid::covering(rows.packs, 256));
    // SAFETY: the caller passes the window's input, and scratch for each pixel.
    unsafe {
        launch!(
            launcher,
            PATCHES.patches[dtype, index, has_whole_packs],
            grid,
            (input, matrix, ByValue(window), ByValue(rows))
        )
    }
}

pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    conv: &Conv,
    operands: ConvOperands<'_>,
    workspace: *mut [u8],
    mut scratch: *mut u8,
) -> Result<()> {
    let ConvOperands { input, weights, output, mut bias, mut residual, relu, map } = operands;
    let (dtype, filters, len) = (input.dtype(), conv.filters, row_len(conv, input.dtype()));

    let mut rows_of_weights = weights.address();
    if len != conv.filter_len() {
        // Each filter is padded as the one patch of an image of its own.
        let window = Window { batch: filters, y: Axis::UNIT, x: Axis::UNIT, channels: conv.filter_len() };
        // SAFETY: the contract of `super::run`, and the scratch has room for this.
        unsafe { gather(launcher, &Conv { window, filters, groups: 1 }, weights, 0..filters, scratch)? };
        (rows_of_weights, scratch) = (scratch, scratch.wrapping_add(filters * len * dtype.size()));
    }
    if conv.groups > 1 && bias.is_some() {
        // A batch of products has one bias. So the output starts as the addends, and the products are added to it.
        // SAFETY: the contract of `super::run`.
        unsafe { apply_epilogue(launcher, conv, None, ConvOperands { relu: false, ..operands })? };
        (bias, residual) = (None, Some(output));
    }

    let by_filter =
        ShapeInfo::dense(dtype, &[conv.groups, conv.group_filters(), len], Order::C)?.permute(&[0, 2, 1])?;
    let (b, in_place) = (Operand::new(rows_of_weights, &by_filter), is_in_place(conv, dtype));
    for pixels in chunks(conv.window.output_pixels(), pixel_len(conv, dtype)) {
        let by_group = |width| {
            ShapeInfo::dense(dtype, &[pixels.len(), conv.groups, width], Order::C)?.permute(&[1, 0, 2])
        };
        let (patches, results) = (by_group(len)?, by_group(conv.group_filters())?);
        let a = Operand::new(if in_place { input.address() } else { scratch }, &patches);
        let part = |array: Operand<'_>| Operand::new(array.at((pixels.start * filters) as isize), &results);
        let product = Product { a, b, c: part(output), alpha: 1.0, bias, residual: residual.map(part), relu };
        // SAFETY: as above.
        unsafe {
            if !in_place {
                gather(launcher, conv, input, pixels.clone(), scratch)?;
            }
            match map {
                Some(map) => matmul::cuda::hopper::run(launcher, &product, map, pixels.start * filters)?,
                None => matmul::cuda::run(launcher, &product, workspace)?,
            }
        }
    }
    Ok(())
}
