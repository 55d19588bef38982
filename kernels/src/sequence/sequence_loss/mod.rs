//! What the transducer and CTC losses share: their options, checks of lengths and labels, and log-space sums.
//!
//! `sequence_loss.cuh` has the same items for CUDA.

use ndgraph_shape::{Result, ensure, error};

use crate::{
    cpu::{
        Real,
        lanes::{max_ignoring_nan, sum_of},
    },
    vectorized,
};

/// Goes after [`ROW_HEADER`](crate::reduce::rows::normalizers::cuda::ROW_HEADER) in a module.
pub const SEQUENCE_LOSS_HEADER: &str = include_str!("sequence_loss.cuh");

/// A fold takes the elements of a shorter row one at a time, so their exponentials are found first, in whole vectors.
const SHORT_ROW: usize = 32;

/// What a loss is differentiated by. ℓ is the log-probabilities, γ = ∂ log P / ∂ℓ, and Γ its sum over classes.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossGradient {
    /// exp(ℓ)·Γ − γ
    Logits,
    /// −γ
    LogProbs,
    /// −γ·exp(−ℓ)
    Probs,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LossOptions {
    /// Below the number of classes.
    pub blank: usize,
    pub gradient: LossGradient,
    pub apply_softmax: bool,
    pub zero_infinity: bool,
}

impl LossOptions {
    /// The loss of an item whose paths sum to `log_likelihood`.
    pub fn loss(&self, log_likelihood: f64) -> f64 {
        if self.zero_infinity && log_likelihood == f64::NEG_INFINITY { 0.0 } else { 0.0 - log_likelihood }
    }

    /// `label`, which is at `position` among those of `item`, as a class.
    pub fn checked_label(&self, label: i64, classes: usize, item: usize, position: usize) -> Result<usize> {
        let class = usize::try_from(label).unwrap_or(usize::MAX);
        ensure!(class < classes, Value, "label {position} of item {item} is {label}, which is not a class");
        ensure!(class != self.blank, Value, "label {position} of item {item} is {label}, which is the blank");
        Ok(class)
    }
}

/// `length`, which input `name` gives for `item`, if it is between 0 and `limit`.
pub fn checked_length(name: &str, length: i64, item: usize, limit: usize) -> Result<usize> {
    let fitting = usize::try_from(length).ok().filter(|&length| length <= limit);
    fitting.ok_or_else(|| error!(Value, "`{name}` of item {item} is {length}, but must be from 0 to {limit}"))
}

/// log(exp(a) + exp(b)). It has no branches, and passes NaN on.
#[inline(always)]
pub fn log_add_exp<T: Real>(a: T, b: T) -> T {
    log_add_exp_in::<T, T>(a, b)
}

/// The same, with exp and log evaluated in `P`. They give a term below 1, so a float64 sum of any size gains only
/// an absolute error of `P`'s epsilon.
#[inline(always)]
pub fn log_add_exp_in<P: Real, T: Real>(a: T, b: T) -> T {
    let (larger, smaller) = if a > b { (a, b) } else { (b, a) };
    let gap = if larger == T::neg_infinity() { smaller } else { smaller - larger };
    larger + T::of((P::one() + P::of(gap.as_f64()).simd_exp()).simd_log().as_f64())
}

/// A row's log-sum-exp. It is kept in two parts, whose sum would round away the low digits of large logits.
#[derive(Clone, Copy, Debug)]
pub struct Normalizer<T> {
    pub largest: T,
    pub log_sum: T,
}

impl<T: Real> Normalizer<T> {
    /// For scores that are log-probabilities already.
    pub fn identity() -> Self {
        Self { largest: T::zero(), log_sum: T::zero() }
    }

    /// A row that is all -inf stays so, where `log_softmax` would give NaN.
    pub fn of(logits: &[T]) -> Self {
        vectorized! {
            let largest = max_ignoring_nan(logits);
            let largest = if largest == T::neg_infinity() { T::zero() } else { largest };
            let sum = if logits.len() < SHORT_ROW {
                let mut terms = [largest; SHORT_ROW];
                terms[..logits.len()].copy_from_slice(logits);
                for group in &mut terms.as_chunks_mut::<8>().0[..logits.len().div_ceil(8)] {
                    for term in group {
                        *term = (*term - largest).simd_exp();
                    }
                }
                sum_of(&terms[..logits.len()], #[inline(always)] |term| term)
            } else {
                sum_of(logits, #[inline(always)] |logit| (logit - largest).simd_exp())
            };
            Self { largest, log_sum: if sum == T::zero() { sum } else { sum.ln() } }
        }
    }

    #[inline(always)]
    pub fn log_prob(self, score: T) -> T {
        score - self.largest - self.log_sum
    }
}
