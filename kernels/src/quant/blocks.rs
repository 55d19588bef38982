//! float32 rows times weights of 2, 4 or 8 bits, which have a scale and a zero point for each block.
//!
//! The codes are unpacked in registers. Only for many rows that may not be rounded is a strip of weights expanded, into
//! the cache, for the float32 product.

use std::ops::Range;

use ndgraph_shape::Result;

use super::{
    block_tiles::{BlockTiles, SUPPORTED, Strip, TILE_ROWS, Zeros},
    panels::PANEL_COLS,
    tiles::STRIP_COLS,
};
use crate::{
    cpu::{
        lanes::each,
        math::nearest_integer,
        parallel::{SharedSlice, for_each_range, for_each_rows},
        try_with_scratch,
    },
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, copy_run, panel_width},
    vectorized,
};

/// Blocks are a multiple of this long, so that they fill words.
pub const SHORTEST_BLOCK: usize = 16;
/// Up to this many rows are multiplied one by one.
const FEW_ROWS: usize = 2;
/// About how many bytes of rounded rows meet every strip together, so that they stay in L2.
const BAND_BYTES: usize = 400 << 10;

/// The elements that `columns` columns of `len` each take once they are [`interleave`]d.
pub fn interleaved_len(columns: usize, len: usize) -> usize {
    columns.next_multiple_of(STRIP_COLS).saturating_mul(len)
}

/// Puts columns of `len` items of `N` bytes in panels, and fills the last strip with zeros.
pub fn interleave<const N: usize>(columns: &[u8], len: usize, panels: &mut [u8]) -> Result<()> {
    let columns = columns.as_chunks::<N>().0;
    for_each_rows(panels.as_chunks_mut::<N>().0, len * PANEL_COLS, |numbers, panels| {
        for (number, panel) in numbers.zip(panels.chunks_exact_mut(len * PANEL_COLS)) {
            for (line, items) in panel.as_chunks_mut::<PANEL_COLS>().0.iter_mut().enumerate() {
                *items = std::array::from_fn(|col| {
                    *columns.get((number * PANEL_COLS + col) * len + line).unwrap_or(&[0; N])
                });
            }
        }
        Ok(())
    })
}

/// Undoes [`interleave`].
pub fn separate<const N: usize>(panels: &[u8], len: usize, columns: &mut [u8]) {
    for (col, column) in columns.as_chunks_mut::<N>().0.chunks_exact_mut(len).enumerate() {
        let own = panels.as_chunks::<N>().0[col / PANEL_COLS * PANEL_COLS * len + col % PANEL_COLS..].iter();
        column.iter_mut().zip(own.step_by(PANEL_COLS)).for_each(|(to, from)| *to = *from);
    }
}

