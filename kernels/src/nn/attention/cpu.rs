//! Attention on the CPU: two matrix products for each tile of scores, which stays in the L2 cache.

use std::ops::Range;

use ndgraph_shape::DType;

use ndgraph_shape::Result;

use super::{Attention, Heads, K, MASK, Q, V, Y, Zeros};
use crate::{
    cpu::{
        lanes::{max_ignoring_nan, sum_of},
        parallel::try_for_each_task,
        try_with_scratch,
    },
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, padded_stride, part, threads_for},
    vectorized,
};

/// Tiles do not depend on the number of threads, and so neither do results.
const TILE_QUERIES: usize = 144;
const TILE_KEYS: usize = 256;

/// # Safety
/// The operands must be host memory under a guard, with shapes that fit. All are of `T`, but the mask may be of
/// bools. `y` must overlap nothing.
pub unsafe fn run<T: Tiled>(attention: &Attention<'_>) -> Result<()> {
    let heads = attention.heads();
    let parts = heads.queries.div_ceil(TILE_QUERIES);
    let work = [heads.nest.len(), heads.queries, heads.keys, heads.depth + heads.width];
    let is_parallel = threads_for(work.into_iter().fold(1, usize::saturating_mul)) > 1;
    try_for_each_task(heads.nest.len() * parts, is_parallel, &|task| {
        let queries = part(heads.queries, 6, parts, task % parts);
        // SAFETY: the caller's contract, and tasks have different rows of `y`.
        unsafe { Task { attention, heads: &heads, head: task / parts, queries }.run::<T>() }
    })
}

/// Some queries of one head.
struct Task<'a> {
    attention: &'a Attention<'a>,
    heads: &'a Heads,
    head: usize,
    queries: Range<usize>,
}

impl Task<'_> {
    fn matrix<T>(&self, position: usize) -> Matrix<T> {
        let [row_stride, col_stride] = self.heads.strides[position];
        let first = self.attention.operands()[position].at(self.heads.nest.offset(position, self.head));
        Matrix::new(first.cast(), row_stride, col_stride)
    }

    unsafe fn run<T: Tiled>(&self) -> Result<()> {
        let (&Heads { depth, width, .. }, rows) = (self.heads, self.queries.len());
        let keys =
            if self.attention.causal { self.heads.keys.min(self.queries.end) } else { self.heads.keys };
        let (tiles, stride) = (keys.div_ceil(TILE_KEYS), padded_stride::<T>(keys.min(TILE_KEYS)));
        let (q, k, v) = (self.matrix::<T>(Q), self.matrix::<T>(K), self.matrix::<T>(V));
        let (mut maxima, mut totals) = ([T::neg_infinity(); TILE_QUERIES], [T::zero(); TILE_QUERIES]);
        try_with_scratch::<T, _>(rows * (stride + width), |scratch| {
            let (scores, sums) = scratch.split_at_mut(rows * stride);
            sums.fill(T::zero());
            for tile in 0..tiles {
                let keys = part(keys, 64, tiles, tile);
                let scoring = Gemm {
                    m: rows,
                    n: keys.len(),
                    k: depth,
                    a: Lhs::Strided(q.starting_at(self.queries.start, 0)),
                    b: Rhs::Strided(Matrix::new(k.at(keys.start, 0), k.col_stride, k.row_stride)),
                    c: Matrix::row_major(scores.as_mut_ptr(), stride),
                    epilogue: Epilogue { alpha: T::of(self.attention.scale), ..Epilogue::default() },
                };
                // SAFETY: the queries and keys are within the operands, and the scratch was sized for them.
                unsafe { scoring.run_serial() };
                vectorized! {
                    for (row, query) in self.queries.clone().enumerate() {
                        let scores = &mut scores[row * stride..][..keys.len()];
                        // SAFETY: as above.
                        unsafe { self.mask(query, keys.start, scores) };
                        let fading = weigh(scores, &mut maxima[row], &mut totals[row]);
                        if tile > 0 {
                            sums[row * width..][..width].iter_mut().for_each(|sum| *sum *= fading);
                        }
                    }
                }
                let sums = Matrix::row_major(sums.as_mut_ptr(), width);
                let summing = Gemm {
                    m: rows,
                    n: width,
                    k: keys.len(),
                    a: Lhs::Strided(Matrix::row_major(scores.as_ptr(), stride)),
                    b: Rhs::Strided(v.starting_at(keys.start, 0)),
                    c: sums,
                    epilogue: Epilogue { residual: Some(sums), ..Epilogue::default() },
                };
                // SAFETY: as above.
                unsafe { summing.run_serial() };
            }
            // SAFETY: the caller's contract.
            unsafe { self.store(sums, &totals) };
        })
    }

    /// Masks the scores of `query` for the keys from `first_key` on.
    #[inline(always)]
    unsafe fn mask<T: Tiled>(&self, query: usize, first_key: usize, scores: &mut [T]) {
        // SAFETY: the caller passes a query and keys that the mask has.
        unsafe {
            match self.attention.mask.map(|mask| mask.dtype()) {
                None => {}
                Some(DType::Bool) => {
                    let mask = self.matrix::<u8>(MASK).starting_at(query, first_key);
                    combine(scores, mask, |score, kept| if kept != 0 { score } else { T::neg_infinity() });
                }
                Some(_) => {
                    let mask = self.matrix::<T>(MASK).starting_at(query, first_key);
                    combine(scores, mask, |score, addend| score + addend);
                }
            }
        }
        if self.attention.causal {
            let visible = (query + 1).saturating_sub(first_key).min(scores.len());
            scores[visible..].fill(T::neg_infinity());
        }
    }

    unsafe fn store<T: Tiled>(&self, sums: &[T], totals: &[T]) {
        let (y, width) = (self.matrix::<T>(Y), self.heads.width);
        vectorized! {
            for (row, query) in self.queries.clone().enumerate() {
                let (sums, total) = (&sums[row * width..][..width], totals[row]);
                let is_zero = match self.attention.zeros {
                    // With no keys there is no softmax to be NaN, only an empty sum.
                    Zeros::Never => self.heads.keys == 0,
                    Zeros::IfMasked => total.is_zero(),
                    Zeros::Always => total.is_zero() || total.is_nan(),
                };
                let (first, factor) = (y.at(query, 0), total.recip());
                for (column, &sum) in sums.iter().enumerate() {
                    let result = if is_zero { T::zero() } else { sum * factor };
                    // SAFETY: the element is in one of this task's rows of `y`.
                    unsafe { *first.offset(column as isize * y.col_stride) = result };
                }
            }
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

/// Turns one query's next scores into weights. Returns the factor by which its earlier weights shrink.
#[inline(always)]
fn weigh<T: Tiled>(scores: &mut [T], maximum: &mut T, total: &mut T) -> T {
    let largest = max_ignoring_nan(scores).max(*maximum);
    // While every key is masked, the weights must be 0 and not NaN.
    let origin = if largest == T::neg_infinity() { T::zero() } else { largest };
    scores.iter_mut().for_each(|score| *score = (*score - origin).simd_exp());
    let fading = (*maximum - origin).simd_exp();
    (*maximum, *total) = (largest, *total * fading + sum_of(scores, |weight| weight));
    fading
}
