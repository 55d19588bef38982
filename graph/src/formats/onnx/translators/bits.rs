//! Ops on bits.

use super::prelude::*;
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table = &[
    ("BitCast", bitcast),
    ("BitShift", |node| match node.attribute("direction")? {
        "LEFT" => binary(node, "shift_bits"),
        "RIGHT" => binary(node, "rshift_bits"),
        other => bail!(Format, "`direction` must be LEFT or RIGHT, not {other:?}"),
    }),
    ("BitwiseAnd", |node| binary(node, "bitwise_and")),
    ("BitwiseNot", |node| unary(node, "toggle_bits")),
    ("BitwiseOr", |node| binary(node, "bitwise_or")),
    ("BitwiseXor", |node| binary(node, "bitwise_xor")),
    ("Pack", |node| {
        let dtype = tensor::dtype(node.attribute_or("output_type", 2)?)?;
        packing(node, "pack_codes")?.arg("dtype", dtype).add()
    }),
    ("Unpack", |node| packing(node, "unpack_codes")?.optional_input(Some(node.input(1)?)).add()),
];

fn bitcast(node: &Site<'_>) -> Result<Value> {
    let (x, to) = (node.input(0)?, tensor::dtype(node.attribute("to")?)?);
    ensure!(node.dtype(x).size() == to.size(), DType, "{} and {to} differ in width", node.dtype(x));
    node.op("bitcast", &[x]).arg("dtype", to).add()
}

fn packing<'a>(node: &Site<'a>, op: &'static str) -> Result<PendingCall<'a>> {
    let attribute = |name| node.optional_attribute::<i64>(name);
    let (radix, group_size) = match (attribute("bits")?, attribute("radix")?, attribute("group_size")?) {
        (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
        (None, Some(radix), Some(group_size)) => (radix, group_size),
        _ => bail!(Format, "it needs either `bits` from 1 to 8, or both `radix` and `group_size`"),
    };
    let call = node.op(op, &[node.input(0)?]).arg("radix", radix).arg("group_size", group_size);
    Ok(call.optional_arg("axis", attribute("axis")?))
}
