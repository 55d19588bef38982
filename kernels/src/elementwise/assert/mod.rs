//! Copying bools, of which a false one is an error. Its message may have a `{}` for that one's position.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, bail};

use crate::{
    cuda::{ByValue, Grid, Launcher, Module},
    launch,
};

static ASSERT: Module = Module(&[include_str!("assert.cu")]);

pub fn cpu(conditions: &[bool], copy: &mut [bool], message: &str) -> Result<()> {
    if let Some(index) = conditions.iter().position(|holds| !holds) {
        bail!(Value, "{}", message.replace("{}", &index.to_string()));
    }
    copy.fill(true);
    Ok(())
}

/// # Safety
/// Both must be dense arrays of as many bools, prepared for the launcher's stream.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    conditions: Operand<'_>,
    copy: Operand<'_>,
    message: &str,
) -> Result<()> {
    if copy.is_empty() {
        return Ok(());
    }
    // `Message` in `assert.cu`, which ends with a zero.
    let mut text = [0u8; 128];
    let message = (0..text.len()).rev().find_map(|end| message.get(..end)).unwrap_or_default();
    text[..message.len()].copy_from_slice(message.as_bytes());
    let grid = Grid::covering(copy.len(), 256);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, ASSERT.require_true[], grid, (conditions, copy, copy.len(), ByValue(text), launcher.fault()))
    }
}
