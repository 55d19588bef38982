//! The joint's launches.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::JointActivation;
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, index_dtype, lanes_dividing},
    launch,
    random::PHILOX_HEADER,
    sequence::transducer::{
        DeviceItems, TransducerLayout, TransducerPacking,
        items::{STREAMING_HEADER, transducer_module},
    },
};

const ACTIVATION_HEADER: &str = include_str!("activation.cuh");

static FORWARD: Module =
    transducer_module!(STREAMING_HEADER, PHILOX_HEADER, ACTIVATION_HEADER, include_str!("forward.cu"));
static BACKWARD: Module =
    transducer_module!(STREAMING_HEADER, PHILOX_HEADER, ACTIVATION_HEADER, include_str!("backward.cu"));

const THREADS: usize = 128;
/// How many frames a thread has in each pass.
const FORWARD_FRAMES: usize = 8;
const BACKWARD_FRAMES: usize = 4;
/// A wider band reads longer runs of memory, but leaves a tile fewer frames and so makes more parts.
const BAND_BYTES: usize = 128;

/// The inputs that both passes have.
pub struct Joint<'a> {
    pub f: Operand<'a>,
    pub g: Operand<'a>,
    pub items: DeviceItems,
    pub activation: JointActivation,
    /// Replaces the activation's seed.
    pub seed: Option<Operand<'a>>,
}

/// How the backward pass divides an item among blocks: each has a tile of frames and a band of columns.
struct JointTiling {
    lanes: usize,
    /// A band's width in packs.
    packs: usize,
    tile_frames: usize,
    tiles: usize,
}

impl JointTiling {
    fn new(layout: &TransducerLayout, width: usize, dtype: DType) -> Self {
        let lanes = lanes_dividing(width, dtype);
        let packs = (width / lanes).next_power_of_two().min(BAND_BYTES / (lanes * dtype.size())).min(32);
        let tile_frames = THREADS / packs * BACKWARD_FRAMES;
        Self { lanes, packs, tile_frames, tiles: layout.max_frames.div_ceil(tile_frames) }
    }
}

/// The dtype and length of the backward pass's workspace, which holds each tile's part of `dg`.
pub fn backward_workspace(layout: &TransducerLayout, width: usize, dtype: DType) -> (DType, usize) {
    let extents = [layout.batch, JointTiling::new(layout, width, dtype).tiles, layout.max_steps, width];
    (dtype.accumulator(), extents.into_iter().fold(1, usize::saturating_mul))
}

impl Joint<'_> {
    /// # Safety
    /// All operands must be dense, aligned, prepared for the launcher's stream and shaped as the layout says.
    pub unsafe fn forward(
        &self,
        launcher: &Launcher<'_>,
        h: Operand<'_>,
        mask: Option<Operand<'_>>,
    ) -> Result<()> {
        let Self { f, g, items, activation, seed } = *self;
        let (layout, dtype, width) = (items.layout, f.dtype(), f.shape()[2]);
        if h.is_empty() {
            return Ok(());
        }
        let lanes = lanes_dividing(width, dtype);
        let extents = [width / lanes, layout.max_steps, layout.max_frames.div_ceil(FORWARD_FRAMES)];
        let threads = layout.batch * extents.iter().product::<usize>();
        let index = index_dtype(threads, &[]);
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                FORWARD.join[dtype, lanes, FORWARD_FRAMES, index, activation.drops(), mask.is_some()],
                Grid::covering(threads, THREADS),
                (f, g, h, mask, ByValue(items), ByValue(activation), seed, ByValue(extents.map(Divisor::new)))
            )?;
            if layout.packing == TransducerPacking::Packed {
                let blocks =
                    h.len().div_ceil(THREADS * lanes).min(16 * launcher.properties().multiprocessors);
                let grid = Grid::new(blocks, THREADS);
                launch!(launcher, FORWARD.pad_spare_rows[dtype, lanes], grid, (h, mask, ByValue(items), width))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`forward`](Self::forward), with the workspace that [`backward_workspace`] describes.
    pub unsafe fn backward(
        &self,
        launcher: &Launcher<'_>,
        [dh, df, dg]: [Operand<'_>; 3],
        mask: Option<Operand<'_>>,
        workspace: *mut u8,
    ) -> Result<()> {
        let Self { f, g, items, activation, seed } = *self;
        let (layout, dtype, width) = (items.layout, f.dtype(), f.shape()[2]);
        let JointTiling { lanes, packs, tile_frames, tiles } = JointTiling::new(&layout, width, dtype);
        let bands = width.div_ceil(packs * lanes);
        let [relu, drops] = [activation.relu, activation.drops()].map(|applies| applies && mask.is_none());
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                BACKWARD.sum_tiles[dtype, lanes, THREADS, packs, BACKWARD_FRAMES, relu, drops, mask.is_some()],
                Grid::new(layout.batch * tiles * bands, THREADS),
                (f, g, dh, mask, df, workspace, ByValue(items), ByValue(activation), seed, width, tiles, bands)
            )?;
            let lanes = lanes_dividing(width, dtype.accumulator());
            launch!(
                launcher,
                BACKWARD.merge_tiles[dtype, lanes],
                Grid::covering(dg.len() / lanes, THREADS),
                (workspace, dg, ByValue(items), activation.scale, width, tiles, tile_frames)
            )
        }
    }
}
