//! Depthwise convolution, vectorised across channels. The weights stay in HWIO order.
//!
//! Away from the padding, a block of adjacent pixels shares each load of weights, and its sums stay in registers.

use std::ops::Range;

use ndgraph_shape::Result;
use smallvec::SmallVec;

use super::{Conv, Operands};
use crate::window::{Window, fill_pixels, for_channel_groups};
use crate::{cpu::simd::prefetch_run, gemm::Tiled, vectorized};

const BLOCK_PIXELS: usize = 4;
/// With [`BLOCK_PIXELS`], eight AVX2 registers of float32.
const BLOCK_CHANNELS: usize = 16;
/// How many pixels ahead the output is fetched.
const OUTPUT_LEAD: usize = 4 * BLOCK_PIXELS;

/// The offsets in the input and in the weights of each tap of one window that is not in the padding.
type Taps = SmallVec<[[usize; 2]; 49]>;

/// # Safety
/// The slices have the lengths that `conv` implies.
pub(super) unsafe fn run<T: Tiled>(conv: &Conv, operands: &Operands<T>, output: &mut [T]) -> Result<()> {
    let (window, axis) = (&conv.window, &conv.window.x);
    let unpadded_end =
        (axis.pad_begin + axis.input).checked_sub(axis.span()).map_or(0, |room| room / axis.stride + 1);
    let unpadded = axis.pad_begin.div_ceil(axis.stride)..unpadded_end;
    fill_pixels(window, output, &|pixels, output| {
        let (output, mut taps) =
            (output.as_mut_ptr().wrapping_sub(pixels.start * window.channels), Taps::new());
        for number in pixels.start / axis.output..pixels.end.div_ceil(axis.output) {
            let first_pixel = number * axis.output;
            let columns = pixels.start.saturating_sub(first_pixel)..axis.output.min(pixels.end - first_pixel);
            let (image, y) = (number / window.y.output, number % window.y.output);
            let line = Line { window, operands, image, y, first_pixel, output };
            // SAFETY: the caller's contract, and the columns are this task's part of a line of the output.
            vectorized! { unsafe { line.compute(columns, &unpadded, &mut taps) } }
        }
    })
}

/// One line of the output.
struct Line<'a, T> {
    window: &'a Window,
    operands: &'a Operands<'a, T>,
    image: usize,
    y: usize,
    first_pixel: usize,
    /// Where the whole output starts.
    output: *mut T,
}

impl<T: Tiled> Line<'_, T> {
    /// # Safety
    /// As for [`run`]. Nothing else uses `columns` of the line, and no window of `unpadded` has a tap in the padding
    /// along x.
    #[inline(always)]
    unsafe fn compute(&self, columns: Range<usize>, unpadded: &Range<usize>, taps: &mut Taps) {
        let channels = self.window.channels;
        let inner = columns.start.max(unpadded.start)..columns.end.min(unpadded.end);
        let blocked = if inner.len() >= BLOCK_PIXELS { inner } else { 0..0 };
        // SAFETY: blocks are within `unpadded`, single pixels are given their own taps, and the groups of
        // channels end at `channels`.
        unsafe {
            if !blocked.is_empty() {
                self.find_taps(blocked.start, taps);
                self.blocks(blocked.clone(), taps);
            }
            for x in columns.filter(|x| !blocked.contains(x)) {
                self.find_taps(x, taps);
                for_channel_groups!(channels, |first, LANES| {
                    self.block::<1, LANES>(self.operands.input.as_ptr(), taps, x, first);
                });
            }
        }
    }

    #[inline(always)]
    fn find_taps(&self, x: usize, taps: &mut Taps) {
        taps.clear();
        let channels = self.window.channels;
        self.window.for_each_tap([self.image, self.y, x], |tap, offset| taps.push([offset, tap * channels]));
    }

    /// # Safety
    /// `columns` holds a block or more, none with a tap in the padding along x, and `taps` are those of the first.
    #[inline(always)]
    unsafe fn blocks(&self, columns: Range<usize>, taps: &[[usize; 2]]) {
        let (window, channels, input) = (self.window, self.window.channels, self.operands.input.as_ptr());
        let (grouped, halved) = (channels / BLOCK_CHANNELS * BLOCK_CHANNELS, channels / 8 * 8);
        // Blocks jump about too much for the hardware to see what is coming, so they fetch what the next line adds.
        let next_row = (self.y * window.y.stride + window.y.span()).saturating_sub(window.y.pad_begin);
        let next_input = input.wrapping_add(window.offset(self.image, next_row, 0));
        let next_output = self.output.wrapping_add((self.first_pixel + OUTPUT_LEAD) * channels);
        let inputs_per_output = window.y.stride.min(2) * window.x.stride.min(2);
        for x in columns.clone().step_by(BLOCK_PIXELS) {
            // The last block overlaps the one before it.
            let x = x.min(columns.end - BLOCK_PIXELS);
            let input = input.wrapping_add((x - columns.start) * window.x.stride * channels);
            // SAFETY: the caller's contract, and the groups end at `channels`.
            unsafe {
                for first in (0..grouped).step_by(BLOCK_CHANNELS) {
                    let (done, len) = (x * channels + first * BLOCK_PIXELS, BLOCK_PIXELS * BLOCK_CHANNELS);
                    for piece in 0..inputs_per_output {
                        prefetch_run(next_input.wrapping_add(done * inputs_per_output + piece * len), len);
                    }
                    prefetch_run(next_output.wrapping_add(done), len);
                    self.block::<BLOCK_PIXELS, BLOCK_CHANNELS>(input, taps, x, first);
                }
                if halved > grouped {
                    self.block::<BLOCK_PIXELS, 8>(input, taps, x, grouped);
                }
                for first in halved..channels {
                    self.block::<BLOCK_PIXELS, 1>(input, taps, x, first);
                }
            }
        }
    }

    /// Computes `LANES` channels from `first` on, for `PIXELS` pixels from `x` on.
    ///
    /// # Safety
    /// Those channels exist. Counted from `input`, `taps` are those of pixel `x`, and the others' are a stride apart.
    #[inline(always)]
    unsafe fn block<const PIXELS: usize, const LANES: usize>(
        &self,
        input: *const T,
        taps: &[[usize; 2]],
        x: usize,
        first: usize,
    ) {
        let (channels, weights) = (self.window.channels, self.operands.weights.as_ptr());
        let pixel_step = self.window.x.stride.wrapping_mul(channels);
        let mut sums = [[T::zero(); LANES]; PIXELS];
        // SAFETY: the caller's contract.
        unsafe {
            for &[offset, weight] in taps {
                let factors = &*weights.add(weight + first).cast::<[T; LANES]>();
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    let values = &*input.add(offset + first + pixel * pixel_step).cast::<[T; LANES]>();
                    for lane in 0..LANES {
                        sums[lane] += values[lane] * factors[lane];
                    }
                }
            }
            for (pixel, sums) in sums.into_iter().enumerate() {
                let offset = (self.first_pixel + x + pixel) * channels + first;
                self.output
                    .wrapping_add(offset)
                    .cast::<[T; LANES]>()
                    .write(self.operands.finish(sums, first, offset));
            }
        }
    }
}
