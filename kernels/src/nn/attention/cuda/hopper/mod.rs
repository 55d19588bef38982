//! Attention of halves and its gradient on Hopper. pipeline.cuh explains the kernels.

mod operands;

use ndgraph_runtime::{Device, Operand, cuda::Gpu};
use ndgraph_shape::{DType, LoopNest, Result};

pub use self::operands::can_map;
use self::operands::{HEAD_LOOPS, HeadLoops, Rows, Source};
use super::{
    super::{Attention, Gradients, Sizes, matrix_strides},
    AttentionSizes, DROPOUT_HEADER, DeviceDropout, HEADER, MOST_TOKENS,
    groups::{is_decoding, is_little_work},
};
use crate::{
    cuda::{
        DeviceNest, Divisor, Entry, Grid, Launcher, MMA_HEADER, Module, Parameter, Specialization, WARP,
        hopper::{ARCHITECTURE, HOPPER_HEADER, wgmma},
    },
    random::PHILOX_HEADER,
};

const FRAME: &str = concat!(include_str!("tiles.cuh"), include_str!("pipeline.cuh"));

static QUERIES: Module = Module(&[
    MMA_HEADER,
    HOPPER_HEADER,
    HEADER,
    PHILOX_HEADER,
    DROPOUT_HEADER,
    FRAME,
    include_str!("queries.cu"),
]);
static KEYS: Module = Module(&[
    MMA_HEADER,
    HOPPER_HEADER,
    HEADER,
    PHILOX_HEADER,
    DROPOUT_HEADER,
    FRAME,
    include_str!("keys.cu"),
]);
static SPANS: Module = Module(&[HEADER, include_str!("spans.cu")]);

/// The rows that a warpgroup owns, and that a span is for.
pub const BAND: usize = 64;
/// A warpgroup holds the sums for both k and v.
const WIDEST_GRADIENT_HEAD: usize = 128;
/// `Statistics` in pipeline.cuh has three floats for each of this many queries.
const STATISTICS_QUERIES: usize = 16;
/// Finding spans is a pass over the mask, which pays if attention would read each element this often.
const FEWEST_MASK_USES: usize = 4;

/// Mirrors `Schedule` in pipeline.cuh.
#[repr(C)]
struct Schedule {
    tiles: Divisor,
    loops: [Divisor; HEAD_LOOPS - 1],
    positions: i32,
    run: i32,
}

/// Mirrors `Problem` in pipeline.cuh.
#[repr(C)]
struct Problem {
    own: [Source; 3],
    streams: [Source; 2],
    results: [Rows; 2],
    mask: Rows,
    spans: Rows,
    statistics: *mut u8,
    sizes: AttentionSizes,
    dropout: DeviceDropout,
    schedule: Schedule,
    has_paired_mask: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    QueryGradient,
    KeyGradient,
}

impl Pass {
    /// The warpgroups that compute, and the tokens in a step: as many as the registers and shared memory hold.
    fn tiling(self, head: usize, attention: &Attention<'_>) -> (usize, usize) {
        let (drops, sizes) = (attention.dropout.is_some(), attention.sizes());
        let is_plain = !drops && attention.mask.is_none() && !attention.causal;
        match (self, head) {
            (Self::Forward, ..=64) if is_plain => {
                cheapest(&[((3, 128), 5), ((2, 128), 6), ((2, 208), 6)], &sizes)
            }
            (Self::Forward, ..=128) if is_plain => cheapest(&[((2, 128), 25), ((2, 160), 24)], &sizes),
            (Self::Forward, ..=128) => (2, 128),
            (Self::Forward, ..=192) => (2, 96),
            (Self::Forward, _) => (2, 80),
            (Self::QueryGradient, ..=64) if !drops => (2, 128),
            (Self::QueryGradient, _) | (Self::KeyGradient, ..=64) => (2, 64),
            (Self::KeyGradient, _) => (2, 48),
        }
    }
}

/// The tiling that takes the least time with its padding. Each comes with the relative time of a score.
fn cheapest(tilings: &[((usize, usize), usize)], sizes: &Sizes) -> (usize, usize) {
    let cost = |((warpgroups, step), time): ((usize, usize), usize)| {
        let padded = [sizes.queries.next_multiple_of(warpgroups * BAND), sizes.keys.next_multiple_of(step)];
        padded.into_iter().fold(time, usize::saturating_mul)
    };
    tilings.iter().fold(tilings[0], |best, &other| if cost(other) < cost(best) { other } else { best }).0
}

