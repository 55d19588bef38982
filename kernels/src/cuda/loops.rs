//! The kernels that steer a graph's branches and loops on the device.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{Grid, Launcher, Module, lanes_dividing, word};
use crate::launch;

static LOOPS: Module = Module(&[include_str!("loops.cu")]);

/// Sets the condition `handle` of a conditional node.
///
/// # Safety
/// `condition` must be one bool, prepared for the launcher's stream, and the handle must belong to that stream's capture.
pub unsafe fn choose_branch(launcher: &Launcher<'_>, handle: u64, condition: Operand<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { launch!(launcher, LOOPS.choose_branch[], Grid::new(1, 1), (handle, condition)) }
}

/// Adds 1 to `done`.
///
/// # Safety
/// It must be one int64, prepared for the launcher's stream.
pub unsafe fn count_iteration(launcher: &Launcher<'_>, done: Operand<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { launch!(launcher, LOOPS.count_iteration[], Grid::new(1, 1), (done)) }
}

/// Whether a loop's conditional node runs another iteration. It does not once a kernel has met a bad value.
pub struct Decision<'a> {
    pub handle: u64,
    /// One int64: how many iterations have run.
    pub done: Operand<'a>,
    /// One bool, if the loop has a condition.
    pub condition: Option<Operand<'a>>,
    /// The node ends when `done` reaches a multiple of this.
    pub period: Option<usize>,
    /// More iterations are a fault.
    pub limit: u64,
}

impl Decision<'_> {
    /// If it `follows_iteration`, it first counts that.
    ///
    /// # Safety
    /// The operands must be prepared for the launcher's stream, and the handle must belong to that stream's capture.
    pub unsafe fn launch(&self, launcher: &Launcher<'_>, follows_iteration: bool) -> Result<()> {
        let (step, period) = (i64::from(follows_iteration), self.period.unwrap_or(0));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                LOOPS.decide_loop[],
                Grid::new(1, 1),
                (self.handle, self.done, step, self.condition, period, self.limit, launcher.fault())
            )
        }
    }
}

/// Copies `item` to the row of `stack` that the int64 `done` names, modulo the number of rows.
///
/// # Safety
/// The arrays must be dense, aligned and prepared for the launcher's stream, and `stack` must have rows like `item`.
pub unsafe fn store_row(
    launcher: &Launcher<'_>,
    item: Operand<'_>,
    done: Operand<'_>,
    stack: Operand<'_>,
) -> Result<()> {
    let lanes = lanes_dividing(item.len(), item.dtype());
    let (packs, pack_bytes) = (item.len() / lanes, lanes * item.dtype().size());
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            LOOPS.store_row[word(pack_bytes), pack_bytes.div_ceil(8)],
            Grid::covering(packs, 256),
            (item, done, stack, packs, stack.shape()[0])
        )
    }
}
