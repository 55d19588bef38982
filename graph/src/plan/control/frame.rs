//! Making the plans of one step's parts out of the drafts of its regions.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{cuda::loops, expr::Builder};
use ndgraph_ops::{Args, record::Op, run::Work};
use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{Order, Result, ShapeInfo, error};
use rustc_hash::FxHashMap;

use super::{verdict::FixedShapes, within};
use crate::{
    ir::{InstructionId, Value},
    plan::{Draft, Location, Plan, Program, Step, Storage},
};

/// Its inputs are an item and the count of iterations, and its output is the stack.
pub(super) static STORE_ROW: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let op = Op::new("store_row", "").cpu(|k| {
        let (item, stack) = (k.input(0), k.outputs()[0]);
        let row = k.read::<i64>(1)?[0] as usize % stack.shape()[0];
        // SAFETY: both are dense, and the stack has rows like the item.
        unsafe {
            stack.at((row * item.len()) as isize).copy_from(item.address(), item.len() * item.dtype().size())
        };
        Ok(())
    });
    // SAFETY: as on the CPU, and each array starts a storage, so it is aligned.
    op.cuda(|k| unsafe { loops::store_row(k.launcher(), k.input(0), k.input(1), k.outputs()[0]) }).into()
});

/// Its output is the count of iterations. In a conditional node, the kernel that also decides takes its place.
pub(super) static COUNT_ITERATION: LazyLock<Arc<Op>> = LazyLock::new(|| {
    // SAFETY: the output is one int64.
    Op::new("count_iteration", "")
        .cuda(|k| unsafe { loops::count_iteration(k.launcher(), k.outputs()[0]) })
        .into()
});

/// Where an input of the step comes from.
#[derive(Clone)]
pub(super) enum Source {
    /// A value of the region around the instruction.
    Outer(Value),
    /// The first value of the loop's variable at this position. After the variables comes the count of iterations.
    First(usize),
    Fixed(NDArray),
}

pub(super) struct RegionDraft {
    draft: Draft,
    /// Each of the draft's inputs, with its position if it is a variable of the loop.
    inputs: Vec<(Value, Option<usize>)>,
}

/// The operands of a step, which its parts add to as they are made.
pub(super) struct Frame<'a, 'v> {
    pub(super) program: &'a Program,
    pub(super) id: InstructionId,
    pub(super) device: Device,
    pub(super) outer: &'a dyn Fn(Value) -> Option<&'v NDArray>,
    /// Each is dense in c order. Those that are not known yet are empty.
    pub(super) outputs: Vec<ShapeInfo>,
    pub(super) inputs: Vec<Source>,
}

impl Frame<'_, '_> {
    /// A draft with no steps, whose first storages are the outputs.
    pub(super) fn draft(&self) -> Draft {
        let outputs = (0..self.outputs.len()).map(|position| Storage::Input { position, is_updated: true });
        Draft { storages: outputs.collect(), ..Draft::default() }
    }

    pub(super) fn output(&self, position: usize) -> Location {
        Location { storage: position, byte_offset: 0, info: self.outputs[position].clone() }
    }

    fn add_input(&mut self, source: Source) -> Storage {
        self.inputs.push(source);
        Storage::Input { position: self.outputs.len() + self.inputs.len() - 1, is_updated: false }
    }

    /// Adds a step that copies an input, whose layout is that of `array`, to the output at `position`.
    pub(super) fn copy_in(
        &mut self,
        draft: &mut Draft,
        source: Source,
        array: &NDArray,
        position: usize,
    ) -> Result<()> {
        let storage = self.add_input(source);
        let from = draft.locate_new(storage, array.shape_info());
        draft.steps.extend(self.step(copy_of(array.shape_info())?, [from], self.output(position)));
        Ok(())
    }

    /// `None` if it would write nothing.
    fn step(&self, work: Work, inputs: impl IntoIterator<Item = Location>, output: Location) -> Option<Step> {
        let (inputs, instructions) =
            (inputs.into_iter().map(Some).collect(), [self.id].into_iter().collect());
        (!output.info.is_empty()).then(|| Step {
            work,
            instructions,
            inputs,
            outputs: vec![output],
            workspace: None,
        })
    }

    /// Adds a step before the copies that update the variables.
    pub(super) fn push_kernel(&self, draft: &mut Draft, op: &Arc<Op>, inputs: [Location; 2], output: usize) {
        let (work, end) = (Work::Kernel(Arc::clone(op), Args::new()), draft.steps.len() - draft.updates);
        draft.steps.splice(end..end, self.step(work, inputs, self.output(output)));
    }

