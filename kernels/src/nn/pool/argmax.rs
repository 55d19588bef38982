//! Where each window's maximum is, as `y * width + x` in its image, which int32 must be able to hold.
//!
//! A tie goes to the first, NaN beats every number, and a window with no input in it gives -1.

use std::hint::select_unpredictable;

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::{Real, parallel::for_each_rows},
    cuda::{ByValue, Grid, Launcher, Module, index_dtype, lanes_dividing},
    launch,
    nn::window::{Axis, Window, for_channel_groups, pixels},
    vectorized,
};

static ARGMAX: Module = Module(&[include_str!("../window.cuh"), include_str!("argmax.cu")]);

pub fn cpu<T: Real>(window: &Window, input: &[T], positions: &mut [i32]) -> Result<()> {
    let source =
        |axis: &Axis, output: usize, tap: usize| output * axis.stride + tap * axis.dilation - axis.pad_begin;
    for_each_rows(positions, window.channels, |range, positions| {
        vectorized! {
            let pixels = pixels(range, window.y.output, window.x.output);
            for ([image, y, x], positions) in pixels.zip(positions.chunks_exact_mut(window.channels)) {
                let (y_taps, x_taps) = (window.y.taps(y), window.x.taps(x));
                if y_taps.is_empty() || x_taps.is_empty() {
                    positions.fill(-1);
                    continue;
                }
                let (top, left) = (source(&window.y, y, y_taps.start), source(&window.x, x, x_taps.start));
                let (corner, input) = (top * window.x.input + left, &input[window.offset(image, 0, 0)..]);
                for_channel_groups!(window.channels, |first, LANES| {
                    let (mut best, mut chosen) = ([T::neg_infinity(); LANES], [corner as i32; LANES]);
                    for row in 0..y_taps.len() {
                        for column in 0..x_taps.len() {
                            let position = corner + row * window.y.dilation * window.x.input + column * window.x.dilation;
                            let values = &input[position * window.channels + first..][..LANES];
                            challenge(&mut best, &mut chosen, values, position as i32);
                        }
                    }
                    positions[first..first + LANES].copy_from_slice(&chosen);
                });
            }
        }
        Ok(())
    })
}

/// Has the `values` at `position`, which is after all earlier ones, replace those that they beat.
#[inline(always)]
fn challenge<T: Real, const N: usize>(best: &mut [T; N], chosen: &mut [i32; N], values: &[T], position: i32) {
    // Written as plain assignments under `if`, these become slow masked or scalar stores.
    for lane in 0..N {
        let wins = (values[lane] > best[lane]) | values[lane].is_nan();
        chosen[lane] = chosen[lane].max(position & -i32::from(wins));
        best[lane] = select_unpredictable(wins, values[lane], best[lane]);
    }
}

/// # Safety
/// Both must be dense, aligned arrays of the shapes that `window` gives, prepared for the launcher's stream.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    window: &Window,
    input: Operand<'_>,
    positions: Operand<'_>,
) -> Result<()> {
    let lanes = lanes_dividing(window.channels, input.dtype());
    let (packs, index) = (positions.len() / lanes, index_dtype(positions.len(), &[]));
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            ARGMAX.window_argmax[input.dtype(), index, lanes],
            Grid::covering(packs, 256),
            (input, positions, packs, ByValue(*window))
        )
    }
}
