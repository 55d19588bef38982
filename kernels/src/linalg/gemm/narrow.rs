//! Packed float32 weights that are all bfloat16 values, as those of a model that was published in bfloat16 are.
//!
//! They lose nothing in half the bytes, and the time of a product of few rows is that of reading them. Each row of a
//! panel becomes half as many words: the first half of its columns in their low bits, and the second in their high bits.

use super::Tiled;
use crate::{cpu::vector::Vector, vectorized};

const HIGH_BITS: u32 = 0xFFFF_0000;
/// Fewer elements stay in cache, where widening them would only cost time.
const FEWEST_NARROWED: usize = 64 << 10;

/// Moves panels of `width` columns into the first half of their memory, if that loses nothing. Gives whether it did.
pub fn narrow<T: Tiled>(packed: &mut [T], width: usize) -> bool {
    let (len, half) = (packed.len(), width / 2);
    let words: &mut [u32] = bytemuck::cast_slice_mut(packed);
    let is_exact = |run: &[u32]| run.iter().fold(0, |all, word| all | word) & !HIGH_BITS == 0;
    if words.len() != len || len < FEWEST_NARROWED || !words.chunks(1024).all(is_exact) {
        return false;
    }
    for row in 0..len / width {
        for column in 0..half {
            words[row * half + column] =
                words[row * width + column] >> 16 | words[row * width + half + column];
        }
    }
    true
}

/// Undoes [`narrow`] for as many rows of `width` columns as `to` has.
pub fn widen<T: Tiled>(narrowed: &[T], width: usize, to: &mut [T]) {
    widen_words(bytemuck::cast_slice(narrowed), width, bytemuck::cast_slice_mut(to));
}

fn widen_words(narrowed: &[u32], width: usize, to: &mut [u32]) {
    #[inline(always)]
    fn rows<const HALF: usize>(narrowed: &[u32], to: &mut [u32]) {
        for (words, [first, second]) in
            narrowed.as_chunks::<HALF>().0.iter().zip(to.as_chunks_mut().0.as_chunks_mut().0)
        {
            (*first, *second) = (words.map(|word| word << 16), words.map(|word| word & HIGH_BITS));
        }
    }
    vectorized! {
        match width {
            64 => rows::<32>(narrowed, to),
            16 => rows::<8>(narrowed, to),
            8 => rows::<4>(narrowed, to),
            _ => unreachable!("no instruction set has float32 panels of {width} columns"),
        }
    }
}

/// The two vectors of float32 that one vector of words holds.
#[inline(always)]
pub(super) fn widen_vector<V: Vector>(words: V) -> [V; 2] {
    let mut pair = [words; 2];
    // SAFETY: a register is a whole number of aligned words, and any bits are valid in it.
    let both = unsafe { std::slice::from_raw_parts_mut(pair.as_mut_ptr().cast::<u32>(), size_of::<V>() / 2) };
    let (first, second) = both.split_at_mut(size_of::<V>() / 4);
    first.iter_mut().for_each(|word| *word <<= 16);
    second.iter_mut().for_each(|word| *word &= HIGH_BITS);
    pair
}
