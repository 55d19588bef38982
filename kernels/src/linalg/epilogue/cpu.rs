//! An epilogue's map on the CPU, where each thread applies it to the parts of the result that it has just written.

use std::ops::Range;

use super::EpilogueMap;
use crate::{
    cpu::parallel::{SharedSlice, for_each_task},
    expr::tiles::{TILE, TileProgram, copy_strided},
    linalg::gemm::{part, threads_for},
};

/// What one node of a formula costs for one element, in the multiply-adds of a matmul.
const NODE_WORK: usize = 8;
/// Over shorter runs, starting each node's loop costs more than reading the result back from memory does.
const SHORTEST_RUN: usize = 64;

impl EpilogueMap<'_> {
    /// What it costs for one element, in the multiply-adds of a matmul.
    pub(crate) fn work(&self) -> usize {
        NODE_WORK * self.formula.node_count()
    }

    /// Whether to apply it block by block to matrices of `rows × cols` elements whose rows are `row_stride` apart.
    /// If not, it is quicker to [apply it to all](Self::apply_to_all) of them at the end.
    pub(crate) fn suits_blocks_of(rows: usize, cols: usize, row_stride: usize) -> bool {
        rows * cols >= TILE && (cols >= SHORTEST_RUN || cols == row_stride)
    }

    /// Applies it to `runs` of the elements of the result, which starts at `result`.
    ///
    /// # Safety
    /// All the arrays are host memory under a guard, and the result and the outputs overlap nothing. Those elements
    /// of the result have been written, and nothing else uses them, or the same ones of the outputs, meanwhile.
    pub(crate) unsafe fn apply(&self, result: *mut u8, runs: &mut dyn Iterator<Item = Range<usize>>) {
        let inputs = self.inputs(result);
        let outputs = if self.outputs.is_empty() { &inputs[..1] } else { self.outputs };
        // The last node can be computed straight into its output, unless that would overwrite what it reads.
        let is_last = |&node: &_| usize::from(node) + 1 == self.formula.node_count();
        let direct = self.formula.outputs.iter().position(is_last).filter(|_| !self.outputs.is_empty());
        // Tiles that stay within a run of the inner loop read a broadcast row where it is, without copying it.
        let span = if self.nest.inner_extent() >= TILE / 4 { self.nest.inner_extent() } else { usize::MAX };
        // SAFETY: the caller's contract, and `new` made the nest from these inputs.
        let program = unsafe { TileProgram::new(self.formula, &self.nest, &inputs) };
        let outcome = program.and_then(|program| {
            // What follows a run is often another thread's.
            program.without_prefetching().with_evaluator(&mut |evaluator| {
                for Range { mut start, end } in &mut *runs {
                    while start < end {
                        let len = TILE.min(end - start).min(span - start % span);
                        let place = |position: usize| outputs[position].at(start as isize);
                        // SAFETY: the caller's contract, and each output holds as many elements as the result.
                        unsafe {
                            evaluator.evaluate(start..start + len, direct.map(place))?;
                            for (position, output) in outputs.iter().enumerate() {
                                let (from, to) = (evaluator.output(position), place(position));
                                if from != to {
                                    copy_strided(output.dtype(), (from, 1), (to, 1), len);
                                }
                            }
                        }
                        start += len;
                    }
                }
                Ok(())
            })
        });
        outcome.expect("only a formula that can fault fails, and `new` refuses those");
    }

    /// Applies it to the whole result, in parallel.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply), for every element.
    pub(crate) unsafe fn apply_to_all<T: Send>(&self, result: *mut T) {
        let len = self.nest.len();
        // SAFETY: the caller's contract.
        let result = SharedSlice::new(unsafe { std::slice::from_raw_parts_mut(result, len) });
        let threads = threads_for(len.saturating_mul(self.work()));
        for_each_task(threads, true, &|task| {
            // SAFETY: the caller's contract, and the parts are disjoint.
            unsafe {
                self.apply(result.as_ptr().cast(), &mut std::iter::once(part(len, TILE, threads, task)))
            };
        });
    }
}

/// The runs of elements in the given rows and columns of a matrix whose rows are `row_stride` apart.
pub(crate) fn runs_of_block(
    rows: Range<usize>,
    cols: Range<usize>,
    row_stride: usize,
) -> impl Iterator<Item = Range<usize>> {
    let (count, len) =
        if cols.len() == row_stride { (1, rows.len() * row_stride) } else { (rows.len(), cols.len()) };
    rows.take(count).map(move |row| row * row_stride + cols.start).map(move |start| start..start + len)
}
