//! Matmuls of dequantised 8-bit floats, as products of those floats.

use ndgraph_ops::Args;
use ndgraph_shape::{DType, Dim, Result};

use super::{
    super::{
        Compilation,
        pattern::{Walk, swapping_last_axes},
    },
    is_single,
};
use crate::ir::{Instruction, Ir, Value};

/// What a `DequantizeLinear` of float8 was given.
struct Float8Factor {
    bits: Value,
    format: String,
    scale: Value,
}

impl Float8Factor {
    /// The importer decodes the bits, subtracts any zero point, multiplies by the scale, and may cast that.
    fn giving(walk: &Walk<'_>, value: Value) -> Option<Self> {
        let (ir, records) = (walk.ir, walk.records);
        let producer = |value| ir.producer(value);
        let [scaled] = producer(value)?.call_of(&records.cast).unwrap_or([value]);
        let [mut numbers, scale] = producer(scaled)?.call_of(&records.multiply)?;
        if let Some([whole, zero_point]) = producer(numbers)?.call_of(&records.subtract) {
            let zeros = ir.constant_of(zero_point)?.to_scalars().ok()?;
            numbers = zeros.iter().all(|zero| zero.to_f64() == 0.0).then_some(whole)?;
        }
        let decoding = producer(numbers).filter(|own| own.calls(&records.decode_minifloat))?;
        let (bits, format) = (decoding.input(0)?, decoding.arg::<&str>("format").ok()?);
        let is_float = ir.fact(value).dtype()?.is_float();
        let fits = is_float && ir.fact(bits).shape()? == ir.fact(value).shape()?;
        (fits && matches!(format, "float8e4m3fn" | "float8e5m2")).then(|| Self {
            bits,
            format: format.into(),
            scale,
        })
    }
}

/// The factors of `product`, and whether the second is transposed.
fn factors(walk: &Walk<'_>, product: &Instruction) -> Option<([Float8Factor; 2], bool)> {
    let (ir, transposes) = (walk.ir, product.transposes_weights(walk.records)?);
    let untransposed = walk.transpose(product.input(1)?);
    let (x, y) = (
        Float8Factor::giving(walk, product.input(0)?)?,
        Float8Factor::giving(walk, untransposed.or(product.input(1))?)?,
    );
    let transposes = transposes != untransposed.is_some();
    let along_depth = ir.fact(y.scale).shape()?.iter().nth_back(usize::from(!transposes));
    let fits = ir.fact(y.bits).rank() == Some(2)
        && ir.fact(product.outputs[0]).dtype()? != DType::Float64
        && is_single(ir, x.scale)
        && along_depth.is_none_or(|&extent| extent == Dim::Known(1));
    fits.then_some(([x, y], transposes))
}

pub(super) fn multiply_floats(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    ir.rewrite(&mut |ir, id| {
        let Some(([x, mut y], transposes)) = factors(&Walk::new(ir, compilation.records), &ir[id]) else {
            return Ok(None);
        };
        let product = ir[id].clone();
        let dtype = ir.fact(product.outputs[0]).dtype().unwrap_or(DType::Float32);
        let mut call = |op, inputs: &[Value], args| ir.call(&product.origin, op, inputs, args);
        if transposes {
            y.bits = call("permute", &[y.bits], Args::new().with("permutation", swapping_last_axes(2)))?;
        }
        let [left, right] = [x.scale, y.scale].map(|scale| {
            let vector = call("reshape", &[scale], Args::new().with("shape", [-1]))?;
            call("cast", &[vector], Args::new().with("dtype", DType::Float32))
        });
        let scale = call("multiply", &[left?, right?], Args::new())?;
        let args = Args::new().with("x_format", x.format).with("y_format", y.format).with("dtype", dtype);
        let result = call("matmul_float8", &[x.bits, y.bits, scale], args)?;
        let biased = product.input(2).map_or(Ok(result), |bias| call("add", &[result, bias], Args::new()))?;
        Ok(Some(vec![biased]))
    })
}
