//! The micro-kernels: one generic source, compiled for each instruction set and chosen at run time.

use std::sync::LazyLock;

use num_traits::Zero;

use super::Matrix;
use crate::accumulate::LONGEST_CHAIN;
use crate::cpu::{
    Real,
    simd::{keep_load_order, prefetch, prefetch_run},
    vector::{InVectors, Vector},
};

/// Rows in a full tile. Six rows of two vectors fill AVX2's registers, and of four AVX-512's or NEON's.
pub(super) const TILE_ROWS: usize = 6;
/// The widest tile of any instruction set, in elements.
pub(super) const MAX_TILE_COLS: usize = 64;
/// Steps along the inner dimension for each round of prefetches.
pub(super) const UNROLL: usize = 4;

/// One register tile's work: `c = relu?(alpha * a * b + bias + addend)`. Every column stride is 1.
#[derive(Clone, Copy)]
pub(super) struct RegisterTile<T> {
    pub depth: usize,
    pub a: Matrix<T>,
    pub b: Matrix<T>,
    pub c: Matrix<T>,
    /// How many lanes of a row's last vector are in `c` and the addends. `b` has all of them.
    pub last_lanes: usize,
    pub alpha: T,
    pub bias: Option<Matrix<T>>,
    pub addend: Option<Matrix<T>>,
    pub relu: bool,
    /// Memory that a later tile will read. Each round asks for as much as a row of `b`, `prefetch_step` bytes further on.
    pub prefetch: *const u8,
    pub prefetch_step: usize,
}

type TileKernel<T> = unsafe fn(&RegisterTile<T>);

/// The micro-kernels for one element type and instruction set.
pub struct Kernels<T> {
    /// Columns in a full tile, and so in a panel of packed weights.
    pub(super) width: usize,
    /// Indexed by the vectors in a row and then by the rows, each less one.
    pub(super) tiles: Vec<[TileKernel<T>; TILE_ROWS]>,
    /// The dot products of a vector with four others, all of the given length.
    pub(super) dots: unsafe fn(usize, *const T, [*const T; 4]) -> [T; 4],
    /// Adds the products of a vector with four packed panels of the given depth to as many rows, one after another.
    /// The flag says whether they are narrowed.
    pub(super) row_by_panels: unsafe fn(usize, *const T, [*const T; 4], bool, *mut T),
    /// Widens so many rows of a narrowed panel.
    pub(super) widen_rows: unsafe fn(usize, *const T, *mut T),
}

impl<T> Kernels<T> {
    /// The elements in a vector, which is a power of two.
    #[inline(always)]
    pub(super) fn lanes(&self) -> usize {
        self.width >> self.tiles.len().ilog2()
    }
}

/// The element types that the CPU multiplies in. Halves are converted to `f32` first.
pub trait Tiled: Real + InVectors + bytemuck::Pod {
    /// The kernels that this CPU can run, fastest first.
    fn kernels() -> &'static [Kernels<Self>];
}

