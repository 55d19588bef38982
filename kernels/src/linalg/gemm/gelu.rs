//! GELU on a finished part of a product, while that is still in cache.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Block, Matrix, Tiled};
use crate::vectorized;

/// The forms of the `gelu` op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gelu {
    Erf,
    Tanh,
}

impl Gelu {
    pub(crate) fn apply<T: Tiled>(self, values: &mut [T]) {
        match self {
            Self::Erf => vectorized!(for x in values {
                *x *= x.simd_normal_cdf();
            }),
            // (1 + tanh u) / 2 is 1 / (1 + exp(-2u)).
            Self::Tanh => vectorized! {
                let slope = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                for x in values {
                    *x /= T::one() + ((*x * *x * T::of(0.044_715 * slope) + T::of(slope)) * *x).simd_exp();
                }
            },
        }
    }

    /// # Safety
    /// `block` is within `result`, and nothing else uses its elements meanwhile.
    pub(super) unsafe fn apply_to_block<T: Tiled>(self, result: Matrix<T>, block: &Block) {
        let run = if result.col_stride == 1 { block.cols.len() } else { 1 };
        for row in block.rows.clone() {
            for col in block.cols.clone().step_by(run) {
                // SAFETY: the caller's contract, and a run's elements are adjacent.
                self.apply(unsafe { std::slice::from_raw_parts_mut(result.at(row, col), run) });
            }
        }
    }
}
