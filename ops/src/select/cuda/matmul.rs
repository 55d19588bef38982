//! A matmul's operands as cuBLASLt can take them.

use ndgraph_kernels::cuda::PACK_BYTES;
use ndgraph_kernels::linalg::matmul::cuda::{self, can_read, gains_from_dense_batches};
use ndgraph_runtime::{Operand, cuda::Gpu};
use ndgraph_shape::ShapeInfo;

use crate::{
    prelude::*,
    select::{
        epilogue::Offer,
        matmul::{Matmul, MatmulParameters},
    },
    views::transposed,
};

/// Whether cuBLASLt can take `array` as a result or a residual, which it wants row by row.
fn by_rows(array: &NDArray) -> bool {
    can_read(array.shape_info()) && (array.strides().last() == Some(&1) || array.shape().last() == Some(&1))
}

/// `array` with its matrices one after another, each still by rows or by columns.
fn with_dense_batches(scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
    if by_rows(array) { scope.dense(array) } else { transposed(&scope.dense(&transposed(array)?)?) }
}

/// The factors of a weight's gradient, aᵀ·b over many rows, with each row on a pack. For other halves cuBLASLt has only
/// kernels that leave so long a sum to a few blocks.
fn with_aligned_rows(scope: &mut Scope<'_>, a: NDArray, b: NDArray) -> Result<(NDArray, NDArray)> {
    const FEWEST_ROWS: usize = 2048;
    const FEWEST_COLUMNS: usize = 64;
    let suits = |factor: &NDArray| {
        matches!(*factor.shape(), [rows, columns] if rows >= FEWEST_ROWS && columns >= FEWEST_COLUMNS)
            && factor.strides()[1] == 1
    };
    let (left, lanes) = (transposed(&a)?, PACK_BYTES / a.dtype().size());
    if a.dtype() == a.dtype().accumulator() || !suits(&left) || !suits(&b) {
        return Ok((a, b));
    }
    let mut aligned = |factor: NDArray| {
        if factor.strides()[0].unsigned_abs().is_multiple_of(lanes) {
            return Ok(factor);
        }
        let (rows, columns) = (factor.shape()[0], factor.shape()[1]);
        let copy =
            scope.allocate(factor.dtype(), &[rows, columns.next_multiple_of(lanes)])?.slice(1, 0..columns)?;
        scope.copy_into(&factor, &copy).map(|()| copy)
    };
    Ok((transposed(&aligned(left)?)?, aligned(b)?))
}

/// The same product, with copies of the arrays that cuBLASLt cannot take where they lie.
pub(super) fn for_library<'a>(scope: &mut Scope<'_>, matmul: Matmul<'a>) -> Result<Matmul<'a>> {
    let Matmul { mut a, mut b, mut bias, mut residual, .. } = matmul;
    for factor in [&mut a, &mut b].into_iter().filter(|factor| !can_read(factor.shape_info())) {
        *factor = scope.dense(factor)?;
    }
    if scope.is_constant(&b) && cuda::prefers_columns(b.shape_info()) {
        b = transposed(&scope.dense(&transposed(&b)?)?)?;
    }
    (a, b) = with_aligned_rows(scope, a, b)?;
    if gains_from_dense_batches(a.shape_info(), b.shape_info()) {
        (a, b) = (with_dense_batches(scope, &a)?, with_dense_batches(scope, &b)?);
    }
    // cuBLASLt's bias is one dense row. Any other is a residual to it.
    match matmul.bias_row {
        Some(row) => bias = Some(scope.dense(row)?.reshape(&[row.len()])?.broadcast_to(&matmul.shape)?),
        None if residual.is_none() => residual = bias.take(),
        None => {}
    }
    let residual =
        residual.map(|array| if by_rows(&array) { Ok(array) } else { scope.dense(&array) }).transpose()?;
    let destination = matmul.destination.filter(|destination| by_rows(destination));
    Ok(Matmul { a, b, bias, residual, destination, ..matmul })
}

pub(super) fn takes_map(gpu: Option<&Gpu>, parameters: &MatmulParameters, offer: &Offer<'_>) -> Result<bool> {
    fn unplaced(info: &ShapeInfo) -> Operand<'_> {
        Operand::new(std::ptr::null_mut(), info)
    }
    cuda::takes_map(gpu, &parameters.product(|at| offer.inputs[at].map(unplaced), unplaced(offer.result))?)
}
