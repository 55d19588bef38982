//! Recognising a rotary embedding, as exporters spell out `x * cos + rotate_half(x) * sin`.

use std::sync::{Arc, LazyLock};

use ndgraph_ops::{
    Args, fused_rotation,
    record::{Entry, Op},
};
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result};
use rustc_hash::FxHashMap;

use super::{
    Compilation,
    pattern::{self, Match, Walk},
};
use crate::ir::{Instruction, Ir, Value};

pub(super) fn fuse(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let mut signs = FxHashMap::default();
    for dtype in [DType::Float16, DType::BFloat16, DType::Float32, DType::Float64] {
        signs.insert(
            dtype,
            ir.constant(NDArray::from_scalars(dtype, &[2, 1], [-1.0, 1.0].map(Scalar::Float))?),
        );
    }
    // The signs that no rotation reads are dead code.
    pattern::replace(ir, compilation, |walk, last| recognize(walk, last, &signs)).map(|_| true)
}

/// Matches `x * cos + concat(-second, first) * sin`, where `first` and `second` are the halves of the last axis of `x`.
fn recognize<'a>(walk: Walk<'a>, last: &'a Instruction, signs: &FxHashMap<DType, Value>) -> Match {
    static FUSED: LazyLock<Arc<Op>> = LazyLock::new(|| fused_rotation().into());
    let (ir, records) = (walk.ir, walk.records);
    last.either_way(&records.add).find_map(|[straight, crossed]| {
        walk.producer(crossed)?.either_way(&records.multiply).find_map(|[rotated, sin]| {
            let mut walk = walk.clone();
            let x = walk.half_rotation(rotated)?;
            walk.step(crossed, 1)?;
            let [_, cos] =
                walk.step(straight, 1)?.either_way(&records.multiply).find(|factors| factors[0] == x)?;
            let dtype = ir.fact(x).dtype()?;
            let checks = [(
                [cos, sin].iter().all(|&value| ir.fact(value).dtype() == Some(dtype)),
                "its dtypes differ",
            )];
            walk.fuse(&FUSED, [x, cos, sin, *signs.get(&dtype)?].map(Some).into(), Args::new(), &checks)
        })
    })
}

impl Walk<'_> {
    /// The `x` of `concat(-second, first)`.
    fn half_rotation(&mut self, value: Value) -> Option<Value> {
        let concat = self.step(value, 1)?;
        let [negated, first] = concat.call_of(&self.records.concat)?;
        let [second] = self.call(negated, &self.records.neg)?;
        let is_along_rows = concat.arg("axis_is_last_input") == Ok(false)
            && self.is_last_axis(concat.arg("axis").ok()?, value);
        let ((x, 0), (same, 1)) = (self.half(first)?, self.half(second)?) else { return None };
        (is_along_rows && x == same).then_some(x)
    }

    /// The array whose last axis `value` is one half of, and which half.
    fn half(&self, value: Value) -> Option<(Value, usize)> {
        let (part, records) = (self.producer(value)?, self.records);
        let x = part.input(0)?;
        let (whole, own) = (self.ir.fact(x).shape()?, self.ir.fact(value).shape()?);
        let len = own
            .last()?
            .known()
            .filter(|&len| len > 0 && whole.last().and_then(|all| all.known()) == len.checked_mul(2))?;
        if part.calls(&records.split) || part.calls(&records.split_v) {
            let are_alike = part.outputs.len() == 2
                && self.ir.fact(part.outputs[0]).has_shape_of(self.ir.fact(part.outputs[1]));
            return are_alike.then_some((x, usize::from(value == part.outputs[1])));
        }
        // The last axis is shorter, so it is the one that is sliced.
        let [start] = self.list(part, "starts", 1).filter(|_| part.calls(&records.slice_axes))?[..] else {
            return None;
        };
        let has_steps = part.input(4).is_some() || part.args.get("steps").is_some();
        (!has_steps || self.list(part, "steps", 4)? == [Entry::from(1)]).then_some(())?;
        let start = start.number()?;
        (start == 0 || start.unsigned_abs() == len as u64).then_some((x, usize::from(start != 0)))
    }
}
