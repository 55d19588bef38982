//! Moving a factor for each channel, as squeeze-and-excite has, from large images into the weights of the pointwise
//! convolution that reads them. That saves a pass over the images, which on the CPU takes as long as the convolution.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_runtime::Device;
use ndgraph_shape::{DType, Dim, Result};

use super::{Compilation, pattern::Walk};
use crate::ir::{Instruction, Ir, Value};

/// The weights are scaled and packed for each image, so they must be much smaller than it.
const FEWEST_PIXELS_PER_FILTER: usize = 4;

struct Gated {
    x: Value,
    gate: Value,
    /// The images' channels, height and width, and the filters.
    extents: [i64; 4],
}

pub(super) fn fold(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    // A half's weights could overflow or vanish, and would lose the kernels for constant weights.
    if compilation.context.device() != Device::Cpu || compilation.options.precision.half().is_some() {
        return Ok(false);
    }
    ir.rewrite(&mut |ir, id| {
        let Some(Gated { x, gate, extents }) = recognize(Walk::new(ir, compilation.records), &ir[id]) else {
            return Ok(None);
        };
        let ([channels, height, width, filters], convolution) = (extents, ir[id].clone());
        let origin = &Arc::clone(&convolution.origin);
        let reshape = |ir: &mut Ir, x, shape: &[i64]| {
            ir.call(
                origin,
                "reshape",
                &[x],
                Args::new().with("shape", shape).with("zero_copies_extent", true),
            )
        };
        let permute = |ir: &mut Ir, x, order: &[i64]| {
            ir.call(origin, "permute", &[x], Args::new().with("permutation", order))
        };
        let Some(weights) = convolution.input(1) else { return Ok(None) };
        let (weights, gate) =
            (reshape(ir, weights, &[filters, channels])?, reshape(ir, gate, &[0, 1, channels])?);
        let (weights, x) =
            (ir.call(origin, "multiply", &[weights, gate], Args::new())?, permute(ir, x, &[0, 2, 3, 1])?);
        let rows = reshape(ir, x, &[0, height * width, channels])?;
        let mut y = ir.call(origin, "matmul", &[rows, weights], Args::new().with("transpose_y", true))?;
        if let Some(bias) = convolution.input(2) {
            y = ir.call(origin, "add", &[y, bias], Args::new())?;
        }
        let y = reshape(ir, y, &[0, height, width, filters])?;
        Ok(Some(vec![permute(ir, y, &[0, 3, 1, 2])?]))
    })
}

fn recognize(mut walk: Walk<'_>, convolution: &Instruction) -> Option<Gated> {
    let (ir, records, one) = (walk.ir, walk.records, Dim::Known(1));
    let has = |name, wanted| {
        convolution.arg::<Vec<i64>>(name).is_ok_and(|all| all.iter().all(|&own| own == wanted))
    };
    let is_plain = convolution.calls(&records.conv2d)
        && (convolution.arg("layout"), convolution.arg("weight_layout")) == (Ok("NCHW"), Ok("OIHW"))
        && convolution.arg("groups") == Ok(1usize)
        && has("strides", 1)
        && has("padding", 0);
    let (product, weights) =
        (convolution.input(0).filter(|_| is_plain)?, ir.constant_of(convolution.input(1)?)?);
    let &[filters, channels, 1, 1] = weights.shape() else { return None };
    let &[batch, _, Dim::Known(height), Dim::Known(width)] = &ir.fact(product).shape()?[..] else {
        return None;
    };
    (filters > 0 && channels > 0 && height.checked_mul(width)? / FEWEST_PIXELS_PER_FILTER >= filters)
        .then_some(())?;
    let fits = |value, shape: [Dim; 4]| {
        ir.fact(value).dtype() == Some(DType::Float32)
            && ir.fact(value).shape().is_some_and(|own| own[..] == shape)
    };
    let [x, gate] = walk.step_if(product, |_, multiply| {
        multiply.either_way(&records.multiply).find(|&[x, gate]| {
            fits(x, [batch, channels.into(), height.into(), width.into()])
                && fits(gate, [batch, channels.into(), one, one])
        })
    })?;
    Some(Gated { x, gate, extents: [channels, height, width, filters].map(|extent| extent as i64) })
}
