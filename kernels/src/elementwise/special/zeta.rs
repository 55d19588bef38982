//! The Hurwitz zeta function, and the derivatives of the logarithm of the gamma function.

use std::f64::consts::{PI, TAU};

use super::polynomial;

/// From here on, the asymptotic series are exact to float64.
const ASYMPTOTIC: f64 = 10.0;

/// B(2k) / 2k, where B are Bernoulli's numbers, from k = 1.
pub(super) const DIGAMMA_SERIES: [f64; 7] =
    [1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0, -1.0 / 240.0, 1.0 / 132.0, -691.0 / 32760.0, 1.0 / 12.0];

/// B(2k) / (2k)!, from k = 1.
const EULER_MACLAURIN: [f64; 10] = [
    8.333333333333333e-2,
    -1.388888888888889e-3,
    3.306878306878307e-5,
    -8.267195767195768e-7,
    2.08767569878681e-8,
    -5.284190138687493e-10,
    1.3382536530684679e-11,
    -3.3896802963225827e-13,
    8.586062056277845e-15,
    -2.174868698558062e-16,
];

pub(super) fn digamma(x: f64) -> f64 {
    if x == 0.0 {
        return -1.0 / x;
    }
    let (mut w, mut reflection) = (x, 0.0);
    if x < 0.0 {
        let fraction = x - x.round();
        if fraction == 0.0 {
            return f64::NAN;
        }
        (w, reflection) = (1.0 - x, PI / (PI * fraction).tan());
    }
    // The sum of 1 / w over the steps is kept as one fraction, to divide once.
    let (mut numerator, mut denominator) = (0.0, 1.0);
    while w < ASYMPTOTIC {
        (numerator, denominator, w) = (numerator * w + denominator, denominator * w, w + 1.0);
    }
    let (inverse, inverse_square) = (1.0 / w, 1.0 / (w * w));
    let series = 0.5 * inverse + inverse_square * polynomial(&DIGAMMA_SERIES, inverse_square);
    w.ln() - series - numerator / denominator - reflection
}

/// `base` to the power `-exponent`.
fn inverse_power(base: f64, exponent: f64) -> f64 {
    let whole = exponent as i32;
    if whole <= 16 && f64::from(whole) == exponent { (1.0 / base).powi(whole) } else { base.powf(-exponent) }
}

/// The sum of `((q + k) / unit)^-s` over k from 0, for s > 1 and q > 0.
fn sum_of_powers(s: f64, q: f64, unit: f64) -> f64 {
    let (mut sum, mut w, integral) = (0.0, q, 1.0 / (s - 1.0));
    // If s is large the terms fall so fast that this ends early.
    while w < ASYMPTOTIC + s {
        let term = inverse_power(w / unit, s);
        sum += term;
        if term * (1.0 + w * integral) <= 0.25 * f64::EPSILON * sum {
            return sum;
        }
        w += 1.0;
        // A bound on the first term that the Euler-Maclaurin formula below leaves out.
        if term * ((s + 10.0) / (TAU * w)).powi(21) <= f64::EPSILON * sum {
            break;
        }
    }
    let inverse = 1.0 / w;
    let (mut rest, mut factor, mut next) = (integral + 0.5 * inverse, s * inverse * inverse, s + 1.0);
    for coefficient in EULER_MACLAURIN {
        rest += coefficient * factor;
        factor *= next * inverse * ((next + 1.0) * inverse);
        next += 2.0;
    }
    sum + inverse_power(w / unit, s - 1.0) * unit * rest
}

/// `unit^s` times the zeta function, for s > 1.
fn scaled_zeta(s: f64, q: f64, unit: f64) -> f64 {
    if q > 0.0 {
        return sum_of_powers(s, q, unit);
    }
    if q == q.floor() {
        return f64::INFINITY;
    }
    if q.is_nan() || s != s.floor() || s.is_infinite() {
        return f64::NAN;
    }
    // The terms with a negative base are the difference of two more such sums, however many they are.
    let sign = if s % 2.0 == 0.0 { 1.0 } else { -1.0 };
    let both_ways = sum_of_powers(s, q - q.floor(), unit) + sign * sum_of_powers(s, q.ceil() - q, unit);
    both_ways - sign * sum_of_powers(s, 1.0 - q, unit)
}

pub(super) fn zeta(s: f64, q: f64) -> f64 {
    if s > 1.0 {
        scaled_zeta(s, q, 1.0)
    } else if s == 1.0 && !q.is_nan() {
        f64::INFINITY
    } else {
        f64::NAN
    }
}

pub(super) fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        return digamma(x);
    }
    if n < 0.0 || n != n.floor() || n.is_infinite() {
        return f64::NAN;
    }
    let sign = if n % 2.0 == 0.0 { -1.0 } else { 1.0 };
    if n <= 20.0 {
        return sign * (2..=n as u32).map(f64::from).product::<f64>() * scaled_zeta(n + 1.0, x, 1.0);
    }
    // The factorial overflows, and the sum underflows, long before their product does.
    sign * scaled_zeta(n + 1.0, x, (libm::lgamma(n + 1.0) / (n + 1.0)).exp())
}
