//! Gamma and Poisson variates, in float64. Each element may take several attempts, so it has blocks of its own.
//!
//! Parameters repeat along the output. They must be finite, and in their distribution's range.

use std::f64::consts::TAU;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{PHILOX_HEADER, philox, seed_of};
use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range},
    },
    cuda::{Grid, Launcher, Module},
    launch,
};

static VARIATES: Module = Module(&[PHILOX_HEADER, include_str!("variates.cu")]);

// As in `variates.cu`.
const LARGEST_SEARCHED_MEAN: f64 = 10.0;
const LARGEST_SUMMED_SHAPE: f64 = 1e4;
/// About how many elements of a map take as long as one variate.
const COST: usize = 32;

/// `variates.cu` numbers them in this order.
#[derive(Clone, Copy)]
pub enum Variate {
    /// Of a shape, with a rate of 1.
    Gamma,
    /// Of a mean.
    Poisson,
}

struct Attempts {
    seed: u64,
    block: u64,
}

impl Attempts {
    /// Four numbers strictly between 0 and 1.
    #[inline]
    fn next(&mut self) -> [f64; 4] {
        let words = philox(self.seed, self.block);
        self.block = self.block.wrapping_add(1 << 48);
        words.map(|word| (f64::from(word) + 0.5) / (1u64 << 32) as f64)
    }
}

/// Marsaglia and Tsang's method. A shape below 1 is raised by 1, and a power of a uniform number makes up for that.
fn gamma(shape: f64, mut attempts: Attempts) -> f64 {
    let d = if shape < 1.0 { shape + 1.0 } else { shape } - 1.0 / 3.0;
    let c = (9.0 * d).sqrt().recip();
    loop {
        let [radius, turn, u, boost] = attempts.next();
        let z = (-2.0 * radius.ln()).sqrt() * (TAU * turn).cos();
        let root = 1.0 + c * z;
        let cube = root * root * root;
        let is_rejected = root <= 0.0
            || (u >= 1.0 - 0.0331 * (z * z) * (z * z)
                && u.ln() >= z * z / 2.0 + d * (1.0 - cube + cube.ln()));
        if !is_rejected {
            return if shape < 1.0 { d * cube * (boost.ln() / shape).exp() } else { d * cube };
        }
    }
}

fn log_poisson_probability(k: f64, mean: f64) -> f64 {
    if k < 1e4 {
        return k * mean.ln() - mean - libm::lgamma(k + 1.0);
    }
    // Stirling's series, arranged so that its large terms do not cancel.
    (k - mean) - k * ((k - mean) / mean).ln_1p() - (TAU * k).ln() / 2.0 - 1.0 / (12.0 * k)
}

/// For a small mean, a search of the distribution function. Otherwise Hörmann's transformed rejection.
fn poisson(mean: f64, mut attempts: Attempts) -> f64 {
    if mean < LARGEST_SEARCHED_MEAN {
        let (mut k, mut probability, mut rest) = (0.0, (-mean).exp(), attempts.next()[0]);
        while rest > probability {
            (rest, k) = (rest - probability, k + 1.0);
            probability *= mean / k;
        }
        return k;
    }
    let b = 0.931 + 2.53 * mean.sqrt();
    let a = 0.02483 * b - 0.059;
    loop {
        let [u, v, ..] = attempts.next();
        let (u, margin) = (u - 0.5, 0.5 - (u - 0.5).abs());
        let k = ((2.0 * a / margin + b) * u + mean + 0.43).floor();
        if margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2.0) {
            return k;
        }
        let height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
        if k >= 0.0 && (margin >= 0.013 || v <= margin) && height.ln() <= log_poisson_probability(k, mean) {
            return k;
        }
    }
}

