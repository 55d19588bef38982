//! Recording the work that a segment's nodes lower to.

use ndgraph_ops::run::{Backend, Job, Scope};
use ndgraph_runtime::{BufferId, Device, NDArray};
use ndgraph_shape::{Order, Result, ShapeInfo, bail, ensure, error};
use rustc_hash::FxHashMap;

use super::{
    Draft, Location, Prepacked, Step, Storage, misalignment,
    precision::{Converted, Narrowed},
    shape_arithmetic::Calculator,
};
use crate::{
    Pass, compile::Program, instruction::Instruction, segment::Segment, validate::ValueId,
    variables::check_fits,
};

/// A value that follows from shapes alone is computed while planning if it has at most this many elements. Larger
/// ones are computed in each run, so that cached plans stay small.
const LARGEST_FIXED: usize = 4096;

struct Recorder<'a> {
    draft: Draft,
    program: &'a Program,
    device: Device,
    prepacked: &'a Prepacked,
    instruction: Option<usize>,
    /// Each buffer's storage, with the array that offsets count from. That also keeps the buffer's id from being reused.
    storage_of: FxHashMap<BufferId, (usize, NDArray)>,
    /// What one node has computed for another to find, by its recipe.
    shared: FxHashMap<String, Vec<Shared>>,
    calculator: Calculator<'a>,
}

struct Shared {
    sources: Vec<Option<Location>>,
    results: Vec<NDArray>,
    /// How many steps there were once the results were written.
    steps: usize,
}

pub(super) fn segment(
    program: &Program,
    prepacked: &Prepacked,
    segment: &Segment,
    inputs: &[&NDArray],
    device: Device,
) -> Result<Draft> {
    let mut recorder = Recorder {
        draft: Draft::default(),
        program,
        device,
        prepacked,
        instruction: None,
        storage_of: FxHashMap::default(),
        shared: FxHashMap::default(),
        calculator: Calculator::default(),
    };
    let mut values = FxHashMap::<ValueId, NDArray>::default();
    for (position, (&value, &input)) in segment.inputs.iter().zip(inputs).enumerate() {
        values.insert(
            value,
            if program.is_shape_arithmetic[value] {
                input.clone()
            } else {
                recorder.input_placeholder(position, input)?
            },
        );
    }
    let mut narrowed = Narrowed::default();
    for position in segment.instructions.clone() {
        recorder.instruction = Some(position);
        let array = |value: ValueId| program.constants[value].as_ref().or_else(|| values.get(&value));
        let mut outputs =
            recorder.lower_in_precision(&program.instructions[position], &mut narrowed, array)?;
        for (_, output) in outputs
            .iter_mut()
            .filter(|output| !program.options.has(Pass::Layout) && output.1.is_placeholder())
        {
            *output = recorder.scope().dense(output)?;
        }
        values.extend(outputs);
    }
    recorder.instruction = None;
    let leaving = segment.outputs.iter().copied().chain(segment.updates.iter().map(|update| update.1));
    let widened = narrowed.widen(&mut recorder.scope(), leaving, |value| values.get(&value))?;
    values.extend(widened);
    let array = |value: ValueId| {
        let array = program.constants[value].as_ref().or_else(|| values.get(&value));
        array.ok_or_else(|| error!(Value, "an output was never written"))
    };
    for &value in &segment.outputs {
        let storage =
            recorder.result(array(value)?, !segment.is_for_caller && program.is_shape_arithmetic[value])?;
        recorder.draft.results.push(storage);
    }
    let updates = segment.updates.iter().zip(&program.updated).map(|(&(variable, next), (_, name))| {
        let (variable, next) = (array(variable)?, array(next)?);
        check_fits(name, variable, next).map(|()| (variable, next.clone()))
    });
    recorder.update(updates.collect::<Result<_>>()?)?;
    Ok(recorder.draft)
}

pub(super) fn stand_in(converted: &Converted, value: ValueId) -> Option<&NDArray> {
    converted.iter().find(|entry| entry.0 == value).map(|entry| &entry.1)
}

impl<'a> Recorder<'a> {
    fn add_storage(&mut self, storage: Storage, origin: &NDArray) -> usize {
        self.storage_of.insert(origin.buffer_id(), (self.draft.storages.len(), origin.clone()));
        self.draft.storages.push(storage);
        self.draft.storages.len() - 1
    }

