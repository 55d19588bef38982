//! Non-negative numbers with a float's precision and a logarithm's range. `scaled.cuh` is the same for CUDA.

use std::{
    f64::consts::{LN_2, LOG2_E},
    ops::{Add, Mul},
};

use crate::cpu::Real;

/// `mantissa · 2^exponent`. The exponent is a whole number, or -inf for zero. NaN is carried by the mantissa.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Scaled<A> {
    mantissa: A,
    exponent: A,
}

// SAFETY: two fields of one `Pod` type leave no padding, and any bits are valid for them.
unsafe impl<A: Real> bytemuck::Zeroable for Scaled<A> {}
// SAFETY: as above.
unsafe impl<A: Real> bytemuck::Pod for Scaled<A> {}

impl<A: Real> Scaled<A> {
    #[inline(always)]
    pub fn zero() -> Self {
        Self { mantissa: A::one(), exponent: A::neg_infinity() }
    }

    #[inline(always)]
    pub fn one() -> Self {
        Self { mantissa: A::one(), exponent: A::zero() }
    }

    #[inline(always)]
    pub fn from_log(log: A) -> Self {
        let log2 = log * A::of(LOG2_E);
        let exponent = log2.round_half_even();
        let fraction = if exponent == A::neg_infinity() { A::zero() } else { log2 - exponent };
        Self { mantissa: (fraction * A::of(LN_2)).simd_exp(), exponent }
    }

    pub fn log(self) -> f64 {
        self.mantissa.as_f64().ln() + self.exponent.as_f64() * LN_2
    }

    #[inline(always)]
    pub fn value(self) -> A {
        self.mantissa * self.exponent.power_of_two()
    }

    /// 0 for zero, and otherwise 1.
    #[inline(always)]
    pub fn indicator(self) -> Self {
        Self {
            mantissa: A::one(),
            exponent: if self.exponent == A::neg_infinity() { self.exponent } else { A::zero() },
        }
    }

    pub fn recip(self) -> Self {
        Self { mantissa: self.mantissa.recip(), exponent: -self.exponent }
    }

    /// The same number, with its mantissa brought back near 1.
    #[inline(always)]
    pub fn normalized(self) -> Self {
        let shift = (self.mantissa.simd_log() * A::of(LOG2_E)).round_half_even();
        Self { mantissa: self.mantissa * (-shift).power_of_two(), exponent: self.exponent + shift }
    }

    /// An `if` on each field, which vectorises where one on the whole does not.
    #[inline(always)]
    pub fn select(condition: bool, a: Self, b: Self) -> Self {
        Self {
            mantissa: if condition { a.mantissa } else { b.mantissa },
            exponent: if condition { a.exponent } else { b.exponent },
        }
    }
}

impl<A: Real> Add for Scaled<A> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let leads = self.exponent >= other.exponent;
        let (high, low) = (Self::select(leads, self, other), Self::select(leads, other, self));
        let ratio = (low.exponent - high.exponent).power_of_two();
        Self { mantissa: low.mantissa.mul_add(ratio, high.mantissa), exponent: high.exponent }
    }
}

impl<A: Real> Mul for Scaled<A> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self { mantissa: self.mantissa * other.mantissa, exponent: self.exponent + other.exponent }
    }
}
