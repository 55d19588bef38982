//! `lgamma` and `digamma` without branches or calls, which the compiler turns into SIMD, for results that are rounded
//! to float32 or a half. They are within 1e-9 of the value, or else NaN: near its zeros, at its poles and out of range.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, PI};

use super::polynomial;

/// This many steps of the recurrence take any positive argument to where the asymptotic series hold.
const STEPS: usize = 8;
/// Adding this leaves the nearest integer in the low bits of the sum.
const ROUNDER: f64 = (3u64 << 51) as f64;

/// For a positive normal number.
#[inline(always)]
fn log(x: f64) -> f64 {
    const ATANH: [f64; 9] =
        [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0, 2.0 / 15.0, 2.0 / 17.0];
    let bits = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = f64::from_bits(ROUNDER.to_bits() + (bits >> 52)) - (ROUNDER + 1023.0);
    let fraction = f64::from_bits(bits % (1 << 52) + FRAC_1_SQRT_2.to_bits());
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    exponent * LN_2 + ratio * polynomial(&ATANH, ratio * ratio)
}

/// `sin(π x) / π`, for x from -½ to ½.
#[inline(always)]
fn sine(x: f64) -> f64 {
    const TAYLOR: [f64; 10] = {
        let (mut terms, mut k) = ([1.0; 10], 1);
        while k < terms.len() {
            terms[k] = -terms[k - 1] * PI * PI / (2 * k * (2 * k + 1)) as f64;
            k += 1;
        }
        terms
    };
    x * polynomial(&TAYLOR, x * x)
}

/// What both functions are made of, for `u`, which is x or, if that is negative, its reflection 1 - x.
struct Recurrence {
    x: f64,
    /// x less the nearest integer.
    fraction: f64,
    /// `u + STEPS`.
    shifted: f64,
    /// u (u + 1) … (u + STEPS - 1), and its derivative.
    product: f64,
    slope: f64,
}

impl Recurrence {
    #[inline(always)]
    fn new(x: f64) -> Self {
        let u = if x < 0.0 { 1.0 - x } else { x };
        let (mut product, mut slope) = (u, 1.0);
        for step in 1..STEPS {
            (product, slope) = (product * (u + step as f64), slope * (u + step as f64) + product);
        }
        Self { x, fraction: x - (x + ROUNDER - ROUNDER), shifted: u + STEPS as f64, product, slope }
    }

    /// Errors are about 1e-12 whatever the result is, so a small one has too few digits.
    #[inline(always)]
    fn if_accurate(&self, y: f64) -> f64 {
        let is_regular = (self.x > 0.0) | ((self.x > -1e9) & (self.fraction != 0.0));
        if is_regular & (self.x < 1e30) & (y.abs() > 0.004) { y } else { f64::NAN }
    }
}

#[inline(always)]
pub(super) fn lgamma(x: f64) -> f64 {
    const STIRLING: [f64; 5] = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0];
    const HALF_LOG_TAU: f64 = 0.918_938_533_204_672_8;
    let parts @ Recurrence { fraction, shifted, product, .. } = Recurrence::new(x);
    let inverse = 1.0 / shifted;
    let series = inverse * polynomial(&STIRLING, inverse * inverse);
    let divisor = if x < 0.0 { sine(fraction.abs()) } else { 1.0 };
    let y = (shifted - 0.5) * log(shifted) - shifted + HALF_LOG_TAU + series - log(product / divisor);
    parts.if_accurate(if x < 0.0 { -y } else { y })
}

#[inline(always)]
pub(super) fn digamma(x: f64) -> f64 {
    let parts @ Recurrence { fraction, shifted, product, slope, .. } = Recurrence::new(x);
    let inverse = 1.0 / shifted;
    let series = inverse * (0.5 + inverse * polynomial(&super::zeta::DIGAMMA_SERIES, inverse * inverse));
    let reflection = if x < 0.0 { sine(0.5 - fraction.abs()) / sine(fraction) * PI } else { 0.0 };
    parts.if_accurate(log(shifted) - series - slope / product - reflection)
}

#[cfg(test)]
mod tests {
    use crate::elementwise::special::Function;

    #[test]
    fn float32_results_are_those_of_float64_rounded() {
        let specials = [0.0, -0.0, 1.0, 2.0, -3.0, 1.461_632_1, f32::INFINITY, f32::NEG_INFINITY, f32::MAX];
        let x = Vec::from_iter((0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(specials));
        for function in [Function::Lgamma, Function::Digamma] {
            let mut y = vec![0.0; x.len()];
            function.cpu([Some(&x), None, None], &mut y).unwrap();
            for (&x, got) in x.iter().zip(y) {
                let exact = function.evaluate([x.into(), 0.0, 0.0]);
                let is_close = [1.0 - 1e-9, 1.0 + 1e-9].iter().any(|error| got == (exact * error) as f32);
                assert!(
                    is_close || (got.is_nan() && exact.is_nan()),
                    "{function:?}({x:e}) = {got:e}, not {exact:e}"
                );
            }
        }
    }
}
