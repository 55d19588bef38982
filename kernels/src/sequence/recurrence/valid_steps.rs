//! `mask[step, item] = step < lengths[item]`, with a row more than there are steps. A length that is negative or
//! above the number of steps is an error.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

use crate::{
    Integers,
    cuda::{DeviceIntegers, Grid, Launcher, Module},
    launch,
};

static VALID_STEPS: Module = Module(&[include_str!("valid_steps.cu")]);

pub fn cpu(lengths: Integers<'_>, mask: &mut [bool]) -> Result<()> {
    let steps = mask.len() / lengths.len() - 1;
    for (item, length) in lengths.iter().enumerate() {
        let is_in_range = (0..=steps as i64).contains(&length);
        ensure!(is_in_range, Value, "sequence {item} has length {length}, but there are {steps} steps");
        let column = mask.iter_mut().skip(item).step_by(lengths.len());
        column.zip(0..).for_each(|(is_valid, step)| *is_valid = step < length);
    }
    Ok(())
}

/// # Safety
/// Both must be dense and prepared for the launcher's stream, and `mask` must have a column for each length.
pub unsafe fn cuda(launcher: &Launcher<'_>, lengths: DeviceIntegers, mask: Operand<'_>) -> Result<()> {
    let (steps, batch, grid) = (mask.shape()[0] - 1, mask.shape()[1], Grid::covering(mask.len(), 256));
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, VALID_STEPS.valid_steps[], grid, (lengths, mask, steps, batch, launcher.fault()))
    }
}
