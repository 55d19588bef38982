//! Mathematical functions of one array, and `cast`.

use super::operands::{unary, unary_on};
use crate::{families::indexing::bounds::checked, prelude::*, record::EntryRule};

fn float(name: &str, doc: &str, domain: [f64; 2], formula: fn(Expr<'_>) -> Expr<'_>) -> Op {
    unary_on(name, doc, DTypeSet::FLOAT, domain).map(move |[x], _| Ok(formula(x)))
}

fn numeric(name: &str, doc: &str, formula: fn(Expr<'_>) -> Expr<'_>) -> Op {
    unary(name, doc, DTypeSet::NUMERIC).map(move |[x], _| Ok(formula(x)))
}

/// Integers are whole already.
fn rounding(name: &str, doc: &str, formula: fn(Expr<'_>) -> Expr<'_>) -> Op {
    unary(name, doc, DTypeSet::NUMERIC)
        .map(move |[x], _| Ok(if x.dtype().is_float() { formula(x) } else { x }))
}

const ANY: [f64; 2] = [-4.0, 4.0];
const POSITIVE: [f64; 2] = [0.05, 9.0];
const WITHIN_ONE: [f64; 2] = [-0.95, 0.95];

fn conversion(name: &str, dtype: DType) -> Op {
    let op = unary(name, &format!("x cast to {dtype}."), DTypeSet::ALL).map(move |[x], _| Ok(x.cast(dtype)));
    // The gradient passes through the rounding.
    if dtype == DType::Float64 { op } else { op.surrogate_gradient() }
}

declare_ops![
    numeric("abs", "The absolute value.", |x| x.abs()),
    numeric("neg", "The negation.", |x| -x).aliases(["negative"]),
    numeric("square", "x times x.", |x| x * x),
    numeric("cube", "x to the third power.", |x| x * x * x).bp(),
    numeric("sign", "-1, 0 or 1 by the sign of x. NaN stays NaN.", |x| {
        x.gt(0.0).select(x.constant(1.0), x.lt(0.0).select(x.constant(-1.0), x))
    })
    .stops_gradient(),
    rounding("floor", "Rounds down.", |x| x.floor()).aliases(["Floor"]),
    rounding("ceil", "Rounds up.", |x| x.ceil()),
    unary("round", "Rounds to the nearest integer.", DTypeSet::NUMERIC)
        .aliases(["rint"])
        .arg(Param::choice("ties", &["even", "away"], "Whether a half goes to the even integer or away from zero.").default("even"))
        .map(|[x], call| {
            Ok(match call.arg("ties")? {
                _ if !x.dtype().is_float() => x,
                "away" => (x.round() - x).abs().eq(0.5).select(x.lt(0.0).select(x.floor(), x.ceil()), x.round()),
                _ => x.round(),
            })
        })
        .sample(Sample::new().random(&[7]).arg("ties", "away")),
    float("reciprocal", "1 / x.", POSITIVE, |x| 1.0 / x),
    float("sqrt", "The square root.", POSITIVE, |x| x.sqrt()),
    float("rsqrt", "1 / sqrt(x).", POSITIVE, |x| 1.0 / x.sqrt()),
    float("exp", "e to the power x.", ANY, |x| x.exp()),
    float("expm1", "exp(x) - 1, accurate near 0.", ANY, |x| x.expm1()),
    float("log", "The natural logarithm.", POSITIVE, |x| x.log()),
    float("log1p", "log(1 + x), accurate near 0.", WITHIN_ONE, |x| x.log1p()).aliases(["Log1p"]),
    float("sin", "The sine.", ANY, |x| x.sin()),
    float("cos", "The cosine.", ANY, |x| x.cos()),
    float("tan", "The tangent.", ANY, |x| x.tan()),
    float("asin", "The inverse sine.", WITHIN_ONE, |x| x.asin()),
    float("acos", "The inverse cosine.", WITHIN_ONE, |x| x.acos()),
    float("atan", "The inverse tangent.", ANY, |x| x.atan()),
    float("sinh", "The hyperbolic sine.", ANY, |x| x.sinh()),
    float("cosh", "The hyperbolic cosine.", ANY, |x| x.cosh()),
    float("tanh", "The hyperbolic tangent.", ANY, |x| x.tanh()).bp_with(Bp::new().aliases(["TanhGrad"])),
    float("asinh", "The inverse hyperbolic sine.", ANY, |x| x.asinh()),
    float("acosh", "The inverse hyperbolic cosine.", [1.0, 9.0], |x| x.acosh()),
    float("atanh", "The inverse hyperbolic tangent.", WITHIN_ONE, |x| x.atanh()),
    float("erf", "The error function.", ANY, |x| x.erf()),
    float("erfc", "1 - erf(x), accurate for large x.", ANY, |x| x.erfc()),
    unary("identity", "A copy of x.", DTypeSet::ALL)
        .aliases(["linear"])
        .map(|[x], _| Ok(x))
        .with_entries(EntryRule::Moves)
        .with_halves(Halves::Accepted)
        .bp_with(Bp::new().aliases(["LinearGrad"])),
    unary("stop_gradient", "A copy of x that counts as a constant when a graph is differentiated.", DTypeSet::ALL)
        .aliases(["StopGradient"])
        .map(|[x], _| Ok(x))
        .stops_gradient(),
    unary_on(
        "cast",
        "Converts to another dtype. Integers wrap, floats saturate, NaN gives 0, and anything but zero is true.",
        DTypeSet::ALL,
        [-300.0, 300.0],
    )
    .aliases(["Cast"])
    .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").required())
    .map(|[x], call| Ok(x.cast(call.arg("dtype")?)))
    .with_entries(EntryRule::Moves),
    conversion("to_double", DType::Float64),
    conversion("to_float16", DType::Float16),
    conversion("to_float32", DType::Float32),
    conversion("to_int32", DType::Int32),
    conversion("to_int64", DType::Int64),
    conversion("to_uint32", DType::UInt32),
    conversion("to_uint64", DType::UInt64),
    Op::new("check_numerics", "A copy of x, of which an infinite or NaN element is an error.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| Ok(call.input(0).clone()))
        .composite(|scope, call| {
            let message = "element {} of `x` is infinite or NaN";
            Ok([checked(scope, call.array(0)?, |x| x.abs().lt(f64::INFINITY), message)?])
        })
        .sample(Sample::new().random(&[3, 5])),
];