/// # Safety
/// The CPU supports `V`, and the tile's matrices are valid for `ROWS` rows and `VECTORS` vectors.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "indices name registers, and compile faster than iterators")]
unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(tile: &RegisterTile<V::Scalar>) {
    // SAFETY: every access is within the extents that the caller vouches for.
    unsafe {
        let zero = V::splat(V::Scalar::zero());
        let mut sums = [[zero; VECTORS]; ROWS];
        let (mut a, mut b, mut ahead) = (tile.a.ptr, tile.b.ptr, tile.prefetch);
        // The rows of `c` are too far apart for the hardware to see them coming.
        for r in 0..ROWS {
            let row = tile.c.ptr.offset(r as isize * tile.c.row_stride);
            prefetch_run(row, VECTORS * V::LANES);
            // A row that is not aligned ends in one more line.
            prefetch(row.cast::<u8>().wrapping_add(size_of::<[V; VECTORS]>() - 1));
        }
        macro_rules! step {
            () => {
                let mut b_row = [zero; VECTORS];
                for v in 0..VECTORS {
                    b_row[v] = V::load(b.add(v * V::LANES));
                }
                for r in 0..ROWS {
                    let a_value = V::splat(*a.offset(r as isize * tile.a.row_stride));
                    for v in 0..VECTORS {
                        sums[r][v] = a_value.mul_add(b_row[v], sums[r][v]);
                    }
                    keep_load_order();
                }
                a = a.add(1);
                b = b.wrapping_offset(tile.b.row_stride);
            };
        }
        for _ in 0..tile.depth / UNROLL {
            prefetch_run(ahead, size_of::<[V; VECTORS]>());
            ahead = ahead.wrapping_add(tile.prefetch_step);
            for _ in 0..UNROLL {
                step!();
            }
        }
        for _ in 0..tile.depth % UNROLL {
            step!();
        }

        let at = |m: Matrix<V::Scalar>, r: usize, v: usize| {
            m.ptr.offset(r as isize * m.row_stride).add(v * V::LANES)
        };
        macro_rules! update {
            (|$sum:ident, $r:ident, $v:ident| $value:expr) => {
                for $r in 0..ROWS {
                    for $v in 0..VECTORS {
                        let $sum = sums[$r][$v];
                        sums[$r][$v] = $value;
                    }
                }
            };
        }
        let (alpha, last_lanes) = (V::splat(tile.alpha), tile.last_lanes);
        let lanes = |v: usize| if v + 1 == VECTORS { last_lanes } else { V::LANES };
        update!(|sum, r, v| sum.mul_add(alpha, zero));
        if let Some(bias) = tile.bias {
            update!(|sum, r, v| sum.add(V::load_first(at(bias, r, v), lanes(v))));
        }
        if let Some(addend) = tile.addend {
            update!(|sum, r, v| sum.add(V::load_first(at(addend, r, v), lanes(v))));
        }
        if tile.relu {
            update!(|sum, r, v| sum.relu());
        }
        let c = tile.c;
        for r in 0..ROWS {
            for v in 0..VECTORS {
                sums[r][v].store_first(at(c, r, v), lanes(v));
            }
        }
    }
}

/// # Safety
/// The CPU supports `V`, and all five vectors are valid for `len` elements.
#[inline(always)]
unsafe fn dots<V: Vector>(len: usize, x: *const V::Scalar, ys: [*const V::Scalar; 4]) -> [V::Scalar; 4] {
    let zero = V::Scalar::zero();
    // SAFETY: indices stay below `len`, and no vector has more than `MAX_TILE_COLS` lanes.
    unsafe {
        let mut sums = [[V::splat(zero); 2]; 4];
        let mut done = 0;
        while done + 2 * V::LANES <= len {
            for half in 0..2 {
                let x = V::load(x.add(done));
                for (sum, y) in sums.iter_mut().zip(ys) {
                    sum[half] = x.mul_add(V::load(y.add(done)), sum[half]);
                }
                done += V::LANES;
            }
        }
        let mut results = [zero; 4];
        for (i, y) in ys.into_iter().enumerate() {
            let mut lanes = [zero; MAX_TILE_COLS];
            sums[i][0].add(sums[i][1]).store(lanes.as_mut_ptr());
            let body = lanes[..V::LANES].iter().fold(zero, |sum, &lane| sum + lane);
            results[i] = (done..len).fold(body, |sum, k| sum + *x.add(k) * *y.add(k));
        }
        results
    }
}

/// # Safety
/// The CPU supports `V`. `x` has `depth` elements, each panel that many rows of `VECTORS` vectors, or half as many
/// if it `IS_NARROWED`, and `products` a row for each.
#[inline(always)]
unsafe fn row_by_panels<V: Vector, const VECTORS: usize, const IS_NARROWED: bool>(
    depth: usize,
    x: *const V::Scalar,
    panels: [*const V::Scalar; 4],
    products: *mut V::Scalar,
) {
    // SAFETY: every access is within the extents that the caller vouches for.
    unsafe {
        for first in (0..depth).step_by(LONGEST_CHAIN) {
            let mut sums = [[V::splat(V::Scalar::zero()); VECTORS]; 4];
            for row in first..depth.min(first + LONGEST_CHAIN) {
                let factor = V::splat(*x.add(row));
                for (sums, panel) in sums.iter_mut().zip(panels) {
                    let half = VECTORS / 2;
                    let start = panel.add(row * if IS_NARROWED { half } else { VECTORS } * V::LANES);
                    for v in 0..half {
                        let at = |v: usize| start.add(v * V::LANES);
                        let [first, second] = match IS_NARROWED {
                            true => V::load(at(v)).widen_pairs(),
                            false => [V::load(at(v)), V::load(at(half + v))],
                        };
                        sums[v] = factor.mul_add(first, sums[v]);
                        sums[half + v] = factor.mul_add(second, sums[half + v]);
                    }
                }
            }
            for (v, sum) in sums.as_flattened().iter().enumerate() {
                let product = products.add(v * V::LANES);
                sum.add(V::load(product)).store(product);
            }
        }
    }
}

