//! Letting the device know whether a kernel has met a bad value, without a wait for the host.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{Grid, Launcher, Module};
use crate::launch;

static FAULTS: Module = Module(&[include_str!("faults.cu")]);

/// Writes whether a kernel on this stream has raised a fault since the stream's flag was lowered.
///
/// # Safety
/// `flag` must be one bool, prepared for the launcher's stream.
pub unsafe fn read_flag(launcher: &Launcher<'_>, flag: Operand<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe { launch!(launcher, FAULTS.read_fault_flag[], Grid::new(1, 1), (flag, launcher.fault())) }
}
