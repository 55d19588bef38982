//! The regularised incomplete gamma and beta functions.
//!
//! The smaller tail is summed as a series or a continued fraction. Those need about `sqrt(a)` terms near the mean, so
//! for large parameters the density is integrated instead.

use std::f64::consts::TAU;

use super::{polynomial, zeta::zeta};

/// From here on, a tail is integrated.
const LARGE: f64 = 1000.0;
/// More than a series or a fraction needs below [`LARGE`].
const MOST_TERMS: u32 = 1000;
const EULER_GAMMA: f64 = 0.5772156649015329;
/// B(2k) / (2k (2k - 1)), where B are Bernoulli's numbers, from k = 1.
const STIRLING_SERIES: [f64; 7] =
    [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360360.0, 1.0 / 156.0];

/// The probabilities below and above a point.
pub(super) struct Tails {
    pub lower: f64,
    pub upper: f64,
}

impl Tails {
    fn below(lower: f64) -> Self {
        Self { lower, upper: 1.0 - lower }
    }

    fn above(upper: f64) -> Self {
        Self { lower: 1.0 - upper, upper }
    }
}

/// `ln(1 + u) - u`, without cancellation.
fn log1pmx(u: f64) -> f64 {
    if u.abs() >= 0.5 {
        return u.ln_1p() - u;
    }
    let w = u / (2.0 + u);
    let (mut sum, mut power) = (-u * w, 2.0 * w);
    for odd in (3..40).step_by(2) {
        power *= w * w;
        if power.abs() <= f64::EPSILON * sum.abs() {
            break;
        }
        sum += power / f64::from(odd);
    }
    sum
}

/// `a ln(m / a) - excess`, where `excess` is `m - a`.
fn log_ratio(a: f64, m: f64, excess: f64) -> f64 {
    if excess.abs() < 0.5 * a {
        return a * log1pmx(excess / a);
    }
    a * (if (m / a).is_normal() { (m / a).ln() } else { m.ln() - a.ln() }) - excess
}

/// What Stirling's formula leaves out of `lgamma(a)`.
fn stirling_error(a: f64) -> f64 {
    if a < 10.0 {
        return libm::lgamma(a) - (a - 0.5) * a.ln() + a - 0.5 * TAU.ln();
    }
    polynomial(&STIRLING_SERIES, 1.0 / (a * a)) / a
}

/// The integral over t > 0 of `exp(-slope t)` times `exp(power log1pmx(t rate))` for each `[power, rate]`.
///
/// It is the trapezoid rule after the substitution `t = exp(u - exp(-u))`, in units of the integrand's width.
fn integrate_tail(slope: f64, factors: [[f64; 2]; 2]) -> f64 {
    const STEP: f64 = 0.125;
    let [first, second] = factors.map(|[power, rate]| power.sqrt() * rate);
    let (width, mut sum) = (1.0 / (slope.abs() + first.hypot(second)), 0.0);
    for node in -30..=31 {
        let u = f64::from(node) * STEP;
        let decay = (-u).exp();
        let t = width * (u - decay).exp();
        if factors.iter().all(|[_, rate]| t * rate > -1.0) {
            let bend: f64 = factors.iter().map(|[power, rate]| power * log1pmx(t * rate)).sum();
            sum += t * (1.0 + decay) * (bend - slope * t).exp();
        }
    }
    sum * STEP
}

/// `1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...)))` by Lentz's method, where `terms(m)` is `[a(m), b(m)]`.
fn continued_fraction(first: f64, terms: impl Fn(f64) -> [f64; 2]) -> f64 {
    let (mut value, mut forward, mut backward) = (first, first, 0.0);
    for m in 1..MOST_TERMS {
        let [a, b] = terms(m.into());
        (forward, backward) = (b + a / forward, 1.0 / (b + a * backward));
        value *= forward * backward;
        if (forward * backward - 1.0).abs() <= f64::EPSILON {
            break;
        }
    }
    1.0 / value
}

