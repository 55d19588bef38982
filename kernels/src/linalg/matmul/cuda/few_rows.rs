//! Products of up to 16 rows, whose time is that of reading the right factor once.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{A, B, MATRICES_HEADER, MatmulBatch, Matrices, Product, is_long};
use crate::{
    cuda::{ByValue, Grid, Launcher, MMA_HEADER, Module, PACK_BYTES, WARP},
    linalg::epilogue::cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
};

static FEW_ROWS: Module =
    Module(&[MMA_HEADER, MATRICES_HEADER, EPILOGUE_HEADER, include_str!("few_rows.cu")]);

const MOST_ROWS: usize = 16;
/// With fewer columns, too few blocks would share the weights.
const FEWEST_COLUMNS: usize = 64;
/// The most blocks that a cluster may have on every GPU that has clusters.
const MOST_SPLITS: usize = 8;
/// How much of the weights is brought into the L2 cache while the kernels before are still running.
const PREFETCHED_BYTES: usize = 8 << 20;

/// Whether the terms of each column of `b` are adjacent. Otherwise those of each row must be.
fn is_by_columns(batch: &MatmulBatch) -> bool {
    batch.strides[B][0] == 1
}

/// Whether it is one product of few rows, whose factors can be read in packs.
pub(super) fn suits(product: &Product<'_>, batch: &MatmulBatch) -> bool {
    let (&MatmulBatch { m, n, k, strides, .. }, dtype) = (batch, product.c.dtype());
    let in_packs = |count: usize| count.is_multiple_of(PACK_BYTES / dtype.size());
    let has_packed_lines = |factor: Operand<'_>, [line_stride, step]: [isize; 2], len: usize| {
        let is_aligned = factor.address().addr().is_multiple_of(PACK_BYTES);
        is_aligned && step == 1 && in_packs(len) && in_packs(line_stride.unsigned_abs())
    };
    matches!(dtype, DType::Float16 | DType::BFloat16 | DType::Float32)
        && m <= MOST_ROWS
        && batch.nest.len() == 1
        && (FEWEST_COLUMNS..1 << 30).contains(&n)
        && k > 0
        && !is_long(dtype, k)
        && has_packed_lines(product.a, [if m == 1 { 0 } else { strides[A][0] }, strides[A][1]], k)
        && match is_by_columns(batch) {
            true => has_packed_lines(product.b, [strides[B][1], 1], k),
            false => has_packed_lines(product.b, strides[B], n),
        }
}

/// Mirrors `Shares` in few_rows.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Shares {
    splits: u32,
    terms: u32,
    prefetched_terms: u32,
    prefetching_blocks: u32,
    prefetched_lines: u32,
    trigger: u32,
    loads_early: u32,
    unused: u32,
}

/// # Safety
/// As for [`super::run_with_map`], and the product must suit.
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    batch: &MatmulBatch,
    map: &DeviceMap<'_>,
) -> Result<()> {
    let (&MatmulBatch { m, n, k, .. }, &Product { a, b, c, bias, residual, .. }) = (batch, product);
    let (dtype, by_columns, gpu) = (c.dtype(), is_by_columns(batch), launcher.properties());
    let lanes = PACK_BYTES / dtype.size();
    let rows: usize = match m {
        9.. => 16,
        ..=4 if dtype == DType::Float32 => {
            if m == 1 {
                1
            } else {
                4
            }
        }
        _ => 8,
    };
    let width = if by_columns { 2 } else { lanes };
    // Unlike `knob`, this follows changes, so that one process can try many.
    let knobs = std::env::var("FEW_ROWS_KNOBS").unwrap_or_default();
    let knob = |name: &str, default: usize| {
        let mut all = knobs.split(',');
        all.find_map(|one| one.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).unwrap_or(default)
    };
    let steps = knob("loads", 8) / if by_columns { width } else { lanes };
    let (columns, depth, warps) = (8 * width, 4 * lanes, knob("warps", 8));
    let (tiles, rounds) = (n.div_ceil(columns), k.div_ceil(warps * steps * depth));
    let most_splits = if gpu.architecture >= 90 { MOST_SPLITS } else { 1 };
    let splits =
        1 << (knob("fill", 2) * gpu.multiprocessors / tiles).min(rounds).clamp(1, most_splits).ilog2();
    let prefetching_blocks = (tiles * splits).min(knob("fetchers", 4) * gpu.multiprocessors);
    let (prefetched_bytes, bytes) = (knob("mb", PREFETCHED_BYTES >> 20) << 20, n * k * dtype.size());
    let lines = if by_columns { n } else { k };
    let prefetched_terms = prefetched_bytes / (prefetching_blocks * columns * dtype.size()) / depth * depth;
    let shares = Shares {
        splits: splits as u32,
        terms: k.div_ceil(splits).next_multiple_of(depth) as u32,
        prefetched_terms: prefetched_terms as u32,
        prefetching_blocks: prefetching_blocks as u32,
        prefetched_lines: (knob("spread", 0) * lines.min(prefetched_bytes / (bytes / lines))) as u32,
        trigger: if bytes <= knob("small", 0) << 20 { 2 } else { knob("trigger", 0) as u32 },
        loads_early: knob("early", 0) as u32,
        unused: 0,
    };
    let shared_bytes = (warps + splits) * m * columns * size_of::<f32>();
    let grid = Grid::new(tiles * splits, warps * WARP).with_shared_bytes(shared_bytes).in_clusters(splits);
    // SAFETY: the caller's contract. The kernel awaits the previous one before it does more than prefetch.
    unsafe {
        launch_with_map!(
            launcher,
            FEW_ROWS.few_rows[dtype, rows, width, steps, knob("resident", 1), by_columns],
            if knob("overlap", 1) == 1 { grid.overlapping() } else { grid },
            (a, b, c, bias, residual, ByValue(Matrices::new(product, batch)), ByValue(shares)),
            map
        )
    }
}
