//! Tiles of a row are sorted in shared memory, and then merged in pairs. Each run keeps only its first `count`.
//! Where that is few, the first runs are picked from stretches of many tiles.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::Sort;
use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
};

static SORT: Module = Module(&[include_str!("sort.cu")]);

/// As in `sort.cu`.
const TILE: usize = 2048;
const THREADS: usize = 512;

/// About how many blocks fill a large GPU.
const BUSY_BLOCKS: usize = 256;

/// How many elements of a row each of the first runs comes from.
fn first_width(sort: Sort, rows: usize) -> usize {
    let selects = sort.row_len > TILE && sort.count <= TILE / 4;
    if selects { sort.row_len.div_ceil(BUSY_BLOCKS.div_ceil(rows.max(1))).max(4 * TILE) } else { TILE }
}

/// The same for each round of merging.
fn widths(sort: Sort, rows: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first_width(sort, rows)), |width| width.checked_mul(2))
        .take_while(move |&width| width < sort.row_len)
}

fn entries_per_row(sort: Sort, width: usize) -> usize {
    sort.row_len.div_ceil(width) * sort.count.min(width)
}

/// Room for the runs of two rounds.
pub fn workspace_bytes(sort: Sort, dtype: DType, rows: usize) -> usize {
    let most = widths(sort, rows).map(|width| entries_per_row(sort, width)).max().unwrap_or(0);
    (rows * most).saturating_mul(if sort.has_wide_entries(dtype) { 32 } else { 16 })
}

/// # Safety
/// `x` must be a dense matrix with rows of `row_len`, and `positions` a dense int64 one with rows of `count`. They
/// and an aligned workspace of [`workspace_bytes`] must be prepared for the launcher's stream.
pub unsafe fn run(
    launcher: &Launcher<'_>,
    sort @ Sort { row_len, count, descending, .. }: Sort,
    x: Operand<'_>,
    positions: Operand<'_>,
    workspace: *mut u8,
) -> Result<()> {
    let (rows, is_wide) = (x.shape()[0], sort.has_wide_entries(x.dtype()));
    let (mut runs, mut merged) =
        (workspace, workspace.wrapping_add(workspace_bytes(sort, x.dtype(), rows) / 2));
    let positions_if_whole = |width: usize| (width >= row_len).then_some(positions);
    let (width, span) = (first_width(sort, rows), row_len.next_power_of_two().min(TILE));
    let (spans, kept_bits) =
        (rows * row_len.div_ceil(width), count.next_power_of_two().min(span).ilog2() as i32);
    // SAFETY: the caller's contract.
    unsafe {
        if width > TILE {
            launch!(
                launcher,
                SORT.select_least[x.dtype(), is_wide],
                Grid::new(spans, THREADS),
                (x, runs, positions_if_whole(width), row_len, count, width, kept_bits, descending)
            )?;
        } else {
            launch!(
                launcher,
                SORT.sort_tiles[x.dtype(), is_wide],
                Grid::new(spans.div_ceil(TILE / span), THREADS),
                (x, runs, positions_if_whole(span), spans, row_len, count, span.ilog2() as i32, kept_bits, descending)
            )?;
        }
        for width in widths(sort, rows) {
            let entries = rows * entries_per_row(sort, width);
            launch!(
                launcher,
                SORT.merge_runs[is_wide],
                Grid::covering(entries, 256),
                (runs, merged, positions_if_whole(2 * width), entries, row_len, count, width)
            )?;
            std::mem::swap(&mut runs, &mut merged);
        }
    }
    Ok(())
}
