//! What lets a plan scatter straight into a variable, and take that back if the run fails.

use std::sync::Arc;

use ndgraph_kernels::indexing::saved_rows::SavedRows;
use ndgraph_runtime::Operand;

use super::geometry;
use crate::{
    prelude::*,
    record::{BoundArgs, InPlace},
};

/// These follow the scatter's own inputs.
const SAVED: usize = 4;
const CONDITION: usize = 5;

fn saved_rows<'a>(
    args: BoundArgs<'_>,
    input: impl Fn(usize) -> Option<Operand<'a>>,
    output: Operand<'a>,
) -> Result<SavedRows<'a>> {
    let (Some(x), Some(targets)) = (input(0), input(1)) else {
        bail!(Value, "a scatter's inputs are missing")
    };
    let (table, saved) = input(SAVED).map_or((x, output), |saved| (output, saved));
    let (scatter, restores) = (geometry(args, x.len(), targets.len())?, input(SAVED).is_some());
    Ok(SavedRows { scatter, table, targets, saved, restores, condition: input(CONDITION) })
}

fn moving_rows(name: &str) -> Arc<Op> {
    Op::new(name, "")
        // SAFETY: a plan gives it the dense operands of a scatter in place, and a buffer of `saved_bytes`.
        .cpu(|k| unsafe { saved_rows(k.args(), |at| k.optional(at), k.outputs()[0])?.cpu() })
        // SAFETY: as on the CPU.
        .cuda(|k| unsafe { saved_rows(k.args(), |at| k.optional(at), k.outputs()[0])?.cuda(k.launcher()) })
        .into()
}

pub(super) fn undoing() -> InPlace {
    InPlace {
        save: moving_rows("save_rows"),
        restore: moving_rows("restore_rows"),
        saved_bytes: |inputs| inputs[2].len() * inputs[2].dtype().size(),
    }
}
