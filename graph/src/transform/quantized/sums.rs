//! Quantised sums of dequantised terms, with the result's scale divided into the terms' once and not into every element.

use ndgraph_ops::Args;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result};

use super::{
    super::{Compilation, pattern::Walk},
    Conversion, holds_bytes, holds_float32,
};
use crate::ir::{Instruction, Ir};

struct Sum {
    /// Each with its scale over the result's.
    terms: [(Conversion, f32); 2],
    has_relu: bool,
    zero_point: f32,
}

impl Sum {
    fn of(mut walk: Walk<'_>, last: &Instruction) -> Option<Self> {
        let (ir, records) = (walk.ir, walk.records);
        let result = Conversion::of(ir, last, &records.quantize_linear)?;
        let (scale, zero_point) =
            (walk.number(result.scale)?, result.zero_point.map_or(Some(0.0), |zero| walk.number(zero))?);
        let is_relu = |own: &Instruction| own.calls(&records.relu) && own.arg("cutoff") == Ok(0.0);
        let before_relu = walk.step_if(result.x, |_, own| own.input(0).filter(|_| is_relu(own)));
        let terms = walk.step_if(before_relu.unwrap_or(result.x), |_, own| own.call_of::<2>(&records.add))?;
        let [left, right] = terms.map(|term| {
            let own =
                Conversion::giving(&walk, term).filter(|own| own.axis.is_none() && holds_bytes(ir, own.x))?;
            let ratio = (walk.number(own.scale)? / scale) as f32;
            (holds_float32(ir, term) && ratio.is_normal()).then_some((own, ratio))
        });
        let sum =
            Self { terms: [left?, right?], has_relu: before_relu.is_some(), zero_point: zero_point as f32 };
        (scale > 0.0 && holds_bytes(ir, last.outputs[0])).then_some(sum)
    }
}

pub(super) fn scale_terms(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    ir.rewrite(&mut |ir, id| {
        let Some(sum) = Sum::of(Walk::new(ir, compilation.records), &ir[id]) else { return Ok(None) };
        let (origin, dtype) =
            (&ir[id].origin.clone(), ir.fact(ir[id].outputs[0]).dtype().unwrap_or(DType::UInt8));
        let [left, right] = sum.terms.map(|(term, ratio)| {
            let inputs = [Some(term.x), Some(ir.constant(NDArray::scalar(ratio)?)), term.zero_point];
            ir.add(ir.instruction(origin, "dequantize_linear", &inputs, Args::new())?, 1)
        });
        let mut result = ir.call(origin, "add", &[left?[0], right?[0]], Args::new())?;
        for op in sum.has_relu.then_some("relu").into_iter().chain(["round"]) {
            result = ir.call(origin, op, &[result], Args::new())?;
        }
        let zero_point = ir.constant(NDArray::scalar(sum.zero_point)?);
        result = ir.call(origin, "add", &[result, zero_point], Args::new())?;
        Ok(Some(vec![ir.call(origin, "cast", &[result], Args::new().with("dtype", dtype))?]))
    })
}
