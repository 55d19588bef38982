//! Cholesky factorisation. It gives the upper factor, whose rows are contiguous; to cuSOLVER that is the lower one.

use ndgraph_runtime::{Device, Operand};
use ndgraph_shape::{Result, ensure};

use super::{
    Batch, GROUP_HEADER, Pieces, TakePiece,
    block::{Block, LEAF, Triangle, divide, half, subtract_scaled},
    nothing, part, symmetric,
};
use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
    linalg::gemm::Tiled,
    vectorized,
    vendor::cusolver::{Routine, Solver},
};

static CHOLESKY: Module = Module(&[GROUP_HEADER, include_str!("cholesky.cu")]);

/// Subtracts `aᵀ a` from the upper triangle of `target`, and from some elements below it.
///
/// # Safety
/// As for [`Block::subtract_product`].
unsafe fn subtract_gram<T: Tiled>(target: Block<T>, a: Block<T>) {
    let (size, middle) = (target.rows, half(target.rows));
    // SAFETY: the caller's contract.
    unsafe {
        if size <= 4 * LEAF {
            return target.subtract_product(a.transposed(), a);
        }
        let (left, right) = (a.part(0..a.rows, 0..middle), a.part(0..a.rows, middle..size));
        subtract_gram(target.part(0..middle, 0..middle), left);
        target.part(0..middle, middle..size).subtract_product(left.transposed(), right);
        subtract_gram(target.part(middle..size, middle..size), right);
    }
}

/// Factors the upper triangle in place. Returns whether the matrix is positive definite.
///
/// # Safety
/// The block is alive, writable and not transposed, and nothing else uses it.
unsafe fn factor<T: Tiled>(matrix: Block<T>) -> bool {
    let (size, middle) = (matrix.rows, half(matrix.rows));
    // SAFETY: the caller's contract. The rows, and the quarters, that are used together are distinct.
    unsafe {
        if size <= LEAF {
            return vectorized!((0..size).all(
                #[inline(always)]
                |step| {
                    let row = &mut matrix.row(step)[step..];
                    let pivot = row[0].sqrt();
                    divide(row, pivot);
                    row[0] = pivot;
                    for later in 1..row.len() {
                        subtract_scaled(
                            &mut matrix.row(step + later)[step + later..],
                            row[later],
                            &row[later..],
                        );
                    }
                    pivot > T::zero()
                }
            ));
        }
        let (first, second) = (matrix.part(0..middle, 0..middle), matrix.part(middle..size, middle..size));
        factor(first) && {
            let coupling = matrix.part(0..middle, middle..size);
            coupling.substitute(first.transposed(), Triangle::LOWER);
            subtract_gram(second, coupling);
            factor(second)
        }
    }
}

pub fn cpu<T: Tiled>(batch: Batch, x: &[T], upper: &mut [T]) -> Result<()> {
    let size = batch.rows;
    batch.for_each_blocked((upper, nothing(), nothing()), |index, upper, _, _| {
        symmetric::upper_part(batch, index, 0.0, x, upper)?;
        // SAFETY: the block is all of a slice that is borrowed mutably.
        let is_definite = unsafe { factor(Block::of_mut(upper, size, size)) };
        ensure!(is_definite, Value, "matrix {index} of the batch is not positive definite");
        for (step, row) in upper.chunks_exact_mut(size).enumerate().skip(LEAF) {
            row[step.saturating_sub(4 * LEAF)..step].fill(T::zero());
        }
        Ok(())
    })
}

fn routine(batch: Batch) -> Routine {
    Routine::Cholesky { dtype: batch.dtype, size: batch.rows }
}

pub fn cuda_workspace(batch: Batch, device: Device) -> Result<Pieces> {
    Ok(if batch.suits_groups() { Vec::new() } else { routine(batch).workspace(device)?.into() })
}

/// # Safety
/// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`] takes, and `take`
/// must give the pieces of [`cuda_workspace`].
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    x: Operand<'_>,
    upper: Operand<'_>,
    take: TakePiece<'_>,
) -> Result<()> {
    let batch @ Batch { dtype, count, rows: size, .. } = Batch::of(x);
    // SAFETY: the caller's contract.
    unsafe {
        symmetric::cuda(launcher, 0.0, x, upper)?;
        if batch.suits_groups() {
            return launch!(
                launcher,
                CHOLESKY.factor_cholesky[dtype, batch.group_size()],
                batch.groups(count, batch.staged_len()),
                (upper, count, size as i32, batch.staged_len() as i32, launcher.fault())
            );
        }
        let solver = Solver::new(launcher, routine(batch), take)?;
        (0..count).try_for_each(|index| {
            let matrix = part(upper, index, count);
            solver.run(&[matrix])?;
            let grid = Grid::covering(size, 256);
            launch!(
                launcher,
                CHOLESKY.check_definite[dtype],
                grid,
                (matrix, size, solver.status(), index, launcher.fault())
            )
        })
    }
}
