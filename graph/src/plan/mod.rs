//! Plans: a segment of a graph, specialised for one signature of its inputs.
//!
//! Planning lowers each instruction on placeholder arrays and records the work that comes out (`record`).
//! Views and `shape_arithmetic` leave nothing behind. Passes then drop and fuse steps. That much is done for each of
//! the segment's `pieces` whose like has not been seen, and `join` makes one draft of them all.
//! `lanes` spreads the steps over streams, and `arena` packs the temporaries into one allocation. A run only
//! resolves addresses (`run`) and launches the steps (`launch`) or replays them (`replay`).

mod arena;
mod batches;
mod common_steps;
mod control;
mod dead_steps;
mod epilogues;
mod fuse;
mod growth;
mod join;
mod lanes;
mod launch;
mod outline;
mod pieces;
mod precompile;
mod prepacked;
mod program;
mod prologues;
mod recompute;
mod record;
mod replay;
mod run;
mod segment;
mod shape_arithmetic;
mod signature;
#[cfg(test)]
mod tests;
mod updates;
mod weight_batches;

use std::sync::{Arc, Mutex, atomic::AtomicUsize};

pub(crate) use control::Chunks;
use ndgraph_ops::run::Work;
use ndgraph_runtime::{Cache, Device, NDArray};
use ndgraph_shape::{Result, ShapeInfo};
pub use outline::{Outline, StepOutline};
pub(crate) use program::Program;
pub(crate) use segment::Segment;
pub(crate) use signature::Signature;
use smallvec::SmallVec;

use crate::{
    ir::InstructionId,
    options::{CompileOptions, Pass},
};

/// Branches that run together cannot share memory. If they need more than this on top, they run in turn.
const MOST_BYTES_FOR_LANES: usize = 96 << 20;
/// On how many of its callers' streams a plan keeps a replay.
const MOST_REPLAYS: usize = 16;

pub(crate) struct Plan {
    steps: Vec<Step>,
    storages: Vec<Storage>,
    /// For each of the segment's outputs, the storage that is returned.
    results: Vec<usize>,
    grown: Vec<(usize, ShapeInfo)>,
    /// By step.
    slots: Vec<lanes::Slot>,
    arena: arena::Arena,
    /// How often it has run, or more if it has been [marked as frequent](Self::mark_frequent).
    runs: AtomicUsize,
    /// By the handle of the caller's stream.
    replays: Cache<usize, Arc<Mutex<replay::Replay>>>,
}

/// The steps and storages of a plan that passes are still rewriting.
#[derive(Default)]
struct Draft {
    steps: Vec<Step>,
    storages: Vec<Storage>,
    results: Vec<usize>,
    /// The positions of the results that are only the start of their storage, with their layouts.
    grown: Vec<(usize, ShapeInfo)>,
    /// How many of the last steps copy a variable's next value to it.
    updates: usize,
}

#[derive(Clone)]
struct Step {
    work: Work,
    /// The instructions that it came from. Errors name the last.
    instructions: SmallVec<[InstructionId; 2]>,
    inputs: Vec<Option<Location>>,
    outputs: Vec<Location>,
    workspace: Option<Location>,
}

/// A view of one of a plan's storages.
#[derive(Clone, PartialEq)]
struct Location {
    storage: usize,
    /// From the storage's first element.
    byte_offset: isize,
    info: ShapeInfo,
}

#[derive(Clone)]
enum Storage {
    /// One of the segment's inputs, which a run may end by overwriting.
    Input { position: usize, is_updated: bool },
    /// One of the segment's inputs, whose unused end a run writes (see `growth`).
    Room { position: usize },
    /// A constant, or a value that planning computed.
    Fixed(NDArray),
    /// A new array in each run, so that no run overwrites an earlier one's results.
    Result(ShapeInfo),
    /// This many bytes of the arena.
    Temporary(usize),
}

/// How the steps use one storage.
#[derive(Clone, Default)]
struct Uses {
    /// Their positions, in order.
    writers: SmallVec<[usize; 2]>,
    reads: usize,
}

impl Storage {
    fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(_))
    }

    fn make_room(&mut self) {
        if let Self::Input { position, .. } = *self {
            *self = Self::Room { position };
        }
    }
}

impl Step {
    fn reads(&self) -> impl Iterator<Item = &Location> {
        self.inputs.iter().flatten()
    }

    fn locations(&self) -> impl Iterator<Item = &Location> {
        self.reads().chain(&self.outputs).chain(&self.workspace)
    }

    fn label<'a>(&self, program: &'a Program) -> &'a str {
        self.instructions.last().map_or("a copy of a graph output", |&id| program.ir[id].label())
    }

    /// A map can write an output over an input whose every element lies just where the output's would.
    fn can_overwrite(&self, storage: usize, output: &Location) -> bool {
        let mut reads = self.reads().filter(|input| input.storage == storage).peekable();
        let coincides =
            |input: &Location| input.info == output.info && input.byte_offset == output.byte_offset;
        matches!(&self.work, Work::Map(formula) if formula.can_run_in_place())
            && storage != output.storage
            && reads.peek().is_some()
            && reads.all(coincides)
    }
}

