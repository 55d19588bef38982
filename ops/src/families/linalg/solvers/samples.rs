//! Matrices for samples. Random ones would now and then be ill-conditioned, and are never symmetric.

use crate::prelude::*;

/// Shapes that reach each size of a CUDA thread group, then cuSOLVER and the CPU's recursion.
pub(super) const SQUARES: [[usize; 3]; 4] = [[2, 3, 3], [1, 11, 11], [2, 37, 37], [1, 67, 67]];

/// The shape's matrices, with `element(noise, row, column)`, where the noise has no pattern and is at most 1 / size.
fn matrices(
    shape: [usize; 3],
    element: impl Fn(&dyn Fn(usize, usize) -> f64, usize, usize) -> f64,
) -> Sample {
    let [count, rows, columns] = shape;
    let value = |at: usize| {
        let start = at - at % (rows * columns);
        let noise = |row: usize, column: usize| {
            ((start + row * columns + column + 1).pow(2) as f64).sin() / rows.max(columns) as f64
        };
        element(&noise, at / columns % rows, at % columns)
    };
    Sample::new().values(&shape, (0..count * rows * columns).map(value))
}

/// The large elements of a matrix: from 2 to 4, and apart, so that its eigenvalues and singular values are.
fn strong(position: usize, shape: [usize; 3]) -> f64 {
    2.0 + 2.0 * position as f64 / shape[1].min(shape[2]) as f64
}

/// Each column's largest element is off the diagonal, so that elimination swaps rows.
pub(super) fn general(shape: [usize; 3]) -> Sample {
    let size = shape[1].min(shape[2]);
    matrices(shape, |noise, row, column| {
        noise(row, column)
            + if column < size && row == (column + 1) % size { strong(column, shape) } else { 0.0 }
    })
}

/// Its diagonal is positive, and outweighs the rest.
pub(super) fn dominant(shape: [usize; 3]) -> Sample {
    matrices(shape, |noise, row, column| {
        noise(row, column) + if row == column { strong(row, shape) } else { 0.0 }
    })
}

pub(super) fn positive_definite(shape: [usize; 3]) -> Sample {
    matrices(shape, |noise, row, column| {
        noise(row.min(column), row.max(column)) + if row == column { strong(row, shape) } else { 0.0 }
    })
}

impl Op {
    /// Adds a sample for each of the [`SQUARES`].
    pub(super) fn square_samples(self, sample: impl Fn([usize; 3]) -> Sample) -> Self {
        SQUARES.into_iter().map(sample).fold(self, Self::sample)
    }
}
