//! Moving a bias, a residual and a ReLU into the matrix product or convolution before them.

use std::sync::{Arc, LazyLock};

use ndgraph_ops::{fused_ops, record::Op};

use super::{Fusion, Matcher};
use crate::{instruction::Instruction, validate::ValueId};

const BIAS: usize = 2;
const RESIDUAL: usize = 3;

pub(super) fn absorb(matcher: &Matcher<'_>, last: &Instruction) -> Option<Fusion> {
    if let Some([product]) = last.call_of("relu").filter(|_| last.args.iter().next().is_none()) {
        let fusion = with_open_epilogue(matcher, product)?;
        return Some(Fusion { args: fusion.args.clone().with("relu", true), ..fusion });
    }
    last.either_way("add").find_map(|[product, addend]| {
        let mut fusion = with_open_epilogue(matcher, product)?;
        // A convolution's bias spans channels, where `add` would broadcast it along the last axis.
        let is_bias = fusion.op.name() == "fused_xw_plus_b"
            && fusion.inputs[BIAS..] == [None, None]
            && matcher.constant(addend).is_some();
        fusion.inputs[if is_bias { BIAS } else { RESIDUAL }].replace(addend).is_none().then_some(fusion)
    })
}

/// The instruction that produces `value` as a fused op, if it has one and has not applied its activation.
fn with_open_epilogue(matcher: &Matcher<'_>, value: ValueId) -> Option<Fusion> {
    static FUSED: LazyLock<[Arc<Op>; 3]> = LazyLock::new(|| fused_ops().map(Arc::new));
    let (position, producer) = matcher.producer(value, 1)?;
    let name = match producer.op.name() {
        "matmul" if producer.args.iter().next().is_none() => "xw_plus_b",
        name => name,
    };
    let stands_for =
        |op: &&Arc<Op>| Arc::ptr_eq(op, &producer.op) || op.name().strip_prefix("fused_") == Some(name);
    let is_open = producer.args.get("relu").is_none();
    let op = FUSED.iter().find(stands_for).filter(|_| is_open)?;
    let mut inputs = producer.inputs.clone();
    inputs.resize(RESIDUAL + 1, None);
    Some(Fusion { op: Arc::clone(op), args: producer.args.clone(), inputs, absorbed: vec![position] })
}
