//! Channels-last pooling on the CPU, vectorised across channels.

use ndgraph_shape::Result;

use super::Pooling;
use crate::{
    accumulate::{CompensatedSum, LONGEST_CHAIN},
    cpu::Real,
    nn::window::{Axis, Window, fill_pixels, for_channel_groups, pixels},
    vectorized,
};

/// Pools c-order channels-last images, of which there is at least one element.
pub fn pool<T: Real>(window: &Window, pooling: Pooling, input: &[T], output: &mut [T]) -> Result<()> {
    match pooling {
        Pooling::Max => {
            let max = |best: T, x: T| if x > best || x.is_nan() { x } else { best };
            fold_windows(window, input, output, T::neg_infinity(), max, |_, _| 1, |best, _| best)
        }
        Pooling::Average { count_padding } => {
            let count = |axis: &Axis, output| axis.counted_taps(output, count_padding);
            if window.y.kernel.saturating_mul(window.x.kernel) <= LONGEST_CHAIN {
                fold_windows(
                    window,
                    input,
                    output,
                    T::zero(),
                    |sum, x| sum + x,
                    count,
                    |sum, count| sum / T::of(count),
                )
            } else if size_of::<T>() < size_of::<f64>() {
                fold_windows(
                    window,
                    input,
                    output,
                    0.0,
                    |sum, x| sum + x.as_f64(),
                    count,
                    |sum, count| T::of(sum / count),
                )
            } else {
                let (add, mean) = (
                    |sum: CompensatedSum, x: T| sum.plus(x.as_f64()),
                    |sum: CompensatedSum, count| T::of(sum.value() / count),
                );
                fold_windows(window, input, output, CompensatedSum::default(), add, count, mean)
            }
        }
    }
}

/// The maxima of bytes, which are ordered as unsigned ones are once the bits of `flip` are inverted.
pub fn max_of_bytes(window: &Window, flip: u8, input: &[u8], output: &mut [u8]) -> Result<()> {
    fold_windows(
        window,
        input,
        output,
        0,
        move |best: u8, x| best.max(x ^ flip),
        |_, _| 1,
        move |best, _| best ^ flip,
    )
}

/// Folds each window. `finish` also gets the product of `count` along the two axes.
fn fold_windows<T: Copy + Send + Sync, Folded: Copy + Sync>(
    window: &Window,
    input: &[T],
    output: &mut [T],
    start: Folded,
    fold: impl Fn(Folded, T) -> Folded + Sync,
    count: impl Fn(&Axis, usize) -> usize + Sync,
    finish: impl Fn(Folded, f64) -> T + Sync,
) -> Result<()> {
    fill_pixels(window, output, &|range, output| {
        vectorized! {
            let pixels = pixels(range, window.y.output, window.x.output);
            for (pixel, output) in pixels.zip(output.chunks_exact_mut(window.channels)) {
                let divisor = count(&window.y, pixel[1]) * count(&window.x, pixel[2]);
                let divisor = divisor.max(1) as f64;
                for_channel_groups!(window.channels, |first, LANES| {
                    let mut folded = [start; LANES];
                    window.for_each_tap(pixel, |_, offset| {
                        let values = &input[offset + first..][..LANES];
                        folded = std::array::from_fn(|i| fold(folded[i], values[i]));
                    });
                    output[first..first + LANES].copy_from_slice(&folded.map(|value| finish(value, divisor)));
                });
            }
        }
    })
}
