//! The records of attention's kernels.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::attention::{
    self, Attention, Sizes, Zeros,
    cuda::hopper,
    dropout::{self, Dropout},
};
use ndgraph_runtime::Operand;

use super::MASKS;
use crate::{prelude::*, record::BoundArgs, run::workspace_bytes, select::Exact};

const SEEDS: DTypeSet = DTypeSet::of(&[DType::Int64, DType::UInt64]);

// Positions among the inputs, after q, k and v.
const MASK: usize = 3;
const SEED: usize = 4;
const MASK_SPANS: usize = 5;
const Y: usize = 6;
const DY: usize = 7;

#[derive(Debug, PartialEq)]
pub(super) struct AttentionParameters {
    pub scale: Exact,
    pub causal: bool,
    pub zeros: Zeros,
    pub keep_probability: Exact,
}

fn operands<'a>(
    args: BoundArgs<'_>,
    input: &dyn Fn(usize) -> Option<Operand<'a>>,
    y: Operand<'a>,
) -> Result<Attention<'a>> {
    let &AttentionParameters {
        scale: Exact(scale),
        causal,
        zeros,
        keep_probability: Exact(keep_probability),
    } = args.parameters()?;
    let [q, k, v] = std::array::from_fn(|position| input(position).unwrap_or(y));
    let dropout = input(SEED).map(|seed| Dropout { seed, keep_probability });
    Ok(Attention { q, k, v, y, mask: input(MASK), scale, causal, zeros, dropout })
}

fn with_inputs(name: &str) -> Op {
    Op::new(name, "")
        .input(Input::new("q", DTypeSet::FLOAT).strided())
        .input(Input::like("k", 0).strided())
        .input(Input::like("v", 0).strided())
        .input(Input::new("mask", MASKS).optional().strided())
        .input(Input::new("seed", SEEDS).optional())
        .input(Input::new("spans", DTypeSet::of(&[DType::Int64])).optional().strided())
}

/// A workspace of `len` floats on CUDA, and none on the CPU.
fn workspace(call: &Call<'_>, len: impl Fn(&Sizes, DType) -> usize) -> Result<usize> {
    if call.device() == Device::Cpu {
        return Ok(0);
    }
    let (dtype, shape) = (call.input(0).dtype, |position: usize| call.input(position).shape.extents());
    Ok(workspace_bytes([(dtype.accumulator(), len(&Sizes::new(&shape(0)?, &shape(1)?, &shape(2)?), dtype))]))
}

/// The type with q's leading axes, the tokens of the input at `rows`, and the features of that at `columns`.
fn matrices(call: &Call<'_>, rows: usize, columns: usize) -> ArrayType {
    let (mut result, last) = (call.input(0).clone(), call.input(0).rank() - 1);
    result.shape[last - 1] = call.input(rows).shape[last - 1];
    result.shape[last] = call.input(columns).shape[last];
    result
}

pub(super) static FORWARD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_inputs("attention_kernel")
        .shape(|call| Ok(matrices(call, 0, 2)))
        .strided_outputs()
        .workspace(|call| workspace(call, attention::cuda::workspace_len))
        .cpu(|k| {
            let operands = operands(k.args(), &|position| k.optional(position), k.outputs()[0])?;
            dispatch!(operands.y.dtype(), T in ACCUMULATOR => {
                // SAFETY: the operands are a kernel's, and the selector gave them fitting shapes and dtypes.
                unsafe { attention::cpu::run::<T>(&operands) }
            })
        })
        .cuda(|k| {
            let operands = operands(k.args(), &|position| k.optional(position), k.outputs()[0])?;
            let dtype = operands.y.dtype();
            let parts = k.take_workspace(
                dtype.accumulator(),
                attention::cuda::workspace_len(&operands.sizes(), dtype),
            )?;
            // SAFETY: as on the CPU.
            unsafe { attention::cuda::run(k.launcher(), &operands, k.optional(MASK_SPANS), parts) }
        })
        .into()
});

fn gradients<'a>(dy: Operand<'a>, outputs: &[Operand<'a>]) -> attention::Gradients<'a> {
    attention::Gradients { dy, dq: outputs[0], dk: outputs[1], dv: outputs[2] }
}

pub(super) static GRADIENT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_inputs("attention_gradient_kernel")
        .input(Input::like("y", 0).optional().strided())
        .input(Input::like("dy", 0).optional().strided())
        .outputs(["dq", "dk", "dv"])
        .shape(|call| Ok([0, 1, 2].map(|position| matrices(call, position, position))))
        .strided_outputs()
        .workspace(|call| workspace(call, |sizes, _| hopper::statistics_len(sizes)))
        .cpu(|k| {
            let operands = operands(k.args(), &|position| k.optional(position), k.input(Y))?;
            dispatch!(operands.y.dtype(), T in ACCUMULATOR => {
                // SAFETY: the operands are a kernel's, and the selector gave them fitting shapes, dtypes and strides.
                unsafe { attention::cpu::run_gradient::<T>(&operands, &gradients(k.input(DY), k.outputs())) }
            })
        })
        .cuda(|k| {
            let operands = operands(k.args(), &|position| k.optional(position), k.input(Y))?;
            let statistics = k.take_workspace(DType::Float32, hopper::statistics_len(&operands.sizes()))?;
            let gradients = gradients(k.input(DY), k.outputs());
            // SAFETY: as on the CPU.
            unsafe {
                hopper::run_gradient(k.launcher(), &operands, &gradients, k.optional(MASK_SPANS), statistics)
            }
        })
        .into()
});

/// Takes `[.., queries, keys]` to `[.., bands, 1]`.
pub(in crate::select) static SPANS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("attention_mask_spans", "")
        .input(Input::new("mask", MASKS).strided())
        .shape(|call| {
            let (mut shape, last) = (call.input(0).shape.extents()?, call.input(0).rank() - 1);
            (shape[last - 1], shape[last]) = (shape[last - 1].div_ceil(hopper::BAND), 1);
            Ok(ArrayType::new(DType::Int64, &shape[..]))
        })
        // SAFETY: the operands are a kernel's.
        .cuda(|k| unsafe { hopper::find_spans(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

#[derive(Debug, PartialEq)]
pub(super) struct KeptParameters {
    pub shape: Extents,
    pub first_query: usize,
    pub keep_probability: Exact,
}

pub(super) static KEPT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("attention_kept_weights", "")
        .input(Input::new("seed", SEEDS))
        .shape(|call| Ok(ArrayType::new(DType::Bool, &call.args().parameters::<KeptParameters>()?.shape[..])))
        .cpu(|k| {
            let KeptParameters { shape, first_query, keep_probability } = k.args().parameters()?;
            let dropout = Dropout { seed: k.input(0), keep_probability: keep_probability.0 };
            let matrix = [shape[shape.len() - 2], shape[shape.len() - 1]];
            // SAFETY: the seed is a kernel's operand.
            unsafe { dropout::draw_kept(&dropout, *first_query, matrix, k.write(0)?) }
        })
        .cuda(|k| {
            let KeptParameters { first_query, keep_probability, .. } = k.args().parameters()?;
            let dropout = Dropout { seed: k.input(0), keep_probability: keep_probability.0 };
            // SAFETY: the operands are a kernel's.
            unsafe { attention::cuda::draw_kept(k.launcher(), dropout, *first_query, k.outputs()[0]) }
        })
        .into()
});
