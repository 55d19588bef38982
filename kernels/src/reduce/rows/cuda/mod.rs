//! Row formulas on CUDA.

mod print;
pub(super) mod prologue;

use ndgraph_runtime::{Operand, cuda::KernelKey};
use ndgraph_shape::{LoopNest, Result};
use smallvec::SmallVec;

use self::print::{Coverage, Printer};
use super::{
    RowFormula, RowLayout,
    passes::{Passes, Reuse},
};
use crate::{
    cuda::{
        DeviceNest, Entry, Grid, Launcher, Module, Parameter, WARP, index_dtype, repeated_in_packs,
        widest_pack,
    },
    expr::print::PRIMITIVES,
};

static ROWS: Module = Module(&[PRIMITIVES, include_str!("share.cuh"), include_str!("rows.cu")]);

/// Enough for the blocks to fill a large GPU, if the rows alone do not. Each block merges the splits of its rows, so
/// they stay few beside their length.
pub(super) fn splits(layout: &RowLayout) -> usize {
    let &RowLayout { rows, len, .. } = layout;
    let wanted = match layout.along_kept {
        true if len <= 1024 => 1,
        true => (32usize << 10).div_ceil(rows).max(len / 2048).min(len / 256),
        // Rows of this length are still in the L2 cache for their later passes.
        false if len <= 32 << 10 || len <= 128 << 10 && rows >= 64 => 1,
        false => 1024usize.div_ceil(rows).min(len / 8192),
    };
    wanted.min(len.isqrt() / 2).max(1)
}

/// The template arguments of `Share`.
struct Tiling {
    lanes: usize,
    packs: usize,
    group: usize,
    slots: usize,
    /// Whether a thread's packs are all of its part of a row, and so stay in its registers.
    is_held: bool,
}

impl Tiling {
    /// `held_bytes` is what a thread keeps from pass to pass for each element, and `streams` counts the large inputs.
    fn new(layout: &RowLayout, widest: usize, held_bytes: usize, streams: usize, splits: usize) -> Self {
        let &RowLayout { rows, len, .. } = layout;
        // Sixteen elements for each thread balance the registers that they take against the cost of combining totals.
        let most_elements = match held_bytes {
            ..=4 => 32,
            5..=16 => 16,
            _ => 8,
        };
        let packs_for = |elements: usize, lanes: usize| (elements.min(most_elements) / lanes).min(8);
        // With few elements, latency matters more than either.
        let is_small = rows * len < 512 << 10;
        let in_flight = if streams > 2 { 2 } else { 4 };
        if !layout.along_kept {
            let (lanes, count) = (widest, len / widest);
            // A row that one warp can hold needs no shared memory.
            let elements = if count <= WARP * packs_for(32, lanes) { 32 } else { 16 };
            let wanted = if is_small { 1 } else { packs_for(elements, lanes) };
            let group = count.div_ceil(wanted).max(count.min(4)).next_power_of_two().min(1024);
            let packs = count.div_ceil(group).next_power_of_two();
            return match splits {
                1 if packs <= packs_for(32, lanes) => {
                    Self { lanes, packs, group, slots: (128 / group).max(1), is_held: true }
                }
                _ => Self {
                    lanes,
                    packs: in_flight,
                    group: if splits > 1 { 256 } else { 1024 },
                    slots: 1,
                    is_held: false,
                },
            };
        }
        // Each lane has totals of its own, which take registers and must be combined.
        let lanes = widest.min(if len <= 16 { 4 } else { 2 });
        let slots_within = |lanes: usize, most: usize| (rows / lanes).next_power_of_two().min(most);
        let group = len.div_ceil(if is_small { 2 } else { packs_for(32, lanes) }).next_power_of_two();
        let group = group.min(512 / slots_within(lanes, 16));
        let packs = len.div_ceil(group).next_power_of_two();
        if splits == 1 && packs <= packs_for(32, lanes) {
            let slots = (256 / group).max(slots_within(lanes, WARP).min(512 / group));
            return Self { lanes, packs, group, slots, is_held: true };
        }
        let slots = slots_within(widest, (64 / widest).min(WARP));
        Self { lanes: widest, packs: in_flight, group: 256 / slots, slots, is_held: false }
    }
}

