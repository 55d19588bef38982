//! Casts, which are how values get into and out of the [narrow types](crate::formats::onnx::narrow).

use super::prelude::*;
use crate::formats::onnx::{
    narrow::{Kind, Narrow},
    tensor,
};

pub(super) const TABLE: Table = &[
    ("Cast", |node| {
        let code = node.attribute("to")?;
        cast(node, tensor::holding_dtype(code)?, Narrow::of(code))
    }),
    ("CastLike", |node| cast(node, node.dtype(node.input(1)?), node.narrow(node.input(1)?))),
];

/// The narrow type of `value`, if that is a float.
pub(super) fn minifloat(node: &Site<'_>, value: Value) -> Option<Narrow> {
    node.narrow(value).filter(|narrow| narrow.kind == Kind::Float)
}

/// `bits` as float32 if they are those of a `narrow` float, and otherwise as they are.
pub(super) fn decode(node: &Site<'_>, bits: Value, narrow: Option<Narrow>) -> Result<Value> {
    match narrow.filter(|narrow| narrow.kind == Kind::Float) {
        Some(narrow) => node.op("decode_minifloat", &[bits]).arg("format", narrow.name).add(),
        None => Ok(bits),
    }
}

/// The numbers that `value` stands for.
pub(super) fn numbers(node: &Site<'_>, value: Value) -> Result<Value> {
    decode(node, value, node.narrow(value))
}

pub(super) fn encoding<'a>(node: &Site<'a>, x: Value, narrow: Narrow) -> Result<PendingCall<'a>> {
    Ok(node
        .op("encode_minifloat", &[x])
        .arg("format", narrow.name)
        .arg("saturate", node.attribute_or("saturate", true)?))
}

/// An integer that does not fit wraps. For such a float ONNX defines nothing, and its own cases expect 0.
fn to_integers(node: &Site<'_>, x: Value, narrow: Narrow) -> Result<Value> {
    let mut whole = x;
    if node.dtype(x).is_float() {
        let ([least, most], rounded) = (narrow.range(), node.call("round", &[x])?);
        let within = node.op("clip_by_value", &[rounded]).arg("min", least).arg("max", most).add()?;
        let fits = node.call("equals", &[rounded, within])?;
        whole = node.cast(node.call("select", &[fits, rounded, node.scalar_like(x, 0)?])?, DType::Int8)?;
    }
    let bytes = node.cast(whole, DType::UInt8)?;
    let bits = node.call("bitwise_and", &[bytes, node.scalar_like(bytes, (1 << narrow.bits) - 1)?])?;
    if narrow.kind == Kind::Signed {
        node.call("gather", &[node.constant(narrow.numbers()?), bits])
    } else {
        Ok(bits)
    }
}

fn cast(node: &Site<'_>, dtype: DType, narrow: Option<Narrow>) -> Result<Value> {
    // They apply only to narrow floats.
    node.irrelevant::<bool>("saturate")?;
    let rounding = node.optional_attribute::<&str>("round_mode")?;
    let x = numbers(node, node.input(0)?)?;
    let y = match narrow {
        Some(narrow) if narrow.kind == Kind::Float => {
            let x = if node.dtype(x).is_float() { x } else { node.cast(x, DType::Float64)? };
            encoding(node, x, narrow)?.optional_arg("rounding", rounding).add()?
        }
        Some(narrow) => to_integers(node, x, narrow)?,
        // The result must be a value of its own, which is not narrow.
        None if node.narrow(x).is_some() => node.op("cast", &[x]).arg("dtype", dtype).add()?,
        None => node.cast(x, dtype)?,
    };
    Ok(node.as_narrow(y, narrow))
}
