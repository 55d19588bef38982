//! Elementwise maths, comparisons and logic.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Abs", |node| unary(node, "abs")),
    ("Acos", |node| unary(node, "acos")),
    ("Acosh", |node| unary(node, "acosh")),
    ("Add", |node| binary(node, "add")),
    ("And", |node| binary(node, "boolean_and")),
    ("Asin", |node| unary(node, "asin")),
    ("Asinh", |node| unary(node, "asinh")),
    ("Atan", |node| unary(node, "atan")),
    ("Atanh", |node| unary(node, "atanh")),
    ("Ceil", |node| unary(node, "ceil")),
    ("Cos", |node| unary(node, "cos")),
    ("Cosh", |node| unary(node, "cosh")),
    ("Div", |node| binary(node, "divide")),
    ("Equal", |node| binary(node, "equals")),
    ("Erf", |node| unary(node, "erf")),
    ("Exp", |node| unary(node, "exp")),
    ("Expm1", |node| unary(node, "expm1")),
    ("Floor", |node| unary(node, "floor")),
    ("Greater", |node| binary(node, "greater")),
    ("GreaterOrEqual", |node| binary(node, "greater_equal")),
    ("Identity", identity),
    ("IsInf", is_inf),
    ("IsNaN", |node| unary(node, "isnan")),
    ("Less", |node| binary(node, "less")),
    ("LessOrEqual", |node| binary(node, "less_equal")),
    ("Log", |node| unary(node, "log")),
    ("Log1p", |node| unary(node, "log1p")),
    ("Max", |node| fold(node, "maximum")),
    ("Mean", mean),
    ("Min", |node| fold(node, "minimum")),
    ("Mod", |node| binary(node, if node.attribute_or("fmod", false)? { "fmod" } else { "floormod" })),
    ("Mul", |node| binary(node, "multiply")),
    ("Neg", |node| unary(node, "neg")),
    ("Not", |node| unary(node, "boolean_not")),
    ("Or", |node| binary(node, "boolean_or")),
    ("Pow", pow),
    ("Reciprocal", |node| unary(node, "reciprocal")),
    ("Round", |node| unary(node, "round")),
    ("Sign", |node| unary(node, "sign")),
    ("Sin", |node| unary(node, "sin")),
    ("Sinh", |node| unary(node, "sinh")),
    ("Sqrt", |node| unary(node, "sqrt")),
    ("Sub", |node| binary(node, "subtract")),
    ("Sum", |node| fold(node, "add")),
    ("Tan", |node| unary(node, "tan")),
    ("Tanh", |node| unary(node, "tanh")),
    ("Where", |node| node.call("select", &node.all_inputs()?)),
    ("Xor", |node| binary(node, "boolean_xor")),
];

/// Exporters store equal weights once, and name the others with this op. Its readers must stay apart for training.
fn identity(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let is_weight = node.constant_of(x).is_some_and(|array| array.dtype().is_float() && array.rank() > 0);
    if is_weight { unary(node, "identity") } else { Ok(x) }
}

/// Combines all the inputs from left to right.
fn fold(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.all_inputs()?[1..].iter().try_fold(node.input(0)?, |total, &next| node.call(op, &[total, next]))
}

fn mean(node: &Site<'_>) -> Result<Value> {
    let total = fold(node, "add")?;
    node.call("divide", &[total, node.scalar_like(total, node.all_inputs()?.len() as f64)?])
}

/// The result has the base's dtype, whatever the exponent's.
fn pow(node: &Site<'_>) -> Result<Value> {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let dtype = node.dtype(base);
    match node.scalar_of(exponent).map(Scalar::to_f64) {
        Some(2.0) => node.call("square", &[base]),
        Some(3.0) => node.call("cube", &[base]),
        // Promotion would take a large integer through a float too narrow for it.
        _ if dtype.is_integer() && node.dtype(exponent).is_float() => {
            node.cast(node.call("pow", &[node.cast(base, DType::Float64)?, exponent])?, dtype)
        }
        // No dtype holds both uint64 and a signed integer.
        _ if dtype.is_integer() => {
            node.cast(node.call("pow", &[base, node.cast(exponent, DType::Int64)?])?, dtype)
        }
        _ => node.cast(node.call("pow", &[base, exponent])?, dtype),
    }
}

fn is_inf(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let equals = |number: f64| node.call("equals", &[x, node.scalar_like(x, number)?]);
    match (node.attribute_or("detect_negative", true)?, node.attribute_or("detect_positive", true)?) {
        (true, true) => unary(node, "isinf"),
        (true, false) => equals(f64::NEG_INFINITY),
        (false, true) => equals(f64::INFINITY),
        // Nothing equals NaN.
        (false, false) => equals(f64::NAN),
    }
}
