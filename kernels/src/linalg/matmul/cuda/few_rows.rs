//! Products of up to 16 rows, whose time is that of reading the right factor once.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result, ShapeInfo};
use smallvec::smallvec;

use super::{A, B, MATRICES_HEADER, MatmulBatch, Matrices, Product, is_long};
use crate::{
    cuda::{Entry, Grid, IntoParameter, Launcher, MMA_HEADER, Module, PACK_BYTES, Parameter, WARP},
    linalg::epilogue::cuda::{DeviceMap, EPILOGUE_HEADER},
    reduce::rows::Prologue,
};

/// If there is a prologue, `Prologue<true>` is printed after this.
const PROLOGUE_HEADER: &str = "template <bool EXISTS> struct Prologue { u64 unused; };";

static FEW_ROWS: Module =
    Module(&[MMA_HEADER, MATRICES_HEADER, EPILOGUE_HEADER, PROLOGUE_HEADER, include_str!("few_rows.cu")]);

const WARPS: usize = 8;
const MOST_ROWS: usize = 16;
/// With fewer columns, too few blocks would share the weights.
const FEWEST_COLUMNS: usize = 64;
/// The most blocks that a cluster may have on every GPU that has clusters.
const MOST_SPLITS: usize = 8;
/// How much of the weights is brought into the L2 cache while the kernels before are still running.
const PREFETCHED_BYTES: usize = 8 << 20;
/// Weights up to this size do not fill the memory's bandwidth, so the next kernel may share it.
const MOST_SHARED_BYTES: usize = 9 << 20;

/// Whether the terms of each column of `b` are adjacent. Otherwise those of each row must be.
fn is_by_columns(batch: &MatmulBatch) -> bool {
    batch.strides[B][0] == 1
}

/// Whether weights that lie by rows are worth transposing once. A block then reads one run of memory, and needs no
/// cluster. It cannot depend on the number of rows, or a prompt and its tokens would each have a copy.
pub fn prefers_columns(weights: &ShapeInfo) -> bool {
    const FEWEST_BYTES: usize = 8 << 20;
    let size = weights.dtype().size();
    weights.rank() == 2
        && size == 2
        && weights.strides()[1] == 1
        && weights.shape()[0].is_multiple_of(PACK_BYTES / size)
        && weights.len() * size >= FEWEST_BYTES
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
#[repr(C)]
struct Shares {
    splits: u32,
    terms: u32,
    prefetched_lines: u32,
    prefetching_blocks: u32,
    reads_early: u32,
    trigger: Trigger,
}

/// When the next kernel may start, and so read its own weights. Mirrors `Trigger` in few_rows.cu.
#[repr(u32)]
enum Trigger {
    AfterTheSums,
    AfterThePrevious,
    AtOnce,
}

/// # Safety
/// As for [`super::run_with_prologue`], and the product must suit.
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    batch: &MatmulBatch,
    prologue: Option<&Prologue<'_>>,
    map: &DeviceMap<'_>,
) -> Result<()> {
    let (&MatmulBatch { m, n, k, .. }, &Product { a, b, c, bias, residual, .. }) = (batch, product);
    let (dtype, by_columns, gpu) = (c.dtype(), is_by_columns(batch), launcher.properties());
    let lanes = PACK_BYTES / dtype.size();
    let rows: usize = match (m, dtype) {
        (1, DType::Float32) => 1,
        (..=4, DType::Float32) => 4,
        (..=8, _) => 8,
        _ => 16,
    };
    let (width, loads) = if by_columns { (2, if rows <= 8 { 16 } else { 8 }) } else { (lanes, 8) };
    let steps = loads / width;
    let (columns, depth) = (8 * width, 4 * lanes);
    let (tiles, turns) = (n.div_ceil(columns), k.div_ceil(WARPS * depth));
    let most_splits = if gpu.architecture >= 90 { MOST_SPLITS } else { 1 };
    let wanted = if by_columns { 1 } else { 2 } * gpu.multiprocessors / tiles;
    let splits = 1 << wanted.min(turns.div_ceil(steps).next_power_of_two()).clamp(1, most_splits).ilog2();
    let terms = k.div_ceil(splits).next_multiple_of(depth);

    let reads_early = launcher.may_read_early(b);
    let (lines, bytes) = (if by_columns { n } else { k }, n * k * dtype.size());
    let prefetched_bytes = if reads_early { 0 } else { PREFETCHED_BYTES };
    let shares = Shares {
        splits: splits as u32,
        terms: terms as u32,
        prefetched_lines: lines.min(prefetched_bytes / (bytes / lines)) as u32,
        prefetching_blocks: (tiles * splits).min(gpu.multiprocessors) as u32,
        reads_early: reads_early.into(),
        trigger: match (reads_early, by_columns) {
            (true, _) if bytes <= MOST_SHARED_BYTES => Trigger::AtOnce,
            (true, true) => Trigger::AfterThePrevious,
            _ => Trigger::AfterTheSums,
        },
    };
    let row_bytes = prologue.map_or(0, |_| k * dtype.size());
    let shared_bytes = row_bytes + (WARPS + splits) * m * columns * size_of::<f32>();
    let grid = Grid::new(tiles * splits, WARPS * WARP).with_shared_bytes(shared_bytes).in_clusters(splits);
    let arguments = [
        dtype.into(),
        rows.into(),
        width.into(),
        steps.into(),
        by_columns.into(),
        prologue.is_some().into(),
        map.exists().into(),
    ];
    let (entry, source) =
        (Entry::new(&FEW_ROWS, "few_rows", &arguments), prologue.map(|own| own.source(WARPS * WARP, terms)));
    let entry = match &source {
        Some((key, print)) => entry.with_generated(key, print),
        None => entry,
    };
    let addresses = [Some(a), Some(b), Some(c), bias, residual].map(IntoParameter::into_parameter);
    let [a, b, c, bias, residual] = addresses.each_ref().map(Parameter::new);
    let (matrices, words) = (Matrices::new(product, batch), prologue.map_or(smallvec![0], Prologue::words));
    let parameters = [
        a,
        b,
        c,
        bias,
        residual,
        Parameter::new(&matrices),
        Parameter::new(&shares),
        Parameter::new(&words[..]),
    ];
    // SAFETY: the caller's contract. Until it has awaited the previous kernel, this one reads only what it may.
    unsafe { map.launch(launcher, entry, grid.overlapping(), &parameters) }
}
