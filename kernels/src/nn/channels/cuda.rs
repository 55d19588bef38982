//! Channel sums on CUDA.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::ChannelWalk;
use crate::{
    cuda::{
        DeviceNest, Entry, Grid, IntoParameter, Launcher, Module, PACK_BYTES, Parameter, WARP, index_dtype,
        widest_pack,
    },
    launch,
};

static CHANNELS: Module = Module(&[include_str!("channels.cu")]);

const THREADS: usize = 256;
const CACHE_LINE: usize = 128;

/// The kernel's `ChannelJob`.
#[repr(C)]
struct ChannelJob {
    arrays: [*mut u8; 2],
    centres: *mut u8,
    sums: *mut u8,
    channel_strides: [isize; 2],
    channels: usize,
    positions: usize,
    span: usize,
    width: usize,
    groups: usize,
    edge: usize,
    runs: usize,
}

/// The length of a pack, and how many elements of each run of positions are left out of packs.
///
/// Runs of an odd length start at every alignment. If `x` and `w` are misaligned alike, each run still has a body of
/// whole packs from its first aligned element on.
fn packing(walk: &ChannelWalk, arrays: [Operand<'_>; 2]) -> (usize, usize) {
    let ChannelWalk { channels, positions, is_across, .. } = walk;
    let (packed, other) = if *is_across { (channels, positions) } else { (positions, channels) };
    if packed.inner_stride(0) != 1 || packed.inner_stride(1) != 1 {
        return (1, 0);
    }
    let ([x, w], run) = (arrays, packed.inner_extent());
    let (aligned, widest) = (widest_pack(packed, Some(other), &arrays), PACK_BYTES / x.dtype().size());
    let are_alike =
        x.strides() == w.strides() && x.address().addr() % PACK_BYTES == w.address().addr() % PACK_BYTES;
    if aligned == widest || *is_across || !are_alike || run < 4 * widest {
        return (aligned, 0);
    }
    (widest, run - (run + 1 - widest) / widest * widest)
}

/// Writes the sums that [`ChannelWalk`] describes. Absent `centres` are zeros.
///
/// # Safety
/// All must be prepared for the launcher's stream. `x` and `w` must have one dtype and shape; `centres` and `sums`
/// must be dense float64 arrays of the sizes that the walk gives.
pub unsafe fn sums(
    launcher: &Launcher<'_>,
    x: Operand<'_>,
    w: Option<Operand<'_>>,
    centres: Option<Operand<'_>>,
    sums: Operand<'_>,
) -> Result<()> {
    let arrays = [x, w.unwrap_or(x)];
    let walk = ChannelWalk::new(&arrays[0], &arrays[1]);
    let ChannelWalk { channels, positions, is_across, span } = &walk;
    let (lanes, edge) = packing(&walk, arrays);
    let bodies = positions.clone().with_inner_extent(positions.inner_extent() - edge);
    let (width, groups) = if *is_across {
        let packs = channels.len() / lanes;
        let width = (CACHE_LINE / (lanes * x.dtype().size())).min(WARP).min(packs.next_power_of_two());
        (width, packs.div_ceil(width))
    } else {
        (1, channels.len())
    };
    let job = ChannelJob {
        arrays: arrays.map(Operand::address),
        centres: centres.into_parameter(),
        sums: sums.address(),
        channel_strides: [0, 1].map(|operand| channels.inner_stride(operand)),
        channels: channels.len(),
        positions: bodies.len(),
        span: *span,
        width,
        groups,
        edge,
        runs: positions.len() / positions.inner_extent(),
    };
    let nest = DeviceNest::new(&bodies, 2);
    let index = index_dtype(x.len(), &arrays);
    let template = [
        x.dtype().into(),
        lanes.into(),
        (*is_across).into(),
        w.is_some().into(),
        index.into(),
        THREADS.into(),
        nest.loops.into(),
    ];
    let grid = Grid::new(groups * walk.splits(), THREADS);
    // SAFETY: the caller's contract, and `packing` keeps packs aligned and within their runs.
    unsafe {
        launcher.launch(
            &Entry::new(&CHANNELS, "channel_sums", &template),
            grid,
            &[Parameter::new(&job), nest.parameter()],
        )
    }
}

/// Copies `gamma` as float64, and raises a fault for the first zero.
///
/// # Safety
/// Both must be dense vectors of one length that are prepared for the launcher's stream.
pub unsafe fn nonzero_gamma(launcher: &Launcher<'_>, gamma: Operand<'_>, copy: Operand<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, CHANNELS.nonzero_gamma[gamma.dtype(), THREADS], Grid::new(1, THREADS), (gamma, copy, gamma.len(), launcher.fault()))
    }
}
