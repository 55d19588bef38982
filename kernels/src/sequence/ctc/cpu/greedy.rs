//! Greedy decoding.

use ndgraph_runtime::fallible::try_with_capacity;
use ndgraph_shape::Result;

use super::{Decoded, Scores};
use crate::{
    cpu::{Float, Real, lanes::max_ignoring_nan},
    vectorized,
};

pub fn greedy_decode<T: Float>(
    scores: &Scores<'_, T>,
    merge_repeated: bool,
    decoded: Decoded<'_, T::Wide>,
) -> Result<()> {
    scores.for_each_item(&|item, spare| {
        let (mut tokens, mut score) = (try_with_capacity(scores.lengths[item])?, 0.0);
        for frame in 0..scores.lengths[item] {
            let x = T::widened(scores.frame(item, frame), spare);
            let best = best_class(x);
            score += scores.normalizer(x).log_prob(x[best]).as_f64();
            tokens.push(best);
        }
        if merge_repeated {
            tokens.dedup();
        }
        tokens.retain(|&token| token != scores.options.blank);
        // SAFETY: each item is visited once.
        unsafe { decoded.write(item, &tokens, score) };
        Ok(())
    })
}

/// The first of the largest, or 0 if all are NaN.
fn best_class<A: Real>(x: &[A]) -> usize {
    let largest = vectorized!(max_ignoring_nan(x));
    x.iter().position(|&score| score == largest).unwrap_or(0)
}
