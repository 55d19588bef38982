//! One thread's block of a product, walked so that each operand is read from the right cache.
//!
//! The inner dimension is cut into *slabs*. For each slab, the block's rows of `a` stay in L2 while
//! one *panel* of `b`, a tile wide, stays in L1 and meets them all. Rows of `a` are read where they
//! lie if they are contiguous, so with packed weights nothing is copied at all.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::grid::MAX_BLOCK_COLS;
use super::micro::{Kernels, MAX_TILE_COLS, RegisterTile, TILE_ROWS, UNROLL};
use super::pack::pack;
use super::{Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, padded_stride, part};
use crate::accumulate::{CompensatedSum, LONGEST_CHAIN, LONGEST_WHOLE_PRODUCT};
use crate::cpu::matrix::copy;
use crate::cpu::{vector::relu, with_scratch};

/// The most bytes of one row of `a` in a slab.
pub(super) const MAX_DEPTH: usize = 3072;
/// Slab depth when a few rows sweep over unpacked weights: as many streams as prefetchers follow.
const SWEEP_DEPTH: usize = 16;
/// Columns of `b` that are packed together, so that whole cache lines are read in runs.
const PACK_COLS: usize = 2 * MAX_TILE_COLS;
/// Matrices up to this many elements are in cache wherever their rows lie.
const SMALL: usize = 8192;

/// Computes the given rows and columns of `gemm.c`. The columns start on a panel's boundary.
///
/// # Safety
/// As for [`Gemm::run_serial`], and the CPU supports `kernels`.
pub(super) unsafe fn compute<T: Tiled>(
    gemm: &Gemm<T>,
    kernels: &Kernels<T>,
    rows: Range<usize>,
    cols: Range<usize>,
    upcoming: &[T],
) {
    // SAFETY: the caller's contract.
    unsafe {
        if gemm.k <= LONGEST_WHOLE_PRODUCT {
            return compute_part(gemm, kernels, rows, cols, 0..gemm.k, upcoming);
        }
        for first in cols.clone().step_by(MAX_BLOCK_COLS) {
            compute_long(gemm, kernels, rows.clone(), first..cols.end.min(first + MAX_BLOCK_COLS));
        }
    }
}

/// Adds up the products of parts of the inner dimension without rounding, and then applies the epilogue.
unsafe fn compute_long<T: Tiled>(
    gemm: &Gemm<T>,
    kernels: &Kernels<T>,
    rows: Range<usize>,
    cols: Range<usize>,
) {
    const PART: usize = LONGEST_CHAIN * SWEEP_DEPTH;
    let mut totals = vec![CompensatedSum::default(); rows.len() * cols.len()];
    with_scratch::<T, _>(totals.len(), |products| {
        for first in (0..gemm.k).step_by(PART) {
            let origin = products.as_mut_ptr().wrapping_sub(rows.start * cols.len() + cols.start);
            let bare =
                Gemm { c: Matrix::row_major(origin, cols.len()), epilogue: Epilogue::default(), ..*gemm };
            let terms = first..gemm.k.min(first + PART);
            // SAFETY: the contract of `compute`, and the block's part of `c` is the scratch.
            unsafe { compute_part(&bare, kernels, rows.clone(), cols.clone(), terms, &[]) };
            totals
                .iter_mut()
                .zip(&*products)
                .for_each(|(total, product)| *total = total.plus(product.as_f64()));
        }
    });
    for (row, totals) in rows.zip(totals.chunks(cols.len())) {
        for (col, total) in cols.clone().zip(totals) {
            // SAFETY: the contract of `compute`.
            unsafe { gemm.store(T::of(total.value()), row, col) };
        }
    }
}

