//! The geometry of a window that slides over channels-last images, shared by convolution and pooling.

use std::ops::Range;

use ndgraph_shape::Result;

use crate::cpu::parallel::{SharedSlice, for_each_range};

/// How a window moves along one spatial axis. `window.cuh` mirrors this and [`Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    /// The number of *taps*: input positions that one window reads.
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_begin: usize,
    pub pad_end: usize,
}

impl Axis {
    /// The axis that turns a 1-D problem into a 2-D one.
    pub const UNIT: Self =
        Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_begin: 0, pad_end: 0 };

    /// The distance from a window's first element to just after its last.
    #[inline(always)]
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The distance from the first window's first element to just after the last one's last.
    pub fn reach(&self) -> usize {
        self.output
            .checked_sub(1)
            .map_or(0, |steps| steps.saturating_mul(self.stride).saturating_add(self.span()))
    }

    /// The windows whose span includes the input's `position`.
    #[inline(always)]
    pub fn windows_over(&self, position: usize) -> Range<usize> {
        let padded = position + self.pad_begin;
        (padded + 1).saturating_sub(self.span()).div_ceil(self.stride)
            ..(padded / self.stride + 1).min(self.output)
    }

    /// The tap with which one of [`windows_over`](Self::windows_over) reads `position`, unless it steps over it.
    #[inline(always)]
    pub fn tap_reading(&self, output: usize, position: usize) -> Option<usize> {
        let distance = position + self.pad_begin - output * self.stride;
        if self.dilation == 1 {
            return Some(distance);
        }
        distance.is_multiple_of(self.dilation).then(|| distance / self.dilation)
    }

    /// How many taps of the window at `output` an average divides by.
    #[inline(always)]
    pub fn counted_taps(&self, output: usize, count_padding: bool) -> usize {
        // In ceil mode a window may reach past the padding, and that part never counts.
        match count_padding {
            true => self.taps_before(output, self.pad_begin + self.input + self.pad_end),
            false => self.taps(output).len(),
        }
    }

    /// The input position that a tap of the window at `output` reads, unless it is in the padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = (output * self.stride + tap * self.dilation).wrapping_sub(self.pad_begin);
        (position < self.input).then_some(position)
    }

    /// The taps of the window at `output` that are not in the padding.
    #[inline(always)]
    pub fn taps(&self, output: usize) -> Range<usize> {
        self.taps_before(output, self.pad_begin)..self.taps_before(output, self.pad_begin + self.input)
    }

    /// How many taps of the window at `output` come before `limit`, a position in the padded input.
    #[inline(always)]
    pub fn taps_before(&self, output: usize, limit: usize) -> usize {
        let distance = limit.saturating_sub(output * self.stride);
        if self.dilation == 1 { distance } else { distance.div_ceil(self.dilation) }.min(self.kernel)
    }
}

/// A 2-D window over a c-order `[batch, y.input, x.input, channels]` array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Window {
    pub batch: usize,
    pub y: Axis,
    pub x: Axis,
    pub channels: usize,
}

impl Window {
    pub fn input_len(&self) -> usize {
        self.batch * self.y.input * self.x.input * self.channels
    }

    pub fn output_pixels(&self) -> usize {
        self.batch * self.y.output * self.x.output
    }

    /// The extents of a result with `channels` to a pixel.
    pub fn output_shape(&self, channels: usize) -> [usize; 4] {
        [self.batch, self.y.output, self.x.output, channels]
    }

    pub fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }

    /// Whether each window is just the input pixel at the same place.
    pub fn is_pointwise(&self) -> bool {
        [self.y, self.x]
            .iter()
            .all(|axis| (axis.kernel, axis.stride, axis.pad_begin, axis.pad_end) == (1, 1, 0, 0))
    }

    /// The offset of an input pixel's first channel.
    #[inline(always)]
    pub fn offset(&self, image: usize, y: usize, x: usize) -> usize {
        ((image * self.y.input + y) * self.x.input + x) * self.channels
    }

    /// Calls `visit` with the number and input offset of each tap that is not in the padding.
    #[inline(always)]
    pub fn for_each_tap(&self, [image, y, x]: [usize; 3], mut visit: impl FnMut(usize, usize)) {
        let position = |axis: &Axis, output, tap| output * axis.stride + tap * axis.dilation - axis.pad_begin;
        let x_taps = self.x.taps(x);
        for y_tap in self.y.taps(y) {
            for x_tap in x_taps.clone() {
                let offset = self.offset(image, position(&self.y, y, y_tap), position(&self.x, x, x_tap));
                visit(y_tap * self.x.kernel + x_tap, offset);
            }
        }
    }
}

/// The `[image, y, x]` of the given pixels of `height × width` images, dividing only at the start.
#[inline(always)]
pub(crate) fn pixels(range: Range<usize>, height: usize, width: usize) -> impl Iterator<Item = [usize; 3]> {
    let mut next = [range.start / width / height, range.start / width % height, range.start % width];
    range.map(move |_| {
        let [image, y, x] = next;
        next = match (y + 1 < height, x + 1 < width) {
            (_, true) => [image, y, x + 1],
            (true, false) => [image, y + 1, 0],
            (false, false) => [image + 1, 0, 0],
        };
        [image, y, x]
    })
}

/// Cuts `output`, which has `channels` to a pixel, among the threads. `fill` gets pixel numbers and their memory.
pub(crate) fn fill_pixels<T: Send>(
    window: &Window,
    output: &mut [T],
    fill: &(dyn Fn(Range<usize>, &mut [T]) + Sync),
) -> Result<()> {
    let (output, channels) = (SharedSlice::new(output), window.channels);
    for_each_range(window.output_pixels(), channels.saturating_mul(window.taps()) / 2, &|pixels| {
        // SAFETY: the ranges of pixels are disjoint.
        fill(pixels.clone(), unsafe { output.part(pixels.start * channels..pixels.end * channels) });
        Ok(())
    })
}

/// Runs `$body` over `0..$channels` in groups, with `$first` a group's start and `$lanes` its
/// length as a constant, so that a `[T; $lanes]` lives in registers.
macro_rules! for_channel_groups {
    ($channels:expr, |$first:ident, $lanes:ident| $body:block) => {{
        let mut $first = 0;
        for_channel_groups!(@each $channels, $first, $lanes, $body, 32 8 1);
    }};
    (@each $channels:expr, $first:ident, $lanes:ident, $body:block, $($size:literal)*) => {$(
        while $channels - $first >= $size {
            const $lanes: usize = $size;
            $body
            $first += $size;
        }
    )*};
}
pub(crate) use for_channel_groups;
