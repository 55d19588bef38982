//! Products and convolutions of 8-bit integers on tensor cores.

use ndgraph_shape::{DType, Result};

use super::{ByteOperands, RESULTS_HEADER, step};
use crate::{
    cuda::{
        Divisor, Entry, Grid, IntoParameter, Launcher, MMA_HEADER, Module, PACK_BYTES, Parameter,
        Specialization, lanes_dividing,
    },
    linalg::epilogue::cuda::{DeviceMap, EPILOGUE_HEADER},
    nn::window::{Axis, Window},
};

static BYTES: Module = Module(&[MMA_HEADER, RESULTS_HEADER, EPILOGUE_HEADER, include_str!("bytes.cu")]);

/// The channels of x must be a multiple of this, and each column of the weights of [`PACK_BYTES`].
pub const CHANNEL_MULTIPLE: usize = 4;

// As in bytes.cu.
const WARPGROUP: usize = 128;
const BAND: usize = 64;
const STAGE_TERMS: usize = 128;
const CORNER_BYTES: usize = 16;

/// How many columns' weights the blocks that run together share.
const PANEL_COLUMNS: usize = 2048;

/// Defines `Instructions` for bytes.cu. The text of `wgmma` lists every register, so C++ templates cannot write it.
fn instructions(factors: [DType; 2], columns: usize) -> String {
    let kinds = factors.map(|dtype| if dtype == DType::Int8 { "s8" } else { "u8" }).join(".");
    let list = |item: fn(usize) -> String| Vec::from_iter((0..columns / 2).map(item)).join(", ");
    let (registers, sums) = (list(|i| format!("%{i}")), list(|i| format!(r#""+r"(sums[{i}])"#)));
    let [a, b] = [0, 1].map(|input| columns / 2 + input);
    format!(
        r#"struct Instructions {{
    static __forceinline__ void by_warpgroup(i32* sums, u64 a, u64 b) {{
        asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k32.s32.{kinds} {{{registers}}}, %{a}, %{b}, 1;" : {sums} : "l"(a), "l"(b));
    }}
    static __forceinline__ void by_warp(i32* sums, const u32* a, const u32* b) {{
        asm("mma.sync.aligned.m16n8k32.row.col.s32.{kinds}.s32 {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }}
}};
"#
    )
}

/// Mirrors `Problem` in bytes.cu.
#[derive(Clone, Copy)]
#[repr(C)]
struct Problem {
    arrays: [*mut u8; 5],
    divisors: [Divisor; 6],
    sizes: [i32; 4],
    zero_steps: [i32; 2],
    axes: [[i32; 2]; 4],
}

/// The template's arguments of the same names.
#[derive(Clone, Copy)]
struct Tiling {
    groups: usize,
    bands: usize,
    columns: usize,
    stages: usize,
    blocks: usize,
}

impl Tiling {
    fn choose(launcher: &Launcher<'_>, rows: usize, columns: usize, depth: usize) -> Self {
        let tiles = rows.div_ceil(128) * columns.div_ceil(128);
        let multiprocessors = launcher.properties().multiprocessors;
        let [groups, bands, columns, stages, blocks] = match () {
            // Too few blocks to hide each other's loads.
            () if 2 * tiles < multiprocessors => [1, 1, 64, 6, 2],
            // The epilogue takes most of the time, and a thread's four rows share what it loads for their columns.
            () if columns <= 64 || depth <= 512 => [1, 2, 64, 2, 4],
            () if tiles < 4 * multiprocessors => [1, 1, 128, 3, 3],
            () => [2, 1, 128, 3, 2],
        };
        Self { groups, bands, columns, stages, blocks }
    }
}

/// Convolves the images that `window` describes. A product is a window of one tap over images of one pixel.
///
/// # Safety
/// The operands are prepared for the launcher's stream. The weights are `[columns, terms]`, in which the terms run over
/// taps and channels and are padded with zeros. No extent exceeds [`MOST_COUNTED`](super::MOST_COUNTED).
pub unsafe fn convolve(launcher: &Launcher<'_>, window: &Window, operands: &ByteOperands<'_>) -> Result<()> {
    let &ByteOperands { x, w, x_zero, w_zero, w_sums, result, map, .. } = operands;
    let (rows, columns, depth) = (window.output_pixels(), w.shape()[0], window.taps() * window.channels);
    let (axes, tiling) = ([window.y, window.x], Tiling::choose(launcher, rows, columns, depth));
    let tile_rows = tiling.groups * tiling.bands * BAND;
    let (bands, across) = (rows.div_ceil(tile_rows), columns.div_ceil(tiling.columns));
    let panels = columns.div_ceil(PANEL_COLUMNS);
    let panel = across.div_ceil(panels);
    let pair = |size: fn(&Axis) -> usize| axes.each_ref().map(|axis| size(axis) as i32);
    let problem = Problem {
        arrays: [Some(x), x_zero, Some(w), w_zero, w_sums].map(IntoParameter::into_parameter),
        divisors: [panel, bands, window.channels, window.x.kernel, window.y.output, window.x.output]
            .map(Divisor::new),
        sizes: [rows, columns, depth, w.shape()[1]].map(|size| size as i32),
        zero_steps: [x_zero, w_zero].map(step),
        axes: [
            pair(|axis| axis.input),
            pair(|axis| axis.stride),
            pair(|axis| axis.dilation),
            pair(|axis| axis.pad_begin),
        ],
    };
    let slides = axes.iter().any(|axis| axis.kernel * axis.stride > 1 || axis.input != axis.output);
    let copy = if window.channels.is_multiple_of(PACK_BYTES) { PACK_BYTES } else { CHANNEL_MULTIPLE };
    let stage_bytes = (tile_rows + tiling.columns) * STAGE_TERMS;
    let shared_bytes = tiling.stages * stage_bytes + usize::from(slides) * tile_rows * CORNER_BYTES;
    let grid = Grid::new(panels * bands * panel, tiling.groups * WARPGROUP).with_shared_bytes(shared_bytes);
    let lanes = lanes_dividing(columns, result.dtype());
    let map = DeviceMap::new(map, result, lanes);
    let dtypes = [x.dtype(), w.dtype(), operands.scaled_dtype(), result.dtype()].map(Specialization::from);
    let Tiling { groups, bands, columns, stages, blocks } = tiling;
    let sizes = [groups, bands, columns, stages, blocks, copy, lanes].map(Specialization::from);
    let arguments = [&dtypes[..], &sizes, &[slides, w_zero.is_some(), map.exists()].map(Into::into)].concat();
    let (generate, results) = (|| instructions([x.dtype(), w.dtype()], columns), operands.results());
    let entry = Entry::new(&BYTES, "times_bytes", &arguments).with_generated(&[], &generate);
    // SAFETY: the caller's contract. The kernel awaits the previous one before it touches an array.
    unsafe {
        map.launch(launcher, entry, grid.overlapping(), &[Parameter::new(&problem), Parameter::new(&results)])
    }
}