/// Like [`compute`], over some `terms` of the inner dimension.
unsafe fn compute_part<T: Tiled>(
    gemm: &Gemm<T>,
    kernels: &Kernels<T>,
    rows: Range<usize>,
    cols: Range<usize>,
    terms: Range<usize>,
    upcoming: &[T],
) {
    let (&Gemm { m, n, k, .. }, first_term) = (gemm, terms.start);
    if let (Lhs::Strided(a), Rhs::Strided(b)) = (gemm.a, gemm.b)
        && (m <= 2 || n <= 2)
        && (a.col_stride, b.row_stride) == (1, 1)
    {
        let factors = [a.starting_at(0, first_term), b.starting_at(first_term, 0)];
        // SAFETY: the caller's contract.
        return unsafe { by_dot_products(gemm, kernels, factors, terms.len(), rows, cols) };
    }
    if let (1, Lhs::Strided(a @ Matrix { col_stride: 1, .. }), Rhs::Packed(packed) | Rhs::Narrowed(packed)) =
        (m, gemm.a, gemm.b)
    {
        // SAFETY: the caller's contract.
        return unsafe { one_row(gemm, kernels, a.ptr, packed, terms, cols) };
    }

    // Packing `b` pays only if several tiles then read it, and from a better place than before.
    let b_in_place = matches!(gemm.b, Rhs::Strided(b)
        if b.col_stride == 1 && (m <= TILE_ROWS || k * b.row_stride.unsigned_abs() <= SMALL));
    let max_depth = match () {
        () if b_in_place && k * n > SMALL => SWEEP_DEPTH,
        () if k > LONGEST_WHOLE_PRODUCT => LONGEST_CHAIN,
        () => MAX_DEPTH / size_of::<T>(),
    };
    let slabs = terms.len().div_ceil(max_depth).max(1);
    let max_depth = max_depth.min(terms.len());

    let a_in_place = match gemm.a {
        Lhs::Strided(a) if a.col_stride == 1 && !(crowds_cache(a) && cols.len() > PACK_COLS) => Some(a),
        _ => None,
    };
    let a_stride = padded_stride::<T>(max_depth);
    let a_len = if a_in_place.is_some() { 0 } else { rows.len() * a_stride };
    let (width, tiles) = (kernels.width, rows.len().div_ceil(TILE_ROWS));
    let b_len = match gemm.b {
        Rhs::Packed(_) => 0,
        Rhs::Narrowed(_) => max_depth * width,
        Rhs::Strided(_) => max_depth * PACK_COLS,
    };
    // Between them, a panel's tiles fetch the next packed one, or else their share of what is upcoming.
    let prefetch_step = match gemm.b {
        Rhs::Packed(_) | Rhs::Narrowed(_) => gemm.packed_len(UNROLL * width * size_of::<T>()).div_ceil(tiles),
        Rhs::Strided(_) if upcoming.is_empty() => 0,
        Rhs::Strided(_) => {
            size_of_val(upcoming).div_ceil((cols.len().div_ceil(width) * tiles * (k / UNROLL)).max(1))
        }
    };
    // Asking for an address that is not mapped is slow.
    let mut unfetched = if upcoming.is_empty() { std::ptr::from_ref(gemm).cast() } else { upcoming.as_ptr() };

    with_scratch::<T, _>(a_len + b_len, |scratch| {
        let (a_copy, b_copy) = scratch.split_at_mut(a_len);
        let (a_copy, b_copy) = (Matrix::row_major(a_copy.as_mut_ptr(), a_stride), b_copy.as_mut_ptr());
        for slab in 0..slabs {
            let inner = part(terms.len(), UNROLL, slabs, slab);
            let inner = first_term + inner.start..first_term + inner.end;
            let depth = inner.len();
            let a = a_in_place.map_or(a_copy, |a| a.starting_at(rows.start, inner.start));
            // SAFETY: the ranges are within `a`, and the scratch was sized for them.
            unsafe {
                match gemm.a {
                    _ if a_in_place.is_some() => {}
                    Lhs::Strided(from) => {
                        copy(from.starting_at(rows.start, inner.start), rows.len(), depth, a)
                    }
                    Lhs::Gathered(from, index) => from.gather(index, rows.clone(), inner.clone(), a),
                }
            }

            for col in cols.clone().step_by(width) {
                let used = width.min(cols.end - col);
                let (b, next_panel) = match gemm.b {
                    Rhs::Packed(packed) | Rhs::Narrowed(packed) => {
                        let panel = |row: usize, col: usize| {
                            packed.wrapping_add(gemm.packed_len(col * k + row * width))
                        };
                        let wraps = col + width >= cols.end && inner.end < k;
                        let next = if wraps {
                            panel(inner.end, cols.start)
                        } else {
                            panel(inner.start, col + width)
                        };
                        let mut own = panel(inner.start, col);
                        if let Rhs::Narrowed(_) = gemm.b {
                            // SAFETY: the slab is within the panel, and the scratch was sized for it.
                            unsafe { (kernels.widen_rows)(depth, own, b_copy) };
                            own = b_copy;
                        }
                        (Matrix::row_major(own, width), Some(next))
                    }
                    Rhs::Strided(b) if b_in_place && used & (kernels.lanes() - 1) == 0 => {
                        (b.starting_at(inner.start, col), None)
                    }
                    Rhs::Strided(b) => {
                        let offset = if b_in_place { 0 } else { (col - cols.start) % PACK_COLS };
                        if offset == 0 {
                            let count = PACK_COLS.min(cols.end - col);
                            // SAFETY: those columns are within `b`, and the scratch holds `PACK_COLS`.
                            unsafe { pack(b.starting_at(inner.start, col), depth, count, width, b_copy) };
                        }
                        (Matrix::row_major(b_copy.wrapping_add(offset * depth), width), None)
                    }
                };

                // The first slab starts from the bias and residual, and the others from the sum so far.
                let place = |matrix: Matrix<T>| matrix.starting_at(rows.start, col);
                let epilogue = &gemm.epilogue;
                let first_tile = RegisterTile {
                    depth,
                    a,
                    b,
                    c: place(gemm.c),
                    last_lanes: ((used - 1) & (kernels.lanes() - 1)) + 1,
                    alpha: epilogue.alpha,
                    bias: epilogue.bias.filter(|_| slab == 0).map(place),
                    addend: if slab == 0 { epilogue.residual } else { Some(gemm.c) }.map(place),
                    relu: epilogue.relu && slab + 1 == slabs,
                    prefetch: next_panel.unwrap_or(unfetched).cast(),
                    prefetch_step,
                };
                unfetched = unfetched.wrapping_byte_add(tiles * (depth / UNROLL) * prefetch_step);
                // SAFETY: the tiles cover `rows` and `used` columns; `b` is as wide as the kernel that reads it.
                unsafe { column_of_tiles(kernels, first_tile, rows.len(), used) };
            }
        }
    });
}

