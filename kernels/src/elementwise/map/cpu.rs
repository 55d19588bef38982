//! Maps on the CPU.

use std::ops::Range;

use ndgraph_runtime::{Operand, dispatch};
use ndgraph_shape::{LoopNest, Result};

use super::{Transposition, loop_nest};
use crate::{
    cpu::{
        matrix::{self, Matrix},
        parallel::for_each_range,
    },
    expr::{
        Formula, single_tile,
        tiles::{Evaluator, TILE, TileProgram, copy_strided, dense_address},
    },
};

/// Applies `formula`. `operands` holds its inputs and then its outputs.
///
/// # Safety
/// They must be host arrays of the formula's dtypes, under a guard. The outputs must have one shape, which the
/// inputs broadcast to. An output may overlap an input only by being the same view, and only if the formula
/// [can run in place](Formula::can_run_in_place).
pub unsafe fn run(formula: &Formula, operands: &[Operand<'_>]) -> Result<()> {
    let (inputs, outputs) = operands.split_at(formula.input_count);
    if single_tile::fits(formula, inputs, outputs) {
        // SAFETY: the caller's contract.
        return unsafe { single_tile::run(formula, inputs, outputs[0]) };
    }
    let mut nest = loop_nest(operands, &outputs[0]);
    // Interleaving a few planes, such as an image's colours, is quicker in the order of the input.
    if formula.is_copy()
        && nest.inner_extent() <= 8
        && nest.inner_stride(0) > 1
        && inputs[0].shape() == outputs[0].shape()
    {
        let own = loop_nest(operands, &inputs[0]);
        if own.inner_extent() >= TILE / 4 && own.inner_stride(1) == nest.inner_extent() as isize {
            nest = own;
        }
    }
    if formula.is_copy()
        && let Some(transposition) = Transposition::find(&nest, &inputs[0])
    {
        // SAFETY: the caller's contract; arrays that are dense along different loops are not the same view.
        return dispatch!(inputs[0].dtype(), T in WIDTH => unsafe { transpose::<T>(&transposition, inputs[0], outputs[0]) });
    }
    // SAFETY: the nest was made from these operands.
    let program = unsafe { TileProgram::new(formula, &nest, inputs)? };
    // The last node can be computed straight into its output, unless that would overwrite what it reads.
    let last_output = formula.outputs.iter().position(|&node| usize::from(node) + 1 == formula.nodes.len());
    let direct = last_output
        .filter(|&position| inputs.iter().all(|input| input.address() != outputs[position].address()));

    // Tiles that stay within a run of the inner loop read a broadcast row where it is, without copying it.
    let run = if nest.inner_extent() >= TILE / 4 { nest.inner_extent() } else { nest.len() };
    let per_run = run.div_ceil(TILE);
    // Equal tiles, since each fetches as much as its own length for the next.
    let tile_len = run.div_ceil(per_run.max(1)).next_multiple_of(64);
    let tile_iterations = |tile: usize| {
        let (run_start, column) = (tile / per_run * run, tile % per_run * tile_len);
        run_start + column..run_start + run.min(column + tile_len)
    };
    for_each_range(
        nest.len().checked_div(run).unwrap_or(0) * per_run,
        run.min(TILE) * formula.nodes.len().div_ceil(4),
        &|tiles| {
            program.with_evaluator(&mut |evaluator| {
                for iterations in tiles.clone().map(tile_iterations) {
                    let address = direct
                        .and_then(|at| dense_address(&nest, inputs.len() + at, outputs[at], &iterations));
                    // SAFETY: tiles are disjoint parts of the outputs, and `direct` names one that overlaps no input.
                    unsafe {
                        evaluator.evaluate(iterations.clone(), address)?;
                        store(evaluator, &nest, inputs.len(), outputs, iterations);
                    }
                }
                Ok(())
            })
        },
    )
}

/// Copies the evaluated tile to each output that does not hold it already.
///
/// # Safety
/// This task alone must be writing `iterations` of the outputs, which are the nest's operands from `first` on.
unsafe fn store(
    evaluator: &Evaluator<'_>,
    nest: &LoopNest,
    first: usize,
    outputs: &[Operand<'_>],
    iterations: Range<usize>,
) {
    for (position, output) in outputs.iter().enumerate() {
        let (tile, operand) = (evaluator.output(position), first + position);
        if tile != output.at(nest.offset(operand, iterations.start)) {
            nest.for_each_run(operand, iterations.clone(), |run| {
                let from = tile.wrapping_add(run.position * output.dtype().size());
                // SAFETY: the caller's contract, and the runs add up to the tile.
                unsafe {
                    copy_strided(
                        output.dtype(),
                        (from, 1),
                        (output.at(run.offset), nest.inner_stride(operand)),
                        run.len,
                    )
                };
            });
        }
    }
}

/// # Safety
/// `shape` must describe `input` and `output`, which are disjoint host arrays of `T`'s width.
unsafe fn transpose<T: Copy + Default>(
    shape: &Transposition,
    input: Operand<'_>,
    output: Operand<'_>,
) -> Result<()> {
    const SIDE: usize = Transposition::SMALLEST_SIDE;
    let bands = shape.rows.div_ceil(SIDE);
    // The last tile of a side moves back to stay whole, so one task takes the two bands that then overlap.
    let starts =
        |extent: usize, tiles: Range<usize>| tiles.map(move |tile| (tile * SIDE).min(extent - SIDE) as isize);
    let tasks = shape.rows / SIDE;
    for_each_range(shape.batches.len() * tasks, SIDE * shape.columns, &|range| {
        // Lines are written whole, since a stride that is a power of two would evict them between their halves.
        let mut tile = [[T::default(); SIDE]; SIDE];
        for (batch, band) in range.map(|task| (task / tasks, task % tasks)) {
            let from = input.at(shape.batches.offset(0, batch)).cast::<T>();
            let to = output.at(shape.batches.offset(1, batch)).cast::<T>();
            for row in starts(shape.rows, band..if band + 1 == tasks { bands } else { band + 1 }) {
                for column in starts(shape.columns, 0..shape.columns.div_ceil(SIDE)) {
                    // SAFETY: the tile lies within both arrays, and its rows are this task's alone.
                    unsafe {
                        let ptr = from.offset(column * shape.input_stride + row);
                        let source = Matrix { ptr, row_stride: 1, col_stride: shape.input_stride };
                        matrix::copy(source, SIDE, SIDE, Matrix::row_major(tile.as_mut_ptr().cast(), SIDE));
                        for (row, line) in (row..).zip(&tile) {
                            to.offset(row * shape.output_stride + column).cast::<[T; SIDE]>().write(*line);
                        }
                    }
                }
            }
        }
        Ok(())
    })
}
