//! Depthwise convolution, vectorised across channels. The weights stay in HWIO order.
//!
//! Away from the padding, a block of adjacent pixels shares each load of weights, and its sums stay in registers.

use std::ops::Range;

use ndgraph_shape::Result;
use smallvec::SmallVec;

use super::{Conv, ConvOperands};
use crate::{
    cpu::vector::{Vector, VectorWork},
    linalg::gemm::Tiled,
    nn::window::{Window, fill_pixels},
};

const BLOCK_PIXELS: usize = 4;
/// About how many elements are written before an epilogue's map reads them back.
const MAPPED_AT_ONCE: usize = 8 << 10;

/// The offsets in the input and in the weights of each tap of one window that is not in the padding.
type Taps = SmallVec<[[usize; 2]; 49]>;

/// # Safety
/// The slices have the lengths that `conv` implies.
pub(super) unsafe fn run<T: Tiled>(conv: &Conv, operands: &ConvOperands<T>, output: &mut [T]) -> Result<()> {
    let (window, axis) = (&conv.window, &conv.window.x);
    let unpadded_end =
        (axis.pad_begin + axis.input).checked_sub(axis.span()).map_or(0, |room| room / axis.stride + 1);
    let unpadded = axis.pad_begin.div_ceil(axis.stride)..unpadded_end;
    let compute = |pixels: Range<usize>, output: *mut T| {
        for number in pixels.start / axis.output..pixels.end.div_ceil(axis.output) {
            let first_pixel = number * axis.output;
            let columns = pixels.start.saturating_sub(first_pixel)..axis.output.min(pixels.end - first_pixel);
            let inner = columns.start.max(unpadded.start)..columns.end.min(unpadded.end);
            let blocked = if inner.len() >= BLOCK_PIXELS { inner } else { 0..0 };
            let (image, y) = (number / window.y.output, number % window.y.output);
            // SAFETY: the caller's contract, and the columns are this task's part of a line of the output.
            unsafe {
                T::in_widest_vectors(OutputLine {
                    window,
                    operands,
                    image,
                    y,
                    first_pixel,
                    columns,
                    blocked,
                    output,
                })
            }
        }
    };
    // Whole lines, unless one is far too long for the cache, since each part of a line finds its taps again.
    let piece = match (MAPPED_AT_ONCE / window.channels).max(8 * BLOCK_PIXELS) {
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
    /// None of those, or a block or more whose windows have no tap in the padding along x.
    blocked: Range<usize>,
    /// Where the whole output starts.
    output: *mut T,
}

/// Adjacent pixels from `x` on. Counted from `input`, `taps` are those of the first, and the others' are a stride apart.
#[derive(Clone, Copy)]
struct Pixels<'a, T> {
    x: usize,
    input: *const T,
    taps: &'a [[usize; 2]],
}

impl<T: Tiled> VectorWork<T> for OutputLine<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Vector<Scalar = T>>(self) {
        let (Self { window, blocked, .. }, input) = (&self, self.operands.input.as_ptr());
        let mut taps = Taps::new();
        if !blocked.is_empty() {
            self.find_taps(blocked.start, &mut taps);
        }
        for x in blocked.clone().step_by(BLOCK_PIXELS) {
            // The last block overlaps the one before it.
            let x = x.min(blocked.end - BLOCK_PIXELS);
            let input = input.wrapping_add((x - blocked.start) * window.x.stride * window.channels);
            let pixels = Pixels { x, input, taps: &taps };
            // SAFETY: the line's contract, and these taps are the first block's, moved along the line. No row of
            // them is cut short by the padding.
            unsafe {
                match (window.x.kernel, window.x.stride, window.x.dilation) {
                    (3, 1, 1) => self.all_channels::<V, BLOCK_PIXELS, 2, 3>(pixels),
                    (5, 1, 1) => self.all_channels::<V, BLOCK_PIXELS, 2, 5>(pixels),
                    (7, 1, 1) => self.all_channels::<V, BLOCK_PIXELS, 2, 7>(pixels),
                    _ => self.all_channels::<V, BLOCK_PIXELS, 2, 1>(pixels),
                }
            }
        }
        for x in self.columns.clone().filter(|x| !blocked.contains(x)) {
            self.find_taps(x, &mut taps);
            // SAFETY: the line's contract, and these taps are the pixel's own.
            unsafe { self.all_channels::<V, 1, 4, 1>(Pixels { x, input, taps: &taps }) };
        }
    }
}

