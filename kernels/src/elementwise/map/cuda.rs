//! Maps on CUDA.

use ndgraph_runtime::{Operand, cuda::KernelKey};
use ndgraph_shape::{DType, LoopNest, Result};
use smallvec::SmallVec;

use super::{Transposition, loop_nest};
use crate::{
    cuda::{
        DeviceNest, Entry, Grid, Launcher, Module, PACK_BYTES, Parameter, Specialization, index_dtype,
        lanes_dividing, repeated_in_packs, type_name, widest_pack,
    },
    expr::{Formula, print::PRIMITIVES},
};

static MAP: Module = Module(&[PRIMITIVES, include_str!("map.cu")]);
static BATCH: Module = Module(&[PRIMITIVES, include_str!("batch.cu")]);
static ALIKE: Module = Module(&[PRIMITIVES, include_str!("alike.cu")]);
static TRANSPOSE: Module = Module(&[include_str!("transpose.cu")]);

const THREADS: usize = 256;
/// Smaller maps take no longer one element at a time, and so share one kernel whatever their alignment.
const SMALLEST_PACKED: usize = 1024;

/// Applies `formula`. `operands` holds its inputs and then its outputs.
///
/// # Safety
/// As for [`super::cpu::run`], with device arrays that are prepared for the launcher's stream.
pub unsafe fn run(launcher: &Launcher<'_>, formula: &Formula, operands: &[Operand<'_>]) -> Result<()> {
    let nest = loop_nest(operands, &operands[formula.input_count]);
    if formula.is_copy()
        && let Some(transposition) = Transposition::find(&nest, &operands[0])
    {
        // SAFETY: the caller's contract.
        return unsafe { transpose(launcher, &transposition, operands[0], operands[1]) };
    }
    let Tiling { arguments, nest, repeated, len, blocks } = Tiling::new(launcher, formula, &nest, operands);
    let mut key = KernelKey::from_slice(&[repeated]);
    formula.extend_key(&mut key);
    let generate = || print(formula, repeated);
    let entry = Entry::new(&MAP, "map", &arguments).with_generated(&key, &generate);
    let addresses: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.address()).collect();
    let fault = launcher.fault();
    let parameters = [
        Parameter::new(&addresses[..]),
        nest.parameter(),
        Parameter::new(&len),
        Parameter::new(formula.constant_words()),
        Parameter::new(&fault),
    ];
    // SAFETY: the parameters are in the kernel's order, and it visits only the nest's iterations.
    unsafe { launcher.launch(&entry, Grid::new(blocks, THREADS).overlapping_if_small(), &parameters) }
}

