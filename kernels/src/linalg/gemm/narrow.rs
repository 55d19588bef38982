//! Packed float32 weights that are all bfloat16 values, as those of a model that was published in bfloat16 are.
//!
//! They lose nothing in half the bytes, and the time of a product of few rows is that of reading them. Each row of a
//! panel becomes half as many words: the first half of its columns in their low bits, and the second in their high bits.

use super::Tiled;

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

/// Undoes [`narrow`] for one row of a panel.
pub fn widen<T: Tiled>(narrowed: &[T], row: &mut [T]) {
    let (first, second) = bytemuck::cast_slice_mut::<T, u32>(row).split_at_mut(narrowed.len());
    for ((first, second), word) in first.iter_mut().zip(second).zip(bytemuck::cast_slice::<T, u32>(narrowed))
    {
        (*first, *second) = (word << 16, word & HIGH_BITS);
    }
}
