//! Dropping the instructions that a graph has only for a trainer's sake, so that patterns see through them.

use ndgraph_shape::Result;

use crate::ir::{Instruction, Ir, Value};

/// The input that `instruction` passes on, if it is a dropout in evaluation mode or a copy of a constant.
fn passed_on(ir: &Ir, instruction: &Instruction) -> Option<Value> {
    instruction.input(0).filter(|&input| match instruction.op.name() {
        "dropout" => instruction.arg("training") == Ok(false),
        "identity" => ir.constant_of(input).is_some(),
        _ => false,
    })
}

pub(super) fn remove(ir: &mut Ir) -> Result<bool> {
    if !ir.any(&ir.region, &|instruction| passed_on(ir, instruction).is_some()) {
        return Ok(false);
    }
    ir.rewrite(&mut |ir, id| Ok(passed_on(ir, &ir[id]).map(|input| vec![input])))
}