/// A gamma variate that would round to 0 is raised to this, so that it has a logarithm.
fn least_gamma(dtype: DType) -> f64 {
    if dtype == DType::Float64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// Sets each element of `output` to `value` of its position and its parameter.
fn for_each_parameter<T: Real>(
    parameters: &[T],
    output: &mut [T],
    value: &(dyn Fn(usize, f64) -> f64 + Sync),
) -> Result<()> {
    let (len, output) = (output.len(), SharedSlice::new(output));
    for_each_range(len, COST, &|own| {
        let first = own.start % parameters.len();
        let parameters = parameters[first..].iter().chain(parameters.iter().cycle());
        // SAFETY: the ranges are disjoint.
        for ((at, output), parameter) in own.clone().zip(unsafe { output.part(own) }).zip(parameters) {
            *output = T::of(value(at, parameter.as_f64()));
        }
        Ok(())
    })
}

impl Variate {
    pub fn cpu<T: Real>(self, key: &[f64], parameters: &[T], output: &mut [T]) -> Result<()> {
        let seed = seed_of(key);
        for_each_parameter(parameters, output, &|at, parameter| {
            let attempts = Attempts { seed, block: at as u64 };
            match self {
                Self::Gamma => gamma(parameter, attempts).max(least_gamma(T::DTYPE)),
                Self::Poisson => poisson(parameter, attempts),
            }
        })
    }

    /// # Safety
    /// All must be dense and prepared for the launcher's stream. `key` must be two float64 numbers, and the others
    /// must not be empty and must both be float32 or float64.
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        [key, parameters]: [Operand<'_>; 2],
        output: Operand<'_>,
    ) -> Result<()> {
        let (count, dtype, number) = (output.len(), output.dtype(), self as usize);
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                VARIATES.draw_variates[dtype, number],
                Grid::covering(count, 128),
                (key, parameters, output, count, parameters.len(), least_gamma(dtype))
            )
        }
    }
}

/// For a positive `x`.
fn digamma(mut x: f64) -> f64 {
    let mut steps = 0.0;
    while x < 16.0 {
        (steps, x) = (steps + x.recip(), x + 1.0);
    }
    let r = (x * x).recip();
    x.ln()
        - 0.5 / x
        - r * (1.0 / 12.0 - r * (1.0 / 120.0 - r * (1.0 / 252.0 - r * (1.0 / 240.0 - r / 132.0))))
        - steps
}

/// How fast the variate `x` moves with its shape while it keeps its quantile: the slope of the incomplete gamma
/// function's power series, over the density. For a large shape, two terms of the expansion in its inverse.
fn gamma_slope(shape: f64, x: f64) -> f64 {
    if shape > LARGEST_SUMMED_SHAPE {
        let excess = (x - shape) / shape;
        return if excess == 0.0 { 1.0 } else { (1.0 + excess) * excess.ln_1p() / excess }
            + 1.0 / (6.0 * shape);
    }
    let (mut term, mut factor, mut next) = (1.0, digamma(shape + 1.0) - x.ln(), shape + 1.0);
    let (mut sum, mut size) = (0.0, 0.0);
    while term > 1e-17 * size {
        (sum, size) = (sum + term * factor, size + term);
        (term, factor, next) = (term * (x / next), factor + next.recip(), next + 1.0);
    }
    x / shape * sum
}

pub fn gamma_slopes_cpu<T: Real>(shapes: &[T], variates: &[T], slopes: &mut [T]) -> Result<()> {
    for_each_parameter(shapes, slopes, &|at, shape| gamma_slope(shape, variates[at].as_f64()))
}

/// # Safety
/// All must be dense, not empty, float32 or float64 alike, and prepared for the launcher's stream. `slopes` must be as
/// long as `variates`.
pub unsafe fn gamma_slopes_cuda(
    launcher: &Launcher<'_>,
    [shapes, variates]: [Operand<'_>; 2],
    slopes: Operand<'_>,
) -> Result<()> {
    let count = slopes.len();
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            VARIATES.gamma_slopes[slopes.dtype()],
            Grid::covering(count, 128),
            (shapes, variates, slopes, count, shapes.len())
        )
    }
}
