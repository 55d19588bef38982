//! Softmax and layer normalisation of dense rows. One loop for each pass outruns the evaluator of row formulas.

use ndgraph_runtime::{Operand, dispatch};
use ndgraph_shape::Result;

use super::Known;
use crate::{
    cpu::{
        Float, Real,
        lanes::{max_ignoring_nan, sum_of},
        parallel::for_each_rows,
        try_with_scratch,
    },
    vectorized,
};

/// # Safety
/// `operands` must be host arrays under a guard that [`Known::fits`] with rows of `len` elements.
pub(crate) unsafe fn run(known: Known, operands: &[Operand<'_>], len: usize) -> Result<()> {
    let (inputs, y) = (&operands[..operands.len() - 1], operands[operands.len() - 1]);
    // SAFETY: the caller's contract.
    dispatch!(y.dtype(), T in FLOAT => unsafe {
        let (x, y) = (inputs[0].as_slice::<T>()?, y.as_mut_slice::<T>()?);
        match known {
            Known::Softmax { log } => softmax(x, y, len, log),
            Known::LayerNorm { epsilon } => {
                let bias = inputs.get(2).map(|bias| bias.as_slice()).transpose()?;
                layer_norm(x, y, inputs[1].as_slice()?, bias, epsilon)
            }
        }
    })
}

/// `softmax`, or `log_softmax`, of each row of `len` elements.
fn softmax<T: Float>(x: &[T], y: &mut [T], len: usize, log: bool) -> Result<()> {
    map_rows(x, y, len, if log { &log_softmax_row } else { &softmax_row })
}

/// Normalises each row to mean 0 and variance 1, then applies `gain` and `bias`, which are as long as a row.
fn layer_norm<T: Float>(x: &[T], y: &mut [T], gain: &[T], bias: Option<&[T]>, epsilon: f64) -> Result<()> {
    let len = gain.len();
    try_with_scratch(2 * len, |spare: &mut [T::Wide]| {
        let (for_gain, for_bias) = spare.split_at_mut(len);
        let (gain, bias) = (T::widened(gain, for_gain), bias.map(|bias| T::widened(bias, for_bias)));
        map_rows(x, y, len, &|x, y| layer_norm_row(x, y, gain, bias, Real::of(epsilon)))
    })?
}

type RowFunction<'a, T> = &'a (dyn Fn(&[T], &mut [T]) + Sync);

fn map_rows<T: Float>(x: &[T], y: &mut [T], len: usize, row: RowFunction<'_, T::Wide>) -> Result<()> {
    for_each_rows(y, len, |rows, y| {
        try_with_scratch(2 * len, |spare: &mut [T::Wide]| {
            let (for_x, for_y) = spare.split_at_mut(len);
            for (x, y) in x[rows.start * len..].chunks(len).zip(y.chunks_mut(len)) {
                T::write_wide(y, for_y, |y| row(T::widened(x, for_x), y));
            }
        })
    })
}

/// Writes `exp(x - max)` and returns the maximum.
#[inline(always)]
fn exponentiate<T: Real>(x: &[T], y: &mut [T]) -> T {
    let max = max_ignoring_nan(x);
    for (y, &x) in y.iter_mut().zip(x) {
        *y = (x - max).simd_exp();
    }
    max
}

fn softmax_row<T: Real>(x: &[T], y: &mut [T]) {
    vectorized! {
        exponentiate(x, y);
        let scale = sum_of(y, |term| term).recip();
        y.iter_mut().for_each(|y| *y *= scale);
    }
}

fn log_softmax_row<T: Real>(x: &[T], y: &mut [T]) {
    vectorized! {
        let max = exponentiate(x, y);
        // The maximum's term is 1, which would swallow tiny ones, so ones are counted apart from the rest.
        let (ones, rest) = (sum_of(y, |term| term.floor()), sum_of(y, |term| term - term.floor()));
        let log_sum = (ones - T::one() + rest).ln_1p();
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = x - max - log_sum);
    }
}

fn layer_norm_row<T: Real>(x: &[T], y: &mut [T], gain: &[T], bias: Option<&[T]>, epsilon: T) {
    vectorized! {
        let count = T::of(x.len() as f64);
        // Centring before squaring keeps the variance of rows with a large mean.
        let mean = sum_of(x, |x| x) / count;
        // The mean's own rounding error would be scaled up with the rest, so it is measured and removed.
        let error = sum_of(x, |x| x - mean) / count;
        let centred = |x: T| x - mean - error;
        let scale = (sum_of(x, |x| centred(x) * centred(x)) / count + epsilon).sqrt().recip();
        let terms = y.iter_mut().zip(x.iter().zip(gain));
        match bias {
            Some(bias) => terms.zip(bias).for_each(|((y, (&x, &gain)), &bias)| *y = centred(x) * scale * gain + bias),
            None => terms.for_each(|(y, (&x, &gain))| *y = centred(x) * scale * gain),
        }
    }
}
