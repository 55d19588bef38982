//! The gamma function and its relatives. They are computed in float64, and each loop has a fixed bound.
//!
//! `special.cu` has the same algorithms under the same names.

mod incomplete;
mod single;
mod zeta;

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::{Float, Real, parallel::SharedSlice, parallel::for_each_range},
    cuda::{Grid, Launcher, Module},
    launch, vectorized,
};

static SPECIAL: Module = Module(&[include_str!("special.cu")]);

/// About how many additions one evaluation costs.
const COST: usize = 32;
/// How many elements are estimated together.
const TILE: usize = 256;

/// In the order of `Function` in `special.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Lgamma,
    Digamma,
    Polygamma,
    Zeta,
    Igamma,
    Igammac,
    Betainc,
}

impl Function {
    fn evaluate(self, [first, second, third]: [f64; 3]) -> f64 {
        match self {
            Self::Lgamma => libm::lgamma(first),
            Self::Digamma => zeta::digamma(first),
            Self::Polygamma => zeta::polygamma(first, second),
            Self::Zeta => zeta::zeta(first, second),
            Self::Igamma => incomplete::gamma_tails(first, second).lower,
            Self::Igammac => incomplete::gamma_tails(first, second).upper,
            Self::Betainc => incomplete::betainc(first, second, third),
        }
    }

    /// Replaces each argument by a result that is good enough for float32, or else by NaN.
    fn estimate(self, values: &mut [f64]) {
        match self {
            Self::Lgamma => vectorized!(for value in values {
                *value = single::lgamma(*value);
            }),
            Self::Digamma => vectorized!(for value in values {
                *value = single::digamma(*value);
            }),
            _ => values.fill(f64::NAN),
        }
    }

    /// Each input has one element or as many as the output.
    pub fn cpu<T: Float>(self, inputs: [Option<&[T]>; 3], output: &mut [T]) -> Result<()> {
        let (len, output) = (output.len(), SharedSlice::new(output));
        let read = |x: Option<&[T]>, at: usize| x.map_or(0.0, |x| x[at.min(x.len() - 1)].widen().as_f64());
        for_each_range(len, COST, &|range| {
            let mut estimates = [f64::NAN; TILE];
            // SAFETY: the ranges are disjoint.
            let own = unsafe { output.part(range.clone()) };
            for (tile, first) in own.chunks_mut(TILE).zip(range.step_by(TILE)) {
                if size_of::<T>() < size_of::<f64>() {
                    let arguments = &mut estimates[..tile.len()];
                    arguments.iter_mut().zip(first..).for_each(|(x, at)| *x = read(inputs[0], at));
                    self.estimate(arguments);
                }
                for ((y, &estimate), at) in tile.iter_mut().zip(&estimates).zip(first..) {
                    let exact = || self.evaluate(inputs.map(|x| read(x, at)));
                    *y = T::narrow(Real::of(if estimate.is_nan() { exact() } else { estimate }));
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// All must be dense arrays of one float dtype that are prepared for the launcher's stream, and each input must
    /// have one element or as many as the output.
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        inputs: [Option<Operand<'_>>; 3],
        output: Operand<'_>,
    ) -> Result<()> {
        let steps = inputs.map(|input| usize::from(input.is_some_and(|input| input.len() > 1)));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                SPECIAL.special[output.dtype(), self as usize],
                Grid::covering(output.len().div_ceil(self.elements_per_thread()), 256),
                (inputs[0], steps[0], inputs[1], steps[1], inputs[2], steps[2], output, output.len())
            )
        }
    }

    /// The cheap functions need several loads in flight to keep up with memory.
    fn elements_per_thread(self) -> usize {
        if matches!(self, Self::Lgamma | Self::Digamma) { 4 } else { 1 }
    }
}

/// The polynomial with these coefficients, the constant one first.
#[inline(always)]
fn polynomial(coefficients: &[f64], x: f64) -> f64 {
    let Some((&last, rest)) = coefficients.split_last() else { return 0.0 };
    rest.iter().rev().fold(last, |sum, coefficient| sum * x + coefficient)
}
