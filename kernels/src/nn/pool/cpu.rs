//! Channels-last pooling on the CPU, vectorised across channels.

use ndgraph_shape::Result;

use super::Pooling;
use crate::{
    cpu::Real,
    nn::window::{Axis, Window, fill_pixels, for_channel_groups, pixels},
    vectorized,
};

/// Pools c-order channels-last images, of which there is at least one element.
pub fn pool<T: Real>(window: &Window, pooling: Pooling, input: &[T], output: &mut [T]) -> Result<()> {
    match pooling {
        Pooling::Max => {
            let max = |best: T, x: T| if x > best || x.is_nan() { x } else { best };
            fold_windows(window, input, output, T::neg_infinity(), max, |_, _| 1)
        }
        Pooling::Average { count_padding } => {
            let count = |axis: &Axis, output| axis.counted_taps(output, count_padding);
            fold_windows(window, input, output, T::zero(), |sum, x| sum + x, count)
        }
    }
}

/// Folds each window, and divides by the product of `count` along the two axes.
fn fold_windows<T: Real>(
    window: &Window,
    input: &[T],
    output: &mut [T],
    start: T,
    fold: impl Fn(T, T) -> T + Sync,
    count: impl Fn(&Axis, usize) -> usize + Sync,
) -> Result<()> {
    fill_pixels(window, output, &|range, output| {
        vectorized! {
            let pixels = pixels(range, window.y.output, window.x.output);
            for (pixel, output) in pixels.zip(output.chunks_exact_mut(window.channels)) {
                let divisor = count(&window.y, pixel[1]) * count(&window.x, pixel[2]);
                let divisor = T::of(divisor.max(1) as f64);
                for_channel_groups!(window.channels, |first, LANES| {
                    let mut folded = [start; LANES];
                    window.for_each_tap(pixel, |_, offset| {
                        let values = &input[offset + first..][..LANES];
                        folded = std::array::from_fn(|i| fold(folded[i], values[i]));
                    });
                    output[first..first + LANES].copy_from_slice(&folded.map(|value| value / divisor));
                });
            }
        }
    })
}