#[derive(Clone, Copy)]
pub enum ZeroPoints<'a> {
    /// Half the number of codes.
    Middle,
    Bytes(&'a [u8]),
    Floats(&'a [f32]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocks {
    pub bits: usize,
    pub block_size: usize,
    /// In each column.
    pub count: usize,
    /// Whether each block of a row is first rounded to 8 bits, with a scale of its own.
    pub rounds_rows: bool,
}

impl Blocks {
    /// The words of a row, as the tiles read it.
    fn row_len(&self) -> usize {
        self.count * if self.rounds_rows { self.block_size / 4 + 2 } else { self.block_size }
    }

    /// The words that [`Weights::multiply`] needs for `m` rows.
    pub fn workspace_len(&self, m: usize) -> usize {
        match m {
            ..=FEW_ROWS => m * self.row_len(),
            _ if self.rounds_rows => m.next_multiple_of(TILE_ROWS).saturating_mul(self.row_len()),
            _ => 0,
        }
    }

    /// Writes up to `height` rows of `k` as the tiles of rounded activations read them.
    #[inline(always)]
    fn round<const PER_BYTE: usize>(&self, x: &[f32], k: usize, height: usize, tile: &mut [i32]) {
        if x.len() < height * k {
            tile.fill(0);
        }
        let (runs, mut padded) = (self.block_size / SHORTEST_BLOCK, Vec::new());
        for (row, mut x) in x.chunks(k).enumerate() {
            if k < self.count * self.block_size {
                padded.resize(self.count * self.block_size, 0.0);
                padded[..k].copy_from_slice(x);
                x = &padded;
            }
            let blocks = x.as_chunks::<SHORTEST_BLOCK>().0.chunks_exact(runs);
            for (block, lines) in blocks.zip(tile.chunks_exact_mut(height * (4 * runs + 2))) {
                // As bits, a NaN is the largest, and so reaches the scale.
                let (mut peak, mut sum) = (0, 0i32);
                for run in block {
                    peak = std::hint::black_box(run.iter().fold(0, |peak, x| x.abs().to_bits().max(peak)))
                        .max(peak);
                }
                let inverse = (127.0 / f32::from_bits(peak)).min(f32::MAX);
                for (number, run) in block.iter().enumerate() {
                    let codes: [i8; SHORTEST_BLOCK] = each(
                        #[inline(always)]
                        |at| nearest_integer(run[at] * inverse) as i8,
                    );
                    // Otherwise the compiler would work on the elements one by one.
                    let codes = std::hint::black_box(&codes);
                    sum += i32::from(codes.iter().map(|&code| i16::from(code)).sum::<i16>());
                    let bytes: [i8; SHORTEST_BLOCK] = each(
                        #[inline(always)]
                        |at| {
                            codes
                                [at / (4 * PER_BYTE) * (4 * PER_BYTE) + at % 4 * PER_BYTE + at / 4 % PER_BYTE]
                        },
                    );
                    let words: &[[i8; 4]] = std::hint::black_box(&bytes).as_chunks().0;
                    let lines = &mut lines[(2 + 4 * number) * height + row..][..=3 * height];
                    (0..4).for_each(|line| lines[line * height] = bytemuck::cast(words[line]));
                }
                lines[row] = (f32::from_bits(peak) / 127.0).to_bits().cast_signed();
                lines[height + row] = sum.wrapping_mul(-1 << (self.bits - 1));
            }
        }
    }
}

/// Each array is [`interleave`]d: the codes as words, with the first code in the lowest bits.
pub struct Weights<'a> {
    pub blocks: Blocks,
    pub codes: &'a [i32],
    pub scales: &'a [f32],
    pub zero_points: ZeroPoints<'a>,
}

