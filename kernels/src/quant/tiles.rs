//! Register tiles that sum the products of words, for each instruction set.

use std::{marker::PhantomData, sync::LazyLock};

use super::{
    panels::PANEL_COLS,
    registers::{Portable, Words},
};
use crate::cpu::simd::{Level, level, prefetch};

/// Columns in the widest tile, and the row stride of [`Tile::sums`].
pub(super) const STRIP_COLS: usize = 64;

pub(super) struct Tile<'a> {
    /// Where each row of the left factor starts.
    pub rows: &'a [*const u8],
    /// A row's words lie in runs, which start this many bytes on.
    pub runs: &'a [usize],
    /// The lines of a panel that each run meets.
    pub run_lines: usize,
    /// The first of `panels`, which follow each other at intervals of `panel_len` words.
    pub weights: *const i32,
    pub panels: usize,
    pub panel_len: usize,
    pub sums: *mut i32,
    /// Memory that a later tile will read. For each line, the tile asks for what is `prefetch_step` bytes further on.
    pub prefetch: *const u8,
    pub prefetch_step: usize,
}

/// How tiles read the left factor.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowForm {
    InPlace,
    /// In one run, with each word of bytes as two words of 16-bit numbers: the even ones, then the odd ones.
    Widened,
    /// In one run that zeros fill up to [`depth_unit`] words, with rows at equal distances. Whole tiles can be read.
    Tiled,
}

pub(super) struct Tiles {
    pub rows: usize,
    pub panels: usize,
    pub form: RowForm,
    /// It needs a tile of at most so many rows and panels, whose pointers are valid for them.
    pub run: unsafe fn(&Tile<'_>),
}

/// The lines of a panel are padded to a multiple of this.
pub(super) fn depth_unit() -> usize {
    #[cfg(target_arch = "x86_64")]
    if super::amx::is_available() {
        return super::amx::SIDE;
    }
    1
}

/// Of the `supported` tiles, those for a product of so many rows.
pub(super) fn fastest(supported: &[Tiles], rows: usize) -> &Tiles {
    // Memory sets the pace of a few rows, and the vector tiles fetch it better.
    supported.iter().find(|tiles| tiles.form != RowForm::Tiled || rows > 2).unwrap_or(&supported[0])
}

/// A way to multiply words. Its methods have the contract of [`Words`].
trait Dot {
    type Register: Words;
    /// The words of the left factor that meet one of weights.
    const PARTS: usize = 1;

    /// What sums start from, given where the sums of their columns' weights are.
    #[inline(always)]
    unsafe fn start(_: *const i32) -> Self::Register {
        // SAFETY: the trait's contract.
        unsafe { Self::Register::splat(0) }
    }

    #[inline(always)]
    unsafe fn part(weights: Self::Register, _: usize) -> Self::Register {
        weights
    }

    unsafe fn add(sums: Self::Register, left: Self::Register, weights: Self::Register) -> Self::Register;
}

/// Unsigned bytes times signed weights.
struct OfBytes<R>(PhantomData<R>);

impl<R: Words> Dot for OfBytes<R> {
    type Register = R;

