//! Register tiles that unpack codes of 2, 4 or 8 bits as they multiply by them.

use std::sync::LazyLock;

use super::{
    panels::PANEL_COLS,
    registers::{Portable, Words},
    tiles::STRIP_COLS,
};
use crate::cpu::{simd::prefetch, vector::Vector};

/// Rows in a tile of rounded activations, unless there is only one.
pub(super) const TILE_ROWS: usize = 6;

#[derive(Clone, Copy)]
pub(super) enum Zeros {
    /// Half the number of codes.
    Middle,
    Codes(*const u8),
    Floats(*const f32),
}

/// [`STRIP_COLS`] columns of weights in panels. The scales and the zero points have a line for each block.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub codes: *const i32,
    pub scales: *const f32,
    pub zeros: Zeros,
    pub blocks: usize,
    /// The lines of codes in a block.
    pub block_lines: usize,
}

/// For one width of codes. Each needs a strip whose pointers are valid.
#[derive(Clone, Copy)]
pub(super) struct BlockTiles {
    /// Writes a row of [`STRIP_COLS`] results for a row of floats that fills the blocks.
    pub float_row: unsafe fn(&Strip, *const f32, *mut f32),
    /// The same for a row of rounded activations, and for [`TILE_ROWS`] of them. See [`rounded`].
    pub rounded_row: unsafe fn(&Strip, *const i32, *mut f32),
    pub rounded_rows: unsafe fn(&Strip, *const i32, *mut f32),
    /// Writes the weights as c-order `[STRIP_COLS / width, blocks * block_size, width]`, given `width`.
    pub expand: unsafe fn(&Strip, usize, *mut f32),
}

// The callers of these have a CPU with `R`, and keep within the strip.
#[allow(unsafe_op_in_unsafe_fn)]
impl Strip {
    /// Where a column's entry is in line `line` of panels of `lines`.
    #[inline(always)]
    fn at(lines: usize, line: usize, col: usize) -> usize {
        (col / PANEL_COLS * lines + line) * PANEL_COLS + col % PANEL_COLS
    }

    /// With `FETCHES`, it also asks for the same words of the next strip.
    #[inline(always)]
    unsafe fn codes<R: Words, const FETCHES: bool>(&self, line: usize, col: usize) -> R {
        let lines = self.blocks * self.block_lines;
        let words = self.codes.add(Self::at(lines, line, col));
        if FETCHES {
            prefetch(words.wrapping_add(lines * STRIP_COLS));
        }
        R::load(words)
    }

    #[inline(always)]
    unsafe fn scales<R: Words>(&self, block: usize, col: usize) -> R::Floats {
        let scales = self.scales.add(Self::at(self.blocks, block, col));
        prefetch(scales.wrapping_add(self.blocks * STRIP_COLS));
        R::Floats::load(scales)
    }

    /// `from` less the zero points.
    #[inline(always)]
    unsafe fn less_zeros<R: Words, const BITS: usize>(
        &self,
        from: f32,
        block: usize,
        col: usize,
    ) -> R::Floats {
        let zeros = match self.zeros {
            Zeros::Middle => R::Floats::splat((1 << (BITS - 1)) as f32),
            Zeros::Codes(bytes) => R::load_bytes(bytes.add(Self::at(self.blocks, block, col))).to_floats(),
            Zeros::Floats(floats) => R::Floats::load(floats.add(Self::at(self.blocks, block, col))),
        };
        zeros.mul_add(R::Floats::splat(-1.0), R::Floats::splat(from))
    }
}

