//! LU factorisation with partial pivoting. The pivot is the first of the largest elements, and NaN counts as largest.

use std::ops::Range;

use ndgraph_runtime::{Device, Operand};
use ndgraph_shape::{DType, Result, ensure};

use super::{
    Batch, GROUP_HEADER, Pieces, TakePiece,
    block::{Block, LEAF, Triangle, divide, half, subtract_scaled},
    part,
};
use crate::{
    cpu::{
        parallel::{SharedSlice, for_each_task},
        try_with_scratch, with_scratch,
    },
    cuda::{Grid, Launcher, Module, WARP},
    launch,
    linalg::gemm::{Tiled, padded_stride},
    vectorized,
    vendor::cusolver::{Routine, Solver},
};

static LU: Module = Module(&[GROUP_HEADER, include_str!("lu.cu")]);

/// A matrix up to this size stays in cache, and is not worth sharing among threads.
const LARGEST_WHOLE: usize = 128;

/// One matrix, which is at least as high as wide, while it is factored in place.
struct Elimination<'a, T> {
    matrix: Block<T>,
    /// The row that each step swapped with its own.
    swaps: &'a mut [i32],
}

impl<T: Tiled> Elimination<'_, T> {
    /// Factors these columns, which all earlier ones have updated.
    fn factor(&mut self, columns: Range<usize>) {
        let (Range { start, end }, matrix) = (columns.clone(), self.matrix);
        if columns.len() <= LEAF {
            return self.factor_leaf(columns);
        }
        let middle = start + half(columns.len());
        self.factor(start..middle);
        let (right, below) = (matrix.part(start..middle, middle..end), middle..matrix.rows);
        // SAFETY: the four quarters are disjoint parts of the matrix, which is lent to `self`.
        unsafe {
            right.substitute(matrix.part(start..middle, start..middle), Triangle::UNIT_LOWER);
            matrix
                .part(below.clone(), middle..end)
                .subtract_product(matrix.part(below, start..middle), right);
        }
        self.factor(middle..end);
    }

    /// Works on a transposed copy, so that the long loops run along memory.
    fn factor_leaf(&mut self, columns: Range<usize>) {
        let (start, matrix) = (columns.start, self.matrix);
        let panel = matrix.part(start..matrix.rows, columns);
        // A power of two would put a row of the panel in one set of the cache.
        let (height, pitch) = (panel.rows, panel.rows.next_multiple_of(32) + 16);
        // SAFETY: the matrix is lent to `self`, and the two rows of a swap are distinct.
        with_scratch(pitch * panel.columns, |copy: &mut [T]| unsafe {
            for row in 0..height {
                copy.chunks_exact_mut(pitch)
                    .zip(panel.row(row))
                    .for_each(|(column, value)| column[row] = *value);
            }
            vectorized!(for step in 0..panel.columns {
                let chosen = step + largest(&copy[step * pitch..][step..height]);
                if chosen != step {
                    copy.chunks_exact_mut(pitch).for_each(|column| column.swap(step, chosen));
                    matrix.row(start + step).swap_with_slice(matrix.row(start + chosen));
                }
                self.swaps[start + step] = (start + chosen) as i32;
                let (column, later) = copy[step * pitch..].split_at_mut(pitch);
                let (pivot, multipliers) = (column[step], &mut column[step + 1..height]);
                // Below a pivot of 0 there are only zeros.
                if !pivot.is_zero() {
                    divide(multipliers, pivot);
                }
                for column in later.chunks_exact_mut(pitch) {
                    let factor = column[step];
                    subtract_scaled(&mut column[step + 1..height], factor, multipliers);
                }
            });
            for row in 0..height {
                copy.chunks_exact(pitch).zip(panel.row(row)).for_each(|(column, value)| *value = column[row]);
            }
        });
    }
}

