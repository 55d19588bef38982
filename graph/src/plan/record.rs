//! Recording the work that a segment's nodes lower to.

use ndgraph_ops::run::{Arrays, Backend, Job, Scope};
use ndgraph_runtime::{BufferId, Device, NDArray};
use ndgraph_shape::{Order, Result, ShapeInfo, bail, ensure, error};
use rustc_hash::FxHashMap;

use super::{Draft, Location, Program, Segment, Step, Storage, misalignment, shape_arithmetic::Calculator};
use crate::{
    feeds::check_variable,
    ir::{InstructionId, Value},
    options::Pass,
};

/// A value that follows from shapes alone is computed while planning if it has at most this many elements. Larger
/// ones are computed in each run, so that cached plans stay small.
const LARGEST_FIXED: usize = 4096;

struct Recorder<'a> {
    draft: Draft,
    program: &'a Program,
    device: Device,
    instruction: Option<InstructionId>,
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
    segment: &Segment,
    inputs: &[&NDArray],
    device: Device,
) -> Result<Draft> {
    let mut recorder = Recorder {
        draft: Draft::default(),
        program,
        device,
        instruction: None,
        storage_of: FxHashMap::default(),
        shared: FxHashMap::default(),
        calculator: Calculator::default(),
    };
    let mut values = FxHashMap::<Value, NDArray>::default();
    for (position, (&value, &input)) in segment.inputs.iter().zip(inputs).enumerate() {
        values.insert(
            value,
            if program.is_shape_arithmetic(value) {
                input.clone()
            } else {
                recorder.input_placeholder(position, input)?
            },
        );
    }
    for &id in &segment.instructions {
        recorder.instruction = Some(id);
        let mut outputs =
            recorder.lower(id, |value| program.constant(value).or_else(|| values.get(&value)))?;
        for output in
            outputs.iter_mut().filter(|output| !program.options.has(Pass::Layout) && output.is_placeholder())
        {
            *output = recorder.scope().dense(output)?;
        }
        values.extend(program.ir[id].outputs.iter().copied().zip(outputs));
    }
    recorder.instruction = None;
    let array = |value: Value| {
        let array = program.constant(value).or_else(|| values.get(&value));
        array.ok_or_else(|| error!(Value, "an output was never written"))
    };
    for &value in &segment.outputs {
        let storage =
            recorder.result(array(value)?, !segment.is_for_caller && program.is_shape_arithmetic(value))?;
        recorder.draft.results.push(storage);
    }
    let updates = segment.updates.iter().map(|&(variable, next)| {
        let (name, variable, next) =
            (program.ir.name(variable).unwrap_or_default(), array(variable)?, array(next)?);
        check_variable(name, variable, next).map(|()| (variable, next.clone()))
    });
    recorder.update(updates.collect::<Result<_>>()?)?;
    Ok(recorder.draft)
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

    fn lower<'v>(
        &mut self,
        id: InstructionId,
        array: impl Fn(Value) -> Option<&'v NDArray> + Copy,
    ) -> Result<Arrays> {
        let (program, recorded_before) = (self.program, self.draft.steps.len());
        let (instruction, registry) = (&program.ir[id], &program.ir.registry);
        let is_known = |value| array(value).is_some_and(|array| !array.is_placeholder());
        let is_fixable = instruction.outputs.iter().all(|&value| program.is_static(value))
            && instruction.data_inputs().all(is_known);
        if is_fixable && program.is_for_host(id) {
            return self.calculator.compute(registry, instruction, array);
        }
        let outputs = instruction.lower(registry, self, &array)?;
        let is_small = |array: &NDArray| array.len() <= LARGEST_FIXED;
        let is_view = self.draft.steps.len() == recorded_before
            && outputs.iter().all(|output| !output.is_placeholder());
        let is_worth_fixing =
            || outputs.iter().all(is_small) && instruction.data_inputs().filter_map(array).all(is_small);
        if is_view || !is_fixable || !is_worth_fixing() {
            return Ok(outputs);
        }
        self.draft.steps.truncate(recorded_before);
        self.shared.values_mut().for_each(|all| all.retain(|shared| shared.steps <= recorded_before));
        self.calculator.compute(registry, instruction, array)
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
        Scope::new(&self.program.ir.registry, self)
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
        self.program.options.has(Pass::Prepacking) && self.program.prepacked.is_constant(array)
    }

    fn remember(
        &mut self,
        source: &NDArray,
        recipe: String,
        compute: &dyn Fn() -> Result<NDArray>,
    ) -> Result<NDArray> {
        self.program.prepacked.get(source, recipe, compute)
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
