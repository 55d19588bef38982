//! Calls that are lowered once, and then only launched.
//!
//! A training loop repeats a few calls with the same layouts. Lowering a composite, and allocating each of its
//! temporaries, costs more than launching its kernels. So its jobs are recorded on placeholders, with all temporaries in one
//! arena. Unlike a graph's plan, a recording fuses nothing, so a layout that is seen once costs about what a plain call does.

use std::{
    ops::Range,
    ptr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ndgraph_kernels::cuda::{Launcher, PACK_BYTES};
use ndgraph_runtime::{Device, Guard, LaunchContext, NDArray, Operand};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, ensure, error};
use smallvec::SmallVec;

use super::{Backend, Job, Operands, Request, Scope, Work, is_shared_bool};
use crate::{Args, Registry, record::Op};

const CAPACITY: usize = 256;
/// What vendor libraries expect of a fresh allocation.
const ALIGNMENT: usize = 256;

/// The most recently used last.
static RECENT: Mutex<Vec<Arc<RecordedCall>>> = Mutex::new(Vec::new());

/// A call, by all that its lowering depends on, and its recording if it can have one.
struct RecordedCall {
    op: Arc<Op>,
    args: Args,
    device: Device,
    input_count: usize,
    /// For each input, then each destination, then the workspace.
    given: Vec<Option<Placement>>,
    recording: Option<CallRecording>,
}

struct Placement {
    info: ShapeInfo,
    offset: usize,
    /// The position of the first given array that is in the same buffer.
    slot: usize,
}

struct CallRecording {
    steps: Vec<RecordedWork>,
    /// The buffers that the steps use. The first are those of the given arrays.
    slots: Vec<RecordedBuffer>,
    arena_bytes: usize,
}

enum RecordedBuffer {
    Given,
    /// An array of values that the op's body made.
    Fixed(NDArray),
    /// These bytes of the arena.
    Temporary(Range<usize>),
}

struct RecordedWork {
    work: Work,
    inputs: Vec<Option<RecordedView>>,
    outputs: Vec<RecordedView>,
    workspace: Option<RecordedView>,
}

#[derive(Clone)]
struct RecordedView {
    slot: usize,
    byte_offset: usize,
    info: ShapeInfo,
}

fn recent() -> MutexGuard<'static, Vec<Arc<RecordedCall>>> {
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Forgets every recording.
pub fn release_recordings() {
    let _dropped_unlocked = std::mem::take(&mut *recent());
}

/// Fills the destinations of `request` from a recording, and returns whether it could.
pub(crate) fn run(registry: &Registry, request: &Request<'_>, context: &LaunchContext) -> Result<bool> {
    let written = || request.destinations.iter().copied().chain([request.workspace]);
    let given: SmallVec<[_; 16]> = request.inputs.iter().copied().chain(written()).collect();
    let arrays = || given.iter().copied().flatten();
    // Placeholders know only of the overlaps within one buffer.
    let clashes = |a: &NDArray| arrays().any(|b| !a.shares_buffer(b) && a.may_overlap(b));
    // Another library's CUDA graph could outlive the recording's fixed arrays.
    let is_captured = context.stream().map_or(Ok(false), |stream| stream.is_capturing())?;
    if is_captured
        || written().flatten().any(clashes)
        || request.inputs.iter().flatten().copied().any(is_shared_bool)
    {
        return Ok(false);
    }
    let call = find_or_record(registry, request, context.device(), &given);
    call.recording
        .as_ref()
        .map_or(Ok(false), |recording| recording.run(request, context, &given).map(|()| true))
}

fn find_or_record(
    registry: &Registry,
    request: &Request<'_>,
    device: Device,
    given: &[Option<&NDArray>],
) -> Arc<RecordedCall> {
    let slot = |array: &NDArray| {
        given.iter().position(|other| other.is_some_and(|other| other.shares_buffer(array)))
    };
    let fits = |(known, array): (&Option<Placement>, &Option<&NDArray>)| match (known, array) {
        (Some(known), Some(array)) => {
            known.info == *array.shape_info()
                && known.offset == array.offset()
                && Some(known.slot) == slot(array)
        }
        _ => known.is_none() && array.is_none(),
    };
    let matches = |known: &Arc<RecordedCall>| {
        Arc::ptr_eq(&known.op, request.op)
            && (known.device, known.input_count, known.given.len())
                == (device, request.inputs.len(), given.len())
            && known.given.iter().zip(given).all(fits)
            && known.args == *request.args
    };
    let mut calls = recent();
    if let Some(position) = calls.iter().rposition(matches) {
        calls[position..].rotate_left(1);
        return Arc::clone(&calls[calls.len() - 1]);
    }
    drop(calls);
    let placement = |array: &Option<&NDArray>| {
        Some(Placement {
            info: (*array)?.shape_info().clone(),
            offset: (*array)?.offset(),
            slot: slot((*array)?)?,
        })
    };
    let placements = Vec::from_iter(given.iter().map(placement));
    let call = Arc::new(RecordedCall {
        op: Arc::clone(request.op),
        args: request.args.clone(),
        device,
        input_count: request.inputs.len(),
        // A plain call gives the error again, or does what a recording cannot, such as reading values on the host.
        recording: record(registry, request, device, &placements).ok(),
        given: placements,
    });
    let mut calls = recent();
    let evicted = (calls.len() >= CAPACITY).then(|| calls.remove(0));
    calls.push(Arc::clone(&call));
    drop(calls);
    drop(evicted);
    call
}

