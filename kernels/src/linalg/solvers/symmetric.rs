//! The upper triangle of `(x + xᵀ) / 2`, with zeros below it. A matrix that is far from symmetric is an error.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

use super::{Batch, GROUP_HEADER, nothing};
use crate::{
    cpu::{parallel::for_each_rows, with_scratch},
    cuda::{Grid, Launcher, Module, WARP},
    launch,
    linalg::gemm::Tiled,
    vectorized,
};

static SYMMETRIC: Module = Module(&[GROUP_HEADER, include_str!("symmetric.cu")]);

/// How far mirrored elements may differ, relative to their scale: a little over one rounding of a bfloat16.
const TOLERANCE: f64 = 0.01;
/// The rows whose mirror images are gathered together, from one or two cache lines of each later row.
const BAND: usize = 16;

/// The scale of a pair is the geometric mean of the diagonal elements in its row and column, or `least_scale` if larger.
pub(super) fn upper_part<T: Tiled>(
    batch: Batch,
    index: usize,
    least_scale: f64,
    x: &[T],
    upper: &mut [T],
) -> Result<()> {
    let (size, x) = (batch.rows, batch.matrix(x, index));
    let [tolerance, least_scale, one_half] = [TOLERANCE, least_scale, 0.5].map(T::of);
    with_scratch(size, |roots: &mut [T]| {
        roots.iter_mut().zip(x.iter().step_by(size + 1)).for_each(|(root, value)| *root = value.abs().sqrt());
        let roots = &*roots;
        for_each_rows(upper, size, |rows, upper| {
            for (band, first) in upper.chunks_mut(BAND * size).zip(rows.step_by(BAND)) {
                for (column, mirrored) in x.chunks_exact(size).enumerate().skip(first) {
                    band.chunks_exact_mut(size)
                        .zip(&mirrored[first..])
                        .for_each(|(row, &value)| row[column] = value);
                }
                for (upper, row) in band.chunks_exact_mut(size).zip(first..) {
                    upper[..row].fill(T::zero());
                    let pairs = upper[row..].iter_mut().zip(&x[row * size + row..]).zip(&roots[row..]);
                    let (own_root, mut differs) = (roots[row], false);
                    vectorized!(for ((mirrored, &value), &root) in pairs {
                        let gap = (*mirrored - value).abs();
                        differs |= (gap > tolerance * own_root * root) & (gap > tolerance * least_scale);
                        *mirrored = value + (*mirrored - value) * one_half;
                    });
                    ensure!(!differs, Value, "matrix {index} of the batch is not symmetric");
                }
            }
            Ok(())
        })
    })
}

pub fn cpu<T: Tiled>(batch: Batch, least_scale: f64, x: &[T], upper: &mut [T]) -> Result<()> {
    batch.for_each_blocked((upper, nothing(), nothing()), |index, upper, _, _| {
        upper_part(batch, index, least_scale, x, upper)
    })
}

/// # Safety
/// Both must be dense batches of square matrices, of one shape and of float32 or float64, and prepared for the
/// launcher's stream.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    least_scale: f64,
    x: Operand<'_>,
    upper: Operand<'_>,
) -> Result<()> {
    let Batch { dtype, count, rows: size, .. } = Batch::of(x);
    let is_tiled = size > WARP;
    let grid = if is_tiled {
        Grid::new(count * size.div_ceil(WARP).pow(2), 256)
    } else {
        Grid::covering(x.len(), 256)
    };
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            SYMMETRIC.upper_part[dtype, is_tiled],
            grid,
            (x, upper, count, size, TOLERANCE, least_scale, launcher.fault())
        )
    }
}