/// Whether the rows are so far apart, by a power of two, that they share a few of the cache's sets.
fn crowds_cache<T>(matrix: Matrix<T>) -> bool {
    (matrix.row_stride.unsigned_abs() * size_of::<T>()).is_multiple_of(4096)
}

/// Runs `tile` and those below it, over `rows` rows and `cols` columns of one panel.
#[inline(always)]
unsafe fn column_of_tiles<T: Tiled>(
    kernels: &Kernels<T>,
    mut tile: RegisterTile<T>,
    mut rows: usize,
    cols: usize,
) {
    let by_height = &kernels.tiles[(cols - 1) >> kernels.lanes().ilog2()];
    let contiguous = |matrix: Option<Matrix<T>>| matrix.is_none_or(|matrix| matrix.col_stride == 1);
    let direct = tile.c.col_stride == 1 && contiguous(tile.bias) && contiguous(tile.addend);
    while rows > 0 {
        // One or two rows cannot keep the multipliers busy, so 7 is cut as 4 + 3 and 8 as 4 + 4.
        let height = if matches!(rows, 7 | 8) { 4 } else { rows.min(TILE_ROWS) };
        let kernel = by_height[height - 1];
        // SAFETY: the caller's contract.
        unsafe { if direct { kernel(&tile) } else { through_buffer(kernel, &tile, height, cols) } }
        rows -= height;
        let down = |matrix: Matrix<T>| matrix.starting_at(height, 0);
        (tile.a, tile.c) = (down(tile.a), down(tile.c));
        (tile.bias, tile.addend) = (tile.bias.map(down), tile.addend.map(down));
        tile.prefetch = tile.prefetch.wrapping_add(tile.depth / UNROLL * tile.prefetch_step);
    }
}

/// A tile that cannot be stored as vectors, because it or an addend is strided.
unsafe fn through_buffer<T: Tiled>(
    kernel: unsafe fn(&RegisterTile<T>),
    tile: &RegisterTile<T>,
    rows: usize,
    cols: usize,
) {
    let mut buffer = [MaybeUninit::<T>::uninit(); TILE_ROWS * MAX_TILE_COLS];
    let products = Matrix::row_major(buffer.as_mut_ptr().cast::<T>(), MAX_TILE_COLS);
    // SAFETY: the buffer holds any tile, and the kernel writes all that is read from it.
    unsafe {
        kernel(&RegisterTile { c: products, bias: None, addend: None, relu: false, ..*tile });
        for row in 0..rows {
            for col in 0..cols {
                *tile.c.at(row, col) =
                    finish(*products.at(row, col), [tile.bias, tile.addend], tile.relu, row, col);
            }
        }
    }
}