/// The most bytes for each element that live from one pass to the next, counting the large inputs from the start.
fn held_bytes(formula: &RowFormula, passes: &Passes) -> usize {
    let (formula, count) = (&formula.formula, passes.passes.len());
    let mut bytes = SmallVec::<[usize; 8]>::from_elem(0, count);
    for (first, pass) in passes.passes.iter().enumerate() {
        for &node in &pass.nodes {
            let is_loaded_early = node < formula.input_count && passes.variations[node].between_rows;
            if is_loaded_early || passes.is_held[node] {
                let last =
                    passes.passes.iter().rposition(|pass| pass.recalled.contains(&node)).unwrap_or(first);
                let lifetime = if is_loaded_early { 0 } else { first + 1 }..=last;
                bytes[lifetime].iter_mut().for_each(|bytes| *bytes += formula.nodes[node].dtype.size());
            }
        }
    }
    bytes.into_iter().max().unwrap_or(0)
}

/// The kernel's `RowLaunch`.
#[repr(C)]
struct RowLaunch {
    partials: *mut u8,
    rows: usize,
    len: usize,
    splits: usize,
    blocks_per_split: usize,
}

/// # Safety
/// As for [`RowFormula::run`], and `layout` must be that of the operands.
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    formula: &RowFormula,
    layout: &RowLayout,
    operands: &[Operand<'_>],
    workspace: *mut u8,
) -> Result<()> {
    let (&RowLayout { rows, len, along_kept, .. }, (inner, outer)) = (layout, layout.inner_and_outer());
    let (splits, inputs) = (splits(layout), &layout.variations[..formula.formula.input_count]);
    let mut passes = Passes::new(&formula.formula, &layout.variations, Reuse::Narrowest);
    let streams = inputs.iter().filter(|input| input.between_rows && input.within_row).count();
    let widest = widest_pack(inner, Some(outer), operands).min(8);
    let Tiling { lanes, packs, group, slots, is_held } =
        Tiling::new(layout, widest, held_bytes(formula, &passes), streams, splits);
    if !is_held {
        passes = Passes::new(&formula.formula, &layout.variations, Reuse::Nothing);
    }

    let [kept, reduced] = [&layout.kept, &layout.reduced].map(|nest| DeviceNest::new(nest, operands.len()));
    // One loop is common, and saves a short kernel much of its time. Its parameter is the start of a deeper one.
    let loops = |nest: &LoopNest, on_device: &DeviceNest| if nest.depth() == 1 { 1 } else { on_device.loops };
    let is_dense = (0..operands.len()).all(|operand| {
        !layout.variations[operand].within_row || layout.reduced.uniform_stride(operand) == Some(1)
    });
    let arguments = [
        index_dtype(rows * len, operands).into(),
        along_kept.into(),
        lanes.into(),
        packs.into(),
        group.into(),
        slots.into(),
        loops(&layout.kept, &kept).into(),
        loops(&layout.reduced, &reduced).into(),
        is_dense.into(),
        (splits > 1).into(),
    ];
    let blocks_per_split = rows.div_ceil(if along_kept { slots * lanes } else { slots });
    let job = RowLaunch { partials: workspace, rows, len, splits, blocks_per_split };
    let addresses: SmallVec<[_; 8]> = operands.iter().map(|operand| operand.address()).collect();
    let fault = launcher.fault();
    let parameters = [
        Parameter::new(&job),
        Parameter::new(&addresses[..]),
        kept.parameter(),
        reduced.parameter(),
        Parameter::new(formula.formula.constant_words()),
        Parameter::new(&fault),
    ];
    let repeated = repeated_in_packs(inner, inputs.len(), lanes);
    let launch = |coverage: Coverage, splits: usize| {
        let mut key = KernelKey::from_slice(&[repeated, coverage.key()]);
        formula.formula.extend_key(&mut key);
        key.extend(
            layout.variations.iter().map(|one| u64::from(one.between_rows) << 1 | u64::from(one.within_row)),
        );
        let generate = || Printer { formula, passes: &passes, repeated, coverage, packs }.print();
        let entry = Entry::new(&ROWS, "rows", &arguments).with_generated(&key, &generate);
        let grid = Grid::new(blocks_per_split * splits, group * slots).overlapping_if_small();
        // SAFETY: these are the kernel's parameters. It visits only the nests' iterations, in packs that they allow.
        unsafe { launcher.launch(&entry, grid, &parameters) }
    };
    match splits {
        1 => launch(if is_held { Coverage::HeldRow } else { Coverage::LongRow }, 1),
        _ => passes.passes.iter().enumerate().try_for_each(|(position, pass)| {
            launch(Coverage::Split { pass: position }, if pass.visits_elements() { splits } else { 1 })
        }),
    }
}