    /// Drafts the region at the position `which`, whose inputs are the first outputs.
    pub(super) fn region(&self, fixed: &FixedShapes, which: usize) -> Result<RegionDraft> {
        let (instruction, segment) = (&self.program.ir[self.id], &fixed.segments[which]);
        let variables: FxHashMap<_, _> = instruction.regions[which].inputs.iter().zip(0..).collect();
        let inputs =
            Vec::from_iter(segment.inputs.iter().map(|value| (*value, variables.get(value).copied())));
        let array = |&(value, variable): &(Value, Option<usize>)| match variable {
            Some(position) => Ok(NDArray::placeholder(self.outputs[position].clone(), self.device)),
            None => outer_array(self.outer, value).cloned(),
        };
        let arrays = inputs.iter().map(array).collect::<Result<Vec<_>>>()?;
        let draft = Draft::new(self.program, segment, &Vec::from_iter(&arrays), self.device);
        Ok(RegionDraft { draft: draft.map_err(within(instruction.op.subgraph_names()[which]))?, inputs })
    }

    /// Adds the steps of a region, and gives its results, which are dense in c order. If there is a `first_target` they
    /// are the outputs from that position on, and otherwise temporaries.
    pub(super) fn append(
        &mut self,
        draft: &mut Draft,
        RegionDraft { draft: own, inputs }: &RegionDraft,
        first_target: Option<usize>,
    ) -> Result<Vec<Location>> {
        let (mut numbers, mut results, mut copies) = (vec![None; own.storages.len()], Vec::new(), Vec::new());
        for (position, &storage) in own.results.iter().enumerate() {
            let grown = own.grown.iter().find(|grown| grown.0 == position);
            let (layout, is_written) = match (&own.storages[storage], grown) {
                (_, Some((_, info))) => (info, false),
                (Storage::Result(info), _) => (info, true),
                (Storage::Fixed(array), _) => (array.shape_info(), false),
                _ => return Err(error!(Value, "an output was never written")),
            };
            let info = ShapeInfo::dense(layout.dtype(), layout.shape(), Order::C)?;
            let result = match first_target {
                Some(first) => Location { storage: first + position, byte_offset: 0, info },
                None => draft.locate_new(Storage::Temporary(info.len() * info.dtype().size()), &info),
            };
            if is_written {
                numbers[storage] = Some(result.storage);
            } else {
                let from = Location { storage, byte_offset: 0, info: layout.clone() };
                copies.extend(self.step(
                    copy_of(layout)?,
                    [from],
                    Location { storage: numbers.len(), ..result.clone() },
                ));
                numbers.push(Some(result.storage));
            }
            results.push(result);
        }
        for mut step in copies.into_iter().chain(own.steps.iter().cloned()) {
            for location in
                step.inputs.iter_mut().flatten().chain(&mut step.outputs).chain(&mut step.workspace)
            {
                location.storage = *numbers[location.storage].get_or_insert_with(|| {
                    let storage = match own.storages[location.storage] {
                        Storage::Input { position, .. } => match inputs[position] {
                            (_, Some(variable)) => return variable,
                            (value, None) => self.add_input(Source::Outer(value)),
                        },
                        ref other => other.clone(),
                    };
                    draft.locate_new(storage, &location.info).storage
                });
            }
            step.instructions.extend(step.instructions.is_empty().then_some(self.id));
            draft.steps.push(step);
        }
        draft.updates = own.updates;
        Ok(results)
    }

    /// Places a part's temporaries, and makes inputs of its constants, so that the guard of the whole plan covers them.
    pub(super) fn finish(&mut self, draft: Draft) -> Result<Plan> {
        let mut plan = Plan::place(draft, &self.program.options, self.device)?;
        for storage in &mut plan.storages {
            if let Storage::Fixed(array) = storage {
                *storage = self.add_input(Source::Fixed(array.clone()));
            }
        }
        Ok(plan)
    }
}

fn copy_of(source: &ShapeInfo) -> Result<Work> {
    let builder = Builder::default();
    builder.finish(&[builder.input(source.dtype())]).map(Work::Map)
}

pub(super) fn outer_array<'v>(
    outer: &dyn Fn(Value) -> Option<&'v NDArray>,
    value: Value,
) -> Result<&'v NDArray> {
    outer(value).ok_or_else(|| error!(Value, "a value was read before it was written"))
}

impl Draft {
    /// Adds `storage`, and gives the view of it that starts at its first element.
    pub(super) fn locate_new(&mut self, storage: Storage, info: &ShapeInfo) -> Location {
        self.storages.push(storage);
        Location { storage: self.storages.len() - 1, byte_offset: 0, info: info.clone() }
    }
}
