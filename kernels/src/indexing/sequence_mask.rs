//! `mask[row, j] = j < lengths[row]`, for every pairing of an integer dtype with a mask dtype.

use ndgraph_runtime::{Element, Operand, Scalar};
use ndgraph_shape::Result;

use crate::{
    cpu::parallel::for_each_rows,
    cuda::{Divisor, Grid, Launcher, Module, PACK_BYTES, index_dtype},
    launch,
};

static SEQUENCE_MASK: Module = Module(&[include_str!("sequence_mask.cu")]);

pub fn cpu<L: Copy + Sync + Into<i128>, M: Element>(lengths: &[L], mask: &mut [M]) -> Result<()> {
    let width = mask.len() / lengths.len();
    let one = M::from_scalar(Scalar::Int(1));
    for_each_rows(mask, width, |rows, mask| {
        for (row, &length) in mask.chunks_mut(width).zip(&lengths[rows]) {
            fill_row(row, length.into().clamp(0, width as i128) as usize, one);
        }
        Ok(())
    })
}

/// Kept out of line, so that it is compiled once for each mask dtype and not for each pairing.
#[inline(never)]
fn fill_row<M: Element>(row: &mut [M], ones: usize, one: M) {
    row[..ones].fill(one);
    row[ones..].fill(M::default());
}

/// # Safety
/// Both must be dense, aligned arrays that are prepared for the launcher's stream, with a row of `mask` for
/// each length.
pub unsafe fn cuda(launcher: &Launcher<'_>, lengths: Operand<'_>, mask: Operand<'_>) -> Result<()> {
    const PACKS_PER_THREAD: usize = 4;
    let (count, lanes) = (mask.len(), PACK_BYTES / mask.dtype().size());
    let (index, width) = (index_dtype(count, &[]), Divisor::new(count / lengths.len()));
    let grid = Grid::covering(count.div_ceil(lanes * PACKS_PER_THREAD), 256);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, SEQUENCE_MASK.sequence_mask[lengths.dtype(), mask.dtype(), index, PACKS_PER_THREAD], grid, (lengths, mask, count, width))
    }
}
