//! Running a plan: its arena and results are allocated, and one guard covers everything that it touches.

use std::sync::{Arc, atomic::Ordering};

use ndgraph_runtime::{Device, Guard, LaunchContext, NDArray};
use ndgraph_shape::{DType, Error, ErrorKind, Order, Result, ShapeInfo};

use super::Program;
use super::{Plan, Storage, launch::Addressed, replay::Foreign};

/// Capturing a plan costs about as much as this many replays save.
const RUNS_BEFORE_CAPTURE: usize = 8;

/// A plan with this many has enough kernels to keep several threads compiling.
const MANY_STEPS: usize = 100;

/// Uninitialised memory.
pub(super) fn scratch(bytes: usize, device: Device) -> Result<NDArray> {
    Ok(NDArray::unfilled(ShapeInfo::dense(DType::UInt8, &[bytes], Order::C)?, device))
}

pub(super) fn address(guard: &Guard<'_>, array: &NDArray) -> Result<usize> {
    guard.operand(array).map(|operand| operand.address().expose_provenance())
}

impl Plan {
    pub(crate) fn has_run(&self) -> bool {
        self.runs.load(Ordering::Relaxed) > 0
    }

    /// Has its next run captured, however few there have been.
    pub(crate) fn mark_frequent(&self) {
        self.runs.fetch_max(RUNS_BEFORE_CAPTURE, Ordering::Relaxed);
    }

    fn is_frequent(&self) -> bool {
        let runs = self.runs.load(Ordering::Relaxed);
        runs >= RUNS_BEFORE_CAPTURE
            || runs > 0
                && (self.control_cost() > 0 || self.steps.iter().any(|step| step.work.is_collective()))
    }

    /// `inputs` must have the signature that the plan was made for.
    pub(crate) fn run(
        &self,
        program: &Program,
        context: &LaunchContext,
        inputs: &[&NDArray],
    ) -> Result<Vec<NDArray>> {
        let (stream, device) = (context.stream(), context.device());
        // Lanes and replay pay only when a signature repeats, and by then every kernel is loaded.
        let is_frequent = stream.is_some() && self.is_frequent();
        let replay = stream
            .filter(|_| is_frequent)
            .map(|stream| self.replay_for(program, stream))
            .transpose()?
            .flatten();
        // A thread that shares the stream with one that is replaying launches the steps itself.
        let mut replay = replay.as_ref().and_then(|replay| replay.try_lock().ok());
        let shared_arena = replay.as_ref().and_then(|replay| replay.arena());
        replay.take_if(|_| shared_arena.is_none());
        let arena = match shared_arena {
            Some(arena) => arena,
            None => Arc::new(
                scratch(self.arena.bytes, device).map_err(|error| self.blame_largest(program, error))?,
            ),
        };

        let mut results = Vec::with_capacity(self.results.len());
        let mut foreign = Vec::new();
        for &storage in &self.results {
            match &self.storages[storage] {
                Storage::Result(info) => results.push((storage, NDArray::unfilled(info.clone(), device))),
                Storage::Fixed(array) => results.push((storage, array.clone())),
                &(Storage::Input { position, .. } | Storage::Room { position }) => {
                    results.push((storage, inputs[position].clone()));
                }
                Storage::Temporary(_) => {}
            }
        }
        let written =
            results.iter().filter(|(storage, _)| matches!(self.storages[*storage], Storage::Result(_)));
        foreign.extend(written.map(|(storage, array)| Foreign {
            storage: *storage,
            array,
            is_read: false,
            is_written: true,
        }));
        let result_count = foreign.len();
        let mut fixed = Vec::new();
        for (storage, kind) in self.storages.iter().enumerate() {
            match kind {
                &Storage::Input { position, is_updated } => {
                    foreign.push(Foreign {
                        storage,
                        array: inputs[position],
                        is_read: true,
                        is_written: is_updated,
                    });
                }
                &Storage::Room { position } => {
                    foreign.push(Foreign {
                        storage,
                        array: inputs[position],
                        is_read: true,
                        is_written: true,
                    });
                }
                Storage::Fixed(array) => fixed.push((storage, array)),
                _ => {}
            }
        }

        stream.map_or(Ok(()), |stream| Guard::upload_ahead(stream, inputs))?;
        let writes = foreign.iter().filter(|one| one.is_written).map(|one| one.array).chain([&*arena]);
        let reads = foreign
            .iter()
            .filter(|one| one.is_read)
            .map(|one| one.array)
            .chain(fixed.iter().map(|one| one.1));
        let guard =
            Guard::prepare(stream, writes, reads).map_err(|error| self.blame_largest(program, error))?;
        let arena_start = address(&guard, &arena)?;
        let mut bases: Vec<_> = self.arena.offsets.iter().map(|offset| arena_start + offset).collect();
        for (storage, array) in foreign.iter().map(|one| (one.storage, one.array)).chain(fixed) {
            bases[storage] = address(&guard, array)?;
        }

        // SAFETY: the guard covers every storage, and the inputs have the planned layouts.
        unsafe {
            let addressed = Addressed::new(self, program, &bases);
            let is_replayed =
                replay.map_or(Ok(false), |mut replay| replay.run(self, program, &foreign, &bases))?;
            // Later plans have few new kernels, and must be quick to start.
            if let Some(stream) = stream.filter(|_| self.steps.len() >= MANY_STEPS && !self.has_run()) {
                program.has_compiled.call_once(|| addressed.compile_together(stream.gpu()));
            }
            match stream {
                Some(_) if is_replayed => Ok(()),
                Some(stream) if is_frequent => addressed.run_in_lanes(stream),
                _ => addressed.run_in_order(stream),
            }
            .or_else(|error| addressed.roll_back(stream).and(Err(error)))?;
        }
        foreign[..result_count].iter().try_for_each(|result| guard.mark_written(result.array))?;
        drop(guard);
        self.runs.fetch_add(1, Ordering::Relaxed);
        self.trimmed(results.into_iter().map(|result| result.1).collect())
    }

    /// The results, given the arrays of their storages.
    pub(super) fn trimmed(&self, mut results: Vec<NDArray>) -> Result<Vec<NDArray>> {
        for (position, info) in &self.grown {
            results[*position] = results[*position].view(info.clone(), 0)?;
        }
        Ok(results)
    }

    /// Memory is taken for all steps at once, so a shortage is laid at the one with the largest output.
    fn blame_largest(&self, program: &Program, error: Error) -> Error {
        let outputs =
            self.steps.iter().flat_map(|step| step.outputs.iter().map(move |output| (step, &output.info)));
        match outputs.max_by_key(|(_, info)| info.len() * info.dtype().size()) {
            Some((step, info)) if error.kind() == ErrorKind::Memory => {
                error.context(format_args!("{}, which writes {info}", step.label(program)))
            }
            _ => error,
        }
    }
}
