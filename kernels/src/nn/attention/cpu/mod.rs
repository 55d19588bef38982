//! Attention on the CPU: two matrix products for each tile of scores, which stays in the L2 cache.

mod gradient;
mod scores;

use std::ops::Range;

use ndgraph_shape::Result;

pub use self::gradient::run_gradient;
use self::scores::{Group, origin_of, weigh};
use super::{Attention, K, MASK, Q, Sizes, V, Y};
use crate::{
    cpu::{
        parallel::{SharedSlice, try_for_each_task},
        try_with_scratch,
    },
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, copy, padded_stride, part, threads_for},
    vectorized,
};

/// Tiles and splits do not depend on the number of threads, and so neither do results.
const TILE_ROWS: usize = 144;
const TILE_KEYS: usize = 256;
/// The keys are split among tasks until there are about this many.
const ENOUGH_TASKS: usize = 32;
/// Up to this many rows take dot products with the keys where they lie, which beats packing those.
const MOST_DOTTED_ROWS: usize = 8;
/// The keys that stay in the L1 cache while each pair of such rows meets them.
const DOTTED_KEYS: usize = 32;

/// # Safety
/// The operands must be host memory under a guard, with shapes that fit. All are of `T`, but the mask may be of
/// bools. `y` must overlap nothing.
pub unsafe fn run<T: Tiled>(attention: &Attention<'_>) -> Result<()> {
    let groups = attention.groups(attention.sizes());
    let (Sizes { keys, depth, width, .. }, rows) = (groups.sizes, groups.sizes.rows());
    let tiles = rows.div_ceil(TILE_ROWS);
    let all_tiles = groups.sizes.groups * tiles;
    let splits = (ENOUGH_TASKS / all_tiles.max(1)).min(keys.div_ceil(TILE_KEYS)).max(1);
    // Few rows cost as much as several, since memory then sets the pace.
    let work = [groups.sizes.groups, rows.max(MOST_DOTTED_ROWS), keys, depth + width];
    let is_parallel = threads_for(work.into_iter().fold(1, usize::saturating_mul)) > 1;
    let tile = |number: usize| Tile {
        group: Group { attention, groups: &groups, index: number / tiles },
        rows: part(rows, 6, tiles, number % tiles),
    };
    let part_len = rows.min(TILE_ROWS) * (HEADER + width);
    // SAFETY: the caller's contract, and tasks have different rows of `y` and different parts.
    unsafe {
        if splits == 1 {
            return try_for_each_task(all_tiles, is_parallel, &|number| {
                let tile = tile(number);
                try_with_scratch::<T, _>(part_len, |whole| {
                    tile.attend(0, 1, whole).map(|()| tile.store(whole))
                })?
            });
        }
        try_with_scratch::<T, _>(all_tiles * splits * part_len, |parts| {
            let shared = SharedSlice::new(parts);
            try_for_each_task(all_tiles * splits, is_parallel, &|task| {
                tile(task / splits).attend(
                    task % splits,
                    splits,
                    shared.part(task * part_len..(task + 1) * part_len),
                )
            })?;
            for (number, parts) in parts.chunks_mut(splits * part_len).enumerate() {
                let (tile, (whole, others)) = (tile(number), parts.split_at_mut(part_len));
                others.chunks(part_len).for_each(|other| tile.merge(whole, other));
                tile.store(whole);
            }
            Ok(())
        })?
    }
}

/// A part of a tile's result is a record for each row: its largest score, the total of its weights, and then its sums.
const HEADER: usize = 2;

/// Some rows of one group.
struct Tile<'a> {
    group: Group<'a>,
    rows: Range<usize>,
}

