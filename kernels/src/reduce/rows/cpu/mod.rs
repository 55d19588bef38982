//! Row formulas on the CPU. A task takes a block of rows, and goes over it tile by tile in each pass.

mod evaluator;
mod loops;
mod pairs;
mod program;

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use self::{evaluator::Evaluator, loops::Fold, program::RowProgram};
use super::{RowFormula, RowLayout, TOTAL_BYTES, passes::Reuse};
use crate::{cpu::parallel::for_each_range, expr::tiles::TILE};

/// The most terms of a row in a block, so that what is held stays in the second-level cache.
const LONGEST_ROW: usize = 32 << 10;
/// The same for rows that run across memory. It also bounds the chain of roundings in a sum.
const LONGEST_COLUMN: usize = 512;
/// Lines that lie apart are a tile each if they are this long. Shorter ones are gathered, several to a tile.
const SHORTEST_IN_PLACE: usize = 256;

/// How many rows a block has, and how many terms of each.
#[derive(Clone, Copy)]
struct BlockShape {
    rows: usize,
    terms: usize,
}

impl BlockShape {
    fn of(layout: &RowLayout) -> Self {
        let (rows, terms) = match (layout.along_kept, layout.len) {
            (false, len @ ..=LONGEST_ROW) => (4 * TILE / len, len),
            (false, _) => (1, LONGEST_ROW),
            (true, len @ ..=LONGEST_COLUMN) => (LONGEST_COLUMN / len * SHORTEST_IN_PLACE, len),
            (true, _) => (TILE, LONGEST_COLUMN),
        };
        Self { rows: rows.clamp(1, TILE).min(layout.rows), terms }
    }
}

pub(super) fn splits(layout: &RowLayout) -> usize {
    layout.len.div_ceil(BlockShape::of(layout).terms)
}

/// Part `index` of `0..count`, in parts of `len`.
fn part(index: usize, len: usize, count: usize) -> Range<usize> {
    index * len..count.min((index + 1) * len)
}

/// # Safety
/// As for [`RowFormula::run`], and `layout` must be that of the operands.
pub(super) unsafe fn run(
    formula: &RowFormula,
    layout: &RowLayout,
    operands: &[Operand<'_>],
    workspace: *mut u8,
) -> Result<()> {
    let (block, splits) = (BlockShape::of(layout), splits(layout));
    let reuse = if splits == 1 { Reuse::Everything } else { Reuse::Nothing };
    let program = RowProgram::new(&formula.formula, layout, operands, block, reuse)?;
    let blocks = layout.rows.div_ceil(block.rows);
    let cost = block.rows * block.terms * formula.formula.nodes.len().div_ceil(4);
    if splits == 1 {
        return for_each_range(blocks, cost, &|blocks| {
            // SAFETY: the caller's contract, and each task has rows of its own.
            unsafe {
                Evaluator::with(&program, &mut |evaluator| {
                    blocks
                        .clone()
                        .try_for_each(|index| evaluator.whole_rows(part(index, block.rows, layout.rows)))
                })
            }
        });
    }

    let workspace = workspace.expose_provenance();
    let partial = |total: usize, split: usize, row: usize| {
        let first = formula.workspace_position(total, splits * layout.rows) * TOTAL_BYTES;
        let offset = (split * layout.rows + row) * formula.formula.nodes[total].dtype.size();
        std::ptr::with_exposed_provenance_mut::<u8>(workspace + first + offset)
    };
    for (position, pass) in program.passes.iter().enumerate() {
        let tasks = if pass.actions.is_empty() { blocks } else { blocks * splits };
        for_each_range(tasks, cost, &|tasks| {
            // SAFETY: each task writes its own block of the outputs and its own partial totals, and reads only the
            // totals of earlier passes.
            unsafe {
                Evaluator::with(&program, &mut |evaluator| {
                    tasks.clone().try_for_each(|task| {
                        let (split, rows) = (task / blocks, part(task % blocks, block.rows, layout.rows));
                        let place = |total, split| partial(total, split, rows.start);
                        evaluator.split(position, &rows, part(split, block.terms, layout.len), split, &place)
                    })
                })
            }
        })?;
        for &(total, fold) in &pass.totals {
            // SAFETY: each split has a partial total for each row.
            unsafe { merge_pairwise(fold, splits, layout.rows, &|split| partial(total, split, 0)) };
        }
    }
    Ok(())
}

/// Leaves in the first split the combination of all.
///
/// # Safety
/// `partials` must give, for each split, `rows` totals of the fold's dtype that nothing else is using.
unsafe fn merge_pairwise(fold: Fold, splits: usize, rows: usize, partials: &dyn Fn(usize) -> *mut u8) {
    for distance in (0..splits.next_power_of_two().ilog2()).map(|level| 1 << level) {
        for split in (0..splits - distance).step_by(2 * distance) {
            // SAFETY: the caller's contract.
            unsafe { fold.add(partials(split), partials(split + distance), 1, rows, true) };
        }
    }
}
