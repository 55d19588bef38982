//! Plans: a segment of a graph, specialised for one signature of its inputs.
//!
//! Planning lowers each instruction on placeholder arrays and records the work that comes out (`record`).
//! Views and `shape_arithmetic` leave nothing behind. Passes then drop and join
//! steps, `lanes` spreads them over streams, and `arena` packs the temporaries into one allocation. A run only
//! resolves addresses (`run`) and launches the steps (`launch`) or replays them (`replay`).

mod arena;
mod common_steps;
mod dead_steps;
mod epilogues;
mod fuse;
mod lanes;
mod launch;
mod outline;
mod prepacked;
mod program;
mod record;
mod replay;
mod run;
mod segment;
mod shape_arithmetic;
#[cfg(test)]
mod tests;
mod updates;

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use ndgraph_ops::run::Work;
use ndgraph_runtime::{Cache, Device, NDArray};
use ndgraph_shape::{Result, ShapeInfo};
pub use outline::{Outline, StepOutline};
pub(crate) use program::Program;
pub(crate) use segment::Segment;
use smallvec::SmallVec;

use crate::{
    ir::{InstructionId, Value},
    options::Pass,
};

/// Branches that run together cannot share memory. If they need more than this on top, they run in turn.
const MOST_BYTES_FOR_LANES: usize = 96 << 20;
/// On how many of its callers' streams a plan keeps a replay.
const MOST_REPLAYS: usize = 16;

/// Everything about a segment's inputs that its plan depends on.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Signature(Vec<InputSignature>);

#[derive(PartialEq, Eq, Hash)]
enum InputSignature {
    /// The layout, and how far the first element is from an aligned address.
    Layout(ShapeInfo, usize),
    /// The printed values of shape arithmetic from an earlier segment.
    Values(ShapeInfo, String),
}

impl Signature {
    pub(crate) fn of(program: &Program, segment: &Segment, inputs: &[&NDArray]) -> Result<Self> {
        let input = |(&value, array): (&Value, &&NDArray)| {
            let info = array.shape_info().clone();
            Ok(match program.is_shape_arithmetic(value) {
                true => InputSignature::Values(info, format!("{:?}", array.to_scalars()?)),
                false => InputSignature::Layout(info, misalignment(array)),
            })
        };
        segment.inputs.iter().zip(inputs).map(input).collect::<Result<_>>().map(Self)
    }
}

fn misalignment(array: &NDArray) -> usize {
    array.byte_offset() % ndgraph_kernels::cuda::PACK_BYTES
}

pub(crate) struct Plan {
    steps: Vec<Step>,
    storages: Vec<Storage>,
    /// For each of the segment's outputs, the storage that is returned.
    results: Vec<usize>,
    /// By step.
    slots: Vec<lanes::Slot>,
    arena: arena::Arena,
    has_run: AtomicBool,
    /// By the handle of the caller's stream.
    replays: Cache<usize, Arc<Mutex<replay::Replay>>>,
}

/// The steps and storages of a plan that passes are still rewriting.
#[derive(Default)]
struct Draft {
    steps: Vec<Step>,
    storages: Vec<Storage>,
    results: Vec<usize>,
    /// How many of the last steps copy a variable's next value to it.
    updates: usize,
}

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

enum Storage {
    /// One of the segment's inputs, which a run may end by overwriting.
    Input { position: usize, is_updated: bool },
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
    writers: Vec<usize>,
    reads: usize,
}

impl Storage {
    fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(_))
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

    /// A map can write its one output over an input whose every element lies just where the output's would.
    fn can_overwrite(&self, storage: usize, output: &Location) -> bool {
        let mut reads = self.reads().filter(|input| input.storage == storage).peekable();
        let coincides =
            |input: &Location| input.info == output.info && input.byte_offset == output.byte_offset;
        matches!(self.work, Work::Map(_))
            && self.outputs.len() == 1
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
}

impl Plan {
    pub(crate) fn new(
        program: &Program,
        segment: &Segment,
        inputs: &[&NDArray],
        device: Device,
    ) -> Result<Self> {
        let (mut draft, options) = (record::segment(program, segment, inputs, device)?, &program.options);
        if options.has(Pass::DeadCode) {
            dead_steps::run(&mut draft);
        }
        if options.has(Pass::CommonCode) {
            common_steps::run(&mut draft);
        }
        fuse::run(&mut draft, options, device)?;
        if options.has(Pass::Epilogues) {
            epilogues::run(&mut draft, device)?;
        }
        if draft.updates > 0 {
            updates::run(&mut draft, device, options.has(Pass::MemoryReuse), segment.has_predecessors)?;
        }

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
        let Draft { steps, mut storages, results, .. } = draft;
        let mut is_used = vec![false; storages.len()];
        let used = steps
            .iter()
            .flat_map(Step::locations)
            .map(|location| location.storage)
            .chain(results.iter().copied());
        used.for_each(|storage| is_used[storage] = true);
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
            slots,
            arena,
            has_run: AtomicBool::new(false),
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
