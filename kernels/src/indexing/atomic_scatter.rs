//! A scatter of many short rows on CUDA, where sorting the targets would cost more than moving the updates.
//!
//! Integer atomics give the same bits in any order, so floats are summed in fixed point: as two int64 for each output,
//! which keep at least 62 bits below its largest update.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::scatter::{Scatter, ScatterMode};
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module},
    launch,
};

static ATOMIC_SCATTER: Module =
    Module(&[include_str!("../expr/primitives.cuh"), include_str!("atomic_scatter.cu")]);

/// As in `atomic_scatter.cu`.
const EACH: usize = 4;
/// One block sorts fewer targets than this.
const FEWEST_TARGETS: usize = 2048;
/// More elements for each target repay sorting it.
const MOST_PER_TARGET: usize = 8;
/// A sum's tables are copied until its atomics are spread over about this many addresses.
const SPREAD: usize = 1 << 16;
const MOST_COPIES: usize = 64;

/// `Tables` in `atomic_scatter.cu`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Tables {
    addresses: [*mut u8; 3],
    numbers: [usize; 3],
}

impl Scatter {
    /// Whether CUDA takes the updates in any order, and so needs none.
    pub fn uses_atomics(self) -> bool {
        let per_target = self.batches * self.row_len;
        self.mode != ScatterMode::Mul
            && self.count >= FEWEST_TARGETS
            && (1..=MOST_PER_TARGET).contains(&per_target)
            // The tables have an entry for each output, and the kernels count in int32.
            && self.outputs() <= 4 * self.count
            && (self.count * per_target).max(self.outputs()) < 1 << 30
    }

    fn outputs(self) -> usize {
        self.batches * self.rows * self.row_len
    }

    fn copies(self) -> usize {
        let wanted = if self.mode == ScatterMode::Add { SPREAD / self.outputs() } else { 1 };
        1 << wanted.clamp(1, MOST_COPIES).ilog2()
    }

    fn sums_floats(self, dtype: DType) -> bool {
        self.mode == ScatterMode::Add && dtype.is_float()
    }

    pub(super) fn table_bytes(self, dtype: DType) -> usize {
        let high = self.copies() * self.outputs();
        size_of::<u64>() * if self.sums_floats(dtype) { 2 * high + self.outputs().div_ceil(2) } else { high }
    }

    /// Combines the updates into `y`, as elements of `dtype`.
    ///
    /// # Safety
    /// As for [`Self::cuda`], and it [`uses_atomics`](Self::uses_atomics).
    pub(super) unsafe fn by_atomics(
        self,
        launcher: &Launcher<'_>,
        dtype: DType,
        [targets, updates, y]: [Operand<'_>; 3],
        workspace: *mut u8,
    ) -> Result<()> {
        let (outputs, copies, mode) = (self.outputs(), self.copies(), self.mode as usize);
        // With this many bits each, all the updates together fit an int64.
        let bits = 62 - self.count.next_power_of_two().ilog2() as usize;
        let addresses =
            [0, 1, 2].map(|table| workspace.wrapping_add(table * copies * outputs * size_of::<u64>()));
        let tables = Tables { addresses, numbers: [outputs, copies, bits] };
        let (words, len) = (self.table_bytes(dtype) / size_of::<u64>(), updates.len());
        let (count, row_len) = (Divisor::new(self.count), Divisor::new(self.row_len));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(launcher, ATOMIC_SCATTER.clear_tables[], Grid::covering(words, 256), (workspace, words))?;
            for finds_exponents in self.sums_floats(dtype).then_some(true).into_iter().chain([false]) {
                launch!(
                    launcher,
                    ATOMIC_SCATTER.take_updates[dtype, mode, finds_exponents],
                    Grid::covering(len.div_ceil(EACH), 256),
                    (targets, updates, len as i32, count, row_len, self.rows as i32, ByValue(tables))
                )?;
            }
            launch!(
                launcher,
                ATOMIC_SCATTER.apply_tables[dtype, mode],
                Grid::covering(outputs, 256),
                (updates, y, ByValue(tables))
            )
        }
    }
}
