//! Moving a bias, a scale, an offset and a quantisation into the integer product before them.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{Dim, Result};

use super::{
    super::{
        Compilation,
        pattern::{Match, Walk, replace},
    },
    BYTE_OPS, Conversion, holds_bytes, holds_float32,
};
use crate::ir::{Instruction, Ir, Origin, Value};

const SCALE: usize = 5;
const OFFSET: usize = 6;
const ZERO_POINT: usize = 7;

pub(super) fn absorb(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let scales =
        replace(ir, compilation, |walk, last| with_scale(&walk, last).or_else(|| with_offset(&walk, last)))?;
    let records = compilation.records;
    let zero_points = ir.rewrite(&mut |ir, id| {
        let Some((product, rounding)) = quantized_product(&Walk::new(ir, records), &ir[id]) else {
            return Ok(None);
        };
        with_quantization(ir, product, &ir[id].clone(), rounding).map(|result| Some(vec![result]))
    })?;
    Ok(scales || zero_points)
}

/// Whether `parameter` has one element, or one for each column or filter of `product`, in every run.
fn is_by_column(walk: &Walk<'_>, product: &Instruction, parameter: Value) -> bool {
    let shapes = [Some(product.outputs[0]), product.input(1), Some(parameter)]
        .map(|value| walk.ir.fact(value?).shape());
    let [Some(result), Some(weights), Some(own)] = shapes else { return false };
    let is_convolution = product.calls(&walk.records.conv_integer) || product.calls(&BYTE_OPS[1]);
    let later_axes = if is_convolution { result.len() - 2 } else { 0 };
    let fits = |(later, (&own, &whole)): (usize, (&Dim, &Dim))| {
        own == Dim::Known(1) || (later == later_axes && own == whole)
    };
    weights.len() >= 2
        && own.len() <= result.len()
        && own.iter().rev().zip(result.iter().rev()).enumerate().all(fits)
}

/// `(sums + bias) * scale`, in which the bias is optional and the sums may be cast to float32.
fn with_scale(walk: &Walk<'_>, last: &Instruction) -> Match {
    let (ir, records) = (walk.ir, walk.records);
    last.either_way(&records.multiply).find_map(|[mut sums, scale]| {
        let mut walk = walk.clone();
        if holds_float32(ir, sums) {
            [sums] = walk.call(sums, &records.cast)?;
        }
        let dtype = ir.fact(sums).dtype();
        let (sums, bias) =
            walk.call(sums, &records.add).map_or((sums, None), |[sums, bias]| (sums, Some(bias)));
        let product = walk.step(sums, 1)?;
        let op = [&records.matmul_integer, &records.conv_integer].iter().position(|op| product.calls(op))?;
        let fits = holds_float32(ir, scale)
            && [Some(sums), bias].into_iter().flatten().all(|value| ir.fact(value).dtype() == dtype)
            && [Some(scale), bias].into_iter().flatten().all(|value| is_by_column(&walk, product, value));
        let inputs = (0..4).map(|position| product.input(position)).chain([bias, Some(scale)]).collect();
        walk.fuse(&BYTE_OPS[op], inputs, product.args.clone(), &[]).filter(|_| fits)
    })
}

/// The fused product that gives `value` in float32, if nothing else reads that.
fn open_product<'a>(walk: &mut Walk<'a>, value: Value) -> Option<&'a Instruction> {
    walk.step_if(value, |_, product| {
        (BYTE_OPS[..2].iter().any(|op| product.calls(op)) && product.input(ZERO_POINT).is_none())
            .then_some(product)
    })
}

fn with_offset(walk: &Walk<'_>, last: &Instruction) -> Match {
    last.either_way(&walk.records.add).find_map(|[scaled, offset]| {
        let mut walk = walk.clone();
        let product = open_product(&mut walk, scaled).filter(|product| product.input(OFFSET).is_none())?;
        (holds_float32(walk.ir, offset) && is_by_column(&walk, product, offset)).then_some(())?;
        let inputs = (0..OFFSET).map(|position| product.input(position)).chain([Some(offset)]).collect();
        walk.fuse(&product.op, inputs, product.args.clone(), &[])
    })
}

fn quantized_product(walk: &Walk<'_>, last: &Instruction) -> Option<(Instruction, Conversion)> {
    let rounding = Conversion::of(walk.ir, last, &walk.records.quantize_linear)?;
    let (product, dtype) =
        (open_product(&mut walk.clone(), rounding.x)?, |value| walk.ir.fact(value).dtype());
    let fits = rounding.axis.is_none()
        && holds_bytes(walk.ir, last.outputs[0])
        && rounding.zero_point.is_none_or(|zero| dtype(zero) == dtype(last.outputs[0]));
    fits.then(|| (product.clone(), rounding))
}

/// Adds `product` with the quantisation that `last` does.
fn with_quantization(
    ir: &mut Ir,
    mut product: Instruction,
    last: &Instruction,
    rounding: Conversion,
) -> Result<Value> {
    product.origin = Origin::fused(vec![product.origin, Arc::clone(&last.origin)]);
    product.inputs.resize(ZERO_POINT + 1, None);
    for position in [SCALE, OFFSET] {
        let Some(value) = product.inputs[position] else { continue };
        product.inputs[position] =
            Some(ir.call(&last.origin, "divide", &[value, rounding.scale], Args::new())?);
    }
    product.inputs[ZERO_POINT] = match (rounding.zero_point, ir.fact(last.outputs[0]).dtype()) {
        (None, Some(dtype)) => Some(ir.constant(NDArray::from_scalars(dtype, &[], [Scalar::Int(0)])?)),
        (given, _) => given,
    };
    Ok(ir.add(product, 1)?[0])
}