impl Draft {
    /// By storage.
    fn uses(&self) -> Vec<Uses> {
        let mut uses = vec![Uses::default(); self.storages.len()];
        for (position, step) in self.steps.iter().enumerate() {
            step.outputs.iter().for_each(|output| uses[output.storage].writers.push(position));
            step.reads().for_each(|input| uses[input.storage].reads += 1);
        }
        uses
    }

    /// For each storage, whether a step uses it, or it is a result.
    fn used_storages(&self) -> Vec<bool> {
        let mut is_used = vec![false; self.storages.len()];
        let located = self.steps.iter().flat_map(Step::locations).map(|location| location.storage);
        located.chain(self.results.iter().copied()).for_each(|storage| is_used[storage] = true);
        is_used
    }

    fn drop_needless_steps(&mut self, options: &CompileOptions) {
        if options.has(Pass::DeadCode) {
            dead_steps::run(self);
        }
        if options.has(Pass::CommonCode) {
            common_steps::run(self);
        }
    }

    /// The position of the first step that is part of a gradient.
    fn backward_start(&self, program: &Program) -> Option<usize> {
        self.steps
            .iter()
            .position(|step| step.instructions.iter().any(|&id| program.ir[id].origin.is_gradient()))
    }

    fn optimise(&mut self, program: &Program, device: Device) -> Result<()> {
        let options = &program.options;
        self.drop_needless_steps(options);
        fuse::run(self, program, device)?;
        if options.has(Pass::Epilogues) {
            epilogues::run(self, device)?;
        }
        if let Some(backward) = self.backward_start(program).filter(|_| options.has(Pass::Recomputation)) {
            recompute::run(self, backward);
        }
        if device != Device::Cpu && options.has(Pass::MapBatches) {
            batches::run(self);
        }
        Ok(())
    }

    /// The fused steps of a segment. They end with a copy for each of its updates.
    fn new(program: &Program, segment: &Segment, inputs: &[&NDArray], device: Device) -> Result<Self> {
        let options = &program.options;
        let mut draft;
        if segment.pieces.is_empty() {
            draft = record::piece(program, segment, &[], inputs, device)?.draft;
            draft.optimise(program, device)?;
        } else {
            draft = join::draft(program, segment, inputs, device)?;
            draft.drop_needless_steps(options);
        }
        Ok(draft)
    }
}

impl Plan {
    pub(crate) fn new(
        program: &Program,
        segment: &Segment,
        inputs: &[&NDArray],
        device: Device,
    ) -> Result<Self> {
        let (mut draft, options) = (Draft::new(program, segment, inputs, device)?, &program.options);
        if device != Device::Cpu && options.has(Pass::Prologues) {
            prologues::run(&mut draft)?;
        }
        if draft.updates > 0 {
            updates::run(&mut draft, device, options.has(Pass::MemoryReuse), segment.has_predecessors)?;
        }
        if device != Device::Cpu && options.has(Pass::MapBatches) {
            let backward = draft.backward_start(program);
            weight_batches::run(&mut draft, backward);
        }
        Self::place(draft, options, device)
    }

    /// Gives each step a lane, and each temporary its place in the arena.
    fn place(draft: Draft, options: &CompileOptions, device: Device) -> Result<Self> {
        let place = |lanes| {
            let schedule = lanes::schedule(&draft, lanes);
            arena::pack(&draft, &schedule, options.has(Pass::MemoryReuse))
                .map(|arena| (schedule.slots, arena))
        };
        let serial = place(1)?;
        let parallel = (device != Device::Cpu && options.has(Pass::Streams))
            .then(|| place(lanes::MOST_LANES))
            .transpose()?;
        let most_bytes = serial.1.bytes.saturating_add(MOST_BYTES_FOR_LANES);
        let (slots, arena) = parallel.filter(|parallel| parallel.1.bytes <= most_bytes).unwrap_or(serial);
        let is_used = draft.used_storages();
        let Draft { steps, mut storages, results, grown, .. } = draft;
        // So that a run neither uploads nor keeps what only a dropped step read.
        storages
            .iter_mut()
            .zip(is_used)
            .filter(|entry| !entry.1)
            .for_each(|entry| *entry.0 = Storage::Temporary(0));
        Ok(Self {
            steps,
            storages,
            results,
            grown,
            slots,
            arena,
            runs: AtomicUsize::new(0),
            replays: Cache::new(MOST_REPLAYS),
        })
    }

    pub(crate) fn step_count(&self) -> usize {
        self.steps.len()
    }

    fn lane_count(&self) -> usize {
        self.slots.iter().map(|slot| slot.lane + 1).max().unwrap_or(1)
    }
}