/// Whether the kernels can count the heads of a `q` of this shape, and find maxima before they apply `scale`.
fn fits(q: &[usize], sizes: &Sizes, scale: f64) -> bool {
    let heads = sizes.ungrouped().groups;
    q[..q.len() - 2].iter().filter(|&&extent| extent > 1).count() <= HEAD_LOOPS
        && heads.saturating_mul(sizes.queries.max(sizes.keys).div_ceil(BAND)) < MOST_TOKENS
        && scale > 0.0
        && (scale as f32).is_normal()
}

/// Whether [`run`] takes operands that suit the tensor cores.
pub(super) fn takes(launcher: &Launcher<'_>, attention: &Attention<'_>) -> bool {
    launcher.properties().architecture == ARCHITECTURE
        && fits(attention.q.shape(), &attention.sizes(), attention.scale)
        && [attention.q, attention.k, attention.v]
            .iter()
            .all(|operand| can_map(operand.shape(), operand.strides()))
        && attention.mask.is_none_or(|mask| has_short_strides(mask.strides()))
}

/// Whether the kernels can address a step's part of a mask in 32 bits.
fn has_short_strides(strides: &[isize]) -> bool {
    strides.iter().rev().take(2).all(|stride| stride.unsigned_abs() < 1 << 22)
}

/// A GPU that cannot be opened counts as Hopper, as in a dry run.
fn is_hopper(device: Device) -> bool {
    let Device::Cuda(ordinal) = device else { return false };
    Gpu::get(ordinal).ok().is_none_or(|gpu| gpu.properties().architecture == ARCHITECTURE)
}

/// Whether [`run_gradient`] takes a `q` of this shape, and a mask with these strides.
pub fn takes_gradient(
    device: Device,
    dtype: DType,
    q: &[usize],
    sizes: &Sizes,
    scale: f64,
    mask: Option<&[isize]>,
) -> bool {
    sizes.suits_tensor_cores(dtype)
        && sizes.head(1) <= WIDEST_GRADIENT_HEAD
        && fits(q, sizes, scale)
        && mask.is_none_or(has_short_strides)
        && is_hopper(device)
}

/// Whether it pays to [find the spans](find_spans) of a mask that has `distinct` elements. `is_for_training` is whether
/// there is dropout or a gradient, which Hopper's kernels take however few the rows.
pub fn wants_spans(
    device: Device,
    dtype: DType,
    sizes: &Sizes,
    distinct: usize,
    is_for_training: bool,
) -> bool {
    let scores = [sizes.groups, sizes.rows(), sizes.keys].into_iter().fold(1, usize::saturating_mul);
    scores / FEWEST_MASK_USES >= distinct
        && sizes.suits_tensor_cores(dtype)
        && (is_for_training || !(is_decoding(sizes) || is_little_work(sizes)))
        && is_hopper(device)
}

/// For each [`BAND`] of the rows of `mask`, finds which keys it leaves alone and which it hides, so that they are skipped.
///
/// # Safety
/// Both must be prepared for the launcher's stream. `spans` is dense, with a 64-bit element for each band.
pub unsafe fn find_spans(launcher: &Launcher<'_>, mask: Operand<'_>, spans: Operand<'_>) -> Result<()> {
    let (leading, addresses) = (mask.rank() - 2, [mask.address(), spans.address()]);
    let matrices = DeviceNest::new(&LoopNest::new(mask.shape(), 0..leading, &[mask.info()]), 1);
    let (extents, strides) = (&mask.shape()[leading..], matrix_strides(mask));
    let [first, results] = addresses.each_ref().map(Parameter::new);
    let [row_stride, key_stride] = strides.each_ref().map(Parameter::new);
    let parameters = [
        first,
        results,
        Parameter::new(&extents[0]),
        Parameter::new(&extents[1]),
        row_stride,
        key_stride,
        matrices.parameter(),
    ];
    let arguments = [mask.dtype().into(), matrices.loops.into()];
    // SAFETY: the caller's contract.
    unsafe {
        launcher.launch(
            &Entry::new(&SPANS, "find_spans", &arguments),
            Grid::new(spans.len(), 32 * WARP),
            &parameters,
        )
    }
}

/// How many float32 elements [`run_gradient`] needs. A last step reads past the last head's.
pub fn statistics_len(sizes: &Sizes) -> usize {
    3 * (sizes.ungrouped().groups * sizes.queries.next_multiple_of(STATISTICS_QUERIES) + 2 * BAND)
}