impl<T: Tiled> OutputLine<'_, T> {
    fn find_taps(&self, x: usize, taps: &mut Taps) {
        taps.clear();
        let channels = self.window.channels;
        self.window.for_each_tap([self.image, self.y, x], |tap, offset| taps.push([offset, tap * channels]));
    }

    /// # Safety
    /// The line's contract. The CPU supports `V`, and `pixels` describes `PIXELS` of the line's columns. Their
    /// taps come in runs of `RUN`, within which they are as far apart as the pixels are, so that loads can be shared.
    #[inline(always)]
    unsafe fn all_channels<
        V: Vector<Scalar = T>,
        const PIXELS: usize,
        const VECTORS: usize,
        const RUN: usize,
    >(
        &self,
        pixels: Pixels<T>,
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            let done = self.groups::<V, PIXELS, VECTORS, RUN>(pixels, 0);
            let done = self.groups::<V, PIXELS, 1, RUN>(pixels, done);
            let done = self.groups::<[T; 4], PIXELS, 1, 1>(pixels, done);
            self.groups::<[T; 1], PIXELS, 1, 1>(pixels, done);
        }
    }

    /// Computes as many groups of `VECTORS` registers of channels as there are from `first` on. Returns where they end.
    ///
    /// # Safety
    /// As for [`all_channels`](Self::all_channels).
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "indices name registers")]
    unsafe fn groups<V: Vector<Scalar = T>, const PIXELS: usize, const VECTORS: usize, const RUN: usize>(
        &self,
        Pixels { x, input, taps }: Pixels<T>,
        mut first: usize,
    ) -> usize {
        let (channels, &ConvOperands { weights, bias, residual, relu, .. }) =
            (self.window.channels, self.operands);
        let (pixel_step, group_len) = (self.window.x.stride.wrapping_mul(channels), VECTORS * V::LANES);
        while first + group_len <= channels {
            // SAFETY: the caller's contract, and the group ends within `channels`.
            unsafe {
                let mut sums = [[V::splat(T::zero()); VECTORS]; PIXELS];
                for run in taps.as_chunks::<RUN>().0 {
                    let [offset, weight] = run[0];
                    for v in 0..VECTORS {
                        let channel = first + v * V::LANES;
                        let mut factors = [V::splat(T::zero()); RUN];
                        for tap in 0..RUN {
                            factors[tap] = V::load(weights.as_ptr().add(weight + tap * channels + channel));
                        }
                        for column in 0..PIXELS + RUN - 1 {
                            let values = V::load(input.add(offset + channel + column * pixel_step));
                            for tap in 0..RUN {
                                if let Some(sums) = sums.get_mut(column.wrapping_sub(tap)) {
                                    sums[v] = values.mul_add(factors[tap], sums[v]);
                                }
                            }
                        }
                    }
                }
                for p in 0..PIXELS {
                    for v in 0..VECTORS {
                        let (mut sum, channel) = (sums[p][v], first + v * V::LANES);
                        let offset = (self.first_pixel + x + p) * channels + channel;
                        for (addend, at) in [(bias, channel), (residual, offset)] {
                            if let Some(addend) = addend {
                                sum = sum.add(V::load(addend.as_ptr().add(at)));
                            }
                        }
                        if relu { sum.relu() } else { sum }.store(self.output.wrapping_add(offset));
                    }
                }
            }
            first += group_len;
        }
        first
    }
}