/// Applies several formulas, none of which can fault, in one launch. Each comes with its inputs and then its outputs.
///
/// # Safety
/// As for [`run`], for each. No element that one writes may be read or written by another.
pub unsafe fn run_batch(launcher: &Launcher<'_>, maps: &[(&Formula, &[Operand<'_>])]) -> Result<()> {
    let tiling = |&(formula, operands): &(&Formula, &[Operand<'_>])| {
        Tiling::new(launcher, formula, &loop_nest(operands, &operands[formula.input_count]), operands)
    };
    let tilings: SmallVec<[_; 4]> = maps.iter().map(tiling).collect();
    let (mut key, mut words) = (KernelKey::new(), SmallVec::<[u64; 256]>::new());
    for (&(formula, operands), tiling) in maps.iter().zip(&tilings) {
        key.extend(tiling.arguments.map(Specialization::word).into_iter().chain([tiling.repeated]));
        let start = key.len();
        formula.extend_key(&mut key);
        key.push((key.len() - start) as u64);
        words.extend(operands.iter().map(|operand| operand.address().addr() as u64));
        words.extend_from_slice(tiling.nest.words());
        words.extend([tiling.len as u64, tiling.blocks as u64]);
        words.extend_from_slice(formula.constant_words());
    }
    let generate = || {
        let each = maps.iter().zip(&tilings).enumerate().map(|(position, ((formula, _), tiling))| {
            let [index, lanes, packs, loops, is_ragged] = tiling.arguments;
            format!(
                "namespace map{position} {{\n{}struct Map {{\n    Arrays arrays;\n    Nest<OPERANDS, {loops}> nest;\n    \
                 i64 count, blocks;\n    Formula formula;\n    __forceinline__ void run(u32 block) const {{\n        \
                 map_block<{index}, {lanes}, {packs}, {loops}, {is_ragged}>(block, arrays, nest, count, formula, {{}});\n    \
                 }}\n}};\n}}\n#undef INPUT_LANES\n#undef FOR_OUTPUTS\n",
                print(formula, tiling.repeated)
            )
        });
        let names: String = (0..maps.len()).map(|position| format!(" EACH(map{position})")).collect();
        format!("{}#define FOR_MAPS(EACH){names}\n", String::from_iter(each))
    };
    let entry = Entry::new(&BATCH, "batch", &[]).with_generated(&key, &generate);
    let grid = Grid::new(tilings.iter().map(|tiling| tiling.blocks).sum(), THREADS).overlapping_if_small();
    // SAFETY: the caller's contract, and the words are those of each printed `Map` in turn.
    unsafe { launcher.launch(&entry, grid, &[Parameter::new(&words[..])]) }
}

/// Applies any number of formulas that cannot fault. Those that would have the same kernel share a few launches.
///
/// # Safety
/// As for [`run_batch`].
pub unsafe fn run_many(launcher: &Launcher<'_>, maps: &[(&Formula, &[Operand<'_>])]) -> Result<()> {
    /// What a launch's parameters have room for.
    const MOST_WORDS: usize = 4000;
    let mut kinds = Vec::<(KernelKey, Vec<_>)>::new();
    for &(formula, operands) in maps {
        let nest = loop_nest(operands, &operands[formula.input_count]);
        let tiling = Tiling::new(launcher, formula, &nest, operands);
        if tiling.blocks > 1 << 20 || formula.is_copy() && Transposition::find(&nest, &operands[0]).is_some()
        {
            // SAFETY: the caller's contract.
            unsafe { run(launcher, formula, operands)? };
            continue;
        }
        let mut key = KernelKey::from_iter(
            tiling.arguments.map(Specialization::word).into_iter().chain([tiling.repeated]),
        );
        formula.extend_key(&mut key);
        match kinds.iter_mut().find(|kind| kind.0 == key) {
            Some(kind) => kind.1.push((formula, operands, tiling)),
            None => kinds.push((key, vec![(formula, operands, tiling)])),
        }
    }
    for (key, alike) in &kinds {
        let (formula, operands, first) = &alike[0];
        let len = operands.len() + first.nest.words().len() + 2 + formula.constant_words().len();
        let capacity = (MOST_WORDS / len).clamp(1, alike.len().next_power_of_two());
        let arguments = Vec::from_iter(first.arguments.into_iter().chain([capacity.into()]));
        let generate = || print(formula, first.repeated);
        for part in alike.chunks(capacity) {
            let (mut words, mut blocks) = (vec![part.len() as u64], 0);
            for (formula, operands, tiling) in part {
                words.extend(operands.iter().map(|operand| operand.address().addr() as u64));
                words.extend_from_slice(tiling.nest.words());
                words.extend([tiling.len as u64, blocks as u64]);
                words.extend_from_slice(formula.constant_words());
                blocks += tiling.blocks;
            }
            words.resize(1 + capacity * len, 0);
            let entry = Entry::new(&ALIKE, "alike", &arguments).with_generated(key, &generate);
            // SAFETY: the caller's contract, and the words are those of `Maps`.
            unsafe { launcher.launch(&entry, Grid::new(blocks, THREADS), &[Parameter::new(&words[..])])? };
        }
    }
    Ok(())
}

/// How threads share a map's elements.
struct Tiling {
    /// The template arguments of `map_block`.
    arguments: [Specialization; 5],
    nest: DeviceNest,
    /// A bit for each input whose packs repeat one element.
    repeated: u64,
    len: usize,
    blocks: usize,
}