impl Weights<'_> {
    fn block_lines(&self) -> usize {
        self.blocks.block_size * self.blocks.bits / 32
    }

    /// It checks that the strip is there.
    fn strip(&self, number: usize) -> Strip {
        let (blocks, block_lines) = (self.blocks.count, self.block_lines());
        let part = |lines: usize| number * lines * STRIP_COLS..(number + 1) * lines * STRIP_COLS;
        let zeros = match self.zero_points {
            ZeroPoints::Middle => Zeros::Middle,
            ZeroPoints::Bytes(bytes) => Zeros::Codes(bytes[part(blocks)].as_ptr()),
            ZeroPoints::Floats(floats) => Zeros::Floats(floats[part(blocks)].as_ptr()),
        };
        let (codes, scales) =
            (self.codes[part(blocks * block_lines)].as_ptr(), self.scales[part(blocks)].as_ptr());
        Strip { codes, scales, zeros, blocks, block_lines }
    }

    /// `y = x * weights`, for c-order `x` of `m × k` and `y` of `m × n`, none of which is 0.
    pub fn multiply(
        &self,
        extents: [usize; 3],
        x: &[f32],
        workspace: &mut [i32],
        y: &mut [f32],
    ) -> Result<()> {
        self.multiply_with(&SUPPORTED[0][self.blocks.bits / 4], extents, x, workspace, y)
    }

    fn multiply_with(
        &self,
        tiles: &BlockTiles,
        [m, k, n]: [usize; 3],
        x: &[f32],
        workspace: &mut [i32],
        y: &mut [f32],
    ) -> Result<()> {
        let (blocks, row_len) = (&self.blocks, self.blocks.row_len());
        let fits = x.len() == m * k && y.len() == m * n && k.div_ceil(blocks.block_size) == blocks.count;
        assert!(fits && workspace.len() == blocks.workspace_len(m));
        let y = SharedSlice::new(y);
        if m > FEW_ROWS && !blocks.rounds_rows {
            return self.by_expanding(tiles, [m, k, n], x, &y);
        }
        let height = if m > FEW_ROWS { TILE_ROWS } else { 1 };
        for_each_rows(workspace, height * row_len, |numbers, words| {
            for (x, tile) in
                x.chunks(height * k).skip(numbers.start).zip(words.chunks_exact_mut(height * row_len))
            {
                match (blocks.rounds_rows, blocks.bits) {
                    (true, 2) => vectorized!(blocks.round::<4>(x, k, height, tile)),
                    (true, 4) => vectorized!(blocks.round::<2>(x, k, height, tile)),
                    (true, _) => vectorized!(blocks.round::<1>(x, k, height, tile)),
                    (false, _) => {
                        tile[..k].copy_from_slice(bytemuck::cast_slice(x));
                        tile[k..].fill(0);
                    }
                }
            }
            Ok(())
        })?;
        let (strips, band_rows) =
            (n.div_ceil(STRIP_COLS), (BAND_BYTES / 4 / row_len + 1).next_multiple_of(height));
        let cost = (k * STRIP_COLS / 2).saturating_mul(m.min(band_rows).div_ceil(height));
        for_each_range(m.div_ceil(band_rows) * strips, cost, &|tasks| {
            let mut results = [[0f32; STRIP_COLS]; TILE_ROWS];
            for (top, number) in tasks.map(|task| (task / strips * band_rows, task % strips)) {
                let (strip, cols) = (self.strip(number), columns_of(number, n));
                for first in (top..m.min(top + band_rows)).step_by(height) {
                    let (x, to) = (workspace[first * row_len..].as_ptr(), results.as_mut_ptr().cast());
                    // SAFETY: the strip and the tile's rows are whole, and tasks have disjoint parts of `y`.
                    unsafe {
                        match (blocks.rounds_rows, height) {
                            (false, _) => (tiles.float_row)(&strip, x.cast(), to),
                            (true, 1) => (tiles.rounded_row)(&strip, x, to),
                            (true, _) => (tiles.rounded_rows)(&strip, x, to),
                        }
                        for (row, results) in (first..m).zip(&results[..height]) {
                            copy_run(
                                results.as_ptr(),
                                y.as_ptr().cast::<f32>().add(row * n + cols.start),
                                cols.len(),
                            );
                        }
                    }
                }
            }
            Ok(())
        })
    }

    fn by_expanding(
        &self,
        tiles: &BlockTiles,
        [m, k, n]: [usize; 3],
        x: &[f32],
        y: &SharedSlice<'_, f32>,
    ) -> Result<()> {
        let (depth, width) = (self.blocks.count * self.blocks.block_size, panel_width::<f32>());
        for_each_range(n.div_ceil(STRIP_COLS), (k * STRIP_COLS).saturating_mul(m.div_ceil(8)), &|numbers| {
            try_with_scratch(depth * STRIP_COLS, |expanded: &mut [f32]| {
                for number in numbers {
                    // SAFETY: the scratch holds a strip.
                    unsafe { (tiles.expand)(&self.strip(number), width, expanded.as_mut_ptr()) };
                    let cols = columns_of(number, n);
                    for (col, panel) in cols.clone().step_by(width).zip(expanded.chunks(depth * width)) {
                        let product = Gemm {
                            m,
                            n: width.min(cols.end - col),
                            k,
                            a: Lhs::Strided(Matrix::row_major(x.as_ptr(), k)),
                            b: Rhs::Packed(panel.as_ptr()),
                            c: Matrix::row_major(y.as_ptr().cast::<f32>(), n).starting_at(0, col),
                            epilogue: Epilogue::default(),
                        };
                        // SAFETY: the extents are within `x`, `y` and the panel, and tasks have disjoint columns.
                        unsafe { product.run_serial() };
                    }
                }
            })
        })
    }
}

fn columns_of(strip: usize, n: usize) -> Range<usize> {
    strip * STRIP_COLS..n.min((strip + 1) * STRIP_COLS)
}