    #[inline(always)]
    unsafe fn add(sums: R, left: R, weights: R) -> R {
        // SAFETY: the trait's contract.
        unsafe { sums.add_products(left, weights) }
    }
}

/// # Safety
/// The CPU has `D`, and the tile has `ROWS` rows and `VECTORS` registers of columns.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices name registers")]
unsafe fn run<D: Dot, const ROWS: usize, const VECTORS: usize>(tile: &Tile<'_>) {
    // SAFETY: the caller's contract.
    unsafe {
        let zero = D::Register::splat(0);
        let (mut sums, mut line, mut ahead) = ([[zero; VECTORS]; ROWS], tile.weights, tile.prefetch);
        let (mut rows, panel_len) = ([std::ptr::null::<i32>(); ROWS], tile.panel_len);
        for vector in 0..VECTORS {
            let col = vector * D::Register::LANES;
            let start =
                D::start(line.add((col / PANEL_COLS + 1) * panel_len - PANEL_COLS + col % PANEL_COLS));
            for row in 0..ROWS {
                sums[row][vector] = start;
            }
        }
        for &run in tile.runs {
            for row in 0..ROWS {
                rows[row] = tile.rows.get_unchecked(row).add(run).cast();
            }
            for word in 0..tile.run_lines {
                // Memory sets the pace of so few rows, and the hardware fetches several panels at once best unaided.
                if ROWS > 2 || VECTORS * D::Register::LANES < STRIP_COLS {
                    prefetch(ahead);
                }
                for part in 0..D::PARTS {
                    let mut weights = [zero; VECTORS];
                    for vector in 0..VECTORS {
                        let col = vector * D::Register::LANES;
                        let words =
                            D::Register::load(line.add(col / PANEL_COLS * panel_len + col % PANEL_COLS));
                        weights[vector] = D::part(words, part);
                    }
                    for row in 0..ROWS {
                        let left = D::Register::splat(rows[row].add(word * D::PARTS + part).read_unaligned());
                        for vector in 0..VECTORS {
                            sums[row][vector] = D::add(sums[row][vector], left, weights[vector]);
                        }
                    }
                }
                line = line.add(PANEL_COLS);
                ahead = ahead.wrapping_add(tile.prefetch_step);
            }
        }
        for row in 0..ROWS {
            tile.sums.add(row * STRIP_COLS).cast::<[D::Register; VECTORS]>().write_unaligned(sums[row]);
        }
    }
}

/// Tiles of up to six rows, with so many registers in a row for one panel, two panels and so on.
macro_rules! tiles {
    ($dot:ty, $form:ident, [$($vectors:literal),+] $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn of<const ROWS: usize, const VECTORS: usize>(tile: &Tile<'_>) {
            // SAFETY: the caller's contract.
            unsafe { run::<$dot, ROWS, VECTORS>(tile) }
        }
        const BY_SIZE: &[[unsafe fn(&Tile<'_>); 6]] = &[$([
            of::<1, $vectors>, of::<2, $vectors>, of::<3, $vectors>, of::<4, $vectors>, of::<5, $vectors>, of::<6, $vectors>,
        ]),+];
        // SAFETY: the contract of `Tiles::run`.
        let run = |tile: &Tile<'_>| unsafe { BY_SIZE[tile.panels - 1][tile.rows.len() - 1](tile) };
        Tiles { rows: 6, panels: BY_SIZE.len(), form: RowForm::$form, run }
    }};
}

/// Without VNNI, bytes are widened first, since `vpmaddubsw` would clamp the sum of two products. So they are on ARM
/// without `sdot`, since its widening multiplies do not mix signed and unsigned factors.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
struct OfWidenedBytes;

/// `sdot` needs both factors signed. So the left one loses 128, and sums start from 128 times their column's weights.
#[cfg(target_arch = "aarch64")]
struct OfCentredBytes;

/// Pairs of bfloat16, whose sums are float32.
struct OfBfloat16<R>(PhantomData<R>);

impl Dot for OfBfloat16<Portable> {
    type Register = Portable;

    #[inline(always)]
    unsafe fn add(sums: Portable, left: Portable, weights: Portable) -> Portable {
        let float = |bits: i32| f32::from_bits(bits.cast_unsigned());
        std::array::from_fn(|lane| {
            let [low, high] = [16, 0]
                .map(|shift| float(left[lane] << shift & !0xffff) * float(weights[lane] << shift & !0xffff));
            (float(sums[lane]) + high + low).to_bits().cast_signed()
        })
    }
}

#[cfg(target_arch = "x86_64")]
// Each intrinsic needs only what the trait's contract gives.
#[allow(unsafe_op_in_unsafe_fn)]
mod x86 {
    use std::arch::x86_64::*;

    use super::super::registers::x86::{Avx2, Avx512Vnni, add_pairs};

    impl super::Dot for super::OfBfloat16<Avx512Vnni> {
        type Register = Avx512Vnni;

        #[inline(always)]
        unsafe fn add(sums: Avx512Vnni, left: Avx512Vnni, weights: Avx512Vnni) -> Avx512Vnni {
            let pairs = std::mem::transmute::<Avx512Vnni, __m512bh>;
            Avx512Vnni(_mm512_castps_si512(_mm512_dpbf16_ps(
                _mm512_castsi512_ps(sums.0),
                pairs(left),
                pairs(weights),
            )))
        }
    }

    impl super::Dot for super::OfWidenedBytes {
        type Register = Avx2;
        const PARTS: usize = 2;