/// Factors a square matrix by strips of columns. In each step, one task brings each later strip up to date, and the
/// task of the next strip goes on to factor it. So the search for pivots, which is serial, overlaps the products.
fn factor_by_strips<T: Tiled>(x: &[T], factors: &mut [T], swaps: &mut [i32]) -> Result<()> {
    let size = swaps.len();
    let (matrix, width) = (Block::of_mut(factors, size, size), if size > 2048 { 128 } else { 64 });
    let (count, pitch) = (size.div_ceil(width), padded_stride::<T>(width));
    let columns = |strip: usize| strip * width..size.min((strip + 1) * width);
    try_with_scratch(2 * size * pitch, |scratch: &mut [T]| {
        let (copies, swaps) = (Block::of_mut(scratch, 2 * size, pitch), SharedSlice::new(swaps));
        // A strip is factored, and then read by every task, in a copy whose rows do not crowd the cache.
        let copy_of = |strip: usize| {
            let first = strip % 2 * size;
            copies.part(first..first + size - strip * width, 0..columns(strip).len())
        };
        // SAFETY: a step's tasks write different strips. They read that step's copy and swaps, which none writes.
        unsafe {
            let factor = |strip: usize| {
                let (own, copy) = (matrix.part(strip * width..size, columns(strip)), copy_of(strip));
                (0..own.rows).for_each(|row| copy.row(row).copy_from_slice(own.row(row)));
                let swaps = swaps.part(columns(strip));
                Elimination { matrix: copy, swaps }.factor(0..own.columns);
                (0..own.rows).for_each(|row| own.row(row).copy_from_slice(copy.row(row)));
                swaps.iter_mut().for_each(|chosen| *chosen += (strip * width) as i32);
            };
            for_each_task(count, true, &|strip| {
                let own = matrix.part(0..size, columns(strip));
                (0..size).for_each(|row| own.row(row).copy_from_slice(&x[row * size..][columns(strip)]));
                if strip == 0 {
                    factor(0);
                }
            });
            for step in 0..count {
                let (lower, chosen) = (copy_of(step), &*swaps.part(columns(step)));
                for_each_task(count - 1, true, &|task| {
                    let strip = (step + 1 + task) % count;
                    let own = matrix.part(0..size, columns(strip));
                    for (row, &chosen) in
                        columns(step).zip(chosen).filter(|&(row, &chosen)| row != chosen as usize)
                    {
                        own.row(row).swap_with_slice(own.row(chosen as usize));
                    }
                    if strip > step {
                        let [solved, below] = [columns(step), columns(step).end..size]
                            .map(|rows| own.part(rows, 0..own.columns));
                        solved.substitute(lower.part(0..width, 0..width), Triangle::UNIT_LOWER);
                        below.subtract_product(lower.part(width..lower.rows, 0..width), solved);
                    }
                    if strip == step + 1 {
                        factor(strip);
                    }
                });
            }
        }
    })
}

#[inline(always)]
fn largest<T: Tiled>(values: &[T]) -> usize {
    let magnitude = |value: &T| value.as_f64().abs().to_bits();
    let most = values.iter().map(magnitude).fold(0, u64::max);
    values.iter().position(|value| magnitude(value) == most).unwrap_or(0)
}

/// Whether a pivot is 0, or less than one rounding of the terms that were subtracted to give it.
fn is_singular<T: Tiled>(factors: &[T], size: usize) -> bool {
    with_scratch(size, |bounds: &mut [T]| {
        // No multiplier exceeds 1, so the sums down U's columns settle most pivots without a strided pass.
        bounds.fill(T::zero());
        for (step, row) in factors.chunks_exact(size).enumerate() {
            let pivot = row[step].abs();
            let term = |earlier: usize| (row[earlier] * factors[earlier * size + step]).abs() * T::epsilon();
            let is_noise = || pivot < (0..step).map(term).fold(T::zero(), T::add);
            if pivot.is_zero() || (pivot < bounds[step] && is_noise()) {
                return true;
            }
            let later = bounds[step..].iter_mut().zip(&row[step..]);
            vectorized!(later.for_each(|(bound, value)| *bound += value.abs() * T::epsilon()));
        }
        false
    })
}