/// # Safety
/// As for [`super::run`], and [`takes`] must hold.
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    attention: &Attention<'_>,
    spans: Option<Operand<'_>>,
) -> Result<()> {
    let &Attention { q, k, v, y, .. } = attention;
    let launch = Launch { launcher, attention, spans, statistics: std::ptr::null_mut() };
    // SAFETY: the caller's contract.
    unsafe { launch.run(Pass::Forward, &[q], [k, v], &[y]) }
}

/// # Safety
/// As for [`super::run`], but it is the gradients and `workspace`, of [`statistics_len`] floats, that must overlap nothing.
/// [`takes_gradient`] must hold. All arrays but the mask must start on packs, and [`can_map`] must hold of them.
pub unsafe fn run_gradient(
    launcher: &Launcher<'_>,
    attention: &Attention<'_>,
    gradients: &Gradients<'_>,
    spans: Option<Operand<'_>>,
    workspace: *mut u8,
) -> Result<()> {
    let (&Attention { q, k, v, y, .. }, &Gradients { dy, dq, dk, dv }) = (attention, gradients);
    let launch = Launch { launcher, attention, spans, statistics: workspace };
    // SAFETY: the caller's contract, and the first pass leaves the statistics for the second.
    unsafe {
        launch.run(Pass::QueryGradient, &[q, dy, y], [k, v], &[dq])?;
        launch.run(Pass::KeyGradient, &[k, v], [q, dy], &[dk, dv])
    }
}

struct Launch<'a> {
    launcher: &'a Launcher<'a>,
    attention: &'a Attention<'a>,
    spans: Option<Operand<'a>>,
    statistics: *mut u8,
}

impl<'a> Launch<'a> {
    unsafe fn run(
        &self,
        pass: Pass,
        own: &[Operand<'a>],
        streams: [Operand<'a>; 2],
        results: &[Operand<'a>],
    ) -> Result<()> {
        let (&Self { launcher, attention, spans, statistics }, sizes) =
            (self, self.attention.sizes().ungrouped());
        let (dtype, head) = (attention.y.dtype(), sizes.head(16));
        let (warpgroups, step) = pass.tiling(head, attention);
        let loops = HeadLoops::new(
            results.iter().chain(own).chain(&streams).chain(&attention.mask).chain(&spans).copied(),
        );
        let mut own_sources = [Source::default(); 3];
        for (source, &operand) in own_sources.iter_mut().zip(own) {
            *source = loops.source(launcher, operand, warpgroups * BAND)?;
        }
        let rows =
            |operand: Option<Operand<'_>>| operand.map_or_else(Rows::default, |operand| loops.rows(operand));
        let tiles =
            if pass == Pass::KeyGradient { sizes.keys } else { sizes.queries }.div_ceil(warpgroups * BAND);
        let (positions, properties) = (sizes.groups * tiles, launcher.properties());
        let is_uneven = (attention.causal || spans.is_some()) && positions > properties.multiprocessors;
        let run = if is_uneven { 2 } else { 1 };
        let problem = Problem {
            own: own_sources,
            streams: [loops.source(launcher, streams[0], step)?, loops.source(launcher, streams[1], step)?],
            results: [0, 1].map(|position| rows(results.get(position).copied())),
            mask: rows(attention.mask),
            spans: rows(spans),
            statistics,
            sizes: AttentionSizes::new(attention),
            dropout: DeviceDropout::new(attention.dropout),
            schedule: Schedule {
                tiles: Divisor::new(tiles),
                loops: loops.divisors(),
                positions: positions as i32,
                run: run as i32,
            },
            has_paired_mask: rows(attention.mask).has_aligned_pairs(attention.mask_dtype().size()).into(),
        };
        let arguments: [Specialization; 8] = [
            dtype.into(),
            attention.mask_dtype().into(),
            attention.mask.is_some().into(),
            attention.dropout.is_some().into(),
            head.into(),
            warpgroups.into(),
            step.into(),
            (pass == Pass::QueryGradient).into(),
        ];
        let entry = match pass {
            Pass::KeyGradient => Entry::new(&KEYS, "attend_by_keys", &arguments[..7]),
            _ => Entry::new(&QUERIES, "attend_by_queries", &arguments),
        };
        let widths = &[head, step][..if head == step { 1 } else { 2 }];
        let instructions = || widths.iter().map(|&columns| wgmma(dtype, columns)).collect();
        let grid =
            Grid::new(positions.div_ceil(run).min(properties.multiprocessors), (warpgroups + 1) * 4 * WARP)
                .with_shared_bytes(properties.shared_bytes_per_block);
        // SAFETY: the caller's contract. The template's arguments determine the generated source.
        unsafe {
            launcher.launch(&entry.with_generated(&[], &instructions), grid, &[Parameter::new(&problem)])
        }
    }
}
