use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::Scan;
use crate::{
    cuda::{Grid, Launcher, Module, WARP, word},
    launch,
};

static SCAN: Module = Module(&[include_str!("scan.cu")]);

/// About as many threads as a large GPU holds. Lines are cut into chunks until there is work for that many.
const BUSY_THREADS: usize = 1 << 18;
/// Every chunk combines the totals of those before it, so each thread should have few of them to read.
const MOST_CHUNKS_PER_THREAD: usize = 128;
const FEWEST_TERMS_PER_THREAD: usize = 32;

/// How many threads share a chunk of a line.
fn sharers(shape: &[usize]) -> usize {
    if shape[2] == 1 { WARP } else { 1 }
}

/// The length of a chunk, which is whole packs, and how many a line has.
fn chunking(shape: &[usize]) -> (usize, usize) {
    let (lines, len, sharers) = (shape[0] * shape[2], shape[1], sharers(shape));
    let wanted = (BUSY_THREADS / (lines * sharers).max(1)).clamp(1, MOST_CHUNKS_PER_THREAD * sharers);
    let chunk_len = len.div_ceil(wanted).next_multiple_of(FEWEST_TERMS_PER_THREAD * sharers).max(1);
    (chunk_len, len.div_ceil(chunk_len))
}

pub fn workspace_bytes(shape: &[usize]) -> usize {
    let (_, chunks) = chunking(shape);
    if chunks > 1 { shape[0] * shape[2] * chunks * size_of::<u64>() } else { 0 }
}

/// # Safety
/// Both must be dense, aligned arrays of rank 3 with one shape and dtype. They and a workspace of
/// [`workspace_bytes`] must be prepared for the launcher's stream.
pub unsafe fn run(
    launcher: &Launcher<'_>,
    Scan { total, exclusive, reverse }: Scan,
    x: Operand<'_>,
    y: Operand<'_>,
    totals: *mut u8,
) -> Result<()> {
    let (shape, total) = (x.shape(), total as usize);
    let (len, inner, (chunk_len, chunks)) = (shape[1], shape[2], chunking(shape));
    let dtype = if x.dtype().is_float() { x.dtype() } else { word(x.dtype().size()) };
    let (items, is_packed) = (shape[0] * inner * chunks, len.is_multiple_of(4));
    let grid = Grid::covering(items * sharers(shape), 128);
    // A first pass, without an output, finds each chunk's total.
    [None, Some(y)].into_iter().skip(usize::from(chunks == 1)).try_for_each(|y| {
        // SAFETY: the caller's contract.
        unsafe {
            if inner == 1 {
                launch!(launcher, SCAN.scan_rows[dtype, total, is_packed], grid, (x, y, totals, items, len, chunks, chunk_len, exclusive, reverse))
            } else {
                launch!(launcher, SCAN.scan_columns[dtype, total], grid, (x, y, totals, items, len, inner, chunks, chunk_len, exclusive, reverse))
            }
        }
    })
}
