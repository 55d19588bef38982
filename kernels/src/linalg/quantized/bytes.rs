//! `(a - a_zero) * (b - b_zero)` for matrices of 8-bit integers, summed in 32 bits.
//!
//! The tiles multiply unsigned `a` by signed `b`, so an operand of the other kind is moved by 128 along with its zero
//! points. Those are applied afterwards, from the sums of the rows of `a` and of the columns of `b`.

use std::ops::Range;

use ndgraph_shape::Result;

use super::tiles::{PANEL_COLS, STRIP_COLS, SUPPORTED, TILE_ROWS, Tile, Tiles};
use crate::{
    cpu::{
        parallel::{SharedSlice, for_each_rows, threads, try_for_each_task},
        try_with_scratch,
    },
    linalg::gemm::{part, threads_for},
    vectorized,
};

/// Rows of `a` that stay in L2 while every panel of `b` meets them.
const BLOCK_ROWS: usize = 16 * TILE_ROWS;

/// int8 or uint8 numbers.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub elements: &'a [u8],
    pub is_signed: bool,
}

impl Bytes<'_> {
    /// The bits whose flipping makes the elements signed or unsigned, as asked.
    fn flip_to(self, is_signed: bool) -> u8 {
        if self.is_signed == is_signed { 0 } else { 0x80 }
    }

    /// The zero point of a row or a column, which may be one for all or none, moved as its operand is.
    #[inline(always)]
    fn zero_point(self, at: usize, is_signed: bool) -> i32 {
        let byte = self.elements.get(at).or(self.elements.first()).unwrap_or(&0) ^ self.flip_to(is_signed);
        if is_signed { byte.cast_signed().into() } else { byte.into() }
    }
}

/// A panel has a row of quads for each four rows of `b`, and then its columns' sums.
fn panel_len(k: usize) -> usize {
    (k.div_ceil(4) + 1) * PANEL_COLS
}

/// The words that a `k × n` matrix takes once it is packed.
pub fn packed_len(k: usize, n: usize) -> usize {
    panel_len(k).saturating_mul(n.next_multiple_of(STRIP_COLS) / PANEL_COLS)
}

/// Packs the c-order matrix `b`.
pub fn pack(b: Bytes<'_>, [k, n]: [usize; 2], packed: &mut [i32]) -> Result<()> {
    let flip = b.flip_to(true);
    for_each_rows(packed, panel_len(k), |panels, packed| {
        packed.fill(0);
        for (panel, words) in panels.zip(packed.chunks_exact_mut(panel_len(k))) {
            let (quads, sums) = words.split_at_mut(words.len() - PANEL_COLS);
            let cols = n.min(panel * PANEL_COLS)..n.min((panel + 1) * PANEL_COLS);
            for row in 0..k {
                let (from, to) = (&b.elements[row * n..][cols.clone()], &mut quads[row / 4 * PANEL_COLS..]);
                for ((&byte, quad), sum) in from.iter().zip(to).zip(&mut *sums) {
                    *quad |= i32::from(byte ^ flip) << (row % 4 * 8);
                    *sum = sum.wrapping_add((byte ^ flip).cast_signed().into());
                }
            }
        }
        Ok(())
    })
}

/// A product of c-order matrices. Zero points are as [`Bytes::zero_point`] reads them.
pub struct Product<'a> {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub a: Bytes<'a>,
    pub a_zero: Bytes<'a>,
    /// What [`pack`] wrote.
    pub b: &'a [i32],
    pub b_zero: Bytes<'a>,
}

