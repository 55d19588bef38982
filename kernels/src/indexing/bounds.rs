//! Copies integers to int64, and checks that they lie from 0 to `largest`.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

use crate::{
    Integers,
    cuda::{DeviceIntegers, Grid, Launcher, Module},
    launch,
};

static BOUNDS: Module = Module(&[include_str!("bounds.cu")]);

pub fn cpu(values: Integers<'_>, largest: i64, checked: &mut [i64]) -> Result<()> {
    values.copy_into(0, checked);
    for &value in &*checked {
        ensure!((0..=largest).contains(&value), Value, "{value} is out of the range from 0 to {largest}");
    }
    Ok(())
}

/// # Safety
/// Both must be dense arrays of one length that are prepared for the launcher's stream, and `checked` int64.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    values: DeviceIntegers,
    largest: i64,
    checked: Operand<'_>,
) -> Result<()> {
    let grid = Grid::covering(checked.len(), 256);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            BOUNDS.check_bounds[checked.dtype()],
            grid,
            (values, largest, checked, checked.len(), launcher.fault())
        )
    }
}