        #[inline(always)]
        unsafe fn part(Avx2(weights): Avx2, part: usize) -> Avx2 {
            Avx2(_mm256_srai_epi16::<8>(if part == 0 { _mm256_slli_epi16::<8>(weights) } else { weights }))
        }

        #[inline(always)]
        unsafe fn add(sums: Avx2, left: Avx2, weights: Avx2) -> Avx2 {
            Avx2(add_pairs(sums.0, left.0, weights.0))
        }
    }
}

#[cfg(target_arch = "aarch64")]
// Each intrinsic needs only what the trait's contract gives.
#[allow(unsafe_op_in_unsafe_fn)]
mod neon {
    use std::arch::{aarch64::*, asm};

    use super::super::registers::neon::{Dotprod, Neon, SIGN_BITS, add_pairs, add_signed, widen_signed};

    /// Has `sums` computed before any later load. The compiler would load every row's factor first, and spill sums.
    #[inline(always)]
    unsafe fn before_later_loads(mut sums: int32x4_t) -> int32x4_t {
        asm!("/* {:v} */", inout(vreg) sums, options(nostack, preserves_flags));
        sums
    }

    impl super::Dot for super::OfCentredBytes {
        type Register = Dotprod;

        #[inline(always)]
        unsafe fn start(column_sums: *const i32) -> Dotprod {
            Dotprod(vshlq_n_s32::<7>(vld1q_s32(column_sums)))
        }

        #[inline(always)]
        unsafe fn add(sums: Dotprod, left: Dotprod, weights: Dotprod) -> Dotprod {
            let centred = veorq_s32(left.0, vdupq_n_s32(SIGN_BITS));
            Dotprod(before_later_loads(add_signed(sums.0, centred, weights.0)))
        }
    }

    impl super::Dot for super::OfWidenedBytes {
        type Register = Neon;
        const PARTS: usize = 2;

        #[inline(always)]
        unsafe fn part(weights: Neon, part: usize) -> Neon {
            Neon(widen_signed(weights.0, part))
        }

        #[inline(always)]
        unsafe fn add(sums: Neon, left: Neon, weights: Neon) -> Neon {
            Neon(before_later_loads(add_pairs(sums.0, left.0, weights.0)))
        }
    }
}

/// The tiles for unsigned bytes times signed ones that this CPU can run, the fastest first. No sum saturates.
pub(super) static FOR_BYTES: LazyLock<Vec<Tiles>> = LazyLock::new(|| {
    let mut supported = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use super::registers::x86::*;
        supported.extend(super::amx::tiles::<true>());
        if has_avx512_vnni() {
            supported.push(tiles!(OfBytes<Avx512Vnni>, InPlace, [1, 2, 3, 4], "avx512f,avx512vnni"));
        }
        if has_avx_vnni() {
            supported.push(tiles!(OfBytes<AvxVnni>, InPlace, [2], "avx2,avxvnni"));
        }
        if level() >= Level::Avx2 {
            supported.push(tiles!(OfWidenedBytes, Widened, [2], "avx2"));
        }
    }
    #[cfg(target_arch = "aarch64")]
    {
        if super::registers::neon::has_dotprod() {
            supported.push(tiles!(OfCentredBytes, InPlace, [4], "dotprod"));
        }
        if level() == Level::Neon {
            supported.push(tiles!(OfWidenedBytes, Widened, [4]));
        }
    }
    supported.push(tiles!(OfBytes<Portable>, InPlace, [4]));
    supported
});

/// The same for bfloat16, for which there may be none.
pub(super) static FOR_BFLOAT16: LazyLock<Vec<Tiles>> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    if super::registers::x86::has_avx512_vnni() && is_x86_feature_detected!("avx512bf16") {
        let vectors = tiles!(
            OfBfloat16<super::registers::x86::Avx512Vnni>,
            InPlace,
            [1, 2, 3, 4],
            "avx512f,avx512bf16"
        );
        return super::amx::tiles::<false>().into_iter().chain([vectors]).collect();
    }
    // x86's baseline is there for tests, which thereby reach these kernels on any machine.
    let is_tested = cfg!(target_arch = "x86_64") && level() == Level::Baseline;
    Vec::from_iter(is_tested.then(|| tiles!(OfBfloat16<Portable>, InPlace, [4])))
});
