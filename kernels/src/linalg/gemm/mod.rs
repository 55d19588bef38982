//! Matrix products on the CPU, over raw pointers: the core of `matmul` and of convolution.
//!
//! Three levels, from the outside in:
//!
//! 1. `grid.rs` cuts the result into *blocks*, which threads compute independently.
//! 2. `block.rs` walks a block in cache-sized pieces, copying operands where that pays.
//! 3. `micro.rs` computes one *tile* of six rows in registers, and applies the [`Epilogue`].
//!
//! The inner dimension is never shared between threads, and how it is cut depends only on the
//! operands. So results are the same, bit for bit, for any number of threads.

mod block;
mod grid;
mod micro;
mod narrow;
mod pack;
#[cfg(test)]
mod tests;

use std::ops::Range;

use grid::max_block_rows;

use super::epilogue::{EpilogueMap, cpu::runs_of_block};
pub use crate::cpu::matrix::Matrix;
pub(crate) use crate::cpu::matrix::{copy, copy_run};
use crate::cpu::parallel::for_each_task;

pub(crate) use grid::{GemmGrid, part, threads_for};
pub use micro::Tiled;
pub(crate) use narrow::{narrow, widen};
pub(crate) use pack::padded_stride;
pub use pack::{pack, panel_width};

/// A left operand that exists nowhere in memory, such as the patches of an image.
pub trait Gather<T>: Sync {
    /// Writes the given rows and columns of the operand for product `index` of the batch to `to`,
    /// whose column stride is 1.
    ///
    /// # Safety
    /// The ranges are within the operand, and `to` is valid for their lengths.
    unsafe fn gather(&self, index: usize, rows: Range<usize>, cols: Range<usize>, to: Matrix<T>);
}

/// The `m × k` operand.
#[derive(Clone, Copy)]
pub enum Lhs<'a, T> {
    Strided(Matrix<T>),
    /// The source, and the index to pass to it.
    Gathered(&'a dyn Gather<T>, usize),
}

/// The `k × n` operand.
#[derive(Clone, Copy)]
pub enum Rhs<T> {
    Strided(Matrix<T>),
    /// What [`pack`] wrote for [`panel_width`].
    Packed(*const T),
    /// The same in half the bytes: see `narrow.rs`.
    Narrowed(*const T),
}

/// What happens to a product before it is stored: `relu?(alpha * product + bias + residual)`.
#[derive(Clone, Copy)]
pub struct Epilogue<T> {
    pub alpha: T,
    /// `m × n`, so the usual bias has a row stride of 0.
    pub bias: Option<Matrix<T>>,
    /// `m × n`. It may be the result matrix itself.
    pub residual: Option<Matrix<T>>,
    pub relu: bool,
}

impl<T: Tiled> Default for Epilogue<T> {
    fn default() -> Self {
        Self { alpha: T::one(), bias: None, residual: None, relu: false }
    }
}

/// `c = epilogue(a * b)`.
#[derive(Clone, Copy)]
pub struct Gemm<'a, T> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Lhs<'a, T>,
    pub b: Rhs<T>,
    pub c: Matrix<T>,
    pub epilogue: Epilogue<T>,
}

impl<T: Tiled> Gemm<'_, T> {
    /// Computes the product on this thread.
    ///
    /// # Safety
    /// Every matrix is valid for its extents. The elements of `c` are distinct, nothing else uses
    /// them meanwhile, and they overlap no operand, except that `c` may equal the residual.
    pub unsafe fn run_serial(&self) {
        // SAFETY: the caller's contract.
        unsafe { self.run_fetching(&[]) }
    }

    /// Like [`run_serial`](Self::run_serial), and meanwhile brings `upcoming` into cache, unless `b` is packed.
    ///
    /// # Safety
    /// The same.
    pub unsafe fn run_fetching(&self, upcoming: &[T]) {
        let parts = self.m.div_ceil(max_block_rows::<T>(self.k));
        for index in 0..parts {
            let (rows, upcoming) = (
                part(self.m, micro::TILE_ROWS, parts, index),
                &upcoming[part(upcoming.len(), 1, parts, index)],
            );
            // SAFETY: the caller's contract.
            unsafe { block::compute(self, &T::kernels()[0], rows, 0..self.n, upcoming) };
        }
    }
}

/// Computes `count` products of equal extents, in parallel if they are large enough.
///
/// `map` follows the epilogue. With one, the products together must fill its result, from the first one's `c` on.
///
/// # Safety
/// As for [`Gemm::run_serial`], for all the products together, and the map's arrays are host memory under a guard.
pub unsafe fn run_batch<'a, T: Tiled>(
    count: usize,
    product: &(dyn Fn(usize) -> Gemm<'a, T> + Sync),
    map: Option<&EpilogueMap<'_>>,
) {
    if count == 0 {
        return;
    }
    let Gemm { m, n, k, c: result, .. } = product(0);
    if m == 0 || n == 0 {
        return;
    }
    let row_stride = result.row_stride.unsigned_abs();
    let by_blocks = map.filter(|_| EpilogueMap::suits_blocks_of(m, n, row_stride));
    let kernels = &T::kernels()[0];
    // Few rows or columns cost as much as several, since memory then sets the pace.
    let depth = k.max(4).saturating_add(by_blocks.map_or(0, EpilogueMap::work));
    let threads = threads_for([count, m.max(8), n.max(4), depth].into_iter().fold(1, usize::saturating_mul));
    let grid = GemmGrid::new::<T>(count, [m, n, k], kernels.width, threads);
    for_each_task(count * grid.len(), threads > 1, &|task| {
        let block = grid.block(task);
        let product = product(block.index);
        // SAFETY: the caller's contract, and blocks are disjoint.
        unsafe {
            block::compute(&product, kernels, block.rows.clone(), block.cols.clone(), &[]);
            if let Some(map) = by_blocks {
                let first = product.c.ptr.offset_from_unsigned(result.at(0, 0));
                let cols = first + block.cols.start..first + block.cols.end;
                map.apply(result.at(0, 0).cast(), &mut runs_of_block(block.rows, cols, row_stride));
            }
        }
    });
    if let (Some(map), None) = (map, by_blocks) {
        // SAFETY: the caller's contract, and the result is complete.
        unsafe { map.apply_to_all(result.ptr) };
    }
}