impl Tile<'_> {
    fn record_len(&self) -> usize {
        HEADER + self.group.groups.sizes.width
    }

    /// Writes the part for one of `splits` ranges of the keys.
    unsafe fn attend<T: Tiled>(&self, split: usize, splits: usize, records: &mut [T]) -> Result<()> {
        let (group, rows, record_len) = (self.group, self.rows.len(), self.record_len());
        let (Sizes { depth, width, .. }, all_keys) = (group.groups.sizes, group.key_limit(self.rows.end));
        let (tiles, stride) = (all_keys.div_ceil(TILE_KEYS), padded_stride::<T>(all_keys.min(TILE_KEYS)));
        let ([q, k, v], mask) = ([Q, K, V].map(|position| group.matrix::<T>(position)), group.matrix(MASK));
        records.fill(T::zero());
        records.chunks_mut(record_len).for_each(|record| record[0] = T::neg_infinity());
        try_with_scratch::<T, _>(rows * (stride + depth), |scratch| {
            let (scores, queries) = scratch.split_at_mut(rows * stride);
            let queries = Matrix::row_major(queries.as_mut_ptr(), depth);
            for (at, row) in self.rows.clone().enumerate() {
                // SAFETY: the row is within `q`, and the scratch was sized for it.
                unsafe { copy(group.at_row(q, Q, row), 1, depth, queries.starting_at(at, 0)) };
            }
            for tile in part(tiles, 1, splits, split) {
                let keys = part(all_keys, 64, tiles, tile);
                let (keys_here, dots) =
                    (k.starting_at(keys.start, 0), Matrix::row_major(scores.as_mut_ptr(), stride));
                // SAFETY: the keys are within the operands, and the scratch was sized for them.
                unsafe {
                    dot_rows([rows, keys.len(), depth], queries, keys_here, group.attention.scale, dots)
                };
                vectorized! {
                    for (at, row) in self.rows.clone().enumerate() {
                        let scores = &mut scores[at * stride..][..keys.len()];
                        let [maximum, total, sums @ ..] = &mut records[at * record_len..][..record_len] else { continue };
                        // SAFETY: as above.
                        unsafe { group.mask(mask, row, keys.start, scores) };
                        let fading = weigh(scores, maximum, total);
                        // SAFETY: the caller's contract.
                        unsafe { group.drop_out(row, keys.start, scores) };
                        if tile > 0 {
                            sums.iter_mut().for_each(|sum| *sum *= fading);
                        }
                    }
                }
                let weights = Matrix::row_major(scores.as_ptr(), stride);
                let sums = Matrix::row_major(records[HEADER..].as_mut_ptr(), record_len);
                // SAFETY: as above.
                unsafe {
                    add_product([rows, width, keys.len()], weights, v.starting_at(keys.start, 0), sums)
                };
            }
        })
    }

    fn merge<T: Tiled>(&self, whole: &mut [T], other: &[T]) {
        let records = whole.chunks_mut(self.record_len()).zip(other.chunks(self.record_len()));
        for (record, other) in records.take(self.rows.len()) {
            let maximum = record[0].max(other[0]);
            let [own_factor, factor] = [record[0], other[0]].map(|own| (own - origin_of(maximum)).simd_exp());
            record[0] = maximum;
            record[1..]
                .iter_mut()
                .zip(&other[1..])
                .for_each(|(sum, &more)| *sum = *sum * own_factor + more * factor);
        }
    }

    unsafe fn store<T: Tiled>(&self, records: &[T]) {
        let y = self.group.matrix::<T>(Y);
        vectorized! {
            for (row, record) in self.rows.clone().zip(records.chunks(self.record_len())) {
                let (is_zero, factor) = (self.group.gives_zeros(record[1]), record[1].recip());
                let y = self.group.at_row(y, Y, row);
                for (column, &sum) in record[HEADER..].iter().enumerate() {
                    // SAFETY: the element is in one of this tile's rows of `y`.
                    unsafe { *y.at(0, column) = if is_zero { T::zero() } else { sum * factor } };
                }
            }
        }
    }
}

fn transposed<T>(matrix: Matrix<T>) -> Matrix<T> {
    Matrix::new(matrix.ptr, matrix.col_stride, matrix.row_stride)
}

/// `c = scale * a bᵀ`, where `a` is `m × k` and `b` is `n × k`.
unsafe fn dot_rows<T: Tiled>([m, n, k]: [usize; 3], a: Matrix<T>, b: Matrix<T>, scale: f64, c: Matrix<T>) {
    let is_dotted = m <= MOST_DOTTED_ROWS && b.col_stride == 1;
    let (height, breadth) = if is_dotted { (2, DOTTED_KEYS) } else { (m, n.max(1)) };
    for column in (0..n).step_by(breadth) {
        for row in (0..m).step_by(height) {
            let product = Gemm {
                m: height.min(m - row),
                n: breadth.min(n - column),
                k,
                a: Lhs::Strided(a.starting_at(row, 0)),
                b: Rhs::Strided(transposed(b.starting_at(column, 0))),
                c: c.starting_at(row, column),
                epilogue: Epilogue { alpha: T::of(scale), ..Epilogue::default() },
            };
            // SAFETY: the caller passes matrices of these extents.
            unsafe { product.run_serial() };
        }
    }
}

/// `c += a b`, where `a` is `m × k` and `b` is `k × n`.
unsafe fn add_product<T: Tiled>([m, n, k]: [usize; 3], a: Matrix<T>, b: Matrix<T>, c: Matrix<T>) {
    let epilogue = Epilogue { residual: Some(c), ..Epilogue::default() };
    // SAFETY: the caller passes matrices of these extents.
    unsafe { Gemm { m, n, k, a: Lhs::Strided(a), b: Rhs::Strided(b), c, epilogue }.run_serial() }
}
