//! Keeping a row in registers, for hand-written kernels.

use ndgraph_runtime::Operand;

use crate::cuda::{Grid, lanes_dividing};

/// Defines `Row`.
pub const ROW_HEADER: &str = include_str!("row.cuh");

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
