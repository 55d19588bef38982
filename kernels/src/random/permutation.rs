//! A random permutation, in which each element finds its own place.
//!
//! A Feistel cipher permutes the pairs of a high and a low half, of which there are a few more than places. A result
//! that is too large is enciphered again.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{PHILOX_HEADER, fill, seed_of};
use crate::{
    cpu::parallel::for_each_rows,
    cuda::{Grid, Launcher, Module},
    launch, vectorized,
};

static PERMUTATION: Module = Module(&[PHILOX_HEADER, include_str!("permutation.cu")]);

/// As in `permutation.cu`. Each changes both halves.
const ROUNDS: usize = 8;
/// Halves with fewer bits would need more rounds.
const FEWEST_BITS: u32 = 4;
const TILE: usize = 256;

/// How many bits the low half has, and how many values the high one.
fn halves(count: usize) -> (u32, u32) {
    let low_bits = (count.max(1).ilog2() / 2).max(FEWEST_BITS);
    (low_bits, count.div_ceil(1 << low_bits).max(1 << FEWEST_BITS) as u32)
}

#[inline(always)]
fn scramble(half: u32, key: u32) -> u32 {
    let bits = half.wrapping_add(key).wrapping_mul(0x85EB_CA6B);
    let bits = (bits ^ bits >> 15).wrapping_mul(0xC2B2_AE35);
    bits ^ bits >> 16
}

/// Enciphers at most [`TILE`] places, a round at a time so that it vectorises.
fn encipher(places: &mut [i64], keys: &[u32; 2 * ROUNDS], (low_bits, highs): (u32, u32)) {
    let (mask, mut high, mut low) = ((1 << low_bits) - 1, [0u32; TILE], [0u32; TILE]);
    let (high, low) = (&mut high[..places.len()], &mut low[..places.len()]);
    vectorized! {
        for (&place, (high, low)) in places.iter().zip(high.iter_mut().zip(low.iter_mut())) {
            (*high, *low) = ((place >> low_bits) as u32, place as u32 & mask);
        }
        for &[first, second] in keys.as_chunks::<2>().0 {
            for (high, low) in high.iter_mut().zip(low.iter_mut()) {
                let sum = high.wrapping_add(((u64::from(scramble(*low, first)) * u64::from(highs)) >> 32) as u32);
                *high = sum.min(sum.wrapping_sub(highs));
                *low = low.wrapping_add(scramble(*high, second)) & mask;
            }
        }
        for (place, (&high, &low)) in places.iter_mut().zip(high.iter().zip(low.iter())) {
            *place = i64::from(high) << low_bits | i64::from(low);
        }
    }
}

pub fn cpu(key: &[f64], places: &mut [i64]) -> Result<()> {
    let (count, halves, mut keys) = (places.len() as i64, halves(places.len()), [0; 2 * ROUNDS]);
    fill(seed_of(key), 0, &mut keys, |word| word);
    for_each_rows(places, 1, |own, places| {
        places.iter_mut().zip(own).for_each(|(place, at)| *place = at as i64);
        for tile in places.chunks_mut(TILE) {
            encipher(tile, &keys, halves);
            for place in tile {
                while *place >= count {
                    encipher(std::slice::from_mut(place), &keys, halves);
                }
            }
        }
        Ok(())
    })
}

/// # Safety
/// `key` must be two float64 numbers and `places` an int64 vector, both dense and prepared for the launcher's stream.
pub unsafe fn cuda(launcher: &Launcher<'_>, key: Operand<'_>, places: Operand<'_>) -> Result<()> {
    let (count, (low_bits, highs)) = (places.len(), halves(places.len()));
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PERMUTATION.permute[], Grid::covering(count, 256), (key, places, count, low_bits, highs))
    }
}
