//! From an `if` or a `while`, and the layouts of what it reads, to its step.

use std::sync::{Arc, atomic::AtomicBool};

use ndgraph_ops::{
    record::Op,
    run::{Arrays, Backend, Scope},
};
use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, ErrorKind, Order, Result, ShapeInfo, bail, ensure, error};

use super::{
    Control, End, Loop, Part,
    frame::{COUNT_ITERATION, Frame, RegionDraft, STORE_ROW, Source, outer_array},
    verdict::FixedShapes,
};
use crate::{
    flow,
    ir::{InstructionId, Value},
    options::Pass,
    plan::{Draft, Plan, Program, updates},
};

/// A chunk of iterations stacks about this much, so that it is worth a wait and little is allocated in vain.
const BYTES_PER_CHUNK: usize = 1 << 20;

/// Records an op that only a graph can run, and that is planned. What stands for a list that a loop fills is an array: an empty
/// one, then the item, and at last the result.
pub(in crate::plan) fn lower<'v>(
    program: &Program,
    id: InstructionId,
    backend: &mut dyn Backend,
    outer: &dyn Fn(Value) -> Option<&'v NDArray>,
) -> Result<Arrays> {
    let instruction = &program.ir[id];
    let Some(fixed) = program.fixed_shapes(id) else {
        let passed_on =
            instruction.inputs.iter().flatten().last().map(|&value| outer_array(outer, value).cloned());
        return Ok([passed_on.unwrap_or_else(|| NDArray::zeros(DType::Bool, &[0], Order::C))?].into());
    };
    let frame =
        Frame { program, id, device: backend.device(), outer, outputs: Vec::new(), inputs: Vec::new() };
    let given = instruction.inputs.iter().flatten().map(|&value| outer_array(outer, value));
    let outputs = record(frame, fixed, &given.collect::<Result<Vec<_>>>()?, backend);
    outputs.map_err(|error| error.context(instruction.label()))
}

fn record(
    mut frame: Frame<'_, '_>,
    fixed: &FixedShapes,
    given: &[&NDArray],
    backend: &mut dyn Backend,
) -> Result<Arrays> {
    let (program, instruction) = (frame.program, &frame.program.ir[frame.id]);
    let control = match fixed.trip_count.and_then(|count| count.evaluate(frame.outer)) {
        _ if !instruction.is_loop() => frame.branch(fixed, given[0])?,
        Some(0) => {
            let mut outputs: Arrays = given.iter().copied().cloned().collect();
            for stack in &fixed.stacks {
                outputs[stack.variable] = stack.without_items(program)?;
            }
            return Ok(outputs);
        }
        Some(count) => frame.repeat(fixed, given, End::Count(count))?,
        None => {
            ensure!(fixed.stacks.is_empty(), Value, "the number of its iterations is not one integer");
            frame.repeat(fixed, given, End::Condition)?
        }
    };
    let array = |source: &Source| match *source {
        Source::Outer(value) => outer_array(frame.outer, value).cloned(),
        Source::First(position) => Ok(given[position].clone()),
        Source::Fixed(ref array) => Ok(array.clone()),
    };
    let inputs = frame.inputs.iter().map(array).collect::<Result<Vec<_>>>()?;
    let mut outputs: Arrays = frame.outputs.iter().map(|info| backend.allocate(info.clone())).collect();
    let workspace_bytes = control.workspace_bytes();
    Scope::new(&program.ir.registry, backend).submit_kernel(
        control.into_op(),
        &inputs,
        &outputs,
        workspace_bytes,
    )?;
    for stack in &fixed.stacks {
        outputs[stack.variable] = stack.joined(program, &outputs[stack.variable])?;
    }
    outputs.truncate(instruction.outputs.len());
    Ok(outputs)
}

impl Control {
    /// Its parts run one after another, so they share an arena.
    pub(super) fn workspace_bytes(&self) -> usize {
        self.parts().iter().map(|part| part.1.arena.bytes).max().unwrap_or(0)
    }

    /// The op of its step, which passes treat as a kernel that checks its inputs.
    pub(super) fn into_op(self) -> Op {
        let name = if matches!(self, Self::Loop(_)) { "while" } else { "if" };
        let op = Op::new(name, "").runs_when_empty().with_extension(Arc::new(self));
        op.cuda(|_| bail!(Unsupported, "only a plan can run control flow"))
    }
}

/// Keeps an error that follows from shapes and args for the run that reaches it. Any other may not recur.
fn deferred<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error)
            if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Memory | ErrorKind::Device) =>
        {
            Err(error)
        }
        outcome => Ok(outcome),
    }
}

fn dense(dtype: DType, shape: &[usize]) -> Result<ShapeInfo> {
    ShapeInfo::dense(dtype, shape, Order::C)
}

