//! ONNX Runtime's own ops, in the domain `com.microsoft`, which its optimiser, quantisers and model builder write.
//!
//! Those that differ little from one of ONNX's are in that op's file.

pub(super) mod attention;
pub(super) mod fused;
pub(super) mod grouped;
pub(super) mod norms;
pub(super) mod qlinear;
mod rotary;

use super::prelude::*;

/// Refuses an integer attribute unless it is absent or 0.
fn refuse_if_set(node: &Site<'_>, name: &str) -> Result<()> {
    let value = node.attribute_or(name, 0i64)?;
    ensure!(value == 0, Unsupported, "a `{name}` of {value} is not supported");
    Ok(())
}

/// `x` plus the input at `position`, if there is one.
fn plus_input(node: &Site<'_>, x: Value, position: usize) -> Result<Value> {
    node.optional_input(position).map_or(Ok(x), |addend| node.call("add", &[x, addend]))
}
