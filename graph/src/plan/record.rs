//! Recording the work that a segment's nodes lower to.

use ndgraph_ops::{
    Registry,
    run::{Arrays, Backend, Job, Recipe, Scope},
};
use ndgraph_runtime::{BufferId, Device, NDArray};
use ndgraph_shape::{Order, Result, ShapeInfo, bail, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Draft, Location, Program, Segment, Step, Storage, control,
    growth::Growth,
    shape_arithmetic::Calculator,
    signature::{misalignment, stand_in},
};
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
    inputs: &'a [Value],
    device: Device,
    instruction: Option<InstructionId>,
    /// Each buffer's storage, with the array that offsets count from. That also keeps the buffer's id from being reused.
    storage_of: FxHashMap<BufferId, (usize, NDArray)>,
    /// What one node has computed for another to find, by its recipe.
    shared: FxHashMap<String, Vec<SharedPiece>>,
    derived: Vec<(Location, Recipe)>,
    calculator: Calculator<'a>,
}

struct SharedPiece {
    sources: Vec<Option<Location>>,
    results: Vec<NDArray>,
    /// How many steps there were once the results were written.
    steps: usize,
}

pub(super) struct Recording {
    pub(super) draft: Draft,
    pub(super) exports: Vec<Export>,
    /// What the draft takes as further inputs: each is made from a view of a weight that it was given.
    pub(super) derived: Vec<(Location, Recipe)>,
}

/// A value as it passes from one piece to a later one.
pub(super) enum Export {
    Array(Location),
    /// Shape arithmetic.
    Known(NDArray),
}

/// Records a segment, or a piece of one whose `exported` values later pieces use.
pub(super) fn piece(
    program: &Program,
    segment: &Segment,
    exported: &[Value],
    inputs: &[&NDArray],
    device: Device,
) -> Result<Recording> {
    let mut recorder = Recorder {
        draft: Draft::default(),
        program,
        inputs: &segment.inputs,
        device,
        instruction: None,
        storage_of: FxHashMap::default(),
        shared: FxHashMap::default(),
        derived: Vec::new(),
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
            recorder.lower(id, |value| values.get(&value).or_else(|| program.constant(value)))?;
        for output in
            outputs.iter_mut().filter(|output| !program.options.has(Pass::Layout) && output.is_placeholder())
        {
            *output = recorder.scope().dense(output)?;
        }
        values.extend(program.ir[id].outputs.iter().copied().zip(outputs));
    }
    recorder.instruction = None;
    let array = |value: Value| {
        let array = values.get(&value).or_else(|| program.constant(value));
        array.ok_or_else(|| error!(Value, "an output was never written"))
    };
    let mut returned = FxHashSet::default();
    for &value in &segment.outputs {
        let array = array(value)?;
        let storage = if program.is_grown(value) && !array.is_empty() && returned.insert(value) {
            recorder.draft.grown.push((recorder.draft.results.len(), array.shape_info().clone()));
            recorder.locate(array).storage
        } else {
            recorder.result(array, !segment.is_for_caller && program.is_shape_arithmetic(value))?
        };
        recorder.draft.results.push(storage);
    }
    let updates = segment.updates.iter().map(|&(variable, next)| {
        let (name, variable, next) =
            (program.ir.name(variable).unwrap_or_default(), array(variable)?, array(next)?);
        check_variable(name, variable, next).map(|()| (variable, next.clone()))
    });
    recorder.update(updates.collect::<Result<_>>()?)?;
    let export = |&value: &Value| match program.is_shape_arithmetic(value) {
        true => array(value).cloned().map(Export::Known),
        false => array(value).map(|array| Export::Array(recorder.locate(array))),
    };
    let exports = exported.iter().map(export).collect::<Result<_>>()?;
    Ok(Recording { draft: recorder.draft, exports, derived: recorder.derived })
}

impl<'a> Recorder<'a> {
    fn add_storage(&mut self, storage: Storage, origin: &NDArray) -> usize {
        self.storage_of.insert(origin.buffer_id(), (self.draft.storages.len(), origin.clone()));
        self.draft.storages.push(storage);
        self.draft.storages.len() - 1
    }

    /// A placeholder with the layout and alignment of the segment's input at `position`.
    fn input_placeholder(&mut self, position: usize, input: &NDArray) -> Result<NDArray> {
        let placeholder = stand_in(input.shape_info(), misalignment(input), self.device)?;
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
        if instruction.op.is_graph_only() {
            return control::lower(program, id, self, &array);
        }
        if let Some(growth) = program.growth(id)
            && let Some(parts) =
                instruction.inputs.iter().map(|&part| array(part?)).collect::<Option<Vec<_>>>()
            && let Some((shape, room)) = growth.joined_shape(&parts).zip(array(growth.room))
        {
            let grown = self
                .grow(growth, &parts, &shape, room)
                .map_err(|error| error.context(instruction.label()))?;
            return Ok([grown].into());
        }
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

    /// The concatenation of `parts`. The first is in `room` already, unless that is too short and a new one is made.
    fn grow(
        &mut self,
        growth: Growth,
        parts: &[&NDArray],
        shape: &[usize],
        room: &NDArray,
    ) -> Result<NDArray> {
        let (axis, length) = (growth.axis, shape[growth.axis]);
        let fits = !room.is_empty() && room.shape()[axis] >= length;
        let room = if fits {
            let storage = self.locate(room).storage;
            self.draft.storages[storage].make_room();
            room.clone()
        } else {
            let info = ShapeInfo::dense(parts[0].dtype(), &growth.room_shape(shape), Order::C)?;
            let room = NDArray::placeholder(info.clone(), self.device);
            self.add_storage(Storage::Result(info), &room);
            room
        };
        let mut end = 0;
        for (position, part) in parts.iter().enumerate() {
            let start = end;
            end += part.shape()[axis];
            if position > 0 || !fits {
                self.scope().copy_into(part, &room.slice(axis, start..end)?)?;
            }
        }
        room.slice(axis, 0..length)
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
        let is_growing = self.instruction.is_some_and(|id| self.program.growth(id).is_some());
        let is_writable = |output: &Location| match self.draft.storages[output.storage] {
            Storage::Temporary(_) | Storage::Input { is_updated: true, .. } => true,
            Storage::Room { .. } | Storage::Result(_) => is_growing,
            _ => false,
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
        let program = self.program;
        let is_weight = |&(storage, _): &(usize, _)| match self.draft.storages[storage] {
            Storage::Input { position, .. } => {
                self.inputs.get(position).is_some_and(|&value| program.constant(value).is_some())
            }
            _ => false,
        };
        program.options.has(Pass::Prepacking)
            && (program.prepacked.is_constant(array)
                || self.storage_of.get(&array.buffer_id()).is_some_and(is_weight))
    }

    fn derive(&mut self, registry: &Registry, source: &NDArray, recipe: Recipe) -> Result<NDArray> {
        if !source.is_placeholder() {
            return self.program.prepacked.get(registry, source, &recipe);
        }
        let (result, source) = (recipe.compute(registry, source)?, self.locate(source));
        self.derived.push((source, recipe));
        self.input_placeholder(self.inputs.len() + self.derived.len() - 1, &result)
    }

    fn share(&mut self, recipe: String, sources: &[Option<&NDArray>], results: &[NDArray]) {
        let sources = sources.iter().map(|source| source.map(|source| self.locate(source))).collect();
        let shared = SharedPiece { sources, results: results.into(), steps: self.draft.steps.len() };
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