impl Frame<'_, '_> {
    fn branch(&mut self, fixed: &FixedShapes, condition: &NDArray) -> Result<Control> {
        let (instruction, mut is_first) = (&self.program.ir[self.id], true);
        flow::check_condition(condition.shape_info())?;
        let value = instruction.input(0).ok_or_else(|| error!(Value, "input 0 is missing"))?;
        let is_chosen = self.program.is_static(value);
        self.outputs = vec![dense(DType::Bool, &[0])?; instruction.regions[0].outputs.len()];
        self.inputs.extend((!is_chosen).then_some(Source::Outer(value)));
        let mut part = |which: usize| -> Part {
            let mut draft = self.draft();
            let results = self.append(&mut draft, &self.region(fixed, which)?, Some(0))?;
            let layouts = Vec::from_iter(results.into_iter().map(|result| result.info));
            ensure!(
                std::mem::take(&mut is_first) || layouts == self.outputs,
                Shape,
                "its branches give different shapes"
            );
            self.outputs = layouts;
            self.finish(draft)
        };
        if is_chosen {
            let which = usize::from(!condition.to_vec::<bool>()?[0]);
            return Ok(Control::Chosen(which, part(which)?));
        }
        match [deferred(part(0))?, deferred(part(1))?] {
            [Err(error), Err(_)] => Err(error),
            parts => Ok(Control::Branch(parts)),
        }
    }

    /// `first` has the variables' first values. The length of a chunk in `end` is only a bound.
    pub(super) fn repeat(
        &mut self,
        fixed: &FixedShapes,
        first: &[&NDArray],
        mut end: End,
    ) -> Result<Control> {
        let (limit, done) = (self.program.ir[self.id].arg("max_iterations")?, first.len());
        let zero = NDArray::scalar(0i64)?;
        self.outputs = first
            .iter()
            .chain([&&zero])
            .map(|array| dense(array.dtype(), array.shape()))
            .collect::<Result<_>>()?;
        self.outputs.push(dense(DType::Bool, &[])?);

        let mut entry = self.draft();
        for (position, array) in first.iter().enumerate().filter(|(_, array)| !array.is_empty()) {
            self.copy_in(&mut entry, Source::First(position), array, position)?;
        }
        let earlier =
            if matches!(end, End::Chunk(_)) { Source::First(done) } else { Source::Fixed(zero.clone()) };
        self.copy_in(&mut entry, earlier, &zero, done)?;
        let condition = (!matches!(end, End::Count(_))).then(|| self.region(fixed, 0)).transpose()?;
        self.append_condition(&mut entry, condition.as_ref())?;
        let entry = self.finish(entry)?;

        let mut body_steps = 0;
        let iteration = deferred(self.iteration(fixed, condition.as_ref(), &mut end, &mut body_steps))?;
        if let End::Count(count) = end {
            flow::check_iteration(count as u64 - 1, limit)?;
            if let Err(error) = iteration {
                return Err(error.context("iteration 0"));
            }
        }
        Ok(Control::Loop(Loop {
            entry,
            iteration,
            body_steps,
            end,
            limit,
            resists_capture: AtomicBool::new(false),
        }))
    }

    fn append_condition(&mut self, draft: &mut Draft, condition: Option<&RegionDraft>) -> Result<()> {
        let Some(condition) = condition else { return Ok(()) };
        let results = self.append(draft, condition, Some(self.outputs.len() - 1))?;
        flow::check_condition(&results[0].info)
    }

    fn iteration(
        &mut self,
        fixed: &FixedShapes,
        condition: Option<&RegionDraft>,
        end: &mut End,
        body_steps: &mut usize,
    ) -> Result<Plan> {
        let mut draft = self.draft();
        let items = self.append(&mut draft, &self.region(fixed, 1)?, None)?;
        if let End::Chunk(length) = end {
            let bytes = items
                .iter()
                .map(|item| item.info.len() * item.info.dtype().size())
                .fold(1, usize::saturating_add);
            *length = (BYTES_PER_CHUNK / bytes).clamp(1, *length);
        }
        let (done, flag) = (self.outputs.len() - 2, self.outputs.len() - 1);
        if let End::Count(rows) | End::Chunk(rows) = *end {
            for (stack, item) in fixed.stacks.iter().zip(items) {
                flow::check_len(rows)?;
                self.outputs[stack.variable] =
                    dense(item.info.dtype(), &[&[rows], item.info.shape()].concat())?;
                self.push_kernel(&mut draft, &STORE_ROW, [item, self.output(done)], stack.variable);
            }
        }
        if self.program.options.has(Pass::MemoryReuse) {
            updates::write_in_place_unguarded(&mut draft);
        }
        (*body_steps, draft.updates) = (draft.steps.len(), 0);
        self.append_condition(&mut draft, condition)?;
        if self.device != Device::Cpu {
            self.push_kernel(&mut draft, &COUNT_ITERATION, [self.output(done), self.output(flag)], done);
        }
        self.finish(draft)
    }
}