fn record(
    registry: &Registry,
    request: &Request<'_>,
    device: Device,
    given: &[Option<Placement>],
) -> Result<CallRecording> {
    let (input_count, mut stand_ins) = (request.inputs.len(), Vec::<Option<NDArray>>::new());
    for placement in given {
        let stand_in = |placement: &Placement| match stand_ins.get(placement.slot) {
            Some(Some(first)) => {
                first.view(placement.info.clone(), placement.offset as isize - first.offset() as isize)
            }
            _ => {
                let len = placement.offset + placement.info.reach().end as usize;
                NDArray::placeholder(ShapeInfo::dense(placement.info.dtype(), &[len], Order::C)?, device)
                    .view(placement.info.clone(), placement.offset as isize)
            }
        };
        stand_ins.push(placement.as_ref().map(stand_in).transpose()?);
    }
    let arrays = Vec::from_iter(stand_ins.iter().map(Option::as_ref));
    let (inputs, written) = arrays.split_at(input_count);
    let (destinations, workspace) = (&written[..written.len() - 1], written[written.len() - 1]);
    let mut recorder = CallRecorder { device, buffers: stand_ins.clone(), steps: Vec::new() };
    Scope::new(registry, &mut recorder).run(&Request { inputs, destinations, workspace, ..*request })?;

    let CallRecorder { buffers, mut steps, .. } = recorder;
    let is_written = |slot| given[input_count..].iter().flatten().any(|placement| placement.slot == slot);
    let is_temporary = |slot: usize| slot >= given.len() && buffers[slot].iter().all(NDArray::is_placeholder);
    let mut outputs = steps.iter().flat_map(|step| step.outputs.iter().chain(&step.workspace));
    ensure!(
        outputs.all(|at| is_temporary(at.slot) || is_written(at.slot)),
        Unsupported,
        "it writes another array"
    );
    let bytes = |slot: usize| buffers[slot].as_ref().map_or(0, NDArray::buffer_bytes);
    drop_final_copies(&mut steps, &|at| {
        is_temporary(at.slot) && bytes(at.slot) == at.info.len() * at.info.dtype().size()
    });

    let mut slots = Vec::from_iter(buffers.iter().enumerate().map(|(slot, array)| match array {
        Some(_) if is_temporary(slot) => RecordedBuffer::Temporary(0..bytes(slot)),
        Some(array) if slot >= given.len() => RecordedBuffer::Fixed(array.clone()),
        _ => RecordedBuffer::Given,
    }));
    let arena_bytes = pack(&steps, &mut slots)?;
    Ok(CallRecording { steps, slots, arena_bytes })
}

/// Where a whole temporary is last copied to an array that nothing else uses, computes it there instead.
fn drop_final_copies(steps: &mut Vec<RecordedWork>, is_whole_temporary: &dyn Fn(&RecordedView) -> bool) {
    for position in (0..steps.len()).rev() {
        let RecordedWork { work: Work::Map(formula), inputs, outputs, .. } = &steps[position] else {
            continue;
        };
        let ([Some(source)], [target]) = (&inputs[..], &outputs[..]) else { continue };
        let uses = |steps: &[RecordedWork], slot| {
            steps.iter().flat_map(RecordedWork::locations).filter(|at| at.slot == slot).count()
        };
        if formula.is_copy()
            && is_whole_temporary(source)
            && source.info == target.info
            && source.byte_offset == 0
            && target.byte_offset.is_multiple_of(PACK_BYTES)
            && (uses(&steps[position..], source.slot), uses(steps, target.slot)) == (1, 1)
        {
            let (slot, target) = (source.slot, target.clone());
            steps.remove(position);
            for at in steps.iter_mut().flat_map(RecordedWork::locations_mut).filter(|at| at.slot == slot) {
                (at.slot, at.byte_offset) = (target.slot, at.byte_offset + target.byte_offset);
            }
        }
    }
}

