//! Products of halves on Hopper that apply an epilogue's map, which cuBLASLt would leave to a second pass over memory.

use ndgraph_runtime::{Operand, cuda::Gpu};
use ndgraph_shape::{DType, Result};

use super::{A, B, BIAS, C, MatmulBatch, Product};
use crate::{
    cuda::{
        Divisor, Entry, Grid, Launcher, MMA_HEADER, Module, PACK_BYTES, Parameter, WARP,
        hopper::{ARCHITECTURE, HOPPER_HEADER, TensorMap, wgmma},
    },
    linalg::epilogue::{
        EpilogueMap,
        cuda::{DeviceMap, EPILOGUE_HEADER},
    },
};

static HOPPER: Module = Module(&[MMA_HEADER, HOPPER_HEADER, EPILOGUE_HEADER, include_str!("hopper.cu")]);

const LANES: usize = PACK_BYTES / 2;
/// As in hopper.cu.
const SIDE: usize = 64;
const TILE_ROWS: usize = 2 * SIDE;
const THREADS: usize = 20 * WARP;
/// Tiles are taken down this many rows of tiles before the next column, so that those in progress share their factors.
const GROUP_HEIGHT: usize = 8;

/// Whether the kernel is quicker than the library and a map, for `m × k` times `k × n`. A dry run has no GPU.
pub(crate) fn pays(gpu: Option<&Gpu>, dtype: DType, [m, n, k]: [usize; 3]) -> bool {
    /// Beside a longer sum the map costs little.
    const MOST_TERMS: usize = 4096;
    /// For fewer, the library has smaller tiles that start sooner, and the map finds its input in the cache.
    const FEWEST_RESULTS: usize = 2 << 20;
    gpu.is_none_or(|gpu| gpu.properties().architecture == ARCHITECTURE)
        && matches!(dtype, DType::Float16 | DType::BFloat16)
        && (1..=MOST_TERMS).contains(&k)
        && m.saturating_mul(n) >= FEWEST_RESULTS
        && [m, n].iter().all(|extent| (1..1 << 30).contains(extent))
        && n.is_multiple_of(LANES)
}

fn is_by_columns(batch: &MatmulBatch) -> bool {
    batch.strides[B][0] == 1
}

/// Whether it is one product that pays, with no residual, whose arrays can be moved in packs.
pub(super) fn suits(gpu: Option<&Gpu>, product: &Product<'_>, batch: &MatmulBatch) -> bool {
    let &MatmulBatch { m, n, k, strides, .. } = batch;
    let is_aligned = |array: Operand<'_>| array.address().addr().is_multiple_of(PACK_BYTES);
    let has_packed_lines = |[line_stride, step]: [isize; 2]| {
        step == 1 && line_stride > 0 && line_stride.unsigned_abs().is_multiple_of(LANES)
    };
    let [inner, outer] = strides[B];
    pays(gpu, product.c.dtype(), [m, n, k])
        && batch.nest.len() == 1
        && product.residual.is_none()
        && [product.a, product.b, product.c].into_iter().chain(product.bias).all(is_aligned)
        && (has_packed_lines(strides[A]) || m == 1 && strides[A][1] == 1)
        && has_packed_lines(if is_by_columns(batch) { [outer, inner] } else { [inner, outer] })
        && (strides[C] == [n as isize, 1] || m == 1 && strides[C][1] == 1)
        && (product.bias.is_none() || strides[BIAS] == [0, 1])
}

/// Which factor two blocks have in common. Each then copies half of it for both.
#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    Alone,
    SharesB,
    SharesA,
}

#[derive(Clone, Copy)]
struct Tiling {
    columns: usize,
    pairing: Pairing,
}

impl Tiling {
    fn choose(batch: &MatmulBatch, multiprocessors: usize) -> Self {
        let alone = [256, 192, 128, 64].map(|columns| Self { columns, pairing: Pairing::Alone });
        let paired = [Pairing::SharesB, Pairing::SharesA].map(|pairing| Self { columns: 256, pairing });
        let all = alone.into_iter().chain(paired.into_iter().filter(|_| batch.k > 4 * SIDE));
        all.min_by_key(|tiling| tiling.cycles(batch, multiprocessors)).unwrap_or(alone[0])
    }

