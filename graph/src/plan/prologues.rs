//! Moving a norm or a map into the matmul of one row that follows it, on CUDA. It takes less time than its launch.

use ndgraph_ops::select::{Laid, with_prologue};
use ndgraph_shape::{Order, Result, ShapeInfo};
use smallvec::SmallVec;

use super::{Draft, Step};

pub(super) fn run(draft: &mut Draft) -> Result<()> {
    // Updates are placed by which steps read a variable.
    if draft.updates > 0 || !draft.steps.windows(2).any(|pair| feeds_one_row(&pair[0], &pair[1])) {
        return Ok(());
    }
    let (uses, steps) = (draft.uses(), std::mem::take(&mut draft.steps));
    draft.steps.reserve(steps.len());
    for step in steps {
        let is_private = |first: &&mut Step| {
            let storage = first.outputs[0].storage;
            draft.storages[storage].is_temporary() && uses[storage].reads == 1
        };
        let first = draft.steps.last_mut().filter(|first| feeds_one_row(first, &step)).filter(is_private);
        let Some(first) = first else {
            draft.steps.push(step);
            continue;
        };
        let work = {
            let (own, other) = (layouts(first), layouts(&step));
            with_prologue(
                &Laid { work: &first.work, operands: &own },
                &Laid { work: &step.work, operands: &other },
            )?
        };
        let Some(work) = work else {
            draft.steps.push(step);
            continue;
        };
        let mut inputs = step.inputs.into_iter();
        first.outputs = step.outputs.into_iter().chain(inputs.next().flatten()).collect();
        first.inputs.extend(inputs);
        first.instructions.extend(step.instructions);
        (first.work, first.workspace) = (work, step.workspace);
    }
    Ok(())
}

/// Whether all that `first` writes is one row, which is the first input of `second`.
fn feeds_one_row(first: &Step, second: &Step) -> bool {
    let ([row], [Some(factor), ..], [result]) = (&first.outputs[..], &second.inputs[..], &second.outputs[..])
    else {
        return false;
    };
    (row.storage, row.byte_offset, row.info.len()) == (factor.storage, factor.byte_offset, factor.info.len())
        && factor.info.shape().last() == Some(&row.info.len())
        && factor.info.dtype() == row.info.dtype()
        && factor.info.is_dense(Order::C)
        && first.workspace.is_none()
        // Some blocks store their results while others still read.
        && first.locations().all(|location| location.storage != result.storage)
        && first.reads().all(|input| input.storage != row.storage)
}

fn layouts(step: &Step) -> SmallVec<[Option<&ShapeInfo>; 6]> {
    let inputs = step.inputs.iter().map(Option::as_ref);
    inputs.chain(step.outputs.iter().map(Some)).map(|location| Some(&location?.info)).collect()
}
