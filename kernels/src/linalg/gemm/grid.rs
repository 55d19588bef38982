//! Cutting results into blocks, so that the last thread finishes as early as it can.

use std::ops::Range;

use super::{block::MAX_DEPTH, micro::TILE_ROWS};
use crate::cpu::parallel::threads;

/// The most bytes of `a` in one slab of a block, which keeps them in L2.
const MAX_SLAB_BYTES: usize = 400 << 10;
const MAX_BLOCK_ROWS: usize = 384;
pub(super) const MAX_BLOCK_COLS: usize = 1024;
/// Multiply-adds that are worth handing to another thread: about 5 µs.
const MIN_THREAD_WORK: usize = 1 << 18;
/// What starting a block costs, in multiply-adds.
const BLOCK_OVERHEAD: f64 = 32_768.0;
/// Threads differ in pace, so the last one ends late by about this part of a block.
const LATENESS: f64 = 0.25;
/// With this many blocks for each thread, further cuts gain nothing.
const MOST_ROUNDS: usize = 8;

/// How many threads should share `work` multiply-adds.
pub(crate) fn threads_for(work: usize) -> usize {
    if work < 2 * MIN_THREAD_WORK { 1 } else { threads().min(work / MIN_THREAD_WORK) }
}

/// The most rows in a block of a product whose inner dimension is `k`.
pub(super) fn max_block_rows<T>(k: usize) -> usize {
    let row_bytes = (k * size_of::<T>()).clamp(1, MAX_DEPTH);
    (MAX_SLAB_BYTES / row_bytes).min(MAX_BLOCK_ROWS) / TILE_ROWS * TILE_ROWS
}

/// Part `index` of `0..len` cut into `parts` nearly equal ranges that start on multiples of `unit`.
pub(crate) fn part(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let boundary = |index: usize| (len.div_ceil(unit) * index / parts * unit).min(len);
    boundary(index)..boundary(index + 1)
}

/// A part of one product's result.
#[derive(Clone, Debug)]
pub(crate) struct GemmBlock {
    /// Which product of the batch.
    pub index: usize,
    pub rows: Range<usize>,
    pub cols: Range<usize>,
}

/// One axis of a result, in parts that start on multiples of `unit`.
#[derive(Clone, Copy, Debug)]
struct Cut {
    len: usize,
    unit: usize,
    parts: usize,
}

impl Cut {
    fn units(self) -> usize {
        self.len.div_ceil(self.unit)
    }

    fn longest(self) -> usize {
        (self.units().div_ceil(self.parts) * self.unit).min(self.len)
    }

    fn part(self, index: usize) -> Range<usize> {
        part(self.len, self.unit, self.parts, index)
    }
}

/// How each result is cut into blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GemmGrid {
    rows: Cut,
    cols: Cut,
}

impl GemmGrid {
    /// The cut with which `threads` should soonest finish `count` products, none of them empty.
    pub(super) fn new<T>(count: usize, [m, n, k]: [usize; 3], panel_width: usize, threads: usize) -> Self {
        // A lone row meets four panels at once.
        let unit = if m == 1 { 4 * panel_width } else { panel_width };
        let rows = Cut { len: m, unit: TILE_ROWS, parts: m.div_ceil(max_block_rows::<T>(k)) };
        let cols = Cut { len: n, unit, parts: n.div_ceil(MAX_BLOCK_COLS) };
        Self { rows, cols }.refined(count, k, panel_width, threads)
    }

    /// The same for tiles of other extents, over `k` words.
    pub(crate) fn of_tiles(
        count: usize,
        [m, n, k]: [usize; 3],
        [height, width]: [usize; 2],
        threads: usize,
    ) -> Self {
        let rows =
            Cut { len: m, unit: height, parts: m.div_ceil(max_block_rows::<i32>(k) / height * height) };
        Self { rows, cols: Cut { len: n, unit: width, parts: 1 } }.refined(count, k, width, threads)
    }

    fn refined(self, count: usize, k: usize, panel_width: usize, threads: usize) -> Self {
        let coarsest @ Self { rows, cols } = self;
        if threads == 1 {
            return coarsest;
        }
        let duration = |grid: Self| {
            let (height, width) = (grid.rows.longest(), grid.cols.longest());
            // Each block fetches its own operands. The wider the vectors, the more arithmetic an element's fetch is worth.
            let per_step = height * width + (height + width) * panel_width / 2;
            let rounds = (count * grid.len()).div_ceil(threads);
            (rounds as f64 + LATENESS) * (per_step as f64 * k as f64 + BLOCK_OVERHEAD)
        };
        let mut best = (duration(coarsest), coarsest);
        for rounds in (count * coarsest.len()).div_ceil(threads)..=MOST_ROUNDS {
            let blocks = rounds * threads / count;
            for parts in rows.parts..=rows.units().min(blocks / cols.parts) {
                let cols = Cut { parts: cols.units().min(blocks / parts), ..cols };
                let grid = Self { rows: Cut { parts, ..rows }, cols };
                let duration = duration(grid);
                if duration < best.0 {
                    best = (duration, grid);
                }
            }
        }
        best.1
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.parts * self.cols.parts
    }

    /// Blocks that run together share their columns, since weights come from further away than activations.
    pub(crate) fn block(&self, task: usize) -> GemmBlock {
        let (index, within) = (task / self.len(), task % self.len());
        GemmBlock {
            index,
            rows: self.rows.part(within % self.rows.parts),
            cols: self.cols.part(within / self.rows.parts),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_cover_the_result_and_keep_many_threads_busy() {
        for size @ [m, n, _] in
            [[128, 384, 384], [99, 3072, 768], [49, 512, 4608], [1, 4096, 768], [12_544, 64, 147]]
        {
            for (width, threads) in [(16, 2), (16, 7), (64, 16)] {
                let grid = GemmGrid::new::<f32>(1, size, width, threads);
                let areas = (0..grid.len())
                    .map(|task| grid.block(task))
                    .map(|block| block.rows.len() * block.cols.len());
                assert_eq!(areas.clone().sum::<usize>(), m * n, "{grid:?}");
                let mut loads = vec![0; threads];
                areas.for_each(|area| *loads.iter_mut().min().unwrap() += area);
                assert!(
                    loads.iter().all(|load| 3 * load * threads <= 5 * m * n),
                    "{threads} threads, {grid:?}"
                );
            }
        }
    }
}
