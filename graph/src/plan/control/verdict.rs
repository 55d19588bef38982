//! Which branches and loops can be planned, from facts alone.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    stacks::{FilledLists, Stack},
    trip_count::TripCount,
};
use crate::{
    ir::{Instruction, InstructionId, Region, Value},
    options::Pass,
    plan::{Program, Segment},
};

#[derive(Default)]
pub(crate) struct Verdicts {
    /// For each `if` and `while`: how it is planned, or why it is not.
    all: FxHashMap<InstructionId, Result<FixedShapes, String>>,
    /// The ops of the lists that planned loops fill. They only pass an array on.
    absorbed: FxHashSet<InstructionId>,
    /// For each loop that is yet to be judged, unless it has other lists.
    lists: FxHashMap<InstructionId, FilledLists>,
}

/// An `if` or a `while` in which every shape follows from those of its inputs.
pub(super) struct FixedShapes {
    /// One for each region. A body's outputs are the items of its stacks, and it updates the other variables.
    pub(super) segments: Vec<Segment>,
    pub(super) stacks: Vec<Stack>,
    pub(super) trip_count: Option<TripCount>,
}

impl FixedShapes {
    /// Whether it has stacks whose length only a run can tell.
    fn runs_in_chunks(&self) -> bool {
        !self.stacks.is_empty() && self.trip_count.is_none()
    }
}

impl Program {
    /// Finds the loops' stacks, and gives the values that planning needs to size them. Reads must have been counted.
    pub(in crate::plan) fn find_stacks(&mut self, all: &[InstructionId]) -> Vec<Value> {
        let stacking = all.iter().filter(|&&id| self.ir[id].op.name() == "stack_list");
        let joins = stacking.filter_map(|&id| Some((self.ir[id].input(0)?, id))).collect();
        let mut bounds = Vec::new();
        for &id in all.iter().filter(|&&id| self.ir[id].is_loop()) {
            let Some(lists) = FilledLists::of(&self.ir, &self.ir[id], &joins) else { continue };
            let trip_count = self.trip_count(&self.ir[id]).filter(|_| !lists.stacks.is_empty());
            bounds.extend(trip_count.into_iter().flat_map(|count| [count.start, count.limit]));
            self.verdicts.lists.insert(id, lists);
        }
        bounds
    }

    /// Decides on each `if` and `while` among `all`, where each comes after those that it holds.
    pub(in crate::plan) fn judge_control_flow(&mut self, all: &[InstructionId]) {
        for &id in all {
            if !self.ir[id].regions.is_empty() && self.options.has(Pass::Planning) {
                let verdict = self.judge(id);
                let lists = self.verdicts.lists.remove(&id).filter(|_| verdict.is_ok());
                self.verdicts.absorbed.extend(lists.into_iter().flat_map(|lists| lists.ops));
                self.verdicts.all.insert(id, verdict);
            }
        }
    }

    fn judge(&self, id: InstructionId) -> Result<FixedShapes, String> {
        let instruction = &self.ir[id];
        if instruction.outputs.is_empty() {
            return Err("it has no outputs".into());
        } else if self.is_for_host(id) {
            return Err("the host reads one of its outputs".into());
        }
        let lists = match self.verdicts.lists.get(&id) {
            None if instruction.is_loop() => {
                return Err("one of its variables may be a list that is not only stacked".into());
            }
            lists => lists.cloned().unwrap_or_default(),
        };
        for (region, name) in instruction.regions.iter().zip(instruction.op.subgraph_names()) {
            for &inner in region.instructions.iter().filter(|inner| !lists.ops.contains(inner)) {
                if let Some(reason) = self.why_unplanned(inner) {
                    return Err(format!("in `{name}`, {}: {reason}", self.ir[inner].label()));
                }
            }
        }
        let segments = if instruction.is_loop() {
            self.loop_segments(instruction, &lists)
        } else {
            self.branch_segments(instruction)
        }?;
        let trip_count = instruction.is_loop().then(|| self.trip_count(instruction)).flatten();
        Ok(FixedShapes { segments, stacks: lists.stacks, trip_count })
    }

    fn branch_segments(&self, branch: &Instruction) -> Result<Vec<Segment>, String> {
        let is_chosen_by_shapes = branch.input(0).is_some_and(|condition| self.is_static(condition));
        for (position, (&a, &b)) in
            branch.regions[0].outputs.iter().zip(&branch.regions[1].outputs).enumerate()
        {
            let (a, b) = (self.ir.fact(a), self.ir.fact(b));
            if a.as_array().and(b.as_array()).is_none() {
                return Err(format!("its output {position} may be a list"));
            } else if !is_chosen_by_shapes && !a.has_shape_of(b) {
                return Err(format!("the shape of its output {position} may depend on the branch"));
            }
        }
        Ok(branch.regions.iter().map(|region| self.whole(region)).collect())
    }

    fn loop_segments(&self, instruction: &Instruction, lists: &FilledLists) -> Result<Vec<Segment>, String> {
        let (body, mut updates) = (&instruction.regions[1], Vec::new());
        for (position, (&old, &next)) in body.inputs.iter().zip(&body.outputs).enumerate() {
            if !lists.variables.contains(&position) {
                if old != next && !self.ir.fact(next).has_shape_of(self.ir.fact(old)) {
                    return Err(format!("the shape of its variable {position} may change"));
                }
                updates.push((old, next));
            }
        }
        let items = lists.stacks.iter().map(|stack| body.outputs[stack.variable]).collect();
        Ok(vec![
            self.whole(&instruction.regions[0]),
            self.planned_segment(&body.instructions, items, updates),
        ])
    }

    fn whole(&self, region: &Region) -> Segment {
        self.planned_segment(&region.instructions, region.outputs.clone(), Vec::new())
    }

    /// Why an op that only a graph can run is called directly, if it is.
    pub(in crate::plan) fn why_flow_is_unplanned(&self, id: InstructionId) -> Option<&str> {
        match self.verdicts.all.get(&id) {
            Some(Ok(fixed)) if fixed.runs_in_chunks() => Some(
                "only a run can tell the length of what it stacks, so it is planned for a chunk of iterations",
            ),
            Some(verdict) => verdict.as_ref().err().map(String::as_str),
            None if self.verdicts.absorbed.contains(&id) => None,
            None => Some("it works on lists, or orders other nodes"),
        }
    }

    /// `None` unless the instruction is an `if` or a `while` that is planned, whole or in chunks.
    pub(super) fn fixed_shapes(&self, id: InstructionId) -> Option<&FixedShapes> {
        self.verdicts.all.get(&id)?.as_ref().ok()
    }

    /// Whether a loop may run on the device, with no look from the host between its iterations.
    pub(crate) fn has_planned_loops(&self) -> bool {
        self.verdicts.all.iter().any(|(&id, verdict)| verdict.is_ok() && self.ir[id].is_loop())
    }
}
