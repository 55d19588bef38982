//! Moving a bias, a residual and a ReLU into the matmul or convolution before them.
//!
//! These are the epilogues that vendor libraries take. A plan moves any other formula into a kernel of our own.

use std::sync::{Arc, LazyLock};

use ndgraph_ops::{Args, fused_ops, record::Op};
use ndgraph_shape::Dim;

use super::pattern::{Match, Walk};
use crate::ir::{Instruction, Value};

const BIAS: usize = 2;
const RESIDUAL: usize = 3;

/// `xw_plus_b`, `conv1d` and `conv2d`, each with an epilogue.
pub(super) static FUSED: LazyLock<[Arc<Op>; 3]> = LazyLock::new(|| fused_ops().map(Arc::new));

pub(super) fn absorb<'a>(walk: Walk<'a>, last: &'a Instruction) -> Match {
    let (ir, records) = (walk.ir, walk.records);
    if let Some([linear]) = last.call_of(&records.relu).filter(|_| last.arg("cutoff") == Ok(0.0)) {
        let (walk, op, inputs, args) = with_open_epilogue(walk, linear)?;
        return walk.fuse(op, inputs, args.with("relu", true), &[]);
    }
    let attempts = last.either_way(&records.add).filter_map(|[linear, addend]| {
        let (walk, op, mut inputs, args) = with_open_epilogue(walk.clone(), linear)?;
        let (result, given) = (ir.fact(linear), ir.fact(addend));
        // A convolution's bias spans channels, where `add` would broadcast it along the last axis.
        let fits_every_run = |(&from, &to): (&Dim, &Dim)| from == Dim::Known(1) || from == to;
        let is_bias = Arc::ptr_eq(op, &FUSED[0])
            && inputs[BIAS..] == [None, None]
            && (ir.producer(addend).is_none() || result.rank() > Some(1))
            && given.shape().zip(result.shape()).is_some_and(|(given, result)| {
                given.len() <= result.len().min(1)
                    && given.iter().zip(result.iter().rev()).all(fits_every_run)
            });
        let checks = [
            (
                inputs[if is_bias { BIAS } else { RESIDUAL }].replace(addend).is_none(),
                "it has a residual already",
            ),
            (given.dtype() == result.dtype(), "the addend has another dtype"),
            (
                given.shape().zip(result.shape()).is_none_or(|(given, result)| given.broadcasts_to(result)),
                "the addend is larger",
            ),
        ];
        walk.fuse(op, inputs, args, &checks)
    });
    attempts.reduce(Result::or)
}

/// A walk, and the op, inputs and args of the call that it has reached.
type FusedCall<'a> = (Walk<'a>, &'static Arc<Op>, Vec<Option<Value>>, Args);

/// The instruction that produces `value` as a call of a fused op, if it has one and has not applied its ReLU.
fn with_open_epilogue(mut walk: Walk<'_>, value: Value) -> Option<FusedCall<'_>> {
    let (records, producer) = (walk.records, walk.producer(value)?);
    let (op, args) = match producer.transposes_weights(records) {
        Some(is_transposed) => (&FUSED[0], Args::new().with("transpose_w", is_transposed)),
        None if producer.calls(&records.conv1d) => (&FUSED[1], producer.args.clone()),
        None if producer.calls(&records.conv2d) => (&FUSED[2], producer.args.clone()),
        None => (
            FUSED.iter().find(|op| producer.calls(op) && producer.arg("relu") == Ok(false))?,
            producer.args.clone(),
        ),
    };
    walk.ir.fact(value).dtype().filter(|dtype| dtype.is_float())?;
    walk.step(value, 1)?;
    Some((walk, op, (0..=RESIDUAL).map(|position| producer.input(position)).collect(), args))
}
