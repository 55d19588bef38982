//! Replaying a plan's launches as one CUDA graph.
//!
//! A graph has fixed addresses. Constants and the arena keep theirs. An input or a result is used where it lies for
//! as long as it turns up at the same address. Once it has moved, the graph is captured again with a staging copy
//! in its place, so no replay writes to an earlier run's results.

use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use ndgraph_kernels::cuda::PACK_BYTES;
use ndgraph_runtime::{
    Guard, NDArray,
    cuda::{CapturedGraph, Stream, copy_on_device},
};
use ndgraph_shape::{ErrorKind, Result};

use super::{
    Plan, Program, Step,
    launch::Addressed,
    run::{address, scratch},
};
use crate::options::Pass;

/// Launching a graph costs about as much as launching this many kernels.
const LAUNCHES_PER_REPLAY: usize = 2;
/// Copying this much on a GPU takes about as long as a launch.
const BYTES_PER_LAUNCH: usize = 2 << 20;

/// A branch or a loop that is not replayed waits for the GPU, which costs about as much as this many launches.
const LAUNCHES_PER_CONTROL: usize = 64;

/// An array that is not the plan's own: an input or a result.
pub(super) struct Foreign<'a> {
    pub(super) storage: usize,
    pub(super) array: &'a NDArray,
    pub(super) is_read: bool,
    pub(super) is_written: bool,
}

impl Foreign<'_> {
    /// The bytes that it spans, if its first element is at `base`.
    fn span(&self, base: usize) -> Range<usize> {
        let (reach, size) = (self.array.shape_info().reach(), self.array.dtype().size() as isize);
        base.wrapping_add_signed(reach.start * size)..base.wrapping_add_signed(reach.end * size)
    }
}

/// One plan's replays on one stream.
pub(super) struct Replay {
    stream: Stream,
    /// `None` once replaying has turned out to cost more than launching.
    arena: Option<Arc<NDArray>>,
    graph: Option<CapturedGraph>,
    /// What a replay spares the host beyond the launches in the graph.
    spared: usize,
    /// For each foreign array.
    places: Vec<BufferRole>,
}

enum BufferRole {
    /// The graph uses it at this address.
    Direct(usize),
    Staged(NDArray),
}

/// The arena that a program's replays on each stream share, since they run one after another.
#[derive(Default)]
pub(crate) struct SharedArenas(Mutex<Vec<(usize, Weak<NDArray>)>>);

impl SharedArenas {
    fn get(&self, stream: &Stream, bytes: usize) -> Result<Arc<NDArray>> {
        let (mut arenas, key) =
            (self.0.lock().unwrap_or_else(PoisonError::into_inner), stream.as_raw().addr());
        let current = arenas.iter().find(|arena| arena.0 == key).and_then(|arena| arena.1.upgrade());
        let size = current.as_ref().map_or(0, |arena| arena.len());
        if let Some(arena) = current.filter(|_| size >= bytes) {
            return Ok(arena);
        }
        // Earlier graphs keep the smaller arenas, whose sum stays in proportion if each step is large.
        let arena = Arc::new(scratch(bytes.max(size + size / 2), stream.device())?);
        arenas.retain(|arena| arena.0 != key && arena.1.strong_count() > 0);
        arenas.push((key, Arc::downgrade(&arena)));
        Ok(arena)
    }
}

impl Program {
    pub(super) fn may_capture(&self) -> bool {
        self.options.has(Pass::Replay) && self.options.profile.is_none()
    }
}

impl Plan {
    pub(super) fn may_replay(&self, program: &Program) -> bool {
        program.may_capture() && (self.steps.len() > LAUNCHES_PER_REPLAY || self.control_cost() > 0)
            // Its next run has another length, and staging a room would copy all of it.
            && self.grown.is_empty()
    }

    pub(super) fn control_cost(&self) -> usize {
        self.steps.iter().filter_map(Step::control).count() * LAUNCHES_PER_CONTROL
    }

    pub(super) fn replay_for(
        &self,
        program: &Program,
        stream: &Stream,
    ) -> Result<Option<Arc<Mutex<Replay>>>> {
        let create = |_: &usize| {
            let arena = Some(program.shared_arenas.get(stream, self.arena.bytes)?);
            Ok(Arc::new(Mutex::new(Replay {
                stream: stream.clone(),
                arena,
                graph: None,
                spared: self.control_cost(),
                places: Vec::new(),
            })))
        };
        // A caller's own capture takes the launches themselves. The entry keeps its stream alive, so the handle cannot
        // come to mean another.
        (self.may_replay(program) && !stream.is_capturing()?)
            .then(|| self.replays.get_or_create(stream.as_raw().addr(), create))
            .transpose()
    }

