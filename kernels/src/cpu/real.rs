//! Traits that let one loop serve the four float dtypes.

use half::{bf16, f16, slice::HalfFloatSliceExt};
use ndgraph_runtime::Element;

use super::math;
use crate::vectorized;

/// A type that arithmetic is done in: `f32` or `f64`. The `simd_` functions vectorise for `f32`.
pub trait Real: Float<Wide = Self> + num_traits::Float + num_traits::NumAssign {
    fn of(value: f64) -> Self;
    fn as_f64(self) -> f64;
    fn simd_exp(self) -> Self;
    fn simd_sigmoid(self) -> Self;
    fn simd_log(self) -> Self;
    fn simd_tanh(self) -> Self;
    fn simd_erf(self) -> Self;
    fn simd_normal_cdf(self) -> Self;
    fn round_half_even(self) -> Self;
    /// 2 to the power of a whole number. NaN, and whatever would be subnormal, gives 0.
    fn power_of_two(self) -> Self;
}

macro_rules! real {
    ($ty:ty; $($method:ident = $function:path),+) => {
        impl Real for $ty {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn as_f64(self) -> f64 {
                self.into()
            }

            #[inline(always)]
            fn round_half_even(self) -> Self {
                self.round_ties_even()
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                const FRACTION_BITS: u32 = <$ty>::MANTISSA_DIGITS - 1;
                const BIAS: $ty = (<$ty>::MAX_EXP - 1) as $ty;
                // Adding this leaves the biased exponent in the low bits of the sum.
                const SHIFTER: $ty = (1u64 << FRACTION_BITS) as $ty + BIAS;
                let exponent = if self > -BIAS { self } else { -BIAS };
                let exponent = if exponent < BIAS + 1.0 { exponent } else { BIAS + 1.0 };
                Self::from_bits((exponent + SHIFTER).to_bits() << FRACTION_BITS)
            }

            $(#[inline(always)]
            fn $method(self) -> Self {
                $function(self)
            })+
        }

        impl Float for $ty {
            type Wide = Self;

            #[inline(always)]
            fn widen(self) -> Self {
                self
            }

            #[inline(always)]
            fn narrow(wide: Self) -> Self {
                wide
            }

            fn widen_slice(from: &[Self], to: &mut [Self]) {
                to.copy_from_slice(from);
            }

            fn narrow_slice(from: &[Self], to: &mut [Self]) {
                to.copy_from_slice(from);
            }

            #[inline(always)]
            fn widened<'a>(values: &'a [Self], _: &'a mut [Self]) -> &'a [Self] {
                values
            }

            #[inline(always)]
            fn write_wide(output: &mut [Self], _: &mut [Self], write: impl FnOnce(&mut [Self])) {
                write(output);
            }
        }
    };
}

real!(f32; simd_exp = math::exp, simd_sigmoid = math::sigmoid, simd_log = math::log, simd_tanh = math::tanh, simd_erf = math::erf,
    simd_normal_cdf = math::normal_cdf);
real!(f64; simd_exp = f64::exp, simd_sigmoid = sigmoid, simd_log = f64::ln, simd_tanh = f64::tanh, simd_erf = libm::erf,
    simd_normal_cdf = normal_cdf);

fn sigmoid(x: f64) -> f64 {
    1.0 / ((-x).exp() + 1.0)
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)
}

/// A float dtype as it is stored. Convert whole rows, and keep the loops between generic over [`Real`] alone.
pub trait Float: Element + bytemuck::Pod {
    /// The type that arithmetic on this one is done in.
    type Wide: Real;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn widen_slice(from: &[Self], to: &mut [Self::Wide]);
    fn narrow_slice(from: &[Self::Wide], to: &mut [Self]);

    /// `values` themselves, or for a half their conversion in the start of `spare`.
    #[inline(always)]
    fn widened<'a>(values: &'a [Self], spare: &'a mut [Self::Wide]) -> &'a [Self::Wide] {
        let wide = &mut spare[..values.len()];
        Self::widen_slice(values, wide);
        wide
    }

    /// Has `write` fill `output`: directly, or for a half by way of `spare`.
    #[inline(always)]
    fn write_wide(output: &mut [Self], spare: &mut [Self::Wide], write: impl FnOnce(&mut [Self::Wide])) {
        let wide = &mut spare[..output.len()];
        write(wide);
        Self::narrow_slice(wide, output);
    }
}

impl Float for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        Self::from_f32(wide)
    }

    fn widen_slice(from: &[Self], to: &mut [f32]) {
        from.convert_to_f32_slice(to);
    }

    fn narrow_slice(from: &[f32], to: &mut [Self]) {
        to.convert_from_f32_slice(from);
    }
}

impl Float for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> Self {
        let bits = wide.to_bits();
        let to_nearest_even = bits.wrapping_add(0x7FFF + (bits >> 16 & 1));
        Self::from_bits((if wide.is_nan() { bits | 0x0040_0000 } else { to_nearest_even } >> 16) as u16)
    }

    fn widen_slice(from: &[Self], to: &mut [f32]) {
        vectorized!(to.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen()));
    }

    fn narrow_slice(from: &[f32], to: &mut [Self]) {
        vectorized!(to.iter_mut().zip(from).for_each(|(to, &from)| *to = Self::narrow(from)));
    }
}
