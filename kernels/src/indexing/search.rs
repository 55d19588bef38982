//! Binary search: for each value in a row, how many elements of the same row of a sorted matrix are at most that.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::parallel::for_each_rows,
    cuda::{Grid, Launcher, Module},
    launch,
};

static SEARCH: Module = Module(&[include_str!("search.cu")]);

/// The rows of the two matrices are `sorted_len` and `values_len` long.
pub fn cpu<T: PartialOrd + Sync>(
    sorted: &[T],
    values: &[T],
    [sorted_len, values_len]: [usize; 2],
    counts: &mut [i64],
) -> Result<()> {
    for_each_rows(counts, 1, |places, counts| {
        for (at, count) in places.zip(counts) {
            let row = &sorted[at / values_len * sorted_len..][..sorted_len];
            *count = row.partition_point(|element| *element <= values[at]) as i64;
        }
        Ok(())
    })
}

/// # Safety
/// All must be dense matrices with as many rows, prepared for the launcher's stream. The first two must have one
/// dtype, and `counts` must be int64 in the shape of `values`.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    [sorted, values]: [Operand<'_>; 2],
    counts: Operand<'_>,
) -> Result<()> {
    let (len, sorted_len, values_len) = (counts.len(), sorted.shape()[1], values.shape()[1]);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            SEARCH.count_at_most[sorted.dtype()],
            Grid::covering(len, 256),
            (sorted, values, counts, len, sorted_len, values_len)
        )
    }
}
