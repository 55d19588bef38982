//! The outputs of the decoders.

use crate::cpu::{Real, parallel::SharedSlice};

/// Numbered sequences, each with a row of tokens, a score and a length.
pub struct Decoded<'a, A> {
    width: usize,
    tokens: SharedSlice<'a, i64>,
    scores: SharedSlice<'a, A>,
    lengths: SharedSlice<'a, i64>,
}

impl<'a, A: Real> Decoded<'a, A> {
    pub fn new(tokens: &'a mut [i64], scores: &'a mut [A], lengths: &'a mut [i64]) -> Self {
        Self {
            width: tokens.len() / scores.len().max(1),
            tokens: SharedSlice::new(tokens),
            scores: SharedSlice::new(scores),
            lengths: SharedSlice::new(lengths),
        }
    }

    /// # Safety
    /// No other thread may be writing the sequence at `index`.
    pub(super) unsafe fn write(&self, index: usize, tokens: &[usize], score: f64) {
        // SAFETY: the caller's contract.
        let row = unsafe {
            self.scores.part(index..index + 1)[0] = A::of(score);
            self.lengths.part(index..index + 1)[0] = tokens.len() as i64;
            self.tokens.part(index * self.width..(index + 1) * self.width)
        };
        row.iter_mut().zip(tokens).for_each(|(written, &token)| *written = token as i64);
        row[tokens.len()..].fill(-1);
    }
}
