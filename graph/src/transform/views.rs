//! Replacing copies that exporters write with the views that they amount to.

use std::sync::Arc;

use ndgraph_ops::{Args, record::Entry};
use ndgraph_shape::Result;

use super::{
    Compilation,
    pattern::{Walk, swapping_last_axes},
};
use crate::ir::{Instruction, Ir, Value};

pub(super) fn replace_copies(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    ir.rewrite(&mut |ir, id| {
        let (walk, instruction) = (Walk::new(ir, compilation.records), &ir[id]);
        if let Some(part) = only_part(&walk, instruction) {
            return Ok(Some(vec![part]));
        }
        let Some((x, rank)) = flat_transpose(&walk, instruction) else { return Ok(None) };
        let args = Args::new().with("permutation", swapping_last_axes(rank));
        Ok(Some(vec![ir.call(&Arc::clone(&instruction.origin), "permute", &[x], args)?]))
    })
}

/// The input of a concatenation of one array. With a known rank, its axis has been checked.
fn only_part(walk: &Walk<'_>, concat: &Instruction) -> Option<Value> {
    let [part] = concat.call_of(&walk.records.concat)?;
    walk.ir.fact(part).rank().map(|_| part)
}

/// One exporter transposes an array by merging its leading axes, swapping the other two and splitting the leading ones
/// again. This gives the array and its rank.
fn flat_transpose(walk: &Walk<'_>, last: &Instruction) -> Option<(Value, usize)> {
    let (swapped, split) = walk.reshape(*last.outputs.first()?)?;
    let (x, merged) = walk.reshape(walk.transpose(swapped)?)?;
    let shape = Vec::from_iter(walk.ir.fact(x).shape()?.iter().copied().map(Entry::Extent));
    let (leading, &[rows, columns]) = shape.split_last_chunk()?;
    let are_equal = |a: &[Entry], b: &[Entry]| {
        a.len() == b.len() && a.iter().zip(b).all(|(a, &b)| a.equals(b) == Some(true))
    };
    let is_transpose = are_equal(merged.get(1..)?, &[rows, columns])
        && are_equal(&split, &[leading, &[columns, rows]].concat());
    is_transpose.then_some((x, shape.len()))
}
