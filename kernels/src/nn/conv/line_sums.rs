//! The gradient of a depthwise convolution's weights, in parts: `[output lines, taps, channels]`, each summed
//! along one line. A matrix product would have just one column for each channel.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range},
    },
    cuda::{ByValue, Grid, Launcher, Module, lanes_dividing},
    launch,
    nn::window::{Window, for_channel_groups},
    vectorized,
};

static LINE_SUMS: Module = Module(&[include_str!("../window.cuh"), include_str!("line_sums.cu")]);

pub fn cpu<T: Real>(window: &Window, input: &[T], dy: &[T], sums: &mut [T]) -> Result<()> {
    let (&Window { y, x, channels, .. }, taps, sums) = (window, window.taps(), SharedSlice::new(sums));
    for_each_range(window.batch * y.output * taps, x.output * channels, &|items| {
        vectorized! {
            for item in items {
                // SAFETY: the ranges of items are disjoint.
                let sums = unsafe { sums.part(item * channels..(item + 1) * channels) };
                let (line, tap) = (item / taps, item % taps);
                let Some(row) = y.source(line % y.output, tap / x.kernel) else {
                    sums.fill(T::zero());
                    continue;
                };
                let input = &input[window.offset(line / y.output, row, 0)..];
                let (dy, x_tap) = (&dy[line * x.output * channels..], tap % x.kernel);
                for_channel_groups!(channels, |first, LANES| {
                    let mut total = [T::zero(); LANES];
                    for at in 0..x.output {
                        let Some(column) = x.source(at, x_tap) else { continue };
                        let values = &input[column * channels + first..][..LANES];
                        let factors = &dy[at * channels + first..][..LANES];
                        for lane in 0..LANES {
                            total[lane] += values[lane] * factors[lane];
                        }
                    }
                    sums[first..first + LANES].copy_from_slice(&total);
                });
            }
        }
        Ok(())
    })
}

/// # Safety
/// All must be dense, aligned float32 or float64 arrays of the shapes that `window` gives, prepared for the
/// launcher's stream.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    window: &Window,
    [input, dy, sums]: [Operand<'_>; 3],
) -> Result<()> {
    let lanes = lanes_dividing(window.channels, input.dtype());
    let packs = sums.len() / lanes;
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            LINE_SUMS.line_sums[input.dtype(), lanes],
            Grid::covering(packs, 128),
            (input, dy, sums, packs, ByValue(*window))
        )
    }
}
