//! Loop nests: several strided operands walked together in as few loops as possible.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Extents, ShapeInfo};

/// Nested loops over some operands, with axes of extent 1 dropped and neighbours that nest in every
/// operand merged. There is always at least one loop; the last is the innermost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopNest {
    extents: Extents,
    /// The strides of all operands for loop 0, then for loop 1, and so on.
    strides: SmallVec<[isize; 12]>,
    operands: usize,
}

/// Consecutive iterations of the innermost loop, as one operand sees them.
#[derive(Clone, Copy, Debug)]
pub struct InnerRun {
    /// Where the first element lies in the operand.
    pub offset: isize,
    /// How many iterations came before, within the range that is being walked.
    pub position: usize,
    pub len: usize,
}

impl LoopNest {
    /// Loops over `axes` of `shape`, outermost first. Each operand must broadcast to `shape`.
    pub fn new(shape: &[usize], axes: impl Iterator<Item = usize>, operands: &[&ShapeInfo]) -> Self {
        let count = operands.len();
        let mut nest = Self { extents: Extents::new(), strides: SmallVec::new(), operands: count };
        for axis in axes.filter(|&axis| shape[axis] != 1) {
            let extent = shape[axis];
            let strides = operands.iter().map(|operand| operand.broadcast_stride(axis, shape.len()));
            let outer = nest.strides.len().saturating_sub(count);
            let nests = strides
                .clone()
                .zip(&nest.strides[outer..])
                .all(|(inner, &outer)| inner * extent as isize == outer);
            match nest.extents.last_mut() {
                Some(merged) if nests => {
                    *merged *= extent;
                    nest.strides.truncate(outer);
                }
                _ => nest.extents.push(extent),
            }
            strides.for_each(|stride| nest.strides.push(stride));
        }
        if nest.extents.is_empty() {
            nest.extents.push(1);
            nest.strides.resize(count, 1);
        }
        nest
    }

    /// One loop of `len` iterations, through `operands` dense arrays.
    #[inline]
    pub fn flat(len: usize, operands: usize) -> Self {
        Self { extents: Extents::from_elem(len, 1), strides: SmallVec::from_elem(1, operands), operands }
    }

    /// The trip count of each loop.
    pub fn extents(&self) -> &[usize] {
        &self.extents
    }

    /// The number of loops.
    pub fn depth(&self) -> usize {
        self.extents.len()
    }

    /// The total number of iterations.
    pub fn len(&self) -> usize {
        self.extents.iter().product()
    }

    /// Whether there are no iterations.
    pub fn is_empty(&self) -> bool {
        self.extents.contains(&0)
    }

    /// The trip count of the innermost loop.
    pub fn inner_extent(&self) -> usize {
        self.extents[self.depth() - 1]
    }

    /// The same nest, less the end of each run of the innermost loop.
    pub fn with_inner_extent(mut self, extent: usize) -> Self {
        let innermost = self.depth() - 1;
        self.extents[innermost] = extent.min(self.extents[innermost]);
        self
    }

    /// How far `operand` moves with each step of loop `level`.
    pub fn stride(&self, operand: usize, level: usize) -> isize {
        self.strides[level * self.operands + operand]
    }

    /// How far `operand` moves with each step of the innermost loop.
    pub fn inner_stride(&self, operand: usize) -> isize {
        self.stride(operand, self.depth() - 1)
    }

    /// The one step by which `operand` moves in every iteration: 1 if it is dense, 0 if it is a scalar.
    pub fn uniform_stride(&self, operand: usize) -> Option<isize> {
        let nests = |level| {
            self.stride(operand, level - 1) == self.stride(operand, level) * self.extents[level] as isize
        };
        (1..self.depth()).all(nests).then(|| self.inner_stride(operand))
    }

    /// Where `operand` is in iteration `index`.
    #[inline]
    pub fn offset(&self, operand: usize, index: usize) -> isize {
        self.offset_within(self.depth(), operand, index)
    }

    /// Where `operand` is at the start of run number `run` of the innermost loop.
    #[inline]
    pub fn run_offset(&self, operand: usize, run: usize) -> isize {
        self.offset_within(self.depth() - 1, operand, run)
    }

    /// Where `operand` is in iteration `index` of the outermost `depth` loops.
    #[inline(always)]
    fn offset_within(&self, depth: usize, operand: usize, mut index: usize) -> isize {
        let mut offset = 0;
        for level in (1..depth).rev() {
            offset += (index % self.extents[level]) as isize * self.stride(operand, level);
            index /= self.extents[level];
        }
        offset + index as isize * self.stride(operand, 0)
    }

    /// Calls `visit` with each run of the innermost loop among `iterations`.
    #[inline]
    pub fn for_each_run(&self, operand: usize, iterations: Range<usize>, mut visit: impl FnMut(InnerRun)) {
        if iterations.is_empty() {
            return;
        }
        let (inner, step, total) = (self.inner_extent(), self.inner_stride(operand), iterations.len());
        let (row, mut column) = (iterations.start / inner, iterations.start % inner);
        // Stepping along the second loop saves a division for each run, which matters for short runs.
        let (rows, row_step) = match self.depth().checked_sub(2) {
            Some(level) => (self.extents[level], self.stride(operand, level)),
            None => (1, 0),
        };
        let (mut row_offset, mut rows_left) = (self.run_offset(operand, row), rows - row % rows);
        let mut position = 0;
        while position < total {
            if rows_left == 0 {
                (row_offset, rows_left) = (self.offset(operand, iterations.start + position), rows);
            }
            let len = (inner - column).min(total - position);
            visit(InnerRun { offset: row_offset + column as isize * step, position, len });
            (position, column, rows_left) = (position + len, 0, rows_left - 1);
            row_offset += row_step;
        }
    }
}
