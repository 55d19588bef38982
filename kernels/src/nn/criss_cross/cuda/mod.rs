//! Criss-cross attention on CUDA. Features keep their dtype, and computed weights are float32 or float64.
//!
//! # Safety
//! For every launch here, the operands must be dense and aligned, be prepared for the launcher's stream, and have
//! the shapes that one [`Map`] gives them.

mod persistent;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result, ensure};

pub use self::persistent::Persistent;
use super::{Content, Map, SpreadDirection};
use crate::{
    cuda::{ByValue, Grid, Launcher, MMA_HEADER, Module, PACK_BYTES, PRODUCT_HEADERS},
    launch,
    reduce::rows::normalizers::cuda::{ROW_HEADER, RowTiling},
};

const MAP_HEADER: &str = include_str!("map.cuh");

static LINES: Module = Module(&[MAP_HEADER, MMA_HEADER, PRODUCT_HEADERS, include_str!("lines.cu")]);
static PIXELS: Module = Module(&[MAP_HEADER, ROW_HEADER, include_str!("pixels.cu")]);

// As in pixels.cu.
const LAYOUT_THREADS: usize = 256;
const TILE_PIXELS: usize = 128;
const TILE_PACKS: usize = 8;

/// About how many blocks a large GPU runs at once.
const BLOCKS_IN_FLIGHT: usize = 384;
/// The channels that a block of [`Spread`] takes.
const NARROW_SLAB: usize = 64;
const WIDE_SLAB: usize = 128;

/// How a line's product is cut into blocks. Mirrors the arguments of `Product` in product.cuh.
struct Tiling {
    dtype: DType,
    /// M: how many of a line's pixels a block takes.
    pixels: usize,
    depth: usize,
    stages: usize,
    /// How many blocks should fit one multiprocessor, which bounds their registers.
    resident: usize,
    threads: usize,
}

impl Tiling {
    /// The result has `channels` columns, or with `None` one for each pixel of the line.
    fn new(map: &Map, dtype: DType, channels: Option<usize>) -> Self {
        /// What a block costs to start and to feed, in pixels.
        const OVERHEAD: usize = 24;
        let (granule, most) = match dtype {
            DType::Float64 => (16, 64),
            DType::Float32 => (8, 104),
            _ => (16, 128),
        };
        let tiled_axes = if channels.is_some() { 1 } else { 2 };
        let cost = |&pixels: &usize| {
            blocks(map, pixels, tiled_axes).saturating_mul((pixels + OVERHEAD).pow(tiled_axes))
        };
        let pixels = (16..=most).step_by(granule).min_by_key(cost).unwrap_or(most);
        // No choice needs more than the 99 KiB of shared memory that every supported GPU gives a block.
        let (depth, stages, threads, resident_threads) = match (dtype, channels) {
            (DType::Float64, _) => (8, 3, 128, 256),
            (DType::Float32, Some(NARROW_SLAB)) => (16, 3, 128, 512),
            (DType::Float32, _) => (32, 2, 128, 384),
            (_, None) => (64, 2, 2 * pixels, 672),
            (_, Some(NARROW_SLAB)) => (32, 3, 2 * pixels, 672),
            _ if (96..=112).contains(&pixels) => (64, 2, 2 * pixels, 512),
            _ => (32, 3, 2 * pixels, 512),
        };
        Self { dtype, pixels, depth, stages, resident: (resident_threads / threads).min(16), threads }
    }

    /// The shared memory of all stages of a `Panel`, with the widest padding.
    fn panel_bytes(&self, dtype: DType, extent: usize, is_depth_major: bool) -> usize {
        let (rows, columns) = if is_depth_major { (self.depth, extent) } else { (extent, self.depth) };
        let is_split = dtype != self.dtype;
        self.stages * rows * (columns * dtype.size() + if is_split { 2 * PACK_BYTES } else { PACK_BYTES })
    }
}

/// The blocks that cover all the lines of one image.
fn blocks(map: &Map, pixels: usize, tiled_axes: u32) -> usize {
    let along =
        |len: usize, lines: usize| len.div_ceil(pixels).saturating_pow(tiled_axes).saturating_mul(lines);
    along(map.height, map.width).saturating_add(along(map.width, map.height))
}

fn check_architecture(launcher: &Launcher<'_>) -> Result<()> {
    let gpu = launcher.properties();
    let (major, minor) = (gpu.architecture / 10, gpu.architecture % 10);
    ensure!(
        major >= 8,
        Unsupported,
        "this op needs compute capability 8.0, but the {} has {major}.{minor}",
        gpu.name
    );
    Ok(())
}

unsafe fn clear_counters(launcher: &Launcher<'_>, counters: *mut u8, count: usize) -> Result<()> {
    // SAFETY: the caller passes that many counters.
    unsafe { launch!(launcher, LINES.clear_counters[], Grid::covering(count, 256), (counters, count)) }
}

/// Unused elements become zero.
///
/// # Safety
/// See the [module](self).
pub unsafe fn to_vectors(
    launcher: &Launcher<'_>,
    content: Content,
    planar: Operand<'_>,
    vectors: Operand<'_>,
) -> Result<()> {
    let (map, dtype) = (Map::of_planar(planar.shape()), planar.dtype());
    let (planes, pitch) = (map.planes(content), map.pitch(content));
    let tiles = map.area().div_ceil(TILE_PIXELS) * (pitch * dtype.size()).div_ceil(TILE_PACKS * PACK_BYTES);
    let grid = Grid::new(map.images * tiles, LAYOUT_THREADS);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PIXELS.to_vectors[dtype, content == Content::Weights], grid, (planar, vectors, ByValue(map), planes, pitch))
    }
}