/// Gives L below the diagonal and U on and above it, the row of `x` that each row came from, and that order's sign.
pub fn cpu<T: Tiled>(
    batch: Batch,
    refuses_singular: bool,
    x: &[T],
    outputs: (&mut [T], &mut [i32], &mut [i32]),
) -> Result<()> {
    let size = batch.rows;
    batch.for_each_blocked(outputs, |index, factors, permutation, sign| {
        let x = batch.matrix(x, index);
        with_scratch(size, |swaps: &mut [i32]| -> Result<()> {
            if size > LARGEST_WHOLE {
                factor_by_strips(x, factors, swaps)?;
            } else {
                factors.copy_from_slice(x);
                Elimination { matrix: Block::of_mut(factors, size, size), swaps }.factor(0..size);
            }
            permutation.iter_mut().zip(0..).for_each(|(source, row)| *source = row);
            sign[0] = 1;
            for (row, &chosen) in swaps.iter().enumerate().filter(|&(row, &chosen)| row != chosen as usize) {
                permutation.swap(row, chosen as usize);
                sign[0] = -sign[0];
            }
            Ok(())
        })?;
        let is_refused = refuses_singular && size > 0 && is_singular(factors, size);
        ensure!(!is_refused, Value, "matrix {index} of the batch is singular");
        Ok(())
    })
}

fn routine(batch: Batch) -> Routine {
    Routine::Lu { dtype: batch.dtype, size: batch.rows }
}

pub fn cuda_workspace(batch: Batch, device: Device) -> Result<Pieces> {
    if batch.suits_groups() {
        return Ok(Vec::new());
    }
    let own = [(batch.dtype, batch.matrix_len()), (DType::Int32, batch.rows), (DType::Int32, 1)];
    Ok([&own[..], &routine(batch).workspace(device)?].concat())
}

/// # Safety
/// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`] takes, and `take`
/// must give the pieces of [`cuda_workspace`].
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    refuses_singular: bool,
    x: Operand<'_>,
    [factors, permutation, signs]: [Operand<'_>; 3],
    take: TakePiece<'_>,
) -> Result<()> {
    let batch @ Batch { dtype, count, rows: size, .. } = Batch::of(x);
    // SAFETY: the caller's contract.
    unsafe {
        if batch.suits_groups() {
            let (grid, staged_len) = (batch.groups(count, batch.staged_len()), batch.staged_len() as i32);
            launch!(
                launcher,
                LU.factor_lu[dtype, batch.group_size()],
                grid,
                (x, factors, permutation, signs, count, size as i32, staged_len)
            )?;
        } else {
            let (by_columns, swaps) = (take(dtype, batch.matrix_len())?, take(DType::Int32, size)?);
            let has_nan = take(DType::Int32, 1)?;
            let solver = Solver::new(launcher, routine(batch), take)?;
            let tiles = Grid::new(size.div_ceil(WARP).pow(2), 256);
            for index in 0..count {
                launch!(launcher, LU.clear_flag[], Grid::new(1, 1), (has_nan))?;
                launch!(launcher, LU.transpose[dtype, false], tiles, (part(x, index, count), by_columns, size, has_nan))?;
                solver.run(&[by_columns, swaps])?;
                launch!(launcher, LU.transpose[dtype, true], tiles, (by_columns, part(factors, index, count), size, has_nan))?;
                let (permutation, sign) = (part(permutation, index, count), part(signs, index, count));
                launch!(launcher, LU.follow_swaps[], Grid::covering(size, 64), (swaps, permutation, sign, size as i32))?;
            }
        }
        if refuses_singular {
            let lanes = if size > WARP { WARP } else { 1 };
            let grid = Grid::covering(count * size * lanes, 256);
            launch!(launcher, LU.check_pivots[dtype, lanes], grid, (factors, count, size, launcher.fault()))?;
        }
    }
    Ok(())
}
