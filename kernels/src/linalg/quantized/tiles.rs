//! Register tiles that sum products of unsigned and signed bytes, for each instruction set.
//!
//! Four neighbours along the inner axis make a *quad*, which fills one 32-bit lane. No sum saturates: without VNNI
//! the bytes are widened to 16 bits first, since `vpmaddubsw` would clamp the sum of two products.

use std::sync::LazyLock;

pub(super) const TILE_ROWS: usize = 6;
/// Columns whose quads lie side by side in packed weights.
pub(super) const PANEL_COLS: usize = 16;
/// Columns in the widest tile, and the row stride of [`Tile::sums`].
pub(super) const STRIP_COLS: usize = 64;

pub(super) struct Tile {
    pub quads: usize,
    /// Rows of `quads * parts` words each.
    pub a: *const i32,
    /// The first panel, which the others follow at intervals of `panel_len` words.
    pub b: *const i32,
    pub panel_len: usize,
    pub sums: *mut i32,
}

pub(super) struct Tiles {
    pub cols: usize,
    /// 1 if a quad of the left operand is a word of bytes. 2 if it is two words of 16-bit numbers: the even ones,
    /// then the odd ones.
    pub parts: usize,
    /// Indexed by the number of rows, less one. The tile's pointers must be valid for those rows and `cols` columns.
    pub by_height: [unsafe fn(&Tile); TILE_ROWS],
}

/// A register of 32-bit sums.
///
/// # Safety
/// Every method needs a CPU with the register's instruction set, and pointers that are valid for `LANES` words.
trait Sums: Copy {
    const LANES: usize;
    const PARTS: usize;

    unsafe fn splat(word: i32) -> Self;
    /// One part of each of the quads at `from`.
    unsafe fn load(from: *const i32, part: usize) -> Self;
    unsafe fn add_products(self, unsigned: Self, signed: Self) -> Self;
}

#[inline(always)]
unsafe fn run<S: Sums, const ROWS: usize, const VECTORS: usize>(tile: &Tile) {
    // SAFETY: the caller's pointers cover the tile, and its CPU has `S`.
    unsafe {
        let (mut sums, row_len) = ([[S::splat(0); VECTORS]; ROWS], tile.quads * S::PARTS);
        for quad in 0..tile.quads {
            for part in 0..S::PARTS {
                let mut weights = [S::splat(0); VECTORS];
                for (vector, weights) in weights.iter_mut().enumerate() {
                    let (panel, col) = (vector * S::LANES / PANEL_COLS, vector * S::LANES % PANEL_COLS);
                    *weights = S::load(tile.b.add(panel * tile.panel_len + quad * PANEL_COLS + col), part);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let a = S::splat(*tile.a.add(row * row_len + quad * S::PARTS + part));
                    for vector in 0..VECTORS {
                        sums[vector] = sums[vector].add_products(a, weights[vector]);
                    }
                }
            }
        }
        for (row, sums) in sums.into_iter().enumerate() {
            tile.sums.add(row * STRIP_COLS).cast::<[S; VECTORS]>().write_unaligned(sums);
        }
    }
}

macro_rules! tiles {
    ($sums:ty, $vectors:literal $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn tile<const ROWS: usize>(tile: &Tile) {
            // SAFETY: the caller's contract.
            unsafe { run::<$sums, ROWS, $vectors>(tile) }
        }
        Tiles {
            cols: $vectors * <$sums>::LANES,
            parts: <$sums>::PARTS,
            by_height: [tile::<1>, tile::<2>, tile::<3>, tile::<4>, tile::<5>, tile::<6>],
        }
    }};
}

impl Sums for [i32; PANEL_COLS] {
    const LANES: usize = PANEL_COLS;
    const PARTS: usize = 1;

    #[inline(always)]
    unsafe fn splat(word: i32) -> Self {
        [word; PANEL_COLS]
    }

    #[inline(always)]
    unsafe fn load(from: *const i32, _: usize) -> Self {
        // SAFETY: the trait's contract.
        unsafe { from.cast::<Self>().read() }
    }

    #[inline(always)]
    unsafe fn add_products(mut self, unsigned: Self, signed: Self) -> Self {
        for shift in [0, 8, 16, 24] {
            for (lane, sum) in self.iter_mut().enumerate() {
                *sum =
                    sum.wrapping_add((unsigned[lane] >> shift & 255) * (signed[lane] << (24 - shift) >> 24));
            }
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
// Each intrinsic needs only what the trait's contract gives.
#[allow(unsafe_op_in_unsafe_fn)]
mod x86 {
    use std::arch::x86_64::*;

    use super::Sums;

    macro_rules! registers {
        ($($name:ident($register:ty) $parts:literal $splat:ident $load:expr, $add_products:expr;)+) => {$(
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub struct $name($register);

            impl Sums for $name {
                const LANES: usize = size_of::<$register>() / 4;
                const PARTS: usize = $parts;

                #[inline(always)]
                unsafe fn splat(word: i32) -> Self {
                    Self($splat(word))
                }

                #[inline(always)]
                unsafe fn load(from: *const i32, part: usize) -> Self {
                    Self($load(from.cast::<$register>().read_unaligned(), part))
                }

                #[inline(always)]
                unsafe fn add_products(self, unsigned: Self, signed: Self) -> Self {
                    Self($add_products(self.0, unsigned.0, signed.0))
                }
            }
        )+};
    }

    registers! {
        Avx512Vnni(__m512i) 1 _mm512_set1_epi32 whole, _mm512_dpbusd_epi32;
        AvxVnni(__m256i) 1 _mm256_set1_epi32 whole, _mm256_dpbusd_avx_epi32;
        Avx2(__m256i) 2 _mm256_set1_epi32 even_or_odd, add_pairs;
    }

    #[inline(always)]
    fn whole<T>(quads: T, _: usize) -> T {
        quads
    }

    #[inline(always)]
    unsafe fn even_or_odd(quads: __m256i, part: usize) -> __m256i {
        _mm256_srai_epi16::<8>(if part == 0 { _mm256_slli_epi16::<8>(quads) } else { quads })
    }

    /// With intrinsics, the compiler reorders the sums and runs out of registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_pairs(mut sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        std::arch::asm!(
            "vpmaddwd {pairs}, {a}, {b}",
            "vpaddd {sums}, {sums}, {pairs}",
            sums = inout(ymm_reg) sums,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            pairs = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
        sums
    }
}

/// Those that this CPU can run, the fastest first.
pub(super) static SUPPORTED: LazyLock<Vec<Tiles>> = LazyLock::new(|| {
    let mut supported = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use crate::cpu::simd::{Level, level};
        if level() >= Level::Avx512 && is_x86_feature_detected!("avx512vnni") {
            supported.push(tiles!(x86::Avx512Vnni, 4, "avx512f,avx512vnni"));
        }
        if level() >= Level::Avx2 && is_x86_feature_detected!("avxvnni") {
            supported.push(tiles!(x86::AvxVnni, 2, "avx2,avxvnni"));
        }
        if level() >= Level::Avx2 {
            supported.push(tiles!(x86::Avx2, 2, "avx2"));
        }
    }
    supported.push(tiles!([i32; PANEL_COLS], 1));
    supported
});