    /// A placeholder with the layout and alignment of the segment's input at `position`.
    fn input_placeholder(&mut self, position: usize, input: &NDArray) -> Result<NDArray> {
        let (reach, dtype) = (input.shape_info().reach(), input.dtype());
        let first = reach.start.unsigned_abs().next_multiple_of(ndgraph_kernels::cuda::PACK_BYTES)
            + misalignment(input) / dtype.size();
        let buffer = NDArray::placeholder(
            ShapeInfo::dense(dtype, &[first + reach.end as usize], Order::C)?,
            self.device,
        );
        let placeholder = buffer.view(input.shape_info().clone(), first as isize)?;
        self.add_storage(Storage::Input { position, is_updated: false }, &placeholder);
        Ok(placeholder)
    }

    fn lower_in_precision<'v>(
        &mut self,
        instruction: &'a Instruction,
        narrowed: &mut Narrowed,
        array: impl Fn(ValueId) -> Option<&'v NDArray> + Copy,
    ) -> Result<Vec<(ValueId, NDArray)>> {
        let lower = |recorder: &mut Self, converted: Converted| {
            recorder.lower(instruction, |value| stand_in(&converted, value).or_else(|| array(value)))
        };
        // If the op refuses the halves, float32 either suits it or gives the error in the graph's own terms.
        if let Some(halves) = narrowed.narrow_inputs(self.program, &mut self.scope(), instruction, array)?
            && let Ok(outputs) = lower(self, halves)
        {
            narrowed.add(&outputs);
            return Ok(outputs);
        }
        let widened =
            narrowed.widen(&mut self.scope(), instruction.inputs.iter().flatten().copied(), array)?;
        lower(self, widened)
    }

    fn lower<'v>(
        &mut self,
        instruction: &'a Instruction,
        array: impl Fn(ValueId) -> Option<&'v NDArray> + Copy,
    ) -> Result<Vec<(ValueId, NDArray)>> {
        let (program, recorded_before) = (self.program, self.draft.steps.len());
        let is_known = |value| array(value).is_some_and(|array| !array.is_placeholder());
        let is_fixable =
            program.is_static[instruction.outputs.start] && instruction.value_inputs().all(is_known);
        if is_fixable && program.is_shape_arithmetic[instruction.outputs.clone()].contains(&true) {
            return self.calculator.compute(&program.registry, instruction, array);
        }
        let outputs = instruction.lower(&program.registry, self, &array)?;
        let is_small = |array: &NDArray| array.len() <= LARGEST_FIXED;
        let is_view = self.draft.steps.len() == recorded_before
            && outputs.iter().all(|output| !output.1.is_placeholder());
        let is_worth_fixing = || {
            outputs.iter().all(|output| is_small(&output.1))
                && instruction.value_inputs().filter_map(array).all(is_small)
        };
        if is_view || !is_fixable || !is_worth_fixing() {
            return Ok(outputs);
        }
        self.draft.steps.truncate(recorded_before);
        self.shared.values_mut().for_each(|all| all.retain(|shared| shared.steps <= recorded_before));
        self.calculator.compute(&program.registry, instruction, array)
    }

    /// The storage to return for `array`: its own if a run allocates that for nothing else, and otherwise a copy's.
    fn result(&mut self, array: &NDArray, may_be_fixed: bool) -> Result<usize> {
        if may_be_fixed {
            self.draft.storages.push(Storage::Fixed(array.clone()));
            return Ok(self.draft.storages.len() - 1);
        }
        let mut storage = self.locate(array).storage;
        let is_whole = array.covers_buffer() && array.shape_info().is_dense(Order::C);
        if !(is_whole && self.draft.storages[storage].is_temporary()) {
            let copy = self.copy(array)?;
            storage = self.locate(&copy).storage;
        }
        self.draft.storages[storage] =
            Storage::Result(ShapeInfo::dense(array.dtype(), array.shape(), Order::C)?);
        Ok(storage)
    }

    /// Ends the run by copying each variable's next value over it.
    fn update(&mut self, mut updates: Vec<(&NDArray, NDArray)>) -> Result<()> {
        updates.retain(|(variable, next)| !variable.is_same_view(next) && !variable.is_empty());
        for (variable, _) in &updates {
            let storage = self.locate(variable).storage;
            let Storage::Input { is_updated, .. } = &mut self.draft.storages[storage] else {
                bail!(Unsupported, "a variable that decides a shape cannot be updated")
            };
            *is_updated = true;
        }
        for (_, next) in &mut updates {
            let storage = self.locate(next).storage;
            if matches!(self.draft.storages[storage], Storage::Input { is_updated: true, .. }) {
                *next = self.copy(next)?;
            }
        }
        self.draft.updates = updates.len();
        updates.iter().try_for_each(|(variable, next)| self.scope().copy_into(next, variable))
    }

    fn scope(&mut self) -> Scope<'_> {
        Scope::new(&self.program.registry, self)
    }

    fn copy(&mut self, array: &NDArray) -> Result<NDArray> {
        let copy = self.scope().allocate(array.dtype(), array.shape())?;
        self.scope().copy_into(array, &copy).map(|()| copy)
    }

    fn locate(&mut self, array: &NDArray) -> Location {
        if !self.storage_of.contains_key(&array.buffer_id()) {
            self.add_storage(Storage::Fixed(array.clone()), array);
        }
        let (storage, origin) = &self.storage_of[&array.buffer_id()];
        let byte_offset = array.byte_offset() as isize - origin.byte_offset() as isize;
        Location { storage: *storage, byte_offset, info: array.shape_info().clone() }
    }
}

