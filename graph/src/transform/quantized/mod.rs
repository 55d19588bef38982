//! Computing with the integers of a quantised model, and not with the floats that they stand for.
//!
//! A *QDQ group* is a float op whose inputs come from `dequantize_linear`, and whose result often goes to
//! `quantize_linear`. Products become integer ones with a scale, as ONNX's `QLinear` ops do when they are imported. The
//! scale and what follows it then move into the kernel.

mod float8;
mod groups;
mod moves;
mod rescaling;
mod sums;
mod zeros;

use std::sync::{Arc, LazyLock};

use ndgraph_ops::{byte_ops, record::Op};
use ndgraph_shape::{DType, Dim, Result};
use rustc_hash::FxHashSet;

use super::{Compilation, Records, constants, pattern::Walk};
use crate::{
    ir::{Instruction, InstructionId, Ir, Value},
    options::Pass,
};

/// Smaller constants are expanded once, since they take little memory either way.
const SMALLEST_LEFT_NARROW: usize = 1 << 16;

/// `matmul_integer` and `conv_integer` with an epilogue, and `maxpool2d` for bytes.
static BYTE_OPS: LazyLock<[Arc<Op>; 3]> = LazyLock::new(|| byte_ops().map(Arc::new));

pub(super) fn recognize(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let records = compilation.records;
    let quantized_ops = [
        &records.dequantize_linear,
        &records.matmul_integer,
        &records.conv_integer,
        &records.decode_minifloat,
    ];
    if !ir.walk(&ir.region).into_iter().any(|id| quantized_ops.iter().any(|op| ir[id].calls(op))) {
        return Ok(false);
    }
    let mut has_changed = false;
    for step in [
        moves::move_integers,
        groups::multiply_integers,
        float8::multiply_floats,
        sums::scale_terms,
        zeros::drop_zeros,
        rescaling::absorb,
    ] {
        has_changed |= step(ir, compilation)?;
        // What a step has left unread would seem to share values with the next one's patterns.
        if compilation.options.has(Pass::DeadCode) {
            ir.drop_dead_code();
        }
    }
    if compilation.options.has(Pass::ConstantFolding) {
        let mut kept = dequantized_operands(ir, records);
        let len = |id: InstructionId| ir.fact(ir[id].outputs[0]).shape()?.element_count().known();
        kept.retain(|&id| len(id).is_none_or(|len| len >= SMALLEST_LEFT_NARROW));
        has_changed |= constants::fold_all_but(&kept, ir, compilation)?;
    }
    Ok(has_changed)
}

/// The instructions that expand narrow numbers for a product or a lookup. Folding them would hide the integers from
/// [`recognize`], and keep weights in four to eight times their memory.
pub(super) fn dequantized_operands(ir: &Ir, records: &Records) -> FxHashSet<InstructionId> {
    let mut kept = FxHashSet::default();
    for instruction in ir.walk(&ir.region).into_iter().map(|id| &ir[id]) {
        let is_product =
            instruction.transposes_weights(records).is_some() || records.is_convolution(&instruction.op);
        if is_product {
            instruction.inputs.iter().flatten().for_each(|&input| find_expansions(ir, input, 0, &mut kept));
        } else if moves::dequantized_table(&Walk::new(ir, records), instruction).is_some() {
            kept.extend(instruction.input(0).and_then(|table| ir.producer_id(table)));
        }
    }
    kept
}

fn find_expansions(ir: &Ir, value: Value, depth: usize, found: &mut FxHashSet<InstructionId>) {
    /// The importer takes no more instructions to expand a tensor, and then to transpose it.
    const DEEPEST: usize = 10;
    let Some(id) = ir.producer_id(value).filter(|_| depth < DEEPEST) else { return };
    let (name, is_large) = (ir[id].op.name(), |value| {
        ir.fact(value).shape().and_then(|shape| shape.element_count().known()) >= Some(SMALLEST_LEFT_NARROW)
    });
    if name == "dequantize_linear" || (matches!(name, "decode_minifloat" | "unpack_codes") && is_large(value))
    {
        found.insert(id);
    }
    let source = match name {
        // A signed integer's number is looked up by its bits.
        "gather" => ir[id].input(1),
        "cast" | "decode_minifloat" | "dequantize_linear" | "multiply" | "permute" | "reshape"
        | "subtract" => ir[id].input(0),
        _ => None,
    };
    source.into_iter().for_each(|source| find_expansions(ir, source, depth + 1, found));
}

/// The inputs of a call of `quantize_linear` or `dequantize_linear` that has no blocks.
#[derive(Clone, Copy)]
struct Conversion {
    x: Value,
    scale: Value,
    zero_point: Option<Value>,
    /// The one along which the scale varies, if it does.
    axis: Option<usize>,
}

impl Conversion {
    fn of(ir: &Ir, call: &Instruction, op: &Arc<Op>) -> Option<Self> {
        (call.calls(op) && call.arg::<Option<usize>>("block_size") == Ok(None)).then_some(())?;
        let (x, scale, zero_point) = (call.input(0)?, call.input(1)?, call.input(2));
        let axis = match [Some(scale), zero_point].into_iter().flatten().all(|value| is_single(ir, value)) {
            true => None,
            false => Some(ndgraph_shape::normalize_axis(call.arg("axis").ok()?, ir.fact(x).rank()?).ok()?),
        };
        Some(Self { x, scale, zero_point, axis })
    }

    /// The call of `dequantize_linear` that gives `value`.
    fn giving(walk: &Walk<'_>, value: Value) -> Option<Self> {
        Self::of(walk.ir, walk.ir.producer(value)?, &walk.records.dequantize_linear)
    }
}

fn is_single(ir: &Ir, value: Value) -> bool {
    ir.fact(value).shape().is_some_and(|shape| shape.element_count() == Dim::Known(1))
}

fn holds_bytes(ir: &Ir, value: Value) -> bool {
    matches!(ir.fact(value).dtype(), Some(DType::Int8 | DType::UInt8))
}

fn holds_float32(ir: &Ir, value: Value) -> bool {
    ir.fact(value).dtype() == Some(DType::Float32)
}
