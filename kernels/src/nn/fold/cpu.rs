//! Folding on the CPU, vectorised across channels.
//!
//! A *segment* of a line of the images stays in L1 while the windows over it add their terms, so terms are read in
//! the order in which they lie.

use std::ops::Range;

use ndgraph_shape::Result;

use super::Terms;
use crate::{
    cpu::{Real, parallel::for_each_rows, simd::prefetch_run},
    nn::window::Window,
    vectorized,
};

const SEGMENT_BYTES: usize = 16 << 10;
/// How many windows ahead columns are fetched.
const LEAD: usize = 2;

/// Writes the c-order images that `window` slides over.
pub fn fold<T: Real>(window: &Window, terms: Terms<&[T], &[i32]>, images: &mut [T]) -> Result<()> {
    let (width, channels) = (window.x.input, window.channels);
    for_each_rows(images, channels, |mut pixels, mut images| {
        let longest = SEGMENT_BYTES.div_ceil(channels * size_of::<T>());
        while !pixels.is_empty() {
            let (line, x) = (pixels.start / width, pixels.start % width);
            let len = pixels.len().min(width - x).min(longest);
            let sums;
            (sums, images) = images.split_at_mut(len * channels);
            vectorized!(fold_segment(
                window,
                terms,
                [line / window.y.input, line % window.y.input],
                x..x + len,
                sums
            ));
            pixels.start += len;
        }
        Ok(())
    })
}

#[inline(always)]
fn fold_segment<T: Real>(
    window: &Window,
    terms: Terms<&[T], &[i32]>,
    [image, y]: [usize; 2],
    segment: Range<usize>,
    sums: &mut [T],
) {
    let (y_axis, x_axis, channels) = (&window.y, &window.x, window.channels);
    let columns = x_axis.windows_over(segment.start).start..x_axis.windows_over(segment.end - 1).end;
    let [start, end] = [segment.start, segment.end].map(|x| x + x_axis.pad_begin);
    // Adjacent taps of columns are one run of terms.
    let are_joined = matches!(terms, Terms::Columns(_)) && x_axis.dilation == 1;
    sums.fill(T::zero());
    for row in y_axis.windows_over(y) {
        let Some(y_tap) = y_axis.tap_reading(row, y) else { continue };
        for column in columns.clone() {
            let number = (image * y_axis.output + row) * x_axis.output + column;
            let mut x_taps = x_axis.taps_before(column, start)..x_axis.taps_before(column, end);
            while !x_taps.is_empty() {
                let x = column * x_axis.stride + x_taps.start * x_axis.dilation - start;
                let count = if are_joined { x_taps.len() } else { 1 };
                let (tap, position) =
                    (y_tap * x_axis.kernel + x_taps.start, y * x_axis.input + segment.start + x);
                add_terms(
                    &mut sums[x * channels..][..count * channels],
                    window,
                    terms,
                    [number, tap],
                    position as i32,
                );
                x_taps.start += count;
            }
        }
    }
}

/// Adds what `tap` of window `number` gives to the pixel at `position`.
#[inline(always)]
fn add_terms<T: Real>(
    sums: &mut [T],
    window: &Window,
    terms: Terms<&[T], &[i32]>,
    [number, tap]: [usize; 2],
    position: i32,
) {
    let at = |row: usize| row * window.channels..;
    match terms {
        Terms::Columns(values) | Terms::Shared(values) => {
            let mut row = number;
            if let Terms::Columns(_) = terms {
                row = number * window.taps() + tap;
                prefetch_run(values.as_ptr().wrapping_add(at(row + LEAD * window.taps()).start), sums.len());
            }
            for (sum, &value) in sums.iter_mut().zip(&values[at(row)]) {
                *sum += value;
            }
        }
        Terms::Weighted(values, weights) => {
            for ((sum, &value), &weight) in sums.iter_mut().zip(&values[at(number)]).zip(&weights[at(tap)]) {
                *sum += value * weight;
            }
        }
        Terms::Selected(values, positions) => {
            for ((sum, &value), &chosen) in
                sums.iter_mut().zip(&values[at(number)]).zip(&positions[at(number)])
            {
                *sum += if chosen == position { value } else { T::zero() };
            }
        }
    }
}
