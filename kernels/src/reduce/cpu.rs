//! Reductions on the CPU.

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, LoopNest, Order, Result, ShapeInfo};
use smallvec::SmallVec;

use super::{Combiner, Reduction, Walk, infos};
use crate::{
    cpu::{
        lanes,
        parallel::{SharedSlice, for_each_range},
    },
    elementwise::map,
    expr::tiles::{Evaluator, TILE, TileProgram},
    vectorized,
};

/// The most terms in a split. Splits are combined pairwise, so this bounds the chain of roundings in a sum.
fn split_len(walk: &Walk) -> usize {
    if walk.along_kept { 512 } else { 32 * TILE }
}

fn splits(walk: &Walk) -> usize {
    walk.terms.div_ceil(split_len(walk)).max(1)
}

pub(super) fn partials(walk: &Walk) -> usize {
    splits(walk) * walk.outputs
}

/// Reduces `inputs` into `output`, which holds the kept axes in order, with or without the reduced ones.
///
/// # Safety
/// The operands must be disjoint host arrays under a guard, of the reduction's dtypes, and `workspace` must be
/// `workspace_bytes` of aligned memory.
pub unsafe fn run(
    reduction: &Reduction,
    inputs: &[Operand<'_>],
    output: Operand<'_>,
    workspace: *mut u8,
) -> Result<()> {
    let (inputs, further) = inputs.split_at(reduction.before.input_count);
    let walk = reduction.walk(&inputs[0]);
    let (outer, inner) =
        if walk.along_kept { (&walk.reduced, &walk.kept) } else { (&walk.kept, &walk.reduced) };
    let nest = LoopNest::new(inputs[0].shape(), outer.iter().chain(inner).copied(), &infos(inputs));
    let count = partials(&walk);
    // SAFETY: the nest was made from the inputs, and the workspace has 8 bytes for each value and each position.
    unsafe {
        let program = TileProgram::new(&reduction.before, &nest, inputs)?;
        let positions = std::slice::from_raw_parts_mut(workspace.add(8 * count).cast::<i64>(), count);
        let totals =
            if reduction.combiner.finds_position() { positions.as_mut_ptr().cast() } else { workspace };
        let job = CpuReduction { walk: &walk, combiner: reduction.combiner, program: &program };
        match reduction.accumulator() {
            DType::Float32 => {
                job.run::<f32>(std::slice::from_raw_parts_mut(workspace.cast(), count), positions)
            }
            DType::Float64 => {
                job.run::<f64>(std::slice::from_raw_parts_mut(workspace.cast(), count), positions)
            }
            DType::Int64 => {
                job.run::<i64>(std::slice::from_raw_parts_mut(workspace.cast(), count), positions)
            }
            _ => job.run::<u64>(std::slice::from_raw_parts_mut(workspace.cast(), count), positions),
        }?;
        let info = ShapeInfo::dense(reduction.after.nodes[0].dtype, output.shape(), Order::C)?;
        let mut operands = SmallVec::<[_; 4]>::from_slice(&[Operand::new(totals, &info)]);
        operands.extend(further.iter().copied().chain([output]));
        map::cpu::run(&reduction.after, &operands)
    }
}

/// A type that terms are combined in.
pub(super) trait Accumulator: Copy + PartialOrd + Send + Sync {
    /// Zero, one, the lowest value and the highest.
    const IDENTITIES: [Self; 4];

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    /// What `combiner` gives for no terms.
    fn identity(combiner: Combiner) -> Self {
        Self::IDENTITIES[match combiner {
            Combiner::Sum => 0,
            Combiner::Product => 1,
            Combiner::Max | Combiner::ArgMax => 2,
            Combiner::Min | Combiner::ArgMin => 3,
        }]
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! terms {
    ($($ty:ty: $identities:expr, $plus:path, $times:path;)+) => {$(
        impl Accumulator for $ty {
            const IDENTITIES: [Self; 4] = $identities;

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

terms! {
    f32: [0.0, 1.0, f32::NEG_INFINITY, f32::INFINITY], std::ops::Add::add, std::ops::Mul::mul;
    f64: [0.0, 1.0, f64::NEG_INFINITY, f64::INFINITY], std::ops::Add::add, std::ops::Mul::mul;
    i64: [0, 1, i64::MIN, i64::MAX], i64::wrapping_add, i64::wrapping_mul;
    u64: [0, 1, u64::MIN, u64::MAX], u64::wrapping_add, u64::wrapping_mul;
}

/// Evaluates `$body` with `$combine` bound to the combiner's function, so that each gets its own loop.
macro_rules! with_combine {
    ($combiner:expr, $T:ty, |$combine:ident| $body:expr) => {
        match $combiner {
            Combiner::Sum => {
                let $combine = <$T>::plus;
                vectorized!($body)
            }
            Combiner::Product => {
                let $combine = <$T>::times;
                vectorized!($body)
            }
            Combiner::Max | Combiner::ArgMax => {
                let $combine = |a: $T, b: $T| if (a > b) | a.is_nan() { a } else { b };
                vectorized!($body)
            }
            Combiner::Min | Combiner::ArgMin => {
                let $combine = |a: $T, b: $T| if (a < b) | a.is_nan() { a } else { b };
                vectorized!($body)
            }
        }
    };
}

pub(super) use with_combine;

/// Partial results for consecutive outputs.
struct Partials<'a, T> {
    combiner: Combiner,
    values: &'a mut [T],
    positions: &'a mut [i64],
}

impl<T: Accumulator> Partials<'_, T> {
    /// Adds one term to each of the outputs from `first` on. The terms come after all that were added before.
    fn add_across(&mut self, first: usize, terms: &[T], position: &dyn Fn(usize) -> i64) {
        let values = &mut self.values[first..][..terms.len()];
        if !self.combiner.finds_position() {
            return with_combine!(self.combiner, T, |combine| for (value, &term) in
                values.iter_mut().zip(terms)
            {
                *value = combine(*value, term);
            });
        }
        for (index, (best, &term)) in values.iter_mut().zip(terms).enumerate() {
            let is_better = if self.combiner == Combiner::ArgMax { term > *best } else { term < *best };
            if is_better || (term.is_nan() && !best.is_nan()) {
                (*best, self.positions[first + index]) = (term, position(index));
            }
        }
    }

    /// Adds lines that each have a term for every output, in order.
    fn add_lines(&mut self, lines: &[T]) {
        let values = &mut *self.values;
        with_combine!(self.combiner, T, |combine| for terms in lines.chunks_exact(values.len()) {
            values.iter_mut().zip(terms).for_each(|(value, &term)| *value = combine(*value, term));
        });
    }

    /// Adds `terms`, the first of which is at `position`, to one output.
    fn add_along(&mut self, output: usize, terms: &[T], position: usize) {
        let identity = T::identity(self.combiner);
        let total =
            with_combine!(self.combiner, T, |combine| lanes::fold(terms, identity, |term| term, combine));
        let find = |_| {
            (position + terms.iter().position(|&term| term == total || term.is_nan()).unwrap_or(0)) as i64
        };
        self.add_across(output, &[total], &find);
    }
}

struct CpuReduction<'a> {
    walk: &'a Walk,
    combiner: Combiner,
    program: &'a TileProgram<'a>,
}

impl CpuReduction<'_> {
    /// Leaves the results at the start of `values` and `positions`, which have a row of outputs for each split.
    fn run<T: Accumulator>(&self, values: &mut [T], positions: &mut [i64]) -> Result<()> {
        let (outputs, terms, splits, split_len) =
            (self.walk.outputs, self.walk.terms, splits(self.walk), split_len(self.walk));
        let (values, positions) = (SharedSlice::new(values), SharedSlice::new(positions));
        // SAFETY: each task below takes its own block of its own split, and the merging after them is serial.
        let partials = |split: usize, block: &Range<usize>| unsafe {
            let range = split * outputs + block.start..split * outputs + block.end;
            Partials {
                combiner: self.combiner,
                values: values.part(range.clone()),
                positions: positions.part(range),
            }
        };
        let block_len = if self.walk.along_kept { TILE.min(outputs) } else { (TILE / terms.max(1)).max(1) };
        let blocks = outputs.div_ceil(block_len);
        for_each_range(splits * blocks, block_len * terms.min(split_len), &|tasks| {
            self.program.with_evaluator(&mut |evaluator| {
                for (split, block) in tasks.clone().map(|task| (task / blocks, task % blocks)) {
                    let block = block * block_len..outputs.min((block + 1) * block_len);
                    let span = split * split_len..terms.min((split + 1) * split_len);
                    self.accumulate(evaluator, partials(split, &block), block, span)?;
                }
                Ok(())
            })
        })?;
        for distance in (0..splits.next_power_of_two().ilog2()).map(|level| 1 << level) {
            for split in (0..splits - distance).step_by(2 * distance) {
                let later = partials(split + distance, &(0..outputs));
                partials(split, &(0..outputs)).add_across(0, later.values, &|index| later.positions[index]);
            }
        }
        Ok(())
    }

    /// Sets `partials` to the combination of the terms in `span` for each output in `block`.
    fn accumulate<T: Accumulator>(
        &self,
        evaluator: &mut Evaluator<'_>,
        mut partials: Partials<'_, T>,
        block: Range<usize>,
        span: Range<usize>,
    ) -> Result<()> {
        let identity = T::identity(self.combiner);
        partials.values.fill(identity);
        if self.combiner.finds_position() {
            partials.positions.fill(span.start as i64);
        }
        if span.is_empty() {
            return Ok(());
        }
        // The nest is a matrix of lines. A tile holds several whole lines, or else part of one.
        let (lines, part, line_len) = match self.walk.along_kept {
            true => (span, block.clone(), self.walk.outputs),
            false => (block.clone(), span, self.walk.terms),
        };
        let lines_per_tile = (TILE / line_len).max(1);
        for first_line in lines.clone().step_by(lines_per_tile) {
            let last_line = lines.end.min(first_line + lines_per_tile) - 1;
            for start in part.clone().step_by(TILE) {
                let end = part.end.min(start + TILE);
                let iterations = first_line * line_len + start..last_line * line_len + end;
                // SAFETY: nothing is written directly, and the formula's output is a tile of the accumulator type.
                let tile = unsafe {
                    evaluator.evaluate(iterations.clone(), None)?;
                    std::slice::from_raw_parts(evaluator.output(0).cast::<T>(), iterations.len())
                };
                if self.walk.along_kept && !self.combiner.finds_position() {
                    partials.add_lines(tile);
                    continue;
                }
                for (line, terms) in (first_line..).zip(tile.chunks(end - start)) {
                    if self.walk.along_kept {
                        partials.add_across(0, terms, &|_| line as i64);
                    } else {
                        partials.add_along(line - block.start, terms, start);
                    }
                }
            }
        }
        Ok(())
    }
}
