//! Computing once what is the same in every run.

use ndgraph_ops::run::{Arrays, Eager};
use ndgraph_runtime::LaunchContext;
use ndgraph_shape::{ErrorKind, Result};

use rustc_hash::FxHashSet;

use super::{Compilation, quantized};
use crate::{
    ir::{Instruction, InstructionId, Ir},
    options::Pass,
};

/// Smaller work is done on the CPU, since the host often reads its results.
const SMALLEST_FOR_DEVICE: usize = 4096;

pub(super) fn fold(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    fold_all_but(&quantized::dequantized_operands(ir, compilation.records), ir, compilation)
}

pub(super) fn fold_all_but(
    kept: &FxHashSet<InstructionId>,
    ir: &mut Ir,
    compilation: &mut Compilation<'_>,
) -> Result<bool> {
    let has_changed = ir.rewrite(&mut |ir, id| {
        if kept.contains(&id) {
            return Ok(None);
        }
        let arrays = outputs(ir, &ir[id], compilation)?;
        Ok(arrays.map(|arrays| arrays.into_iter().map(|array| ir.constant(array)).collect()))
    })?;
    compilation.context.synchronize().map(|()| has_changed)
}

fn outputs(ir: &Ir, instruction: &Instruction, compilation: &mut Compilation<'_>) -> Result<Option<Arrays>> {
    let inputs = || instruction.inputs.iter().flatten().map(|&value| ir.constant_of(value));
    let reads_constants = inputs().all(|input| input.is_some());
    let inferred =
        instruction.outputs.iter().map(|&value| ir.fact(value).values().cloned()).collect::<Option<_>>();
    if inferred.is_some() && (reads_constants || compilation.options.has(Pass::ShapeArithmetic)) {
        return Ok(inferred);
    }
    if !reads_constants || instruction.op.is_graph_only() || instruction.op.is_impure() {
        return Ok(None);
    }
    // What lies in a branch may never run. So it must not fail now, and a GPU would report a failure only later.
    let is_guarded = ir.depth() > 0;
    let output_lens =
        instruction.outputs.iter().map(|&value| ir.fact(value).shape()?.element_count().known());
    let is_large = inputs()
        .map(|input| Some(input?.len()))
        .chain(output_lens)
        .any(|len| len >= Some(SMALLEST_FOR_DEVICE));
    let context = if is_large && !is_guarded { compilation.context } else { &LaunchContext::CPU };
    let mut backend = Eager::new(context, instruction.label()).repeatable();
    match instruction.lower(&ir.registry, &mut backend, &|value| ir.constant_of(value)) {
        Err(error) if is_guarded || error.kind() == ErrorKind::Unsupported => {
            compilation.decline(instruction.label(), "it fails, which is left for a run to report");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