/// # Safety
/// The CPU supports `V`. `to` has `rows` rows of `VECTORS` vectors, and `from` half as many vectors.
#[inline(always)]
unsafe fn widen_rows<V: Vector, const VECTORS: usize>(
    rows: usize,
    from: *const V::Scalar,
    to: *mut V::Scalar,
) {
    let half = VECTORS / 2;
    for row in 0..rows {
        for v in 0..half {
            // SAFETY: every access is within the extents that the caller vouches for.
            unsafe {
                let [first, second] = V::load(from.add((row * half + v) * V::LANES)).widen_pairs();
                first.store(to.add((row * VECTORS + v) * V::LANES));
                second.store(to.add((row * VECTORS + half + v) * V::LANES));
            }
        }
    }
}

/// The [`Kernels`] for tiles that are up to `$vectors` registers wide.
macro_rules! kernels {
    ($(#[$features:meta])? $($fewer:literal)+, $vectors:literal x $register:ty) => {{
        type Scalar = <$register as Vector>::Scalar;
        $(#[$features])?
        unsafe fn tile_of<const ROWS: usize, const VECTORS: usize>(work: &RegisterTile<Scalar>) {
            // SAFETY: the caller's contract is the same.
            unsafe { tile::<$register, ROWS, VECTORS>(work) }
        }
        $(#[$features])?
        unsafe fn dots_of(len: usize, x: *const Scalar, ys: [*const Scalar; 4]) -> [Scalar; 4] {
            // SAFETY: the caller's contract is the same.
            unsafe { dots::<$register>(len, x, ys) }
        }
        $(#[$features])?
        unsafe fn row_of(depth: usize, x: *const Scalar, panels: [*const Scalar; 4], is_narrowed: bool, products: *mut Scalar) {
            // SAFETY: the caller's contract is the same.
            unsafe {
                match size_of::<Scalar>() == 4 && is_narrowed {
                    true => row_by_panels::<$register, $vectors, true>(depth, x, panels, products),
                    false => row_by_panels::<$register, $vectors, false>(depth, x, panels, products),
                }
            }
        }
        $(#[$features])?
        unsafe fn widen_of(rows: usize, from: *const Scalar, to: *mut Scalar) {
            // SAFETY: the caller's contract is the same.
            unsafe { widen_rows::<$register, $vectors>(rows, from, to) }
        }
        fn tiles<const V: usize>() -> [TileKernel<Scalar>; TILE_ROWS] {
            [tile_of::<1, V>, tile_of::<2, V>, tile_of::<3, V>, tile_of::<4, V>, tile_of::<5, V>, tile_of::<6, V>]
        }
        Kernels {
            width: $vectors * <$register as Vector>::LANES,
            tiles: vec![$(tiles::<$fewer>(),)+ tiles::<$vectors>()],
            dots: dots_of,
            row_by_panels: row_of,
            widen_rows: widen_of,
        }
    }};
}

macro_rules! impl_tiled {
    ($scalar:ty: $avx512:ident, $avx2:ident, $neon:ident, $portable:ty) => {
        impl Tiled for $scalar {
            fn kernels() -> &'static [Kernels<Self>] {
                static SUPPORTED: LazyLock<Vec<Kernels<$scalar>>> = LazyLock::new(|| {
                    let mut supported = vec![kernels!(1, 2 x $portable)];
                    #[cfg(target_arch = "x86_64")]
                    {
                        use crate::cpu::simd::{Level, level};
                        use std::arch::x86_64::{$avx2, $avx512};
                        if level() >= Level::Avx2 {
                            supported.push(kernels!(#[target_feature(enable = "avx2,fma")] 1, 2 x $avx2));
                        }
                        if level() >= Level::Avx512 {
                            supported
                                .push(kernels!(#[target_feature(enable = "avx512f")] 1 2 3, 4 x $avx512));
                        }
                    }
                    #[cfg(target_arch = "aarch64")]
                    if crate::cpu::simd::level() == crate::cpu::simd::Level::Neon {
                        supported.push(kernels!(1 2 3, 4 x std::arch::aarch64::$neon));
                    }
                    supported.reverse();
                    supported
                });
                &SUPPORTED
            }
        }
    };
}

impl_tiled!(f32: __m512, __m256, float32x4_t, [f32; 4]);
impl_tiled!(f64: __m512d, __m256d, float64x2_t, [f64; 2]);
