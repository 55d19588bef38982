//! Copying bools, of which a false one is an error.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, bail};

use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
};

static ASSERT: Module = Module(&[include_str!("assert.cu")]);

pub fn cpu(conditions: &[bool], copy: &mut [bool]) -> Result<()> {
    if let Some(index) = conditions.iter().position(|holds| !holds) {
        bail!(Value, "element {index} of `cond` is false");
    }
    copy.fill(true);
    Ok(())
}

/// # Safety
/// Both must be dense arrays of as many bools, prepared for the launcher's stream.
pub unsafe fn cuda(launcher: &Launcher<'_>, conditions: Operand<'_>, copy: Operand<'_>) -> Result<()> {
    if copy.is_empty() {
        return Ok(());
    }
    let grid = Grid::covering(copy.len(), 256);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, ASSERT.require_true[], grid, (conditions, copy, copy.len(), launcher.fault()))
    }
}