impl Product<'_> {
    pub fn run(&self, c: &mut [i32]) -> Result<()> {
        self.run_with(&SUPPORTED[0], c)
    }

    fn run_with(&self, tiles: &Tiles, c: &mut [i32]) -> Result<()> {
        let &Self { m, k, n, .. } = self;
        assert!(self.b.len() == packed_len(k, n) && c.len() == m * n);
        let is_parallel = threads_for(m.max(4).saturating_mul(k).saturating_mul(n)) > 1;
        let blocks = m.div_ceil(BLOCK_ROWS);
        // Each group of columns lays out the block's rows again, so there are only enough to occupy the threads.
        let groups = if is_parallel { (2 * threads()).div_ceil(blocks.max(1)) } else { 1 };
        let (groups, c) = (groups.min(n.div_ceil(STRIP_COLS)), SharedSlice::new(c));
        try_for_each_task(blocks * groups, is_parallel, &|task| {
            let (rows, cols) =
                (part(m, TILE_ROWS, blocks, task / groups), part(n, STRIP_COLS, groups, task % groups));
            try_with_scratch(rows.len() * k.div_ceil(4) * tiles.parts, |a| {
                self.block(tiles, rows, cols, a, &c)
            })
        })
    }

    /// Writes a row of `a` as the tiles read it, and gives its sum.
    #[inline(always)]
    fn lay_out(&self, row: usize, parts: usize, words: &mut [i32]) -> i32 {
        let (bytes, flip) = (&self.a.elements[row * self.k..][..self.k], self.a.flip_to(false));
        let (whole, rest) = bytes.as_chunks::<4>();
        let last = (!rest.is_empty()).then(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&flip)));
        let (first_words, last_words) = words.split_at_mut(whole.len() * parts);
        for (quads, words) in [(whole, first_words), (last.as_slice(), last_words)] {
            let quads = quads.iter().map(|&quad| i32::from_le_bytes(quad) ^ i32::from_le_bytes([flip; 4]));
            if parts == 1 {
                words.iter_mut().zip(quads).for_each(|(word, quad)| *word = quad);
            } else {
                for (pair, quad) in words.as_chunks_mut().0.iter_mut().zip(quads) {
                    *pair = [quad & 0x00ff_00ff, quad >> 8 & 0x00ff_00ff];
                }
            }
        }
        bytes.iter().fold(0, |sum: i32, &byte| sum.wrapping_add((byte ^ flip).into()))
    }

    /// Computes a part of `c` that no other task touches. `a` is scratch for its rows.
    fn block(
        &self,
        tiles: &Tiles,
        rows: Range<usize>,
        cols: Range<usize>,
        a: &mut [i32],
        c: &SharedSlice<'_, i32>,
    ) {
        let (quads, panel_len) = (self.k.div_ceil(4), panel_len(self.k));
        let row_len = quads * tiles.parts;
        // For each row, its zero point and the sum of its elements less that.
        let mut row_terms = [[0; 2]; BLOCK_ROWS];
        vectorized! {
            for (at, row) in rows.clone().enumerate() {
                let zero = self.a_zero.zero_point(row, false);
                let sum = self.lay_out(row, tiles.parts, &mut a[at * row_len..][..row_len]);
                row_terms[at] = [zero, sum.wrapping_sub(zero.wrapping_mul(self.k as i32))];
            }
        }
        crate::cpu::with_scratch::<i32, _>(BLOCK_ROWS * STRIP_COLS, |sums| {
            for first in cols.clone().step_by(STRIP_COLS) {
                let (used, strip) =
                    (STRIP_COLS.min(cols.end - first), &self.b[first / PANEL_COLS * panel_len..]);
                for col in (0..used).step_by(tiles.cols) {
                    for row in (0..rows.len()).step_by(TILE_ROWS) {
                        let (a, b) =
                            (a[row * row_len..].as_ptr(), strip[col / PANEL_COLS * panel_len..].as_ptr());
                        let tile = Tile {
                            quads,
                            a,
                            b,
                            panel_len,
                            sums: sums[row * STRIP_COLS + col..].as_mut_ptr(),
                        };
                        // SAFETY: the rows are within `a`, and `b` and `sums` are padded to whole strips.
                        unsafe { tiles.by_height[TILE_ROWS.min(rows.len() - row) - 1](&tile) };
                    }
                }
                let (mut col_sums, mut col_zeros) = ([0; STRIP_COLS], [0; STRIP_COLS]);
                for col in 0..used {
                    col_sums[col] = strip[(col / PANEL_COLS + 1) * panel_len - PANEL_COLS + col % PANEL_COLS];
                    col_zeros[col] = self.b_zero.zero_point(first + col, true);
                }
                vectorized! {
                    for ((row, [zero, sum]), sums) in rows.clone().zip(row_terms).zip(sums.chunks_exact(STRIP_COLS)) {
                        // SAFETY: tasks have disjoint rows or columns.
                        let c = unsafe { c.part(row * self.n + first..row * self.n + first + used) };
                        for (((c, product), col_sum), col_zero) in c.iter_mut().zip(sums).zip(&col_sums).zip(&col_zeros) {
                            *c = product.wrapping_sub(zero.wrapping_mul(*col_sum)).wrapping_sub(sum.wrapping_mul(*col_zero));
                        }
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_gives_exact_sums() {
        // A third of them are extremes, whose products saturate 16 bits in pairs.
        let bytes = |len: usize, seed: usize| {
            let byte = |at: usize| [255, 128, (at * 7919 + seed) as u8, 127, (at / 3 * 31) as u8][at / 2 % 5];
            Vec::from_iter((0..len).map(byte))
        };
        for (case, [m, k, n]) in
            [[1, 1, 1], [7, 0, 3], [5, 67, 130], [100, 30, 17], [2, 513, 300]].into_iter().enumerate()
        {
            for signs in 0..4 {
                let (a, b) = (bytes(m * k, 1), bytes(k * n, 2));
                let (a_zero, b_zero) = (bytes([m, 1, 0][case % 3], 3), bytes([1, 0, n][case % 3], 4));
                let [a, a_zero] = [&a, &a_zero].map(|elements| Bytes { elements, is_signed: signs & 1 == 1 });
                let [b, b_zero] = [&b, &b_zero].map(|elements| Bytes { elements, is_signed: signs & 2 == 2 });
                let number = |bytes: Bytes<'_>, at| bytes.zero_point(at, bytes.is_signed);
                let term = |row, at, col| {
                    (number(a, row * k + at) - number(a_zero, row))
                        * (number(b, at * n + col) - number(b_zero, col))
                };
                let expected =
                    Vec::from_iter((0..m * n).map(|c| (0..k).map(|at| term(c / n, at, c % n)).sum::<i32>()));
                let mut packed = vec![-1; packed_len(k, n)];
                pack(b, [k, n], &mut packed).unwrap();
                for tiles in SUPPORTED.iter() {
                    let mut c = vec![-1; m * n];
                    Product { m, k, n, a, a_zero, b: &packed, b_zero }.run_with(tiles, &mut c).unwrap();
                    assert_eq!(
                        c, expected,
                        "{m} × {k} × {n}, signs {signs}, tiles of {} columns",
                        tiles.cols
                    );
                }
            }
        }
    }
}
