//! Convolution as a matrix product: a row for each output pixel, holding the patch that it sees.
//!
//! That matrix is never built. The product asks for one cache-sized piece at a time, and where the
//! patches already lie in the input at equal distances it reads them there.

use std::ops::Range;

use ndgraph_shape::Result;

use super::{Conv, ConvOperands};
use crate::{
    cpu::parallel::for_each_rows,
    linalg::gemm::{self, Epilogue, Gather, Gemm, Lhs, Matrix, Rhs, Tiled, copy_run, panel_width},
    nn::window::Axis,
    vectorized,
};

const UNFOLDED_ROWS: usize = 32;

/// The length of one group's packed weights.
pub(super) fn group_len<T: Tiled>(conv: &Conv) -> usize {
    conv.filter_len() * conv.group_filters().next_multiple_of(panel_width::<T>())
}

/// # Safety
/// `weights` has a column for each filter, and `packed` has the length that `conv` implies.
pub(super) unsafe fn pack_weights<T: Tiled>(conv: &Conv, weights: Matrix<T>, packed: &mut [T]) -> Result<()> {
    let (rows, width, filters) = (conv.filter_len(), panel_width::<T>(), conv.group_filters());
    for_each_rows(packed, rows * width, |panels, packed| {
        for (panel, packed) in panels.zip(packed.chunks_exact_mut(rows * width)) {
            let (group, first) = (panel / filters.div_ceil(width), panel % filters.div_ceil(width) * width);
            let from = weights.starting_at(0, group * filters + first);
            // SAFETY: these columns are within the weights, and make one panel.
            unsafe { gemm::pack(from, rows, width.min(filters - first), width, packed.as_mut_ptr()) };
        }
        Ok(())
    })
}

/// # Safety
/// The slices have the lengths that `conv` implies.
pub(super) unsafe fn run<T: Tiled>(conv: &Conv, operands: &ConvOperands<T>, output: &mut [T]) {
    let window = &conv.window;
    let patches = Patches { conv, input: operands.input };
    let input = Matrix::row_major(operands.input.as_ptr(), window.x.stride * window.channels);
    let output = Matrix::row_major(output.as_mut_ptr(), conv.filters);

    // The batch of products is over images where strided rows need it, and always over groups.
    let unpadded = |axis: &Axis| (axis.pad_begin, axis.pad_end, axis.dilation) == (0, 0, 1);
    let all_pointwise = window.is_pointwise();
    let sliding_1d = window.y == Axis::UNIT && unpadded(&window.x) && conv.groups == 1;
    let images = if sliding_1d && !all_pointwise { window.batch } else { 1 };
    let m = window.output_pixels() / images;

    let product = |index: usize| {
        let (image, group) = (index / conv.groups, index % conv.groups);
        let a = if all_pointwise || sliding_1d {
            Lhs::Strided(input.starting_at(0, window.offset(image, 0, 0) + group * conv.group_channels()))
        } else {
            Lhs::Gathered(&patches, group)
        };
        let place = |matrix: Matrix<T>| matrix.starting_at(image * m, group * conv.group_filters());
        let epilogue = Epilogue {
            alpha: T::one(),
            bias: operands.bias.map(|bias| place(Matrix::row_major(bias.as_ptr(), 0))),
            residual: operands
                .residual
                .map(|residual| place(Matrix::row_major(residual.as_ptr(), conv.filters))),
            relu: operands.relu,
        };
        let b = Rhs::Packed(operands.weights[group * group_len::<T>(conv)..].as_ptr());
        Gemm { m, n: conv.group_filters(), k: conv.filter_len(), a, b, c: place(output), epilogue }
    };
    // SAFETY: the matrices are within the slices, and each product has its own part of the output.
    unsafe { gemm::run_batch(images * conv.groups, &product, operands.map) };
}

/// Writes `[pixels, groups, filter_len]`: the patches of the output pixels from `first_pixel` on.
pub fn unfold<T: Tiled>(conv: &Conv, input: &[T], first_pixel: usize, matrix: &mut [T]) -> Result<()> {
    assert_eq!(input.len(), conv.window.input_len());
    let (patches, len) = (Patches { conv, input }, conv.filter_len());
    for_each_rows(matrix, conv.groups * len, |rows, matrix| {
        assert!(first_pixel + rows.end <= conv.window.output_pixels());
        let matrix = Matrix::row_major(matrix.as_mut_ptr(), conv.groups * len);
        // A piece is written a column of taps at a time, so it must stay in cache.
        for first in rows.clone().step_by(UNFOLDED_ROWS) {
            let pixels = first_pixel + first..first_pixel + rows.end.min(first + UNFOLDED_ROWS);
            for group in 0..conv.groups {
                let to = matrix.starting_at(first - rows.start, group * len);
                // SAFETY: the pixels were just checked, and `to` is their group's part of this task's rows.
                unsafe { patches.gather(group, pixels.clone(), 0..len, to) };
            }
        }
        Ok(())
    })
}

/// A group's matrix of patches. Its columns run over the kernel's rows, its columns, then channels.
struct Patches<'a, T> {
    conv: &'a Conv,
    input: &'a [T],
}

impl<T: Tiled> Gather<T> for Patches<'_, T> {
    unsafe fn gather(&self, group: usize, rows: Range<usize>, cols: Range<usize>, to: Matrix<T>) {
        let window = self.conv.window;
        let channels = self.conv.group_channels();
        let run_taps = self.conv.run_taps();
        let run_len = run_taps * channels;

        let mut col = cols.start;
        while col < cols.end {
            let (tap, skipped) = (col / run_len * run_taps, col % run_len);
            let (y_tap, x_tap) = (tap / window.x.kernel, tap % window.x.kernel);
            let len = (run_len - skipped).min(cols.end - col);
            let to = to.starting_at(0, col - cols.start);
            let (line_len, step) =
                ((window.x.input * window.channels) as isize, (window.x.stride * window.channels) as isize);
            vectorized! {
                for number in rows.start / window.x.output..rows.end.div_ceil(window.x.output) {
                    let first_pixel = number * window.x.output;
                    let own = rows.start.max(first_pixel)..rows.end.min(first_pixel + window.x.output);
                    let line = window.y.source(number % window.y.output, y_tap).map(|y| window.offset(number / window.y.output, y, 0));
                    // The run's place in its line of the input, of which it may overhang either end.
                    let x = ((own.start - first_pixel) * window.x.stride + x_tap * window.x.dilation) as isize - window.x.pad_begin as isize;
                    let mut start = x * window.channels as isize + (group * channels + skipped) as isize;
                    let (from, line_len) = (self.input.as_ptr().wrapping_add(line.unwrap_or(0)), if line.is_some() { line_len } else { 0 });
                    for pixel in own {
                        let (to, end) = (to.at(pixel - rows.start, 0), start + len as isize);
                        // SAFETY: reads are cut to a line of the input, and writes to `len` columns of `to`.
                        unsafe {
                            if start >= 0 && end <= line_len {
                                copy_run(from.offset(start), to, len);
                            } else {
                                to.write_bytes(0, len);
                                let (first, last) = (start.max(0), end.min(line_len));
                                if first < last {
                                    to.offset(first - start).copy_from_nonoverlapping(from.offset(first), (last - first) as usize);
                                }
                            }
                        }
                        start = start.wrapping_add(step);
                    }
                }
            }
            col += len;
        }
    }
}