impl Backend for Recorder<'_> {
    fn device(&self) -> Device {
        self.device
    }

    fn allocate(&mut self, info: ShapeInfo) -> NDArray {
        let placeholder = NDArray::placeholder(info, self.device);
        self.add_storage(Storage::Temporary(placeholder.buffer_bytes()), &placeholder);
        placeholder
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        ensure!(
            self.device == Device::Cpu || !job.work.runs_on_host(),
            Unsupported,
            "part of the op runs on the host, which a plan cannot do"
        );
        let step = Step {
            work: job.work.clone(),
            instructions: self.instruction.into_iter().collect(),
            inputs: job.inputs.iter().map(|input| input.map(|input| self.locate(input))).collect(),
            outputs: job.outputs.iter().map(|output| self.locate(output)).collect(),
            workspace: job.workspace.map(|workspace| self.locate(workspace)),
        };
        let is_writable = |output: &Location| {
            matches!(
                self.draft.storages[output.storage],
                Storage::Temporary(_) | Storage::Input { is_updated: true, .. }
            )
        };
        ensure!(
            step.outputs.iter().all(is_writable),
            Unsupported,
            "the op writes to an array that its scope did not allocate"
        );
        self.draft.steps.push(step);
        Ok(())
    }

    fn is_constant(&self, array: &NDArray) -> bool {
        self.program.options.has(Pass::Prepacking) && self.prepacked.is_constant(array)
    }

    fn remember(
        &mut self,
        source: &NDArray,
        recipe: String,
        compute: &dyn Fn() -> Result<NDArray>,
    ) -> Result<NDArray> {
        self.prepacked.get(source, recipe, compute)
    }

    fn share(&mut self, recipe: String, sources: &[Option<&NDArray>], results: &[NDArray]) {
        let sources = sources.iter().map(|source| source.map(|source| self.locate(source))).collect();
        let shared = Shared { sources, results: results.into(), steps: self.draft.steps.len() };
        self.shared.entry(recipe).or_default().push(shared);
    }

    fn find_shared(&mut self, recipe: &str, sources: &[Option<&NDArray>]) -> Option<Vec<NDArray>> {
        let sources: Vec<_> = sources.iter().map(|source| source.map(|source| self.locate(source))).collect();
        let shared = self.shared.get(recipe)?.iter().rfind(|shared| shared.sources == sources)?;
        let mut written = self.draft.steps[shared.steps..].iter().flat_map(|step| &step.outputs);
        let is_stale =
            written.any(|output| sources.iter().flatten().any(|source| source.storage == output.storage));
        (!is_stale && self.program.options.has(Pass::CommonCode)).then(|| shared.results.clone())
    }
}