/// # Safety
/// See the [module](self).
pub unsafe fn weights_to_planes(
    launcher: &Launcher<'_>,
    weights: Operand<'_>,
    planar: Operand<'_>,
) -> Result<()> {
    let map = Map::of_vectors(weights.shape());
    let tiles = map.area().div_ceil(LAYOUT_THREADS) * (map.slots / super::SLOT_MULTIPLE);
    let grid = Grid::new(map.images * tiles, LAYOUT_THREADS);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PIXELS.weights_to_planes[planar.dtype()], grid, (weights, planar, ByValue(map)))
    }
}

/// The dot product of each vector of `a` with its neighbours in `b`. Unused slots get `filler`.
///
/// # Safety
/// See the [module](self).
pub unsafe fn dots(
    launcher: &Launcher<'_>,
    [a, b]: [Operand<'_>; 2],
    weights: Operand<'_>,
    filler: f32,
) -> Result<()> {
    check_architecture(launcher)?;
    let (map, pitch) = (Map::of_vectors(a.shape()), a.shape()[3]);
    let tiling @ Tiling { dtype, pixels, depth, stages, resident, threads } =
        Tiling::new(&map, a.dtype(), None);
    let shared_bytes = tiling.panel_bytes(dtype, pixels + pixels.next_multiple_of(16), false);
    let grid = Grid::new(map.images * blocks(&map, pixels, 2), threads).with_shared_bytes(shared_bytes);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, LINES.dots[dtype, pixels, depth, stages, resident], grid, (a, b, weights, ByValue(map), pitch, filler))
    }
}

/// A gather or a scatter. The `spread` kernel explains slabs, turns, bays and counters.
pub struct Spread {
    map: Map,
    tiling: Tiling,
    channels: usize,
    slab_channels: usize,
    slabs: usize,
    bays: usize,
}

impl Spread {
    /// For a planar result of this dtype and shape.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        let (map, channels) = (Map::of_planar(shape), shape[1]);
        let slab_channels =
            if channels <= NARROW_SLAB || dtype == DType::Float64 { NARROW_SLAB } else { WIDE_SLAB };
        let tiling = Tiling::new(&map, dtype, Some(slab_channels));
        let slabs = map.images.saturating_mul(channels.div_ceil(slab_channels));
        // Never one for several slabs, or columns would wait for the rows that follow them.
        let bays = slabs.min(BLOCKS_IN_FLIGHT.div_ceil(blocks(&map, tiling.pixels, 1)) + 1);
        Self { map, tiling, channels, slab_channels, slabs, bays }
    }

    /// The dtypes and lengths of the parking places and of the counters.
    pub fn workspace(&self) -> [(DType, usize); 2] {
        let parked = [self.bays, self.map.height, self.map.width]
            .into_iter()
            .fold(self.slab_channels, usize::saturating_mul);
        [(self.tiling.dtype.accumulator(), parked), (DType::UInt32, self.slabs.saturating_mul(2))]
    }

    /// # Safety
    /// See the [module](self). The two pointers must be to the pieces of the [`workspace`](Self::workspace).
    pub unsafe fn launch(
        &self,
        launcher: &Launcher<'_>,
        flow: SpreadDirection,
        [weights, features, out]: [Operand<'_>; 3],
        [parking, counters]: [*mut u8; 2],
    ) -> Result<()> {
        check_architecture(launcher)?;
        let &Self { map, ref tiling, channels, slab_channels, slabs, bays } = self;
        let &Tiling { dtype, pixels, depth, stages, resident, threads } = tiling;
        let (scatters, pitch) = (flow == SpreadDirection::Scatter, features.shape()[3]);
        let panels = tiling.panel_bytes(weights.dtype(), pixels, scatters)
            + tiling.panel_bytes(dtype, slab_channels, true);
        let staged_result = slab_channels * (pixels + 8) * dtype.size();
        let grid = Grid::new((slabs + 1) * blocks(&map, pixels, 1), threads)
            .with_shared_bytes(panels.max(staged_result));
        // SAFETY: the caller's contract.
        unsafe {
            clear_counters(launcher, counters, 2 * slabs)?;
            launch!(
                launcher,
                LINES.spread[weights.dtype(), dtype, pixels, slab_channels, depth, stages, resident, scatters],
                grid,
                (weights, features, out, parking, counters, ByValue(map), channels, pitch, bays as u32)
            )
        }
    }
}

/// `e = a · (d - Σ a · d)` for each vector: the gradient of the energies whose softmax is `a`.
///
/// # Safety
/// See the [module](self).
pub unsafe fn energy_gradient(launcher: &Launcher<'_>, [a, d, e]: [Operand<'_>; 3]) -> Result<()> {
    let tiling @ RowTiling { rows, len, lanes, packs, group } = RowTiling::new(a);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PIXELS.energy_gradient[a.dtype(), lanes, packs, group], tiling.grid(), (a, d, e, rows, len))
    }
}
