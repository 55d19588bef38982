//! Attention of halves, or its gradient, in one launch. persistent.cu explains the kernel.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{super::Map, check_architecture, clear_counters};
use crate::{
    cuda::{ByValue, Grid, Launcher, MMA_HEADER, Module, PACK_BYTES, WARP},
    launch,
};

static PERSISTENT: Module =
    Module(&[MMA_HEADER, include_str!("schedule.cuh"), include_str!("persistent.cu")]);

// As in the kernel.
const SLAB: usize = 64;
const STAGING_BAYS: usize = 4;
const RESULT_BAYS: usize = 2;
const STAGES: usize = 2;
const GROUP_COUNTERS: usize = 3;

/// The pixels of a warp.
const TILE: usize = 16;
/// The weights of a longer line do not fit the registers.
const LONGEST_LINE: usize = 12 * TILE;
/// Tickets are counted in 31 bits, and there are fewer than 32 for each slab of each pixel.
const MOST_PIXEL_SLABS: usize = 1 << 26;
/// Half of an H100's, so that two groups of images fill it. Groups do not depend on the GPU, so that a workspace's size
/// follows from shapes.
const GROUP_MULTIPROCESSORS: usize = 66;

/// Mirrors `Arrays` in persistent.cu.
#[repr(C)]
#[derive(Clone, Copy)]
struct Arrays {
    inputs: [*mut u8; 4],
    results: [*mut u8; 3],
    statistics: *mut u8,
    workspace: [*mut u8; 4],
    /// Mirrors `Sizes` in schedule.cuh.
    sizes: [i32; 6],
}

/// One launch's sizes.
pub struct Persistent {
    map: Map,
    /// Those of q and k, and those of v.
    channels: [usize; 2],
    is_gradient: bool,
    /// The warps of a block that own pixels.
    warps: usize,
    /// How many blocks fit one multiprocessor.
    resident: usize,
    group_images: usize,
}

impl Persistent {
    /// Whether the kernel takes a `q` of this dtype and shape, and a `v` with this many channels.
    pub fn takes(dtype: DType, q: &[usize], values: usize) -> bool {
        let slabs = q[1].div_ceil(SLAB) + values.div_ceil(SLAB);
        let pixel_slabs = [q[0], q[2], q[3]].into_iter().fold(slabs, usize::saturating_mul);
        dtype != dtype.accumulator()
            && q[2].max(q[3]) <= LONGEST_LINE
            && q[1].min(values) > 0
            && (1..MOST_PIXEL_SLABS).contains(&pixel_slabs)
    }

    /// With no `values` the launch only finds the statistics.
    pub fn new(q: &[usize], values: usize, is_gradient: bool) -> Self {
        let map = Map::of_planar(q);
        let tiles = map.height.max(map.width).div_ceil(TILE);
        // A multiprocessor has 128 registers for each thread of 16 warps, or 168 with 12. It should hold two blocks or more.
        let all_warps = if tiles <= 8 { 16 } else { 12 };
        let warps = tiles.div_ceil(tiles.div_ceil(all_warps / 2 - 1));
        let resident = all_warps / (warps + 1);
        let items =
            map.height * map.width.div_ceil(TILE * warps) + map.width * map.height.div_ceil(TILE * warps);
        let group_images = (GROUP_MULTIPROCESSORS * resident).div_ceil(items).min(map.images);
        Self { map, channels: [q[1], values], is_gradient, warps, resident, group_images }
    }

    /// The dtypes and lengths of the staged inputs, the parked sums, the slopes and the counters.
    pub fn workspace(&self) -> [(DType, usize); 4] {
        let (map, [key_slabs, value_slabs]) = (&self.map, self.channels.map(|count| count.div_ceil(SLAB)));
        let (staged, parked, slopes) = match self.is_gradient {
            true => (2 * key_slabs + 2 * value_slabs, 2 * key_slabs + value_slabs, map.slots + 2),
            false => (2 * key_slabs + value_slabs, value_slabs, 0),
        };
        let images = |bays: usize| map.images.min(bays * self.group_images);
        [
            (DType::UInt16, images(STAGING_BAYS) * staged * map.area() * SLAB),
            (DType::UInt8, images(RESULT_BAYS) * parked * map.area() * SLAB * 3),
            (DType::Float32, images(RESULT_BAYS) * map.area().next_multiple_of(4) * slopes),
            (DType::UInt32, 1 + map.images.div_ceil(self.group_images) * (GROUP_COUNTERS + parked.max(1))),
        ]
    }

    /// `inputs` are q, k, and then v and dout if they are needed. `statistics` has two floats for each pixel, which the
    /// gradient reads and the other launches write.
    ///
    /// # Safety
    /// See the [module](super). [`takes`](Self::takes) must hold, and the pointers must be to the pieces of the
    /// [`workspace`](Self::workspace).
    pub unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        inputs: &[Operand<'_>],
        statistics: Operand<'_>,
        results: &[Operand<'_>],
        workspace: [*mut u8; 4],
    ) -> Result<()> {
        check_architecture(launcher)?;
        let &Self { map, channels, is_gradient, warps, resident, group_images } = self;
        let address =
            |operand: Option<&Operand<'_>>| operand.map_or(std::ptr::null_mut(), |one| one.address());
        let arrays = Arrays {
            inputs: std::array::from_fn(|position| address(inputs.get(position))),
            results: std::array::from_fn(|position| address(results.get(position))),
            statistics: statistics.address(),
            workspace,
            sizes: [map.images, map.height, map.width, channels[0], channels[1], group_images]
                .map(|size| size as i32),
        };
        let [row_tiles, column_tiles] = [map.width, map.height].map(|len| len.div_ceil(TILE));
        // As `Shared` has them: the stages of tiles or of runs, the notes, and the item with its two counts.
        let pixels = (row_tiles.max(column_tiles) + warps) * TILE;
        let shared_bytes = STAGES * SLAB * 2 * pixels.max(warps * WARP + 9) + (pixels + 2) * PACK_BYTES;
        let grid = Grid::new(launcher.properties().multiprocessors * resident, (warps + 1) * WARP)
            .with_shared_bytes(shared_bytes);
        // SAFETY: the caller's contract.
        unsafe {
            clear_counters(launcher, workspace[3], self.workspace()[3].1)?;
            launch!(
                launcher,
                PERSISTENT.attend_along_lines[inputs[0].dtype(), is_gradient, row_tiles, column_tiles, warps, resident],
                grid,
                (ByValue(arrays))
            )
        }
    }
}
