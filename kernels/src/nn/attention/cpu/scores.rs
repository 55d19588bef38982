//! From a row of dot products to its weights.

use ndgraph_shape::DType;

use super::super::{
    Attention, Groups, MASK, Zeros,
    dropout::{self, HeadDraws},
};
use crate::{
    cpu::lanes::{max_ignoring_nan, sum_of},
    linalg::gemm::{Matrix, Tiled},
};

/// One group of heads.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub attention: &'a Attention<'a>,
    pub groups: &'a Groups,
    pub index: usize,
}

impl Group<'_> {
    /// The operand at `position`, as the first member has it.
    #[inline(always)]
    pub fn matrix<T>(&self, position: usize) -> Matrix<T> {
        let [row_stride, col_stride] = self.groups.strides[position];
        let first = self.attention.operands()[position].at(self.groups.nest.offset(position, self.index));
        Matrix::new(first.cast(), row_stride, col_stride)
    }

    /// `matrix`, which is the operand at `position`, from one of the group's rows on.
    #[inline(always)]
    pub fn at_row<T>(&self, matrix: Matrix<T>, position: usize, row: usize) -> Matrix<T> {
        let members = self.groups.sizes.members;
        // Among few keys, a row's divisions would take as long as its softmax.
        if members == 1 {
            return matrix.starting_at(row, 0);
        }
        let offset = (row % members) as isize * self.groups.member_strides[position];
        Matrix { ptr: matrix.at(row / members, 0).wrapping_offset(offset), ..matrix }
    }

    /// How many keys the rows before `end` may see.
    pub fn key_limit(&self, end: usize) -> usize {
        let sizes = &self.groups.sizes;
        if self.attention.causal { sizes.keys.min(end.div_ceil(sizes.members)) } else { sizes.keys }
    }

    /// Masks the scores of `row` for the keys from `first_key` on. `mask` is the group's [matrix](Self::matrix).
    ///
    /// # Safety
    /// The row and the keys must exist, and the mask be readable.
    #[inline(always)]
    pub unsafe fn mask<T: Tiled>(&self, mask: Matrix<u8>, row: usize, first_key: usize, scores: &mut [T]) {
        // SAFETY: the caller's contract.
        unsafe {
            match self.attention.mask.map(|mask| mask.dtype()) {
                None => {}
                Some(DType::Bool) => {
                    let mask = self.at_row(mask, MASK, row).starting_at(0, first_key);
                    combine(scores, mask, |score, kept| if kept != 0 { score } else { T::neg_infinity() });
                }
                Some(_) => {
                    let mask = Matrix::<T>::new(mask.ptr.cast(), mask.row_stride, mask.col_stride);
                    let mask = self.at_row(mask, MASK, row).starting_at(0, first_key);
                    combine(scores, mask, |score, addend| score + addend);
                }
            }
        }
        if self.attention.causal {
            let visible = self.key_limit(row + 1).saturating_sub(first_key).min(scores.len());
            scores[visible..].fill(T::neg_infinity());
        }
    }

    /// Applies dropout, if there is any, to the values of `row` for the keys from `first_key` on.
    ///
    /// # Safety
    /// The seed must be readable.
    #[inline(always)]
    pub unsafe fn drop_out<T: Tiled>(&self, row: usize, first_key: usize, values: &mut [T]) {
        let (Some(dropout), members) = (&self.attention.dropout, self.groups.sizes.members) else { return };
        // SAFETY: the caller's contract.
        let draws = unsafe { HeadDraws::new(dropout, self.index * members + row % members) };
        let boost = T::of(dropout::boost(dropout.keep_probability));
        draws.for_each(row / members, first_key, values, |value, is_kept| {
            *value *= if is_kept { boost } else { T::zero() };
        });
    }

    /// Whether a row whose weights add up to `total` gives zeros.
    #[inline(always)]
    pub fn gives_zeros<T: Tiled>(&self, total: T) -> bool {
        match self.attention.zeros {
            // With no keys there is no softmax to be NaN, only an empty sum.
            Zeros::Never => self.groups.sizes.keys == 0,
            Zeros::IfMasked => total.is_zero(),
            Zeros::Always => total.is_zero() || total.is_nan(),
        }
    }
}

/// Replaces each score by `rule` of it and of its element in the first row of `mask`.
#[inline(always)]
unsafe fn combine<T: Copy, M: Copy>(scores: &mut [T], mask: Matrix<M>, rule: impl Fn(T, M) -> T) {
    // SAFETY: the caller passes a row as long as `scores`.
    unsafe {
        if mask.col_stride == 1 {
            let row = std::slice::from_raw_parts(mask.ptr, scores.len());
            scores.iter_mut().zip(row).for_each(|(score, &element)| *score = rule(*score, element));
        } else {
            scores.iter_mut().enumerate().for_each(|(key, score)| *score = rule(*score, *mask.at(0, key)));
        }
    }
}

/// What is subtracted from scores. While every key is masked, the weights must be 0 and not NaN.
#[inline(always)]
pub(super) fn origin_of<T: Tiled>(maximum: T) -> T {
    if maximum == T::neg_infinity() { T::zero() } else { maximum }
}

/// Turns one query's next scores into weights. Returns the factor by which its earlier weights shrink.
#[inline(always)]
pub(super) fn weigh<T: Tiled>(scores: &mut [T], maximum: &mut T, total: &mut T) -> T {
    let largest = max_ignoring_nan(scores).max(*maximum);
    let origin = origin_of(largest);
    scores.iter_mut().for_each(|score| *score = (*score - origin).simd_exp());
    let fading = if *maximum == T::neg_infinity() { T::zero() } else { (*maximum - origin).simd_exp() };
    (*maximum, *total) = (largest, *total * fading + sum_of(scores, |weight| weight));
    fading
}