    /// How many blocks work together, down and across.
    fn cluster(self) -> [usize; 2] {
        [Pairing::SharesB, Pairing::SharesA].map(|pairing| 1 + usize::from(self.pairing == pairing))
    }

    /// How many tiles of clusters cover the result, down and across.
    fn tiles(self, &MatmulBatch { m, n, .. }: &MatmulBatch) -> [usize; 2] {
        let [down, across] = self.cluster();
        [m.div_ceil(down * TILE_ROWS), n.div_ceil(across * self.columns)]
    }

    /// An estimate. A step is bound by the tensor cores or by the L2 cache, and the last tile's map overlaps nothing.
    fn cycles(self, batch: &MatmulBatch, multiprocessors: usize) -> usize {
        let ([down, across], [rows, columns]) = (self.cluster(), self.tiles(batch));
        let copied_lines = TILE_ROWS / across + self.columns / down;
        let (step, map) = (3 * self.columns + copied_lines, 20 * self.columns.min(batch.n));
        let products = batch.k.div_ceil(SIDE) * step;
        let tile = products.max(map) + products.min(map) / 4 + 512;
        (rows * columns).div_ceil(multiprocessors / (down * across)) * tile + map
    }
}

/// Mirrors `TiledProduct` in hopper.cu.
#[repr(C)]
struct TiledProduct {
    factors: [TensorMap; 2],
    c: *mut u8,
    bias: *mut u8,
    first_mapped: usize,
    group_tiles: Divisor,
    heights: [Divisor; 2],
    m: i32,
    n: i32,
    steps: i32,
    tiles: i32,
    whole_groups: i32,
    alpha: f32,
}

/// `c` is the part of the map's result from element `first_mapped` on.
///
/// # Safety
/// As for [`super::run_with_map`]. The product must suit, or be some rows of one that does.
pub(crate) unsafe fn run(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    map: &EpilogueMap<'_>,
    first_mapped: usize,
) -> Result<()> {
    let (&Product { a, b, c, bias, relu, .. }, gpu) = (product, launcher.properties());
    let batch = &MatmulBatch::new(product, b.info())?;
    let &MatmulBatch { m, n, k, strides, .. } = batch;
    let (tiling, by_columns) = (Tiling::choose(batch, gpu.multiprocessors), is_by_columns(batch));
    let ([rows, columns], blocks) = (tiling.tiles(batch), tiling.cluster().iter().product::<usize>());
    let lines = |factor: Operand<'_>, extents, stride| {
        TensorMap::of_halves(launcher, factor.address(), extents, [1, stride], SIDE)
    };
    let right = if by_columns { lines(b, [k, n], strides[B][1]) } else { lines(b, [n, k], strides[B][0]) };
    let problem = TiledProduct {
        factors: [lines(a, [k, m], strides[A][0])?, right?],
        c: c.address(),
        bias: bias.map_or(std::ptr::null_mut(), Operand::address),
        first_mapped,
        group_tiles: Divisor::new(GROUP_HEIGHT * columns),
        heights: [GROUP_HEIGHT, (rows % GROUP_HEIGHT).max(1)].map(Divisor::new),
        m: m as i32,
        n: n as i32,
        steps: k.div_ceil(SIDE) as i32,
        tiles: (rows * columns) as i32,
        whole_groups: (rows / GROUP_HEIGHT) as i32,
        alpha: product.alpha as f32,
    };
    let grid = Grid::new((rows * columns).min(gpu.multiprocessors / blocks) * blocks, THREADS)
        .with_shared_bytes(gpu.shared_bytes_per_block)
        .in_clusters(blocks)
        .overlapping();
    let arguments = [
        c.dtype().into(),
        tiling.columns.into(),
        (tiling.pairing as usize).into(),
        by_columns.into(),
        relu.into(),
        true.into(),
    ];
    let instructions =
        || (SIDE..=tiling.columns).step_by(SIDE).map(|columns| wgmma(c.dtype(), columns)).collect();
    let entry = Entry::new(&HOPPER, "tiled_product", &arguments).with_generated(&[], &instructions);
    // SAFETY: the caller's contract. The template's arguments determine the generated source.
    unsafe { DeviceMap::new(Some(map), c, LANES).launch(launcher, entry, grid, &[Parameter::new(&problem)]) }
}
