//! Cutting a region where the host must see a value.
//!
//! Most graphs are one planned segment. An instruction whose output shape depends on data, which runs on the host, or
//! which is control flow that changes shapes, is called directly instead, and those after it are planned for the shapes that it gives.

use rustc_hash::FxHashSet;

use super::{Program, pieces::Piece};
use crate::{
    ir::{InstructionId, Region, Usage, Value},
    options::Pass,
};

#[derive(Default)]
pub(crate) struct Segment {
    pub(crate) instructions: Vec<InstructionId>,
    /// If not, it is one instruction that is called directly.
    pub(crate) is_planned: bool,
    /// Whether it is the one that gives a graph's outputs to the caller.
    pub(crate) is_for_caller: bool,
    /// Whether other segments of the run come before it.
    pub(crate) has_predecessors: bool,
    /// What it reads from feeds and earlier segments.
    pub(crate) inputs: Vec<Value>,
    /// What later segments read from it. For the caller, the graph's outputs.
    pub(crate) outputs: Vec<Value>,
    /// The inputs that a run of it ends by overwriting, each with its next value.
    pub(crate) updates: Vec<(Value, Value)>,
    /// The inputs that no later segment reads.
    pub(crate) last_reads: Vec<Value>,
    /// None if it is planned whole.
    pub(super) pieces: Vec<Piece>,
}

impl Segment {
    /// The segment of one of its pieces.
    pub(super) fn part(
        &self,
        instructions: &[InstructionId],
        inputs: Vec<Value>,
        outputs: Vec<Value>,
    ) -> Self {
        let (instructions, is_for_caller) = (instructions.into(), self.is_for_caller);
        Self { instructions, is_planned: true, is_for_caller, inputs, outputs, ..Self::default() }
    }
}

impl Program {
    /// Why an instruction is called directly, if it is.
    pub(crate) fn why_unplanned(&self, id: InstructionId) -> Option<&str> {
        let instruction = &self.ir[id];
        let is_planned_sum =
            self.options.plans_sums_over_ranks && instruction.op.name().starts_with("all_reduce");
        if !self.options.has(Pass::Planning) {
            Some("planning is off")
        } else if is_planned_sum {
            None
        } else if instruction.op.is_impure() {
            Some("it depends on other processes, or on the random stream")
        } else if instruction.op.is_graph_only() {
            self.why_flow_is_unplanned(id)
        } else if instruction.op.runs_on_host() {
            Some("it runs on the host")
        } else if instruction.op.is_sized_by_data() {
            Some("the size of its result depends on data")
        } else if instruction.usages().any(|(value, usage)| usage == Usage::Host && !self.is_static(value)) {
            Some("the host reads one of its inputs")
        } else {
            None
        }
    }

    /// The segment of a whole subgraph, all of whose instructions are planned.
    pub(super) fn planned_segment(
        &self,
        instructions: &[InstructionId],
        outputs: Vec<Value>,
        updates: Vec<(Value, Value)>,
    ) -> Segment {
        let inputs = self.inputs_of(instructions, &outputs, &updates);
        Segment {
            instructions: instructions.into(),
            is_planned: true,
            inputs,
            outputs,
            updates,
            ..Segment::default()
        }
    }

    fn inputs_of(
        &self,
        instructions: &[InstructionId],
        outputs: &[Value],
        updates: &[(Value, Value)],
    ) -> Vec<Value> {
        let own: FxHashSet<_> = instructions.iter().flat_map(|&id| &self.ir[id].outputs).collect();
        let read = instructions.iter().flat_map(|&id| self.reads(id)).map(|read| read.0);
        let mut inputs: Vec<_> = read
            .chain(outputs.iter().copied())
            .chain(updates.iter().flat_map(|&(variable, next)| [variable, next]))
            .filter(|value| !own.contains(value) && self.constant(*value).is_none())
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// The last segment of the region that `is_outermost` is always planned, so that every output is a new, dense array.
    /// A subgraph's outputs are passed on as they are.
    pub(crate) fn cut(&self, region: &Region, is_outermost: bool) -> Vec<Segment> {
        let is_planned = |id: &InstructionId| self.why_unplanned(*id).is_none();
        let runs = region.instructions.chunk_by(|a, b| is_planned(a) && is_planned(b));
        let mut runs: Vec<_> = runs.map(|run| (run, is_planned(&run[0]))).collect();
        runs.extend((is_outermost && !runs.last().is_some_and(|last| last.1)).then_some((&[][..], true)));

        let (returned, next) = region
            .outputs
            .split_at(region.outputs.len() - if is_outermost { self.ir.updated.len() } else { 0 });
        let mut read_later: FxHashSet<_> = returned.iter().copied().filter(|_| !is_outermost).collect();
        let mut segments: Vec<Segment> = Vec::new();
        for (position, (instructions, is_planned)) in runs.into_iter().enumerate().rev() {
            let produced = || instructions.iter().flat_map(|&id| self.ir[id].outputs.iter().copied());
            let is_for_caller = is_outermost && segments.is_empty();
            let updates: Vec<_> = self
                .ir
                .updated
                .iter()
                .copied()
                .zip(next.iter().copied())
                .take_while(|_| is_for_caller)
                .collect();
            let outputs: Vec<_> = if is_for_caller {
                returned.into()
            } else {
                produced().filter(|value| read_later.contains(value)).collect()
            };
            let inputs = self.inputs_of(instructions, &outputs, &updates);
            let last_reads = inputs.iter().copied().filter(|&value| read_later.insert(value)).collect();
            let segment = Segment {
                instructions: instructions.into(),
                is_planned,
                is_for_caller,
                has_predecessors: position > 0,
                inputs,
                outputs,
                updates,
                last_reads,
                pieces: Vec::new(),
            };
            segments.push(Segment { pieces: self.pieces_of(&segment), ..segment });
        }
        segments.reverse();
        segments
    }
}