    pub(crate) fn is_captured(&self) -> bool {
        self.replays.values().iter().any(|replay| replay.lock().is_ok_and(|replay| replay.graph.is_some()))
    }
}

impl Replay {
    pub(super) fn arena(&self) -> Option<Arc<NDArray>> {
        self.arena.clone()
    }

    /// Queues the plan's work, unless launching its steps is the better way. Returns whether it did.
    ///
    /// # Safety
    /// As for [`Addressed::new`], with this replay's arena and stream. `foreign` must list the same storages each time.
    pub(super) unsafe fn run(
        &mut self,
        plan: &Plan,
        program: &Program,
        foreign: &[Foreign<'_>],
        bases: &[usize],
    ) -> Result<bool> {
        // SAFETY: the caller's contract.
        let outcome = self
            .stage_what_moved(plan, foreign, bases)
            .and_then(|pays| Ok(pays && unsafe { self.replay(plan, program, foreign, bases)? }));
        match outcome {
            Ok(true) => return Ok(true),
            Err(error) if error.kind() != ErrorKind::Memory => return Err(error),
            _ => (self.graph, self.arena, self.places) = (None, None, Vec::new()),
        }
        Ok(false)
    }

    /// Returns whether a replay, with its copies, still costs less than the plan's launches.
    fn stage_what_moved(&mut self, plan: &Plan, foreign: &[Foreign<'_>], bases: &[usize]) -> Result<bool> {
        if self.graph.is_none() {
            self.places = foreign.iter().map(|one| BufferRole::Direct(bases[one.storage])).collect();
        }
        // One step may be many launches, as a recurrent layer's is.
        let launches = self.graph.as_ref().map_or(plan.steps.len(), CapturedGraph::launches);
        let mut cost = LAUNCHES_PER_REPLAY;
        for (place, one) in self.places.iter_mut().zip(foreign) {
            let bytes = one.span(bases[one.storage]).len();
            if bytes > 0 && matches!(*place, BufferRole::Direct(address) if address != bases[one.storage]) {
                (*place, self.graph) =
                    (BufferRole::Staged(scratch(bytes + PACK_BYTES, self.stream.device())?), None);
            }
            if matches!(place, BufferRole::Staged(_)) {
                cost +=
                    (usize::from(one.is_read) + usize::from(one.is_written)) * (1 + bytes / BYTES_PER_LAUNCH);
            }
        }
        Ok(cost < launches + self.spared)
    }

    /// # Safety
    /// As for [`run`](Self::run), and every direct place must be current.
    unsafe fn replay(
        &mut self,
        plan: &Plan,
        program: &Program,
        foreign: &[Foreign<'_>],
        bases: &[usize],
    ) -> Result<bool> {
        let staged = self.places.iter().zip(foreign).filter_map(|(place, one)| match place {
            BufferRole::Staged(copy) => Some((copy, one)),
            BufferRole::Direct(_) => None,
        });
        let stream = &self.stream;
        let guard = Guard::prepare(Some(stream), staged.clone().map(|entry| entry.0), [])?;
        // Each copy starts as far into a pack as the array does. The plan relies on that, and its signature fixes it.
        let locate = |(copy, one): (&NDArray, &Foreign<'_>)| {
            let span = one.span(bases[one.storage]);
            Ok((address(&guard, copy)? + span.start % PACK_BYTES, span))
        };
        let copies = staged.clone().map(locate).collect::<Result<Vec<_>>>()?;
        let copies = || staged.clone().map(|entry| entry.1).zip(&copies);
        // SAFETY: the guards cover the staging copies, which have room for the spans, and all else that the graph uses.
        unsafe {
            if self.graph.is_none() {
                let mut bases = bases.to_vec();
                copies().for_each(|(one, (start, span))| {
                    bases[one.storage] = bases[one.storage] - span.start + start
                });
                // Capturing runs nothing, and an error that is not the capture's own recurs when the steps are launched.
                self.graph = CapturedGraph::new(stream, |stream| {
                    Addressed::new(plan, program, &bases).run_in_lanes(stream)
                })
                .ok();
            }
            let Some(graph) = &self.graph else { return Ok(false) };
            for (_, (start, span)) in copies().filter(|entry| entry.0.is_read) {
                copy_on_device(stream, *start, span.start, span.len())?;
            }
            graph.replay()?;
            for (_, (start, span)) in copies().filter(|entry| entry.0.is_written) {
                copy_on_device(stream, span.start, *start, span.len())?;
            }
        }
        Ok(true)
    }
}
