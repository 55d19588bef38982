//! Depthwise convolution, vectorised across channels. The weights stay in HWIO order.
//!
//! A block of adjacent pixels shares each load of weights and of the input, and its sums stay in registers.

use std::ops::Range;

use ndgraph_shape::Result;

use super::{Conv, ConvOperands};
use crate::{
    cpu::vector::{Vector, VectorWork},
    linalg::gemm::Tiled,
    nn::window::{Window, fill_pixels},
};

/// With a row of seven weights and one input, their sums fill AVX2's registers.
const BLOCK_PIXELS: usize = 7;
/// About how many elements are written before an epilogue's map reads them back.
const MAPPED_AT_ONCE: usize = 4 << 10;

/// # Safety
/// The slices have the lengths that `conv` implies.
pub(super) unsafe fn run<T: Tiled>(conv: &Conv, operands: &ConvOperands<T>, output: &mut [T]) -> Result<()> {
    let (window, axis) = (&conv.window, &conv.window.x);
    let compute = |pixels: Range<usize>, output: *mut T| {
        for number in pixels.start / axis.output..pixels.end.div_ceil(axis.output) {
            let first_pixel = number * axis.output;
            let columns = pixels.start.saturating_sub(first_pixel)..axis.output.min(pixels.end - first_pixel);
            let (image, y) = (number / window.y.output, number % window.y.output);
            let output = output.wrapping_add(first_pixel * window.channels);
            // SAFETY: the caller's contract, and the columns are this task's part of a line of the output.
            unsafe {
                T::in_widest_vectors(OutputLine { window, operands, image, y, first_pixel, columns, output })
            }
        }
    };
    // Whole lines, unless one is far too long for the cache.
    let piece = match (MAPPED_AT_ONCE / window.channels).max(1).next_multiple_of(BLOCK_PIXELS) {
        pixels if axis.output <= 8 * pixels => pixels.next_multiple_of(axis.output),
        pixels => 4 * pixels,
    };
    fill_pixels(window, output, &|pixels, output| {
        let output = output.as_mut_ptr().wrapping_sub(pixels.start * window.channels);
        let Some(map) = operands.map else { return compute(pixels, output) };
        let mut pieces = (pixels.start / piece..pixels.end.div_ceil(piece)).map(|number| {
            let pixels = pixels.start.max(number * piece)..pixels.end.min((number + 1) * piece);
            compute(pixels.clone(), output);
            pixels.start * window.channels..pixels.end * window.channels
        });
        // SAFETY: the caller's contract, and each piece of this task's pixels is computed as the map asks for it.
        unsafe { map.apply(output.cast(), &mut pieces) }
    })
}

/// Part of a line of the output. Computing it needs the contract of [`run`], and that nothing else uses that part.
struct OutputLine<'a, T> {
    window: &'a Window,
    operands: &'a ConvOperands<'a, T>,
    image: usize,
    y: usize,
    first_pixel: usize,
    columns: Range<usize>,
    /// Where the line starts.
    output: *mut T,
}

impl<T: Tiled> VectorWork<T> for OutputLine<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Vector<Scalar = T>>(self) {
        let axis = &self.window.x;
        // SAFETY: the line's contract, and each run is a whole row of adjacent taps, or one tap.
        unsafe {
            match (axis.kernel, axis.stride, axis.dilation) {
                _ if self.window.channels < 4 => self.blocks::<[T; 1], 1, 0>(),
                _ if self.window.channels < V::LANES => self.blocks::<[T; 4], 1, 0>(),
                (3, 1, 1) => self.blocks::<V, 3, 1>(),
                (3, 2, 1) => self.blocks::<V, 3, 2>(),
                (5, 1, 1) => self.blocks::<V, 5, 1>(),
                (5, 2, 1) => self.blocks::<V, 5, 2>(),
                (7, 1, 1) => self.blocks::<V, 7, 1>(),
                _ => self.blocks::<V, 1, 0>(),
            }
        }
    }
}

impl<T: Tiled> OutputLine<'_, T> {
    /// # Safety
    /// The line's contract. The CPU supports `V`, and there are enough channels to fill it. Either a row of the kernel
    /// is `RUN` adjacent taps and the pixels are `STRIDE` apart, or those are 1 and 0.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "indices name registers")]
    unsafe fn blocks<V: Vector<Scalar = T>, const RUN: usize, const STRIDE: usize>(&self) {
        let &Window { y: down, x: across, channels, .. } = self.window;
        let &ConvOperands { input, weights, bias, residual, relu, .. } = self.operands;
        // In steps of `step` columns, the pixels of a block are `apart`.
        let (step, apart) = if STRIDE == 0 { (across.stride, 1) } else { (1, STRIDE) };
        let (rows, runs) = (down.taps(self.y), if STRIDE == 0 { across.kernel } else { 1 });
        for x in self.columns.clone().step_by(BLOCK_PIXELS) {
            let left = (x * across.stride).wrapping_sub(across.pad_begin);
            for channel in (0..channels).step_by(V::LANES) {
                // The last vector overlaps the one before it.
                let channel = channel.min(channels - V::LANES);
                // SAFETY: the caller's contract, and columns in the padding are skipped.
                unsafe {
                    let zero = V::splat(T::zero());
                    let mut sums = [zero; BLOCK_PIXELS];
                    for row in rows.clone() {
                        let y = self.y * down.stride + row * down.dilation - down.pad_begin;
                        let line =
                            input.as_ptr().wrapping_add(self.window.offset(self.image, y, 0) + channel);
                        for run in 0..runs {
                            let (first, mut factors) =
                                (left.wrapping_add(run * across.dilation), [zero; RUN]);
                            for tap in 0..RUN {
                                factors[tap] = V::load(
                                    weights
                                        .as_ptr()
                                        .add((row * across.kernel + run + tap) * channels + channel),
                                );
                            }
                            let mut from = line.wrapping_add(first.wrapping_mul(channels));
                            macro_rules! columns {
                                ($($number:literal)+) => {$(
                                    if $number < (BLOCK_PIXELS - 1) * apart + RUN && first.wrapping_add(step.wrapping_mul($number)) < across.input {
                                        let values = V::load(from);
                                        for pixel in 0..BLOCK_PIXELS {
                                            if let Some(&factor) = factors.get(usize::wrapping_sub($number, pixel * apart)) {
                                                sums[pixel] = values.mul_add(factor, sums[pixel]);
                                            }
                                        }
                                    }
                                    from = from.wrapping_add(step.wrapping_mul(channels));
                                )+};
                            }
                            // The compiler would leave so long a loop rolled, and the sums in memory.
                            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                            let _ = from;
                        }
                    }
                    let bias = match bias {
                        Some(bias) => V::load(bias.as_ptr().add(channel)),
                        None => zero,
                    };
                    for pixel in 0..BLOCK_PIXELS {
                        if x + pixel < self.columns.end {
                            let (mut sum, offset) = (sums[pixel].add(bias), (x + pixel) * channels + channel);
                            if let Some(residual) = residual {
                                sum = sum.add(V::load(
                                    residual.as_ptr().add(self.first_pixel * channels + offset),
                                ));
                            }
                            if relu { sum.relu() } else { sum }.store(self.output.wrapping_add(offset));
                        }
                    }
                }
            }
        }
    }
}
