//! Row formulas: any number of reductions over the same axes, and the formulas between them, as one piece of work.
//!
//! A row is the elements that one total combines, wherever they lie in memory. The formula is cut into passes over a
//! row (`passes`). If a row fits in registers or in cache, it is read once, and what a later pass needs is held there.
//! Longer rows are cut into splits, and each pass goes over all of them before the next starts. The cuts depend on the
//! layout alone, so results repeat bit for bit with any number of threads.

mod cpu;
mod cuda;
pub mod normalizers;
mod passes;

use ndgraph_runtime::{Device, Operand};
use ndgraph_shape::{AxisSet, Extents, LoopNest, Result, ShapeInfo};
use smallvec::SmallVec;

pub use self::cuda::prologue::Prologue;
use self::normalizers::Known;
use super::infos;
use crate::{
    cuda::Launcher,
    expr::{Formula, Operation},
};

/// Room for a total of any dtype.
const TOTAL_BYTES: usize = 8;

/// A formula with totals. Its operands are the inputs and then the outputs, and all broadcast to one shape.
/// An output has either that shape, or one value for each row.
#[derive(Clone, Debug, PartialEq)]
pub struct RowFormula {
    formula: Formula,
    /// It is not empty.
    shape: Extents,
    axes: AxisSet,
    known: Option<Known>,
}

impl RowFormula {
    /// No total of `formula` may find a position.
    pub fn new(formula: Formula, shape: &[usize], axes: AxisSet) -> Self {
        Self { formula, shape: shape.into(), axes, known: None }
    }

    pub(crate) fn known_as(self, known: Known) -> Self {
        Self { known: Some(known), ..self }
    }

    pub fn formula(&self) -> &Formula {
        &self.formula
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn axes(&self) -> AxisSet {
        self.axes
    }

    /// What plans and profiles call it.
    pub fn name(&self) -> &'static str {
        self.known.map_or("rows", Known::name)
    }

    /// The scratch memory that it needs on `device`, for these operands.
    pub fn workspace_bytes(&self, operands: &[&ShapeInfo], device: Device) -> usize {
        if device == Device::Cpu && self.hand_written(operands).is_some() {
            return 0;
        }
        let layout = RowLayout::new(self, operands);
        let splits = if device == Device::Cpu { cpu::splits(&layout) } else { cuda::splits(&layout) };
        if splits == 1 { 0 } else { self.totals().count() * splits * layout.rows * TOTAL_BYTES }
    }

    /// Runs on the CPU, or queues on CUDA if there is a `launcher`.
    ///
    /// # Safety
    /// The operands must have the formula's dtypes and be under a guard for the host, or for the launcher's stream.
    /// No output may overlap another operand, and `workspace` must be `workspace_bytes` of aligned memory.
    pub unsafe fn run(
        &self,
        launcher: Option<&Launcher<'_>>,
        operands: &[Operand<'_>],
        workspace: *mut u8,
    ) -> Result<()> {
        let infos = infos(operands);
        let layout = || RowLayout::new(self, &infos);
        // SAFETY: the caller's contract, and the layout is that of these operands.
        unsafe {
            match (launcher, self.hand_written(&infos)) {
                (Some(launcher), _) => cuda::run(launcher, self, &layout(), operands, workspace),
                (None, Some(known)) => normalizers::cpu::run(known, operands, self.count(self.axes)),
                (None, None) => cpu::run(self, &layout(), operands, workspace),
            }
        }
    }

    fn hand_written(&self, operands: &[&ShapeInfo]) -> Option<Known> {
        self.known.filter(|_| Known::fits(operands, self.axes))
    }

    fn count(&self, axes: AxisSet) -> usize {
        axes.iter().map(|axis| self.shape[axis]).product()
    }

    /// Their nodes, in the order that the workspace keeps them.
    fn totals(&self) -> impl Iterator<Item = usize> {
        let nodes = &self.formula.nodes;
        (0..nodes.len()).filter(|&node| matches!(nodes[node].operation, Operation::Total(_)))
    }

    /// Where the workspace keeps `total`, if each total has `partials` results.
    fn workspace_position(&self, total: usize, partials: usize) -> usize {
        self.totals().take_while(|&earlier| earlier < total).count() * partials
    }
}

/// Where an operand or a node can change.
#[derive(Clone, Copy, Default, PartialEq)]
struct Variation {
    between_rows: bool,
    within_row: bool,
}

/// How the rows lie in the operands.
struct RowLayout {
    /// The loops from row to row, and those within one.
    kept: LoopNest,
    reduced: LoopNest,
    rows: usize,
    len: usize,
    /// Whether neighbours in memory belong to different rows, as in a softmax over the first axis.
    along_kept: bool,
    /// By operand.
    variations: SmallVec<[Variation; 8]>,
}

impl RowLayout {
    fn new(formula: &RowFormula, operands: &[&ShapeInfo]) -> Self {
        let (shape, rank) = (&formula.shape[..], formula.shape.len());
        let (kept, reduced) = (formula.axes.complement(rank), formula.axes);
        let moving = |operand: &ShapeInfo, axes: AxisSet| -> Extents {
            axes.iter().filter(|&axis| operand.broadcast_stride(axis, rank) != 0).collect()
        };
        let size = |operand: &ShapeInfo| {
            moving(operand, AxisSet::all(rank)).iter().map(|&axis| shape[axis]).product::<usize>()
        };
        // The first of the largest operands decides the order of the loops.
        let leader = operands.iter().rev().max_by_key(|operand| size(operand));
        let step = |axis: usize| match leader.map_or(0, |leader| leader.broadcast_stride(axis, rank)) {
            0 => usize::MAX,
            stride => stride.unsigned_abs(),
        };
        let nest = |axes: AxisSet| {
            let mut axes: Extents = axes.iter().collect();
            axes.sort_by_key(|&axis| std::cmp::Reverse(step(axis)));
            LoopNest::new(shape, axes.into_iter(), operands)
        };
        let inner_step = |axes: AxisSet| axes.iter().map(step).min().unwrap_or(usize::MAX);
        let variation = |operand: &&ShapeInfo| Variation {
            between_rows: !moving(operand, kept).is_empty(),
            within_row: !moving(operand, reduced).is_empty(),
        };
        Self {
            kept: nest(kept),
            reduced: nest(reduced),
            rows: formula.count(kept),
            len: formula.count(reduced),
            along_kept: inner_step(kept) < inner_step(reduced),
            variations: operands.iter().map(variation).collect(),
        }
    }

    /// The loops that run through memory, and the others.
    fn inner_and_outer(&self) -> (&LoopNest, &LoopNest) {
        if self.along_kept { (&self.kept, &self.reduced) } else { (&self.reduced, &self.kept) }
    }
}
