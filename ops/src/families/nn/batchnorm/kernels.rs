//! The steps of batch normalisation that are not formulas.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::channels::{self, ChannelWalk};

use crate::prelude::*;

static SPLIT_SUMS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("split_channel_sums", "")
        .input(Input::new("x", DTypeSet::FLOAT).strided())
        .input(Input::like("w", 0).optional().strided())
        .input(Input::new("centres", DTypeSet::FLOAT).optional())
        .shape(|call| {
            let x = call.array(0)?;
            let walk = ChannelWalk::new(x.shape_info(), call.optional_array(1).unwrap_or(x).shape_info());
            Ok(ArrayType::new(DType::Float64, &[walk.splits(), 2, x.shape()[1]][..]))
        })
        // SAFETY: a kernel's operands are under a guard, and the ops check that x and w have one shape.
        .cpu(|k| unsafe {
            dispatch!(k.input(0).dtype(), T in FLOAT => {
                channels::cpu::sums::<T>(k.input(0), k.optional(1), k.read_optional(2)?, k.write(0)?)
            })
        })
        // SAFETY: as above, and `channel_sums` passes a float64 centre for each channel.
        .cuda(|k| unsafe {
            channels::cuda::sums(k.launcher(), k.input(0), k.optional(1), k.optional(2), k.outputs()[0])
        })
        .into()
});

/// With `d = x - centres`, each channel's float64 sums of `w` and of `w * d`. Without `w`, those of `d` and `d * d`.
pub(super) fn channel_sums(
    scope: &mut Scope<'_>,
    x: &NDArray,
    w: Option<&NDArray>,
    centres: Option<&NDArray>,
) -> Result<[NDArray; 2]> {
    let channels = x.shape()[1];
    if x.is_empty() {
        let zeros = scope.allocate(DType::Float64, &[channels])?;
        scope.fill(&zeros, Scalar::Int(0))?;
        return Ok([zeros.clone(), zeros]);
    }
    let centres = match centres {
        Some(narrow) if narrow.dtype() != DType::Float64 => {
            Some(scope.map([narrow], |[centre]| centre.cast(DType::Float64))?)
        }
        wide => wide.cloned(),
    };
    let mut sums = scope.apply(&SPLIT_SUMS, &[Some(x), w, centres.as_ref()], &Args::new(), &[])?.remove(0);
    if sums.shape()[0] > 1 {
        sums = scope.call("reduce_sum", &[&sums], &Args::new().with("axes", 0).with("keep_dims", true))?;
    }
    let row = |row: usize| sums.slice(1, row..row + 1)?.reshape(&[channels]);
    Ok([row(0)?, row(1)?])
}

static NONZERO_GAMMA: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("nonzero_gamma", "")
        .input(Input::new("gamma", DTypeSet::FLOAT))
        .shape(|call| Ok(ArrayType::new(DType::Float64, call.input(0).shape.clone())))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => channels::cpu::nonzero_gamma::<T>(k.read(0)?, k.write(0)?)))
        // SAFETY: kernels get dense operands, and the output is as long as the input.
        .cuda(|k| unsafe { channels::cuda::nonzero_gamma(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

/// `gamma` as float64, or an error if it holds a zero.
pub(super) fn nonzero_gamma(scope: &mut Scope<'_>, gamma: &NDArray) -> Result<NDArray> {
    Ok(scope.apply(&NONZERO_GAMMA, &[Some(gamma)], &Args::new(), &[])?.remove(0))
}