/// Each word's code number `place`, plus `addend`.
#[inline(always)]
unsafe fn code_plus<R: Words, const BITS: usize>(words: R, place: usize, addend: R::Floats) -> R::Floats {
    // A code that is left in its place saves a shift, but the last would then have a sign.
    let (mask, first_bit) = ((1 << BITS) - 1, place * BITS);
    let (shift, kept) = if first_bit + BITS == 32 { (first_bit, 0) } else { (0, first_bit) };
    // SAFETY: the caller's CPU has `R`.
    unsafe {
        words
            .field(shift, mask << kept)
            .to_floats()
            .mul_add(R::Floats::splat(1.0 / (1 << kept) as f32), addend)
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices name registers")]
unsafe fn float_row<R: Words, const BITS: usize>(strip: &Strip, x: *const f32, y: *mut f32) {
    const VECTORS: usize = 4;
    // SAFETY: the contract of `BlockTiles`.
    unsafe {
        let zero = R::Floats::splat(0.0);
        for first in (0..STRIP_COLS).step_by(VECTORS * R::LANES) {
            let mut totals = [zero; VECTORS];
            for block in 0..strip.blocks {
                let (mut sums, mut addends) = ([zero; VECTORS], [zero; VECTORS]);
                for v in 0..VECTORS {
                    addends[v] = strip.less_zeros::<R, BITS>(0.0, block, first + v * R::LANES);
                }
                for line in block * strip.block_lines..(block + 1) * strip.block_lines {
                    for v in 0..VECTORS {
                        let words = strip.codes::<R, true>(line, first + v * R::LANES);
                        for place in 0..32 / BITS {
                            let factor = R::Floats::splat(*x.add(line * (32 / BITS) + place));
                            sums[v] = code_plus::<R, BITS>(words, place, addends[v]).mul_add(factor, sums[v]);
                        }
                    }
                }
                for v in 0..VECTORS {
                    totals[v] = sums[v].mul_add(strip.scales::<R>(block, first + v * R::LANES), totals[v]);
                }
            }
            y.add(first).cast::<[R::Floats; VECTORS]>().write_unaligned(totals);
        }
    }
}

#[inline(always)]
unsafe fn expand<R: Words, const BITS: usize>(strip: &Strip, width: usize, weights: *mut f32) {
    let depth = strip.blocks * strip.block_lines * (32 / BITS);
    // SAFETY: the contract of `BlockTiles`.
    unsafe {
        for block in 0..strip.blocks {
            for col in (0..STRIP_COLS).step_by(R::LANES) {
                let (addend, scales) =
                    (strip.less_zeros::<R, BITS>(0.0, block, col), strip.scales::<R>(block, col));
                let column = weights.add(col / width * width * depth + col % width);
                for line in block * strip.block_lines..(block + 1) * strip.block_lines {
                    let words = strip.codes::<R, true>(line, col);
                    for place in 0..32 / BITS {
                        let weight =
                            code_plus::<R, BITS>(words, place, addend).mul_add(scales, R::Floats::splat(0.0));
                        weight.store(column.add((line * (32 / BITS) + place) * width));
                    }
                }
            }
        }
    }
}

/// `x` is in lines with a word for each row. A block has a line of float32 scales, and one of its bytes' sums times
/// minus half the number of codes. Then, for each line of codes, come the signed bytes that meet the first code in each of
/// a word's bytes, those that meet the second, and so on.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices name registers")]
unsafe fn rounded<R: Words, const BITS: usize, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip,
    x: *const i32,
    y: *mut f32,
) {
    let (mask, middle) = (i32::from_ne_bytes([u8::MAX >> (8 - BITS); 4]), (1 << (BITS - 1)) as f32);
    // SAFETY: the contract of `BlockTiles`.
    unsafe {
        let zero = R::Floats::splat(0.0);
        for first in (0..STRIP_COLS).step_by(VECTORS * R::LANES) {
            let (mut totals, mut x) = ([[zero; VECTORS]; ROWS], x);
            for block in 0..strip.blocks {
                let (x_scales, x_sums, mut sums) =
                    (x.cast::<f32>(), x.add(ROWS), [[R::splat(0); VECTORS]; ROWS]);
                for row in 0..ROWS {
                    sums[row] = [R::splat(*x_sums.add(row)); VECTORS];
                }
                x = x.add(2 * ROWS);
                for line in block * strip.block_lines..(block + 1) * strip.block_lines {
                    let mut words = [R::splat(0); VECTORS];
                    for v in 0..VECTORS {
                        words[v] = strip.codes::<R, true>(line, first + v * R::LANES);
                    }
                    for place in 0..8 / BITS {
                        for row in 0..ROWS {
                            let bytes = R::splat(*x.add(row));
                            for v in 0..VECTORS {
                                let (sum, codes) = (sums[row][v], words[v].field(place * BITS, mask));
                                sums[row][v] = if BITS < 8 {
                                    sum.add_small_products(codes, bytes)
                                } else {
                                    sum.add_products(codes, bytes)
                                };
                            }
                        }
                        x = x.add(ROWS);
                    }
                }
                for v in 0..VECTORS {
                    let (col, mut centred) = (first + v * R::LANES, [zero; ROWS]);
                    for row in 0..ROWS {
                        centred[row] = sums[row][v].to_floats();
                    }
                    if !matches!(strip.zeros, Zeros::Middle) {
                        let shortfall = strip.less_zeros::<R, BITS>(middle, block, col);
                        let factor = shortfall.mul_add(R::Floats::splat(-1.0 / middle), zero);
                        for row in 0..ROWS {
                            centred[row] =
                                R::splat(*x_sums.add(row)).to_floats().mul_add(factor, centred[row]);
                        }
                    }
                    let scales = strip.scales::<R>(block, col);
                    for row in 0..ROWS {
                        let scales = scales.mul_add(R::Floats::splat(*x_scales.add(row)), zero);
                        totals[row][v] = centred[row].mul_add(scales, totals[row][v]);
                    }
                }
            }
            for row in 0..ROWS {
                y.add(row * STRIP_COLS + first).cast::<[R::Floats; VECTORS]>().write_unaligned(totals[row]);
            }
        }
    }
}

/// The tiles for each width of codes, with `$vectors` registers in each of [`TILE_ROWS`] rows.
macro_rules! block_tiles {
    ($register:ty, $vectors:literal $(, $features:literal)?) => {{
        // Each passes its caller's contract on.
        #[allow(unsafe_op_in_unsafe_fn)]
        fn of<const BITS: usize>() -> BlockTiles {
            $(#[target_feature(enable = $features)])?
            unsafe fn floats<const BITS: usize>(strip: &Strip, x: *const f32, y: *mut f32) {
                float_row::<$register, BITS>(strip, x, y);
            }
            $(#[target_feature(enable = $features)])?
            unsafe fn bytes<const BITS: usize, const ROWS: usize, const VECTORS: usize>(strip: &Strip, x: *const i32, y: *mut f32) {
                rounded::<$register, BITS, ROWS, VECTORS>(strip, x, y);
            }
            $(#[target_feature(enable = $features)])?
            unsafe fn weights<const BITS: usize>(strip: &Strip, width: usize, weights: *mut f32) {
                expand::<$register, BITS>(strip, width, weights);
            }
            BlockTiles {
                float_row: floats::<BITS>,
                rounded_row: bytes::<BITS, 1, 4>,
                rounded_rows: bytes::<BITS, TILE_ROWS, $vectors>,
                expand: weights::<BITS>,
            }
        }
        [of::<2>(), of::<4>(), of::<8>()]
    }};
}

/// Those for 2, 4 and 8 bits that this CPU can run, the fastest first.
pub(super) static SUPPORTED: LazyLock<Vec<[BlockTiles; 3]>> = LazyLock::new(|| {
    let mut supported = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use super::registers::x86::*;
        use crate::cpu::simd::{Level, level};
        if has_avx512_vnni() {
            supported.push(block_tiles!(Avx512Vnni, 2, "avx512f,avx512vnni"));
        }
        if has_avx_vnni() {
            supported.push(block_tiles!(AvxVnni, 1, "avx2,fma,avxvnni"));
        }
        if level() >= Level::Avx2 {
            supported.push(block_tiles!(Avx2, 1, "avx2,fma"));
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        use super::registers::neon::*;
        use crate::cpu::simd::{Level, level};
        if has_dotprod() {
            supported.push(block_tiles!(Dotprod, 2, "dotprod"));
        }
        if level() == Level::Neon {
            supported.push(block_tiles!(Neon, 1));
        }
    }
    supported.push(block_tiles!(Portable, 1));
    supported
});
