//! Philox4x32-10, the counter-based generator of every random op.
//!
//! A seed names a stream of 32-bit words. Word `i` is word `i % 4` of block `i / 4`, so it depends on neither the
//! device nor how the work is divided. `philox.cuh` is the same for CUDA.

pub mod draws;
pub mod permutation;
pub mod variates;

use crate::vectorized;

pub const PHILOX_HEADER: &str = include_str!("philox.cuh");

/// The four words of one block of the stream.
#[inline(always)]
pub fn philox(seed: u64, block: u64) -> [u32; 4] {
    let (mut key, mut words) =
        ([seed as u32, (seed >> 32) as u32], [block as u32, (block >> 32) as u32, 0, 0]);
    for _ in 0..10 {
        let (a, b) = (0xD251_1F53 * u64::from(words[0]), 0xCD9E_8D57 * u64::from(words[2]));
        words =
            [(b >> 32) as u32 ^ words[1] ^ key[0], b as u32, (a >> 32) as u32 ^ words[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    words
}

/// The seed that two uniform float64 numbers make, each of which holds a word. A kernel that needs many words for one
/// element takes such a key, and so has a stream of its own.
fn seed_of(key: &[f64]) -> u64 {
    let word = |fraction: f64| (fraction * (1u64 << 32) as f64) as u64;
    word(key[0]) | word(key[1]) << 32
}

/// Fills `output` with `convert` of the stream's words, starting at word `first`.
pub fn fill<T>(seed: u64, first: u64, output: &mut [T], convert: impl Fn(u32) -> T) {
    let fill_singly = |first: u64, output: &mut [T]| {
        for (index, output) in (first..).zip(output) {
            *output = convert(philox(seed, index / 4)[index as usize % 4]);
        }
    };
    let (head, body) = output.split_at_mut(output.len().min(first.wrapping_neg() as usize % 4));
    let ((blocks, tail), first_block) = (body.as_chunks_mut::<4>(), first.div_ceil(4));
    fill_singly(first, head);
    fill_singly(4 * (first_block + blocks.len() as u64), tail);
    vectorized! {
        for (index, block) in blocks.iter_mut().enumerate() {
            let [a, b, c, d] = philox(seed, first_block + index as u64);
            *block = [convert(a), convert(b), convert(c), convert(d)];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_key_and_counter_give_the_published_words() {
        assert_eq!(philox(0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    }

    #[test]
    fn words_do_not_depend_on_where_a_fill_starts() {
        let stream: Vec<u32> = (0..20).flat_map(|block| philox(7, block)).collect();
        for (first, len) in [(0, 80), (1, 2), (3, 70), (6, 0), (8, 5)] {
            let mut words = vec![0; len];
            fill(7, first as u64, &mut words, |word| word);
            assert_eq!(words, stream[first..][..len]);
        }
    }
}
