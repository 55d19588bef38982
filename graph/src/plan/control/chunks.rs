//! Loops that stack a number of items that only a run can tell.
//!
//! The loop is a plan of its own, which runs a chunk of iterations and stacks their items in new arrays. The host waits
//! for each chunk, and joins them at the end.

use std::sync::Arc;

use ndgraph_ops::{
    Args,
    run::{Eager, Scope, Work},
};
use ndgraph_runtime::{Cache, Device, LaunchContext, NDArray};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, error};

use super::{
    End,
    frame::{Frame, Source, outer_array},
    verdict::FixedShapes,
};
use crate::{
    flow,
    ir::{InstructionId, Value},
    plan::{Draft, Plan, Program, Segment, Signature, Step, Storage},
};

const MOST_ITERATIONS_PER_CHUNK: usize = 4096;

pub(crate) struct Chunks {
    id: InstructionId,
    /// Its inputs are the loop's variables and then its captures. A plan also takes the count of earlier iterations.
    segment: Segment,
}

impl Chunks {
    /// `None` unless the instruction, which is called directly, is such a loop.
    pub(crate) fn of(program: &Program, id: InstructionId) -> Option<Self> {
        program.fixed_shapes(id)?;
        let captures =
            program.captures(id).iter().map(|read| read.0).filter(|&value| program.constant(value).is_none());
        let inputs = program.ir[id].regions[1].inputs.iter().copied().chain(captures).collect();
        Some(Self { id, segment: Segment { inputs, ..Segment::default() } })
    }

    /// The loop's outputs, with the results of `stack_list` in place of its lists.
    pub(crate) fn run<'v>(
        &self,
        program: &Program,
        context: &LaunchContext,
        plans: &Cache<Signature, Arc<Plan>>,
        outer: &dyn Fn(Value) -> Option<&'v NDArray>,
    ) -> Result<Vec<NDArray>> {
        let instruction = &program.ir[self.id];
        let named = |error: ndgraph_shape::Error| error.context(instruction.label());
        let fixed =
            program.fixed_shapes(self.id).ok_or_else(|| error!(Unsupported, "the loop is not planned"))?;
        let count = instruction.inputs.len();
        let values = instruction.inputs.iter().flatten().chain(&self.segment.inputs[count..]);
        let mut inputs =
            values.map(|&value| outer_array(outer, value).cloned()).collect::<Result<Vec<_>>>()?;
        inputs.push(NDArray::scalar(0i64)?);
        let (mut chunks, mut done) = (vec![Vec::new(); fixed.stacks.len()], 0);
        loop {
            let arrays = Vec::from_iter(&inputs);
            let create = |_: &Signature| {
                self.plan(program, fixed, &arrays, context.device()).map(Arc::new).map_err(named)
            };
            let plan = plans.get_or_create(Signature::of(program, &self.segment, &arrays)?, create)?;
            let mut results = plan.run(program, context, &arrays)?;
            let earlier =
                std::mem::replace(&mut done, results[count].to_vec::<i64>().map_err(named)?[0] as usize);
            flow::check_len(done).map_err(named)?;
            let mut is_full = done > earlier;
            for (stack, chunks) in fixed.stacks.iter().zip(&mut chunks) {
                let rows = std::mem::replace(&mut results[stack.variable], inputs[stack.variable].clone());
                is_full &= rows.shape()[0] == done - earlier;
                chunks.extend((done > earlier).then(|| rows.slice(0, 0..done - earlier)).transpose()?);
            }
            inputs[..count].clone_from_slice(&results[..count]);
            inputs[self.segment.inputs.len()] = results.swap_remove(count);
            if !is_full {
                break;
            }
        }
        inputs.truncate(count);
        for (stack, chunks) in fixed.stacks.iter().zip(&chunks) {
            let mut backend = Eager::new(context, instruction.label());
            let rows = match &chunks[..] {
                [] => None,
                [only] => Some(only.clone()),
                all => Some(
                    Scope::new(&program.ir.registry, &mut backend)
                        .call("concat", &Vec::from_iter(all), &Args::new().with("axis", 0))
                        .map_err(named)?,
                ),
            };
            inputs[stack.variable] =
                rows.map_or_else(|| stack.without_items(program), |rows| stack.joined(program, &rows))?;
        }
        Ok(inputs)
    }

    /// A plan of the loop's one step, whose outputs are all results.
    fn plan(
        &self,
        program: &Program,
        fixed: &FixedShapes,
        inputs: &[&NDArray],
        device: Device,
    ) -> Result<Plan> {
        let (count, values) = (program.ir[self.id].inputs.len(), &self.segment.inputs);
        let position = |value: Value| values.iter().position(|&own| own == value);
        let outer = &|value| position(value).map(|position| inputs[position]);
        let mut frame =
            Frame { program, id: self.id, device, outer, outputs: Vec::new(), inputs: Vec::new() };
        let control = frame.repeat(fixed, &inputs[..count], End::Chunk(MOST_ITERATIONS_PER_CHUNK))?;

        let mut draft = Draft::default();
        let outputs = Vec::from_iter(
            frame.outputs.iter().map(|info| draft.locate_new(Storage::Result(info.clone()), info)),
        );
        draft.results = (0..outputs.len()).collect();
        let mut located = vec![None; inputs.len()];
        let mut locate = |source: &Source| {
            let position = match *source {
                Source::Fixed(ref array) => {
                    return Some(draft.locate_new(Storage::Fixed(array.clone()), array.shape_info()));
                }
                Source::First(position) if position == count => values.len(),
                Source::First(position) => position,
                Source::Outer(value) => position(value)?,
            };
            let storage = Storage::Input { position, is_updated: false };
            Some(
                located[position]
                    .get_or_insert_with(|| draft.locate_new(storage, inputs[position].shape_info()))
                    .clone(),
            )
        };
        let (inputs, bytes) = (frame.inputs.iter().map(&mut locate).collect(), control.workspace_bytes());
        let workspace = Some(
            draft.locate_new(Storage::Temporary(bytes), &ShapeInfo::dense(DType::UInt8, &[bytes], Order::C)?),
        );
        let work = Work::Kernel(control.into_op().into(), Args::new());
        draft.steps.push(Step {
            work,
            instructions: [self.id].into_iter().collect(),
            inputs,
            outputs,
            workspace,
        });
        Plan::place(draft, &program.options, device)
    }
}
