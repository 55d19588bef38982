//! Row kernels on CUDA.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cuda::{Grid, Launcher, Module, lanes_dividing},
    launch,
};

/// `Row`, for other kernels that keep a row in registers.
pub const ROW_HEADER: &str = include_str!("row.cuh");

static ROWS: Module = Module(&[ROW_HEADER, include_str!("rows.cu")]);

/// The template arguments of `Row`, and the grid that goes with them.
pub struct RowTiling {
    pub rows: usize,
    pub len: usize,
    pub lanes: usize,
    /// How many packs each thread holds, or 0 if the row is too long and is read again in each pass.
    pub packs: usize,
    /// How many threads share a row.
    pub group: usize,
}

impl RowTiling {
    /// For the last axis of a dense, non-empty array.
    pub fn new(x: Operand<'_>) -> Self {
        let len = x.shape().last().copied().unwrap_or(1);
        let (rows, lanes) = (x.len() / len, lanes_dividing(len, x.dtype()));
        // With few rows, latency matters more than the cost of reducing across threads.
        let wanted_packs = if rows < 1024 { 1 } else { 4 };
        let group = (len / lanes).div_ceil(wanted_packs).next_power_of_two().min(1024);
        let packs = (len / lanes).div_ceil(group).next_power_of_two();
        Self { rows, len, lanes, packs: if packs <= 4 { packs } else { 0 }, group }
    }

    pub fn grid(&self) -> Grid {
        let threads = self.group.max(128);
        Grid::new(self.rows.div_ceil(threads / self.group), threads)
    }
}

/// `softmax`, or `log_softmax`, of each row.
///
/// # Safety
/// `x` and `y` must be dense, aligned float arrays of one shape and dtype, prepared for the launcher's stream.
pub unsafe fn softmax(launcher: &Launcher<'_>, x: Operand<'_>, y: Operand<'_>, log: bool) -> Result<()> {
    let tiling @ RowTiling { rows, len, lanes, packs, group } = RowTiling::new(x);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, ROWS.softmax[x.dtype(), lanes, packs, group, log], tiling.grid(), (x, y, rows, len))
    }
}

/// Normalises each row, then applies `gain` and `bias`.
///
/// # Safety
/// As for [`softmax`], and `gain` and `bias` must be such arrays as long as a row.
pub unsafe fn layer_norm(
    launcher: &Launcher<'_>,
    [x, y, gain]: [Operand<'_>; 3],
    bias: Option<Operand<'_>>,
    epsilon: f64,
) -> Result<()> {
    let tiling @ RowTiling { rows, len, lanes, packs, group } = RowTiling::new(x);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, ROWS.layer_norm[x.dtype(), lanes, packs, group], tiling.grid(), (x, y, gain, bias, rows, len, epsilon))
    }
}
