//! Maps: a formula applied to each element of inputs that broadcast to the outputs' shape.

pub mod cpu;
pub mod cuda;

use ndgraph_runtime::Operand;
use ndgraph_shape::{Extents, LoopNest, Order, ShapeInfo};
use smallvec::SmallVec;

/// The loops of a map, in the order of the first output's memory. The operands are the inputs, then the outputs.
fn loop_nest(operands: &[Operand<'_>], output: &ShapeInfo) -> LoopNest {
    let (len, is_in_c_order) = (output.len(), output.is_dense(Order::C));
    // Between shapes that broadcast, equal sizes mean equal extents.
    if is_in_c_order && operands.iter().all(|operand| operand.len() == len && operand.is_dense(Order::C)) {
        return LoopNest::flat(len, operands.len());
    }
    let infos: SmallVec<[_; 4]> = operands.iter().map(|operand| operand.info()).collect();
    if is_in_c_order {
        LoopNest::new(output.shape(), 0..output.rank(), &infos)
    } else {
        LoopNest::new(output.shape(), output.axes_by_stride().into_iter(), &infos)
    }
}

/// A copy whose input and output are dense along different loops. Walking it in tiles keeps both in cache lines.
struct Transposition {
    /// The extent of the loop along which the output is dense, and the input's stride along it.
    columns: usize,
    input_stride: isize,
    /// The extent of the loop along which the input is dense, and the output's stride along it.
    rows: usize,
    output_stride: isize,
    /// The remaining loops, over the input and the output.
    batches: LoopNest,
}

impl Transposition {
    /// Narrower matrices would leave most of a tile empty.
    const SMALLEST_SIDE: usize = 16;

    fn find(nest: &LoopNest, input: &ShapeInfo) -> Option<Self> {
        let inner = nest.depth() - 1;
        let level = (0..inner).find(|&level| nest.stride(0, level) == 1)?;
        let (rows, columns) = (nest.extents()[level], nest.inner_extent());
        if nest.inner_stride(1) != 1
            || nest.inner_stride(0).abs() <= 1
            || rows.min(columns) < Self::SMALLEST_SIDE
        {
            return None;
        }
        let layout = |operand| {
            let strides: SmallVec<[_; 5]> =
                (0..nest.depth()).map(|level| nest.stride(operand, level)).collect();
            ShapeInfo::strided(input.dtype(), nest.extents(), &strides).ok()
        };
        let others: Extents = (0..inner).filter(|&other| other != level).collect();
        let batches = LoopNest::new(nest.extents(), others.into_iter(), &[&layout(0)?, &layout(1)?]);
        Some(Self {
            columns,
            input_stride: nest.inner_stride(0),
            rows,
            output_stride: nest.stride(1, level),
            batches,
        })
    }
}
