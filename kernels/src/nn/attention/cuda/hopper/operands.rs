//! Operands as Hopper's kernels address them: by tensor maps, or by rows.

use ndgraph_runtime::Operand;
use ndgraph_shape::{LoopNest, Result};
use smallvec::SmallVec;

use super::super::{super::matrix_strides, has_packed_rows};
use crate::cuda::{Divisor, Launcher, hopper::TensorMap};

/// As in tiles.cuh.
pub(super) const HEAD_LOOPS: usize = 3;

/// Mirrors `Source` in tiles.cuh.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Source {
    tensor_map: TensorMap,
    moves: [i32; HEAD_LOOPS],
}

/// Mirrors `Rows` in pipeline.cuh.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Rows {
    first: usize,
    head_strides: [isize; HEAD_LOOPS],
    strides: [isize; 2],
}

impl Rows {
    /// Whether each even column of elements of `size` bytes starts an aligned pair.
    pub fn has_aligned_pairs(&self, size: usize) -> bool {
        let mut strides = self.head_strides.iter().chain(&self.strides[..1]);
        self.strides[1] == 1 && self.first.is_multiple_of(2 * size) && strides.all(|stride| stride % 2 == 0)
    }
}

/// Whether a tensor map can describe an array of halves that starts on a pack.
pub fn can_map(shape: &[usize], strides: &[isize]) -> bool {
    let tokens = shape.len() - 2;
    has_packed_rows(shape, strides)
        && (shape[tokens] == 1 || strides[tokens] != 0)
        && shape.iter().zip(strides).all(|(&extent, &stride)| extent == 1 || stride >= 0)
}

/// The leading axes that all of a launch's arrays share, as at most [`HEAD_LOOPS`] loops.
pub(super) struct HeadLoops<'a> {
    operands: SmallVec<[Operand<'a>; 10]>,
    nest: LoopNest,
}

impl<'a> HeadLoops<'a> {
    /// The first operand has every leading axis in full.
    pub fn new(operands: impl IntoIterator<Item = Operand<'a>>) -> Self {
        let operands: SmallVec<[_; 10]> = operands.into_iter().collect();
        let infos: SmallVec<[_; 10]> = operands.iter().map(|operand| operand.info()).collect();
        Self { nest: LoopNest::new(infos[0].shape(), 0..infos[0].rank() - 2, &infos), operands }
    }

    /// The extent of each loop, innermost first.
    fn extents(&self) -> [usize; HEAD_LOOPS] {
        std::array::from_fn(|level| self.nest.extents().iter().nth_back(level).copied().unwrap_or(1))
    }

    pub fn divisors(&self) -> [Divisor; HEAD_LOOPS - 1] {
        std::array::from_fn(|level| Divisor::new(self.extents()[level]))
    }

    /// `operand` must be one of those that the loops were made for.
    pub fn rows(&self, operand: Operand<'_>) -> Rows {
        let position = self.operands.iter().position(|own| std::ptr::eq(own.info(), operand.info()));
        let stride = |level: usize| match position {
            Some(position) if self.extents()[level] > 1 => {
                self.nest.stride(position, self.nest.depth() - 1 - level)
            }
            _ => 0,
        };
        Rows {
            first: operand.address().addr(),
            head_strides: std::array::from_fn(stride),
            strides: matrix_strides(operand),
        }
    }

    /// For copying tiles of `tile_rows` rows.
    pub fn source(&self, launcher: &Launcher<'_>, operand: Operand<'_>, tile_rows: usize) -> Result<Source> {
        let Rows { head_strides: [inner, middle, outer], strides: [row_stride, _], .. } = self.rows(operand);
        let moves = [inner, middle, outer].map(|stride| i32::from(stride != 0));
        let extents: [usize; 5] = std::array::from_fn(|axis| match axis.checked_sub(2) {
            None => operand.shape()[operand.rank() - 1 - axis],
            Some(level) if moves[level] == 0 => 1,
            Some(level) => self.extents()[level],
        });
        let strides = [1, row_stride, inner, middle, outer];
        Ok(Source {
            tensor_map: TensorMap::of_halves(launcher, operand.address(), extents, strides, tile_rows)?,
            moves,
        })
    }
}
