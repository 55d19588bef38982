//! Carried values that grow in place.
//!
//! A cache is written as `present = concat(past, new)`, with `present` carried to `past`. Such a value lives at the start of
//! a longer array, its room, which is a hidden input of the next run. If the room is long enough, that run writes only
//! `new`. Nothing that an earlier run returned changes, since only the unused end is written.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Order, Result, ShapeInfo, normalize_axis};

use crate::{
    ir::{Instruction, InstructionId, Ir, Value},
    options::{CompileOptions, Pass},
};

/// A room's length is a multiple of this.
const LENGTH_STEP: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Growth {
    pub(crate) past: Value,
    pub(crate) room: Value,
    pub(crate) axis: usize,
}

/// Adds a room for each concatenation that is carried to its own first part.
pub(super) fn add_rooms(ir: &mut Ir, options: &CompileOptions) -> Result<Vec<(InstructionId, Growth)>> {
    if ![Pass::Planning, Pass::Layout, Pass::MemoryReuse].into_iter().all(|pass| options.has(pass)) {
        return Ok(Vec::new());
    }
    let (concat, mut growths) = (ir.registry.get("concat")?, Vec::new());
    for (past, position) in ir.carried.clone() {
        let id = ir.producer_id(ir.region.outputs[position]).filter(|&id| ir[id].calls(&concat));
        if let Some((id, axis)) = id.and_then(|id| Some((id, axis_after(ir, &ir[id], past)?))) {
            growths.push((id, Growth { past, axis, room: ir.hidden_input() }));
        }
    }
    Ok(growths)
}

/// The axis along which `concat` adds its other parts to `past`, if that is what it does.
fn axis_after(ir: &Ir, concat: &Instruction, past: Value) -> Option<usize> {
    (concat.input(0)? == past && !concat.arg::<bool>("axis_is_last_input").ok()?).then_some(())?;
    normalize_axis(concat.arg("axis").unwrap_or(0), ir.fact(past).rank()?).ok()
}

impl Growth {
    /// The shape of the concatenation of `parts`, if they fit together and it has elements.
    pub(super) fn joined_shape(&self, parts: &[&NDArray]) -> Option<Vec<usize>> {
        let mut shape = parts[0].shape().to_vec();
        for part in &parts[1..] {
            let agrees = |axis| axis == self.axis || part.shape()[axis] == shape[axis];
            (part.dtype() == parts[0].dtype() && part.rank() == shape.len() && (0..shape.len()).all(agrees))
                .then_some(())?;
            shape[self.axis] = shape[self.axis].checked_add(part.shape()[self.axis])?;
        }
        (!shape.contains(&0)).then_some(shape)
    }

    /// The shape of a new room for a value of `shape`. A quarter is spare, so on average an element is copied four times.
    pub(super) fn room_shape(&self, shape: &[usize]) -> Vec<usize> {
        let (mut room, length) = (shape.to_vec(), shape[self.axis]);
        room[self.axis] =
            length.saturating_add(length / 4).checked_next_multiple_of(LENGTH_STEP).unwrap_or(length);
        room
    }

    /// The room that `state` starts, which must be what the last run gave. Another library may be using a shared one.
    pub(crate) fn room_around(&self, state: &NDArray) -> Option<NDArray> {
        let (mut shape, length) = (state.shape().to_vec(), *state.shape().get(self.axis)?);
        (!state.is_empty() && !state.is_shared()).then_some(())?;
        shape[self.axis] = state.buffer_bytes() / (state.len() / length * state.dtype().size());
        let room = state.view(ShapeInfo::dense(state.dtype(), &shape, Order::C).ok()?, 0).ok()?;
        room.slice(self.axis, 0..length).ok()?.is_same_view(state).then_some(room)
    }
}
