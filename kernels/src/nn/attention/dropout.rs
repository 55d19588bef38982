//! Which of attention's weights dropout keeps.
//!
//! A kernel holds weights by rows or by columns, and draws them again for the gradient, so the choices must be cheap in either
//! order. Block `head` of the seed's [stream](crate::random) gives two offsets. With a query and a key added, they are
//! the counter of Philox2x32-7, whose two words serve four weights: those of that query and key, and of the ones eight
//! further on. `cuda/dropout.cuh` is the same for CUDA.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{cpu::parallel::for_each_rows, random::philox, vectorized};

#[derive(Clone, Copy)]
pub struct Dropout<'a> {
    /// One 64-bit integer.
    pub seed: Operand<'a>,
    /// At least 0, and less than 1.
    pub keep_probability: f64,
}

impl Dropout<'_> {
    /// A weight is kept if its word is below this.
    pub(super) fn threshold(&self) -> u32 {
        (self.keep_probability * 2f64.powi(32)) as u32
    }
}

/// The factor on the weights that are kept.
pub fn boost(keep_probability: f64) -> f64 {
    if keep_probability == 0.0 { 0.0 } else { keep_probability.recip() }
}

/// The choices for one head.
pub(super) struct HeadDraws {
    offsets: [u32; 2],
    threshold: u32,
}

impl HeadDraws {
    /// # Safety
    /// The seed must be host memory under a guard.
    pub(super) unsafe fn new(dropout: &Dropout<'_>, head: usize) -> Self {
        // SAFETY: the caller's contract.
        let [first, second, ..] = philox(unsafe { *dropout.seed.address().cast() }, head as u64);
        Self { offsets: [first, second], threshold: dropout.threshold() }
    }

    /// Calls `apply` with each of `row`, which is for the keys from `first_key` on, and whether its weight is kept.
    /// `first_key` must be a multiple of 16.
    #[inline(always)]
    pub(super) fn for_each<T>(
        &self,
        query: usize,
        first_key: usize,
        row: &mut [T],
        apply: impl Fn(&mut T, bool),
    ) {
        for (key, chunk) in (first_key..).step_by(16).zip(row.chunks_mut(16)) {
            let words: [u32; 8] = std::array::from_fn(|lane| self.word(query as u32, (key + lane) as u32));
            let (first, second) = chunk.split_at_mut(chunk.len().min(8));
            first.iter_mut().zip(words).for_each(|(item, word)| apply(item, word < self.threshold));
            second
                .iter_mut()
                .zip(words)
                .for_each(|(item, word)| apply(item, word.rotate_left(16) < self.threshold));
        }
    }

    #[inline(always)]
    fn word(&self, query: u32, key: u32) -> u32 {
        let mut words = [(query & !8).wrapping_add(self.offsets[0]), key.wrapping_add(self.offsets[1])];
        for round in 0..7u32 {
            let product = 0xD256_D193 * u64::from(words[0]);
            words = [(product >> 32) as u32 ^ words[1] ^ round.wrapping_mul(0x9E37_79B9), product as u32];
        }
        if query & 8 == 0 { words[0] } else { words[1] }
    }
}

/// Fills `kept`, which is `[heads, queries, keys]`, with the choices for the queries from `first_query` on.
///
/// # Safety
/// The seed must be host memory under a guard.
pub unsafe fn draw_kept(
    dropout: &Dropout<'_>,
    first_query: usize,
    [queries, keys]: [usize; 2],
    kept: &mut [bool],
) -> Result<()> {
    for_each_rows(kept, keys, |rows, kept| {
        for (row, kept) in rows.zip(kept.chunks_mut(keys)) {
            // SAFETY: the caller's contract.
            let draws = unsafe { HeadDraws::new(dropout, row / queries) };
            vectorized!(
                draws.for_each(first_query + row % queries, 0, kept, |item, is_kept| *item = is_kept)
            );
        }
        Ok(())
    })
}
