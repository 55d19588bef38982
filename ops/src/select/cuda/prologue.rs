//! A matmul of one row that computes that row itself, as a decoder's does its norm or its gated activation.

use std::{
    ptr::slice_from_raw_parts_mut,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::{
    linalg::matmul::cuda,
    reduce::rows::{Prologue, RowFormula},
};
use ndgraph_runtime::Operand;
use ndgraph_shape::{AxisSet, Order, ShapeInfo};
use smallvec::SmallVec;

use crate::{
    prelude::*,
    run::Work,
    select::{epilogue::with_map, matmul::MatmulParameters},
};

#[derive(Debug, PartialEq)]
struct PrologueParameters {
    first: Arc<RowFormula>,
    /// They hold [`MatmulParameters`].
    matmul: Args,
}

/// One piece of work, with the layouts of its inputs and then of its one output.
pub struct Laid<'a> {
    pub work: &'a Work,
    pub operands: &'a [Option<&'a ShapeInfo>],
}

/// The work of both, if `second` is a matmul whose kernel can compute its left factor, which is the output of `first`.
///
/// It takes the inputs of `first`, and then those of `second` after that factor. Its outputs are the result, and
/// scratch with the layout of the factor.
pub fn with_prologue(first: &Laid<'_>, second: &Laid<'_>) -> Result<Option<Work>> {
    static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| Op::new("prologue_matmul", "").cuda(launch).into());
    let Work::Kernel(_, args) = second.work else { return Ok(None) };
    let (Some(parameters), Some((Some(result), inputs))) =
        (args.parameters::<MatmulParameters>(), second.operands.split_last())
    else {
        return Ok(None);
    };
    let operands: SmallVec<[_; 6]> = first.operands.iter().flatten().copied().collect();
    let shape = operands[operands.len() - 1].shape();
    let formula = match first.work {
        Work::Rows(rows) => Arc::clone(rows),
        Work::Map(formula) => Arc::new(RowFormula::new(formula.clone(), shape, AxisSet::all(shape.len()))),
        _ => return Ok(None),
    };
    let unplaced = |info| Operand::new(std::ptr::null_mut(), info);
    let product =
        parameters.product(|at| inputs.get(at).copied().flatten().map(unplaced), unplaced(result))?;
    let suits = Prologue::suits(&formula, &operands) && cuda::takes_prologue(&product)?;
    let both = || Args::of(PrologueParameters { first: formula, matmul: args.clone() });
    Ok(suits.then(|| Work::Kernel(Arc::clone(&KERNEL), both())))
}

fn launch(k: &CudaKernel<'_>) -> Result<()> {
    let PrologueParameters { first, matmul } = k.args().parameters()?;
    let parameters: &MatmulParameters =
        matmul.parameters().ok_or_else(|| error!(Value, "it is no matmul"))?;
    let (count, result, factor) = (first.formula().input_dtypes().count(), &k.outputs()[..1], k.outputs()[1]);
    let operands: SmallVec<[_; 6]> = (0..count).map(|position| k.input(position)).chain([factor]).collect();
    let input = |position| if position == 0 { Some(factor) } else { k.optional(count + position - 1) };
    let product = parameters.product(input, result[0])?;
    let bytes = cuda::workspace_bytes(factor.dtype(), result[0].len(), factor.len());
    let workspace = slice_from_raw_parts_mut(k.take_workspace(DType::UInt8, bytes)?, bytes);
    // SAFETY: the operands are those of the two steps, which suit. So short a row needs no workspace.
    with_map(parameters.map.as_ref(), input, result, |map| unsafe {
        if cuda::run_with_prologue(k.launcher(), &product, &Prologue::new(first, &operands), map)? {
            return Ok(());
        }
        // Planning could not know that the weights would be misaligned.
        let row = ShapeInfo::dense(factor.dtype(), first.shape(), Order::C)?;
        let operands = [&operands[..count], &[Operand::new(factor.address(), &row)]].concat();
        first.run(Some(k.launcher()), &operands, std::ptr::null_mut())?;
        match map {
            Some(map) => cuda::run_with_map(k.launcher(), &product, map, workspace),
            None => cuda::run(k.launcher(), &product, workspace),
        }
    })
}
