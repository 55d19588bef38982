//! Reductions on CUDA.

use ndgraph_runtime::{Operand, cuda::KernelKey};
use ndgraph_shape::{LoopNest, Result};
use smallvec::SmallVec;

use super::{Reduction, Walk, infos};
use crate::{
    cuda::{
        DeviceNest, Entry, Grid, Launcher, Module, Parameter, Specialization, index_dtype, repeated_in_packs,
        type_name, widest_pack,
    },
    expr::print::PRIMITIVES,
};

static REDUCE: Module = Module(&[PRIMITIVES, include_str!("reduce.cu")]);

const THREADS: usize = 256;
/// About as many threads as a large GPU holds.
const BUSY_THREADS: usize = 1 << 18;

/// Enough splits for one or two full waves of blocks on a large GPU, but not very short ones.
fn splits(walk: &Walk) -> usize {
    let (wanted, shortest) = if walk.along_kept { (128 << 10, 128) } else { (1024, 8192) };
    (wanted / walk.outputs.max(1)).min(walk.terms / shortest).clamp(1, 4096)
}

pub(super) fn partials(walk: &Walk) -> usize {
    if splits(walk) == 1 { 0 } else { splits(walk) * walk.outputs }
}

/// The kernels' `ReduceLaunch`.
#[repr(C)]
struct ReduceLaunch {
    output: *mut u8,
    partials: *mut u8,
    outputs: usize,
    terms: usize,
    splits: usize,
    /// How many of a block's threads share one output; a power of two.
    threads_per_output: usize,
}

/// Reduces `inputs` into `output`.
///
/// # Safety
/// As for [`super::cpu::run`], with device memory that is prepared for the launcher's stream.
pub unsafe fn run(
    launcher: &Launcher<'_>,
    reduction: &Reduction,
    inputs: &[Operand<'_>],
    output: Operand<'_>,
    workspace: *mut u8,
) -> Result<()> {
    let addresses: SmallVec<[_; 4]> = inputs.iter().map(|input| input.address()).collect();
    let (inputs, further) = inputs.split_at(reduction.before.input_count);
    let (input, walk) = (inputs[0], reduction.walk(&inputs[0]));
    let kept = LoopNest::new(input.shape(), walk.kept.iter().copied(), &infos(inputs));
    let reduced = LoopNest::new(input.shape(), walk.reduced.iter().copied(), &infos(inputs));
    let mut at_output = infos(further);
    at_output.insert(0, output.info());
    let stored = LoopNest::new(output.shape(), 0..output.rank(), &at_output);
    let (inner, outer) = if walk.along_kept { (&kept, &reduced) } else { (&reduced, &kept) };
    // Along the kept axes each lane has its own partial result, and eight of those fill the shared memory.
    let lanes = if input.len() < 1024 { 1 } else { widest_pack(inner, Some(outer), inputs).min(8) };
    let nests = [(&kept, inputs.len()), (&reduced, inputs.len()), (&stored, at_output.len())]
        .map(|(nest, operands)| DeviceNest::new(nest, operands));

    let splits = splits(&walk);
    let power_of_two_within = |count: usize, most: usize| count.next_power_of_two().min(most);
    let across_outputs = |packs: usize, terms: usize| {
        let threads_per_output = THREADS / power_of_two_within(packs, 32);
        threads_per_output.min(power_of_two_within(terms.div_ceil(4), THREADS))
    };
    let (output_packs, threads_per_output) = match walk.along_kept {
        true => (walk.outputs / lanes, across_outputs(walk.outputs / lanes, walk.terms / splits)),
        false => {
            // Once the GPU is full, threads beyond a warp only add to the cost of merging.
            let enough =
                (BUSY_THREADS / (walk.outputs * splits).max(1)).next_power_of_two().clamp(32, THREADS);
            (walk.outputs, power_of_two_within((walk.terms / splits / lanes).div_ceil(4), enough))
        }
    };
    let (outputs, terms) = (walk.outputs, walk.terms);
    let job = ReduceLaunch {
        output: output.address(),
        partials: workspace,
        outputs,
        terms,
        splits,
        threads_per_output,
    };

    let repeated = repeated_in_packs(inner, inputs.len(), lanes);
    let mut key = KernelKey::from_slice(&[reduction.combiner as u64, repeated]);
    reduction.before.extend_key(&mut key);
    reduction.after.extend_key(&mut key);
    let generate = || print(reduction, repeated);
    let fault = launcher.fault();
    let launch = |name, arguments: &[Specialization], job: &ReduceLaunch, blocks| {
        let parameters = [
            Parameter::new(job),
            Parameter::new(&addresses[..]),
            nests[2].parameter(),
            Parameter::new(reduction.after.constant_words()),
            Parameter::new(&fault),
            nests[0].parameter(),
            nests[1].parameter(),
            Parameter::new(reduction.before.constant_words()),
        ];
        let entry = Entry::new(&REDUCE, name, arguments).with_generated(&key, &generate);
        // SAFETY: these are `reduce`'s parameters, and `merge_splits` takes the first five.
        unsafe { launcher.launch(&entry, Grid::new(blocks, THREADS), &parameters) }
    };
    let index = index_dtype(input.len(), inputs);
    let [kept_loops, reduced_loops, stored_loops] = nests.each_ref().map(|nest| nest.loops.into());
    let arguments =
        [index.into(), lanes.into(), walk.along_kept.into(), kept_loops, reduced_loops, stored_loops];
    launch("reduce", &arguments, &job, output_packs.div_ceil(THREADS / threads_per_output) * splits)?;
    if splits > 1 {
        let job = ReduceLaunch { threads_per_output: across_outputs(outputs, splits), ..job };
        launch("merge_splits", &[stored_loops], &job, outputs.div_ceil(THREADS / job.threads_per_output))?;
    }
    Ok(())
}

/// What `reduce.cu` expects to be defined.
fn print(reduction: &Reduction, repeated: u64) -> String {
    let (before, after) = (&reduction.before, &reduction.after);
    let fault = if before.can_fault() || after.can_fault() { "Fault" } else { "NoFault" };
    let (term, output) = (type_name(reduction.accumulator()), type_name(reduction.output_dtype()));
    let (reduced, further) = (before.input_count, after.input_count - 1);
    let each_further: String = after
        .input_dtypes()
        .enumerate()
        .skip(1)
        .map(|(operand, dtype)| format!(" EACH({operand}, {})", type_name(dtype)))
        .collect();
    format!(
        "{}{}{}typedef {term} Term;\ntypedef {output} Output;\ntypedef {fault} FormulaFault;\n\
         constexpr int THREADS = {THREADS}, REDUCED = {reduced}, FURTHER = {further};\n\
         #define FOR_FURTHER(EACH){each_further}\n#define COMBINER {:?}\n",
        before.print("Before"),
        after.print("After"),
        before.print_inputs(repeated),
        reduction.combiner,
    )
}
