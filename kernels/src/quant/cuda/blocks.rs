//! Products of a few rows with weights that are quantised in blocks, and the expansion of such weights for many rows.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::MOST_COUNTED;
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, MMA_HEADER, Module, WARP},
    launch,
    linalg::epilogue::{
        EpilogueMap,
        cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
    },
};

const SIZES_HEADER: &str = include_str!("blocks.cuh");
static BLOCKS: Module = Module(&[SIZES_HEADER, EPILOGUE_HEADER, include_str!("blocks.cu")]);
static NIBBLES: Module = Module(&[MMA_HEADER, SIZES_HEADER, EPILOGUE_HEADER, include_str!("nibbles.cu")]);

// As in nibbles.cu.
const PACK_TERMS: usize = 32;
const STEP_TERMS: usize = 128;

/// The form of `matmul_nbits`'s weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub dtype: DType,
    pub bits: usize,
    pub depth: usize,
    pub block_size: usize,
    pub has_float_zeros: bool,
}

impl Format {
    fn word_terms(&self) -> usize {
        32 / self.bits
    }

    /// Whether the kernels take `columns` columns of it.
    pub fn is_supported(&self, columns: usize) -> bool {
        self.dtype != DType::Float64
            && self.block_size.is_power_of_two()
            && self.block_size >= self.word_terms()
            && self.depth.is_multiple_of(self.word_terms())
            && self.depth.max(self.block_size) <= MOST_COUNTED
            && (1..=MOST_COUNTED).contains(&(self.depth / self.word_terms()).saturating_mul(columns))
    }

    fn suits_tensor_cores(&self) -> bool {
        self.dtype.size() == 2
            && self.bits == 4
            && !self.has_float_zeros
            && self.depth.is_multiple_of(PACK_TERMS)
            && self.block_size >= PACK_TERMS / 2
    }

    /// With more rows, it is faster to expand the weights for a float product.
    pub fn most_rows(&self) -> usize {
        if self.suits_tensor_cores() { 128 } else { 16 }
    }
}

/// Dense operands of a supported format.
pub struct Weights<'a> {
    pub format: Format,
    pub codes: Operand<'a>,
    pub scales: Operand<'a>,
    pub zero_points: Option<Operand<'a>>,
}

/// Mirrors `Sizes` in blocks.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Sizes([u32; 7]);

impl Weights<'_> {
    fn columns(&self) -> usize {
        self.codes.shape()[0]
    }

    fn zero_dtype(&self) -> DType {
        self.zero_points.map_or(DType::UInt8, |zero_points| zero_points.dtype())
    }

    fn sizes(&self, rows: usize) -> ByValue<Sizes> {
        let (Format { bits, depth, block_size, .. }, blocks) = (self.format, self.codes.shape()[1]);
        let (shift, code_bytes) = (block_size.ilog2() as usize, blocks * block_size * bits / 8);
        let sizes = [rows, self.columns(), depth, blocks, shift, code_bytes, blocks.div_ceil(8 / bits)];
        ByValue(Sizes(sizes.map(|size| size as u32)))
    }

    /// Writes the weights to `expanded`, as `[columns, depth]`.
    ///
    /// # Safety
    /// All the operands are dense and prepared for the launcher's stream.
    pub unsafe fn expand(&self, launcher: &Launcher<'_>, expanded: Operand<'_>) -> Result<()> {
        let Self { format, codes, scales, zero_points } = *self;
        let words = format.depth / format.word_terms();
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                BLOCKS.expand[format.dtype, self.zero_dtype(), format.bits],
                Grid::covering(words * self.columns(), 256),
                (codes, scales, zero_points, expanded, self.sizes(0), Divisor::new(words))
            )
        }
    }

    /// Writes `x` times the weights to `y`.
    ///
    /// # Safety
    /// As for [`expand`](Self::expand), and the map's arrays are prepared too.
    pub unsafe fn multiply(
        &self,
        launcher: &Launcher<'_>,
        [x, y]: [Operand<'_>; 2],
        map: Option<&EpilogueMap<'_>>,
    ) -> Result<()> {
        let Self { format, codes, scales, zero_points } = *self;
        let (all_rows, map) = (x.shape()[0], DeviceMap::new(map, y, 1));
        let sizes = self.sizes(all_rows);
        if !format.suits_tensor_cores() {
            const WARPS: usize = 4;
            let rows: usize = if all_rows == 1 { 1 } else { 4 };
            let grid = Grid::new(all_rows.div_ceil(rows) * self.columns().div_ceil(2 * WARPS), WARPS * WARP);
            // SAFETY: the caller's contract. The kernel awaits the previous one before it touches an array.
            return unsafe {
                launch_with_map!(
                    launcher,
                    BLOCKS.times_blocks[format.dtype, self.zero_dtype(), format.bits, rows],
                    grid.overlapping(),
                    (x, codes, scales, zero_points, y, sizes),
                    map
                )
            };
        }
        let rows = all_rows.next_power_of_two().clamp(8, 32);
        // With few columns, blocks take fewer of them and have more warps along the inner axis.
        let is_wide = self.columns() >= 64 * launcher.properties().multiprocessors;
        let [tiles, across, along, stages]: [usize; 4] = match (rows, is_wide) {
            (..=16, true) => [4, 1, 4, 3],
            (_, true) => [2, 2, 2, 3],
            (8, false) => [1, 1, 8, 3],
            (16, false) => [2, 1, 4, 3],
            (_, false) => [2, 2, 4, 2],
        };
        let threads = across * along * WARP;
        let stage_bytes = tiles * threads * PACK_TERMS + rows * along * STEP_TERMS * 2;
        let pack_scales =
            if format.block_size >= STEP_TERMS { 0 } else { PACK_TERMS.div_ceil(format.block_size) };
        let blocks = all_rows.div_ceil(rows) * self.columns().div_ceil(16 * tiles * across);
        // SAFETY: the caller's contract. The kernel awaits the previous one before it does more than prefetch.
        unsafe {
            launch_with_map!(
                launcher,
                NIBBLES.times_nibbles[format.dtype, rows, tiles, across, along, stages, pack_scales, zero_points.is_some()],
                Grid::new(blocks, threads).with_shared_bytes(stages * stage_bytes).overlapping(),
                (x, codes, scales, zero_points, y, sizes, Divisor::new(all_rows.div_ceil(rows))),
                map
            )
        }
    }
}
