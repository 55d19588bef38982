//! Ops that only move or pick elements, applied to integers and not to the floats that those stand for.

use std::sync::Arc;

use ndgraph_shape::Result;

use super::{
    super::{Compilation, pattern::Walk},
    BYTE_OPS, Conversion, holds_bytes, holds_float32,
};
use crate::ir::{Instruction, Ir, Value};

/// Each gives elements of its first input, of any dtype.
const MOVING_OPS: &[&str] =
    &["expand_dims", "flatten_2d", "gather", "permute", "reshape", "slice_axes", "squeeze"];

pub(super) fn move_integers(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let records = compilation.records;
    ir.rewrite(&mut |ir, id| {
        let (walk, last) = (Walk::new(ir, records), &ir[id]);
        let result = if let Some(table) = dequantized_table(&walk, last) {
            let (lookup, table) = (last.clone(), table.clone());
            let rows = again(ir, lookup, table.input(0))?;
            again(ir, table, Some(rows))?
        } else if let Some((integers, middle)) =
            round_trip(&walk, last).or_else(|| pool_of_casts(&walk, last))
        {
            let Some(mut middle) = middle.cloned() else { return Ok(Some(vec![integers])) };
            if middle.calls(&records.maxpool2d) {
                middle.op = Arc::clone(&BYTE_OPS[2]);
            }
            again(ir, middle, Some(integers))?
        } else {
            return Ok(None);
        };
        Ok(Some(vec![result]))
    })
}

/// Adds `instruction` with another first input.
fn again(ir: &mut Ir, mut instruction: Instruction, first: Option<Value>) -> Result<Value> {
    instruction.inputs[0] = first;
    Ok(ir.add(instruction, 1)?[0])
}

/// The call of `dequantize_linear`, with one scale, that gives the table of `lookup`, if that is a `gather`.
pub(super) fn dequantized_table<'a>(walk: &Walk<'a>, lookup: &Instruction) -> Option<&'a Instruction> {
    let table = lookup.input(0).filter(|_| lookup.calls(&walk.records.gather))?;
    Conversion::giving(walk, table).filter(|table| table.axis.is_none()).and(walk.ir.producer(table))
}

/// If `last` quantises what was dequantised in the same way: those integers, and the op between the two if there is one.
fn round_trip<'a>(walk: &Walk<'a>, last: &Instruction) -> Option<(Value, Option<&'a Instruction>)> {
    let (ir, back) = (walk.ir, Conversion::of(walk.ir, last, &walk.records.quantize_linear)?);
    let middle = walk
        .producer(back.x)
        .filter(|middle| MOVING_OPS.contains(&middle.op.name()) || middle.calls(&walk.records.maxpool2d));
    let forth = Conversion::giving(walk, middle.map_or(Some(back.x), |middle| middle.input(0))?)?;
    let numbers = |own: Conversion| {
        Some([walk.number(own.scale)?, own.zero_point.map_or(Some(0.0), |zero| walk.number(zero))?])
    };
    // With such a scale, float32 gives every byte back.
    let is_exact = holds_float32(ir, back.x) && (1e-30..1e30).contains(&numbers(back)?[0]);
    let is_same =
        numbers(forth)? == numbers(back)? && ir.fact(forth.x).dtype() == ir.fact(last.outputs[0]).dtype();
    (is_exact && is_same && holds_bytes(ir, forth.x)).then_some((forth.x, middle))
}

/// The same for a max pool of bytes, which ONNX's importer spells with casts.
fn pool_of_casts<'a>(walk: &Walk<'a>, last: &Instruction) -> Option<(Value, Option<&'a Instruction>)> {
    let (ir, records) = (walk.ir, walk.records);
    let pool = walk.producer(last.call_of::<1>(&records.cast)?[0])?;
    let [bytes] = walk.producer(pool.call_of::<1>(&records.maxpool2d)?[0])?.call_of(&records.cast)?;
    let is_same = holds_bytes(ir, bytes) && ir.fact(bytes).dtype() == ir.fact(last.outputs[0]).dtype();
    is_same.then_some((bytes, Some(pool)))
}