/// The upper tail for a < 0.01 and x < a + 1, where the lower one is too near 1 to give it.
fn upper_tail_for_small_a(a: f64, x: f64) -> f64 {
    let higher_orders: f64 = (2..=8).map(|k| zeta(k.into(), 1.0) * (-a).powi(k) / f64::from(k)).sum();
    // The logarithm of x^a / gamma(1 + a).
    let leading = a * (x.ln() + EULER_GAMMA) - higher_orders;
    let (mut sum, mut term) = (0.0, 1.0);
    for k in (1..=20).map(f64::from) {
        term *= -x / k;
        sum += term / (a + k);
    }
    -leading.exp_m1() - leading.exp() * a * sum
}

pub(super) fn gamma_tails(a: f64, x: f64) -> Tails {
    let is_defined = a >= 0.0 && x >= 0.0 && !(a == x && (a == 0.0 || a.is_infinite()));
    if !is_defined {
        return Tails::below(f64::NAN);
    } else if x == 0.0 || a.is_infinite() {
        return Tails::below(0.0);
    } else if a == 0.0 || x.is_infinite() {
        return Tails::above(0.0);
    } else if a < 0.01 && x < a + 1.0 {
        return Tails::above(upper_tail_for_small_a(a, x));
    }
    // x^a exp(-x) / gamma(a)
    let scale = (a / TAU).sqrt() * (log_ratio(a, x, x - a) - stirling_error(a)).exp();
    let is_above = x - a >= 1.0;
    let tail = if scale == 0.0 {
        0.0
    } else if a >= LARGE {
        let way = if is_above { 1.0 } else { -1.0 };
        scale / x * integrate_tail(way * (x - a + 1.0) / x, [[a - 1.0, way / x], [0.0; 2]])
    } else if is_above {
        scale * continued_fraction(x - a + 1.0, |m| [m * (a - m), x - a + 1.0 + 2.0 * m])
    } else {
        let (mut sum, mut term) = (1.0, 1.0);
        for k in 1..MOST_TERMS {
            term *= x / (a + f64::from(k));
            sum += term;
            if term <= 0.25 * f64::EPSILON * sum {
                break;
            }
        }
        scale / a * sum
    };
    if is_above { Tails::above(tail) } else { Tails::below(tail) }
}

/// The lower tail of the beta distribution, where `y` is `1 - x` and `shortfall` is `a - (a + b) x`.
fn beta_tail(a: f64, b: f64, x: f64, y: f64, shortfall: f64) -> f64 {
    let total = a + b;
    let exponent = log_ratio(a, total * x, -shortfall) + log_ratio(b, total * y, shortfall);
    let correction = stirling_error(total) - stirling_error(a) - stirling_error(b);
    // x^a y^b / beta(a, b)
    let scale = (a / total * b / TAU).sqrt() * (exponent + correction).exp();
    if scale == 0.0 {
        return 0.0;
    }
    if a.min(b) >= LARGE {
        let slope = (shortfall + x - y) / (x * y);
        return scale / (x * y) * integrate_tail(slope, [[a - 1.0, -1.0 / x], [b - 1.0, 1.0 / y]]);
    }
    // Didonato and Morris's form of the fraction, which does not cancel when one parameter is huge.
    let terms = |m: f64| {
        let middle = a + (2.0 * m - 1.0);
        let shared = m * ((b - m) * x) / middle;
        [
            (a + (m - 1.0)) / middle * ((total + (m - 1.0)) * x) * shared,
            m + shared + (a + m) / (middle + 2.0) * (shortfall + 1.0 + m * (1.0 + y)),
        ]
    };
    scale * continued_fraction(a / (a + 1.0) * (shortfall + 1.0), terms)
}

pub(super) fn betainc(a: f64, b: f64, x: f64) -> f64 {
    let is_defined = a > 0.0 && b > 0.0 && (0.0..=1.0).contains(&x) && a.min(b).is_finite();
    if !is_defined {
        return f64::NAN;
    } else if x == 0.0 || x == 1.0 {
        return x.abs();
    } else if a.is_infinite() || b.is_infinite() {
        return if a < b { 1.0 } else { 0.0 };
    }
    // The roundings of `y` and of `b x` are added back, since the two products nearly cancel.
    let (y, bx) = (1.0 - x, b * x);
    let shortfall = a.mul_add(y, -bx) - b.mul_add(x, -bx) + a * (1.0 - y - x);
    if shortfall >= x - y {
        beta_tail(a, b, x, y, shortfall)
    } else {
        1.0 - beta_tail(b, a, y, x, -shortfall)
    }
}
