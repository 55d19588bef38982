//! Arrays of random numbers. Element `i` is made from word `i` of the stream, or from the pair that holds it.

use std::f64::consts::{PI, TAU};

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{PHILOX_HEADER, fill};
use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range},
    },
    cuda::{Grid, Launcher, Module},
    launch, vectorized,
};

static DRAWS: Module = Module(&[PHILOX_HEADER, include_str!("draws.cu")]);

const TILE: usize = 1024;
const WORD_RANGE: f64 = (1u64 << 32) as f64;

#[derive(Clone, Copy)]
pub enum Distribution {
    /// Floats from 0 up to 1: the whole word in float64, and its high 24 bits in float32.
    Uniform,
    /// Standard normal floats, by the Box-Muller transform.
    Normal,
    /// Bools that are true with this probability.
    Bernoulli(f64),
}

/// The words below this make up a share `probability` of all.
fn threshold(probability: f64) -> u64 {
    (probability * WORD_RANGE).ceil() as u64
}

#[inline(always)]
fn fraction(word: u32) -> f32 {
    (word >> 8) as i32 as f32 / (1 << 24) as f32
}

/// Runs `work(first, tile)` on all of `output`, in tiles that start at multiples of [`TILE`].
fn for_each_tile<T: Send>(output: &mut [T], work: impl Fn(u64, &mut [T]) + Sync) -> Result<()> {
    let (len, output) = (output.len(), SharedSlice::new(output));
    for_each_range(len.div_ceil(TILE), 4 * TILE, &|tiles| {
        for first in tiles.map(|tile| tile * TILE) {
            // SAFETY: the ranges of tiles are disjoint.
            work(first as u64, unsafe { output.part(first..len.min(first + TILE)) });
        }
        Ok(())
    })
}

pub fn bernoulli(seed: u64, probability: f64, output: &mut [bool]) -> Result<()> {
    let threshold = threshold(probability);
    for_each_tile(output, |first, tile| {
        // Narrowing words to bytes as they are made would keep the generator from vectorising.
        let mut words = [0; TILE];
        fill(seed, first, &mut words[..tile.len()], |word| word);
        vectorized!(
            tile.iter_mut().zip(&words).for_each(|(is_true, &word)| *is_true = u64::from(word) < threshold)
        );
    })
}

pub fn uniform<T: Real>(seed: u64, output: &mut [T]) -> Result<()> {
    let convert = |word: u32| {
        T::of(if T::DTYPE == DType::Float64 { f64::from(word) / WORD_RANGE } else { fraction(word).into() })
    };
    for_each_tile(output, |first, tile| fill(seed, first, tile, convert))
}

pub fn normal<T: Real>(seed: u64, output: &mut [T]) -> Result<()> {
    for_each_tile(output, |first, tile| {
        let (mut values, even_len) = ([T::zero(); TILE], tile.len().next_multiple_of(2));
        fill(seed, first, &mut values[..even_len], |word| T::of(fraction(word).into()));
        vectorized! {
            for pair in values[..even_len].as_chunks_mut::<2>().0 {
                let radius = (T::of(-2.0) * (T::one() - pair[0]).simd_log()).sqrt();
                let [cosine, sine] = on_unit_circle(pair[1]);
                *pair = [radius * cosine, radius * sine];
            }
        }
        tile.copy_from_slice(&values[..tile.len()]);
    })
}

/// The cosine and sine of a fraction of a turn. In float32 it has no calls, so that it vectorises.
#[inline(always)]
fn on_unit_circle<T: Real>(turn: T) -> [T; 2] {
    if T::DTYPE == DType::Float64 {
        let (sine, cosine) = (turn * T::of(TAU)).sin_cos();
        return [cosine, sine];
    }
    // Half the angle from the opposite point is within a quarter turn of 0, where Taylor's series are short.
    let half = (turn - T::of(0.5)) * T::of(PI);
    let (mut cosine, mut sine) = (T::one(), T::one());
    for power in [12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        cosine = cosine.mul_add(half * half * T::of(-1.0 / (power * (power - 1.0))), T::one());
        sine = sine.mul_add(half * half * T::of(-1.0 / (power * (power + 1.0))), T::one());
    }
    let sine = sine * half;
    [sine * sine - cosine * cosine, T::of(-2.0) * sine * cosine]
}

/// `seed_array`, if it is there, takes the place of `seed`.
///
/// # Safety
/// The operands must be dense, aligned and prepared for the launcher's stream. `output` must have the
/// distribution's kind of dtype and not be a half, and `seed_array` one element of 64 bits.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    distribution: Distribution,
    (seed, seed_array): (u64, Option<Operand<'_>>),
    output: Operand<'_>,
) -> Result<()> {
    /// A few waves.
    const THREADS_PER_MULTIPROCESSOR: usize = 8192;
    let (number, threshold): (usize, u64) = match distribution {
        Distribution::Uniform => (0, 0),
        Distribution::Normal => (1, 0),
        Distribution::Bernoulli(probability) => (2, threshold(probability)),
    };
    let grid = Grid::covering(
        output.len().div_ceil(4).min(launcher.properties().multiprocessors * THREADS_PER_MULTIPROCESSOR),
        256,
    );
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, DRAWS.draw[output.dtype(), number], grid, (output, output.len(), seed_array, seed, threshold))
    }
}