/// Moves each temporary to the first place in the arena that is free while it is in use, and gives the arena's size.
fn pack(steps: &[RecordedWork], slots: &mut [RecordedBuffer]) -> Result<usize> {
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; slots.len()];
    for (position, step) in steps.iter().enumerate() {
        step.locations().for_each(|at| lives[at.slot].get_or_insert((position, position)).1 = position);
    }
    // In order of their starts in the arena, each with its last step. Slots are numbered in order of their first.
    let (mut live, mut arena_bytes) = (Vec::<(Range<usize>, usize)>::new(), 0);
    for (slot, life) in slots.iter_mut().zip(lives) {
        let (RecordedBuffer::Temporary(place), Some((first, last))) = (slot, life) else { continue };
        live.retain(|other| other.1 >= first);
        let (len, mut start, mut position) = (place.len().next_multiple_of(ALIGNMENT), 0, 0);
        while let Some((taken, _)) = live.get(position).filter(|other| other.0.start - start < len) {
            (start, position) = (taken.end, position + 1);
        }
        *place =
            start..start.checked_add(len).ok_or_else(|| error!(Memory, "the temporaries are too large"))?;
        live.insert(position, (place.clone(), last));
        arena_bytes = arena_bytes.max(place.end);
    }
    Ok(arena_bytes)
}

impl RecordedWork {
    fn locations(&self) -> impl Iterator<Item = &RecordedView> {
        self.inputs.iter().flatten().chain(&self.outputs).chain(&self.workspace)
    }

    fn locations_mut(&mut self) -> impl Iterator<Item = &mut RecordedView> {
        self.inputs.iter_mut().flatten().chain(&mut self.outputs).chain(&mut self.workspace)
    }
}

impl CallRecording {
    fn run(&self, request: &Request<'_>, context: &LaunchContext, given: &[Option<&NDArray>]) -> Result<()> {
        let arena = NDArray::unfilled(
            ShapeInfo::dense(DType::UInt8, &[self.arena_bytes], Order::C)?,
            context.device(),
        );
        let (inputs, written) = given.split_at(request.inputs.len());
        let fixed = self
            .slots
            .iter()
            .filter_map(|slot| if let RecordedBuffer::Fixed(array) = slot { Some(array) } else { None });
        let guard = Guard::prepare(
            context.stream(),
            written.iter().flatten().copied().chain([&arena]),
            inputs.iter().flatten().copied().chain(fixed),
        )?;
        let start = |array: &NDArray| Ok(guard.operand(array)?.address().wrapping_sub(array.byte_offset()));
        let arena_start = start(&arena)?;
        let starts = self.slots.iter().enumerate().map(|(position, slot)| match slot {
            RecordedBuffer::Given => given[position].map_or(Ok(ptr::null_mut()), start),
            RecordedBuffer::Fixed(array) => start(array),
            RecordedBuffer::Temporary(place) => Ok(arena_start.wrapping_add(place.start)),
        });
        let starts = starts.collect::<Result<SmallVec<[_; 32]>>>()?;
        let launcher = context.stream().map(|stream| Launcher::new(stream, request.op.name()));
        self.steps.iter().try_for_each(|step| {
            let inputs: SmallVec<[_; 8]> =
                step.inputs.iter().map(|at| Some(at.as_ref()?.operand(&starts))).collect();
            let outputs: SmallVec<[_; 8]> = step.outputs.iter().map(|at| at.operand(&starts)).collect();
            let workspace = step.workspace.as_ref().map(|at| at.operand(&starts));
            // SAFETY: the guard covers every slot. The given arrays have the layouts, alignments and overlaps that the
            // work was submitted with, and the arena keeps apart the temporaries that are in use together.
            unsafe {
                step.work.run(launcher.as_ref(), Operands { inputs: &inputs, outputs: &outputs, workspace })
            }
        })
    }
}

impl RecordedView {
    /// `starts` has the address of each slot.
    fn operand(&self, starts: &[*mut u8]) -> Operand<'_> {
        Operand::new(starts[self.slot].wrapping_add(self.byte_offset), &self.info)
    }
}

struct CallRecorder {
    device: Device,
    /// Indexed by slot: an array in that buffer, which keeps another from taking its identity.
    buffers: Vec<Option<NDArray>>,
    steps: Vec<RecordedWork>,
}

impl CallRecorder {
    fn locate(&mut self, array: &NDArray) -> RecordedView {
        let known = self
            .buffers
            .iter()
            .position(|other| other.as_ref().is_some_and(|other| other.shares_buffer(array)));
        let slot = known.unwrap_or_else(|| {
            self.buffers.push(Some(array.clone()));
            self.buffers.len() - 1
        });
        RecordedView { slot, byte_offset: array.byte_offset(), info: array.shape_info().clone() }
    }
}

impl Backend for CallRecorder {
    fn device(&self) -> Device {
        self.device
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        ensure!(
            self.device == Device::Cpu || !job.work.runs_on_host(),
            Unsupported,
            "part of it runs on the host"
        );
        let step = RecordedWork {
            work: job.work.clone(),
            inputs: job.inputs.iter().map(|input| input.map(|input| self.locate(input))).collect(),
            outputs: job.outputs.iter().map(|output| self.locate(output)).collect(),
            workspace: job.workspace.map(|workspace| self.locate(workspace)),
        };
        self.steps.push(step);
        Ok(())
    }
}