impl Tiling {
    fn new(launcher: &Launcher<'_>, formula: &Formula, nest: &LoopNest, operands: &[Operand<'_>]) -> Self {
        let len = nest.len();
        let lanes = match len {
            ..SMALLEST_PACKED => 1,
            _ if formula.input_count > u64::BITS as usize => 1,
            _ => widest_pack(nest, None, operands).max(widest_ragged_pack(nest, operands)),
        };
        let is_ragged = !nest.inner_extent().is_multiple_of(lanes);
        // Narrow packs need several loads in flight to hide latency, once there are enough blocks to fill the GPU anyway.
        let fills_gpu = len / lanes >= launcher.properties().multiprocessors * 4096;
        let pack_bytes = lanes * operands[formula.input_count].dtype().size();
        let packs_per_thread = match lanes {
            _ if !fills_gpu || pack_bytes >= PACK_BYTES => 1,
            4.. => 2,
            _ => 4,
        };
        let device_nest = DeviceNest::new(nest, operands.len());
        let arguments = [
            index_dtype(len, operands).into(),
            lanes.into(),
            packs_per_thread.into(),
            device_nest.loops.into(),
            is_ragged.into(),
        ];

        let repeated = repeated_in_packs(nest, formula.input_count, lanes);
        Self {
            arguments,
            nest: device_nest,
            repeated,
            len,
            blocks: len.div_ceil(lanes * THREADS * packs_per_thread),
        }
    }
}

/// The longest pack that stays aligned from run to run whatever their length, because each operand is dense
/// throughout or constant along a run. That is a feature map of odd size beside values for its channels.
fn widest_ragged_pack(nest: &LoopNest, operands: &[Operand<'_>]) -> usize {
    /// In shorter runs, too many warps would wait for a pack that is split.
    const SHORTEST_RUN: usize = 512;
    let lanes = |(position, operand): (usize, &Operand<'_>)| match nest.inner_stride(position) {
        _ if nest.inner_extent() < SHORTEST_RUN => 1,
        0 => PACK_BYTES,
        _ if nest.uniform_stride(position) == Some(1) => {
            lanes_dividing(operand.address().addr() / operand.dtype().size(), operand.dtype())
        }
        _ => 1,
    };
    operands.iter().enumerate().map(lanes).min().unwrap_or(1)
}

/// The formula, and `map_block` for it.
fn print(formula: &Formula, repeated: u64) -> String {
    let outputs = formula.output_dtypes().enumerate();
    let outputs: String = outputs
        .map(|(position, dtype)| format!(" EACH({}, {})", formula.input_count + position, type_name(dtype)))
        .collect();
    let operands = formula.input_count + formula.outputs.len();
    let fault = if formula.can_fault() { "Fault" } else { "NoFault" };
    format!(
        "{}{}constexpr int OPERANDS = {operands};\ntypedef {fault} FormulaFault;\n#define FOR_OUTPUTS(EACH){outputs}\n{}",
        formula.print("Formula"),
        formula.print_inputs(repeated),
        include_str!("block.cuh")
    )
}

/// # Safety
/// `shape` must describe `input` and `output`, which are prepared for the launcher's stream.
unsafe fn transpose(
    launcher: &Launcher<'_>,
    shape: &Transposition,
    input: Operand<'_>,
    output: Operand<'_>,
) -> Result<()> {
    let bits =
        [DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64][input.dtype().size().ilog2() as usize];
    let batch_strides = (0..shape.batches.depth())
        .flat_map(|level| [0, 1].map(|operand| shape.batches.stride(operand, level)));
    let strides =
        batch_strides.filter(|_| shape.batches.len() > 1).chain([shape.input_stride, shape.output_stride]);
    let starts = (input.address().addr() | output.address().addr()) / bits.size();
    let lanes = lanes_dividing(
        strides.fold(starts | shape.rows | shape.columns, |all, stride| all | stride.unsigned_abs()),
        bits,
    );

    let batches = DeviceNest::new(&shape.batches, 2);
    let has_wide_packs = lanes * bits.size() >= 8;
    let (name, side) =
        if has_wide_packs { ("transpose_packs", 16 * lanes.min(8)) } else { ("transpose_elements", 64) };
    let arguments = [bits.into(), side.into(), batches.loops.into()];
    let blocks = shape.batches.len() * shape.rows.div_ceil(side) * shape.columns.div_ceil(side);
    let matrix = [
        input.address().addr() as isize,
        output.address().addr() as isize,
        shape.rows as isize,
        shape.columns as isize,
        shape.input_stride,
        shape.output_stride,
    ];
    let entry = Entry::new(&TRANSPOSE, name, &arguments);
    // SAFETY: `matrix` is the kernel's `Matrix`, and `lanes` divides every address, stride and extent.
    unsafe {
        launcher.launch(&entry, Grid::new(blocks, THREADS), &[Parameter::new(&matrix), batches.parameter()])
    }
}
