//! float32 functions without branches or calls, which the compiler turns into SIMD.
//!
//! The polynomials are minimax fits on the stated intervals. Each function is within 2 units in the last place.

use std::f32::consts::LOG2_E;

/// ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
const LN2_HIGH: f32 = 355.0 / 512.0;
const LN2_LOW: f32 = -2.121_944_4e-4;
/// Adding this leaves the nearest integer in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0;

/// For a magnitude below 2²². A tie goes to the even side.
#[inline(always)]
pub fn nearest_integer(x: f32) -> i32 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for &coefficient in &highest_first[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `exp(x)` over a power of two, and `rounder` plus that power's exponent.
#[inline(always)]
fn exp_parts(x: f32, rounder: f32) -> (f32, f32) {
    let shifted = x.mul_add(LOG2_E, rounder);
    let whole = shifted - rounder;
    let rest = whole.mul_add(-LN2_LOW, whole.mul_add(-LN2_HIGH, x));
    (polynomial(rest, [0.001_395_048_8, 0.008_368_888, 0.041_666_206, 0.166_665_18, 0.5, 1.0, 1.0]), shifted)
}

/// The bits of `1 / (exp(-x) + 1)`, in fewer steps, since a tiny power is lost in the sum anyway.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let x = if x > 80.0 { 80.0 } else { x };
    // The low bits are the biased exponent of half the power of two, which alone may be out of range.
    let (series, shifted) = exp_parts(-if x < -89.0 { -89.0 } else { x }, ROUNDER + 126.0);
    1.0 / (series * f32::from_bits(shifted.to_bits() << 23)).mul_add(2.0, 1.0)
}

#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // A result that underflows is slow to compute on many processors, and masked scores make that common.
    let vanishes = x < -104.0;
    let x = if vanishes { 0.0 } else { x };
    let x = if x > 89.0 { 89.0 } else { x };
    let (series, shifted) = exp_parts(x, ROUNDER);
    // Two factors, because the power of two alone may be out of range where the product is not.
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    let power = |exponent: i32| f32::from_bits((exponent.wrapping_add(127) as u32) << 23);
    let result = series * power(exponent >> 1) * power(exponent.wrapping_sub(exponent >> 1));
    if vanishes { 0.0 } else { result }
}

#[inline(always)]
pub fn log(x: f32) -> f32 {
    const SQRT_HALF_BITS: u32 = 0x3F35_04F3;
    let is_subnormal = x < f32::MIN_POSITIVE;
    let bits = if is_subnormal { x * 8_388_608.0 } else { x }.to_bits().wrapping_sub(SQRT_HALF_BITS);
    let exponent = ((bits as i32 >> 23) - if is_subnormal { 23 } else { 0 }) as f32;
    // With 1 + f in [√½, √2) and s = f / (2 + f), log(1 + f) = 2 atanh(s) = f - s·f + s³·P(s²).
    let f = f32::from_bits((bits & 0x007F_FFFF) + SQRT_HALF_BITS) - 1.0;
    let s = f / (2.0 + f);
    let tail = (s * s).mul_add(polynomial(s * s, [0.298_721_52, 0.399_775_27, 0.666_667_76]), -f);
    let result = exponent.mul_add(LN2_HIGH, exponent.mul_add(LN2_LOW, s.mul_add(tail, f)));
    let special = if x == 0.0 {
        f32::NEG_INFINITY
    } else if x < 0.0 {
        f32::NAN
    } else {
        x
    };
    if x > 0.0 && x < f32::INFINITY { result } else { special }
}

#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (size, square) = (x.abs(), x * x);
    let series =
        polynomial(square, [-0.005_717_044_7, 0.020_650_586, -0.053_743_497, 0.133_314_91, -0.333_332_84]);
    let near_zero = (size * square).mul_add(series, size);
    let elsewhere = 1.0 - 2.0 / (exp(2.0 * if size > 10.0 { 10.0 } else { size }) + 1.0);
    if size < 0.625 { near_zero } else { elsewhere }.copysign(x)
}

#[inline(always)]
pub fn erf(x: f32) -> f32 {
    const BELOW_ONE: [f32; 7] = [
        7.889_123e-5,
        -0.000_802_084_2,
        0.005_189_535_7,
        -0.026_854_444,
        0.112_836,
        -0.376_126_26,
        0.128_379_17,
    ];
    /// log erfc(1 + t) for t in [0, 3]; past that, erf rounds to 1.
    const LOG_COMPLEMENT: [f32; 7] = [
        0.000_158_898_23,
        -0.001_717_510_7,
        0.009_734_309,
        -0.041_403_223,
        -0.843_143_8,
        -2.638_964_7,
        -1.849_605_6,
    ];
    let size = if x.abs() > 4.0 { 4.0 } else { x.abs() };
    let near_zero = size.mul_add(polynomial(size * size, BELOW_ONE), size);
    let elsewhere = 1.0 - exp(polynomial(size - 1.0, LOG_COMPLEMENT));
    if size < 1.0 { near_zero } else { elsewhere }.copysign(x)
}

/// The standard normal distribution function. Its error is absolute, within 2 units in the last place of values
/// near 1, which lets it do with half the work of [`erf`].
#[inline(always)]
pub fn normal_cdf(x: f32) -> f32 {
    /// log₂ Φ(-t) for t in [0, 6]; past that, Φ(t) rounds to 1.
    const LOG_TAIL: [f32; 9] = [
        -2.357_489_8e-6,
        3.389_839_5e-5,
        -0.000_161_420_5,
        -0.000_193_260_33,
        0.007_131_784,
        -0.052_539_267,
        -0.459_195_67,
        -1.151_106_4,
        -1.0,
    ];
    /// 2ᵗ for t in [-½, ½].
    const POWER: [f32; 6] = [0.001_326_474_2, 0.009_671_518, 0.055_507_336, 0.240_222_42, 0.693_146_97, 1.0];
    let exponent = polynomial(x.abs(), LOG_TAIL);
    let shifted = exponent + ROUNDER;
    let whole_power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let tail = polynomial(exponent - (shifted - ROUNDER), POWER) * whole_power;
    let tail = if x.abs() > 6.0 { 0.0 } else { tail };
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_within_two_ulps(function: fn(f32) -> f32, exact: fn(f64) -> f64) {
        let specials = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 88.72, -103.9];
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(specials) {
            let (got, wanted) = (function(x), exact(x.into()) as f32);
            let close = got.to_bits().abs_diff(wanted.to_bits()) <= 2 || (got.is_nan() && wanted.is_nan());
            assert!(close, "f({x:e}) = {got:e}, not {wanted:e}");
        }
    }

    #[test]
    fn functions_match_float64_across_the_whole_range() {
        assert_within_two_ulps(exp, f64::exp);
        assert_within_two_ulps(log, f64::ln);
        assert_within_two_ulps(tanh, f64::tanh);
        assert_within_two_ulps(erf, libm::erf);
    }

    #[test]
    fn the_normal_distribution_function_matches_float64() {
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain([f32::INFINITY, f32::NEG_INFINITY]) {
            let (got, wanted) = (normal_cdf(x), 0.5 * libm::erfc(-f64::from(x) / 2f64.sqrt()));
            let close =
                (f64::from(got) - wanted).abs() <= f32::EPSILON.into() || (got.is_nan() && x.is_nan());
            assert!(close, "Φ({x:e}) = {got:e}, not {wanted:e}");
        }
    }
}