/// The epilogue for one element, after scaling.
#[inline(always)]
unsafe fn finish<T: Tiled>(
    mut value: T,
    addends: [Option<Matrix<T>>; 2],
    rectify: bool,
    row: usize,
    col: usize,
) -> T {
    for addend in addends.iter().flatten() {
        // SAFETY: the caller passes an element of the result, and addends have its extents.
        value += unsafe { *addend.at(row, col) };
    }
    if rectify { relu(value) } else { value }
}

impl<T: Tiled> Gemm<'_, T> {
    /// How much room `len` of the packed weights take.
    fn packed_len(&self, len: usize) -> usize {
        if let Rhs::Narrowed(_) = self.b { len / 2 } else { len }
    }

    /// Writes an element of the result as the epilogue of `product`.
    #[inline(always)]
    unsafe fn store(&self, product: T, row: usize, col: usize) {
        let Epilogue { alpha, bias, residual, relu } = self.epilogue;
        // SAFETY: the caller passes an element of its block.
        unsafe { *self.c.at(row, col) = finish(product * alpha, [bias, residual], relu, row, col) };
    }
}

/// For one row times packed weights. Memory sets the pace, and delivers four panels at once much faster than one.
unsafe fn one_row<T: Tiled>(
    gemm: &Gemm<T>,
    kernels: &Kernels<T>,
    row: *const T,
    packed: *const T,
    terms: Range<usize>,
    cols: Range<usize>,
) {
    let (width, is_narrowed) = (kernels.width, matches!(gemm.b, Rhs::Narrowed(_)));
    for first in cols.clone().step_by(4 * width) {
        // Past the end, the last panel is read again.
        let panel = |number: usize| {
            let col = (first + number * width).min((cols.end - 1) / width * width);
            packed.wrapping_add(gemm.packed_len(col * gemm.k + terms.start * width))
        };
        let mut products = [T::zero(); 4 * MAX_TILE_COLS];
        // SAFETY: the caller's contract. Panels are padded to their width, and only the block's columns are stored.
        unsafe {
            let (row, panels) = (row.add(terms.start), std::array::from_fn(panel));
            (kernels.row_by_panels)(terms.len(), row, panels, is_narrowed, products.as_mut_ptr());
            (first..cols.end)
                .zip(&products[..4 * width])
                .for_each(|(col, &product)| gemm.store(product, 0, col));
        }
    }
}

/// For a matrix times a vector or two, when both are contiguous along the inner dimension.
unsafe fn by_dot_products<T: Tiled>(
    gemm: &Gemm<T>,
    kernels: &Kernels<T>,
    [a, b]: [Matrix<T>; 2],
    depth: usize,
    rows: Range<usize>,
    cols: Range<usize>,
) {
    /// With the narrowest vectors of float32, a dot product has eight running sums.
    const PART_LEN: usize = 8 * LONGEST_CHAIN;
    let few_rows = gemm.m < gemm.n;
    let (few, many) = if few_rows { (rows, cols) } else { (cols, rows) };
    let (row_of_a, col_of_b) = (a, Matrix::new(b.ptr, b.col_stride, 1));
    let (vectors, matrix) = if few_rows { (row_of_a, col_of_b) } else { (col_of_b, row_of_a) };
    for first in many.clone().step_by(4) {
        // At the end, the last line stands in for those that are missing.
        let lines =
            |start| std::array::from_fn(|i| matrix.at((first + i).min(many.end - 1), start).cast_const());
        for vector in few.clone() {
            // SAFETY: the lines are `depth` long, and each element stored is in the block.
            unsafe {
                let mut dots = [T::zero(); 4];
                for start in (0..depth).step_by(PART_LEN) {
                    let part =
                        (kernels.dots)(PART_LEN.min(depth - start), vectors.at(vector, start), lines(start));
                    dots.iter_mut().zip(part).for_each(|(dot, part)| *dot += part);
                }
                for (line, dot) in (first..many.end).zip(dots) {
                    let (row, col) = if few_rows { (vector, line) } else { (line, vector) };
                    gemm.store(dot, row, col);
                }
            }
        }
    }
}
