//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::operands::unary;
use crate::prelude::*;

fn activation(name: &str, doc: &str) -> Op {
    unary(name, doc, DTypeSet::FLOAT)
}

pub(crate) fn elu(x: Expr<'_>, alpha: f64) -> Expr<'_> {
    x.gt(0.0).select(x, x.expm1() * alpha)
}

/// In this form, no large x overflows and no small one is lost.
pub(crate) fn softplus(x: Expr<'_>) -> Expr<'_> {
    x.max(0.0) + (-x.abs()).exp().log1p()
}

pub(crate) fn hard_sigmoid(x: Expr<'_>, alpha: f64, beta: f64) -> Expr<'_> {
    (x * alpha + beta).max(0.0).min(1.0)
}

/// `dy` where `value` is strictly between the bounds. As in PyTorch, a slope of 0 wins at the corners.
fn between<'e>(value: Expr<'e>, [low, high]: [f64; 2], dy: Expr<'e>) -> Expr<'e> {
    (value.le(low) | value.ge(high)).select(dy.constant(0.0), dy)
}

/// A gradient that is a formula on x and dy.
fn slope(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    formula: impl for<'e> Fn([Expr<'e>; 2]) -> Expr<'e>,
) -> Result<[NDArray; 1]> {
    Ok([scope.map([backward.array(0)?, &backward.upstream(0)?], formula)?])
}

fn relu_gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    // y says as much as x, and the next op keeps y anyway.
    let (side, cutoff) =
        (backward.optional_result(0).unwrap_or(backward.array(0)?), backward.arg::<Scalar>("cutoff")?);
    // The gradient of a pooled value has no layout of its own, and must not bring c order among channels-last arrays.
    let dx = scope.allocate_like(side.dtype(), side.shape(), [side].into_iter())?;
    scope.map_into(&dx, [side, &backward.upstream(0)?], |[side, dy]| {
        side.le(side.constant(cutoff).cast(side.dtype())).select(dy.constant(0.0), dy)
    })?;
    Ok([dx])
}

fn cutoff() -> Param {
    Param::number("cutoff", "The smallest result.").default(0)
}

declare_ops![
    unary("relu", "max(x, cutoff).", DTypeSet::NUMERIC)
        .arg(cutoff())
        .map(|[x], call| Ok(x.max(call.arg::<Scalar>("cutoff")?)))
        .sample(Sample::new().random(&[7]).arg("cutoff", 2))
        .with_halves(Halves::Accepted)
        .gradient(relu_gradient)
        .bp_with(Bp::new().aliases(["ReluGrad"])),
    unary("relu6", "min(max(x, cutoff), 6).", DTypeSet::NUMERIC)
        .arg(cutoff())
        .map(|[x], call| Ok(x.max(call.arg::<Scalar>("cutoff")?).min(6.0)))
        .sample(Sample::new().uniform(&[9], 3.0, 9.0))
        .gradient(|scope, backward| {
            let cutoff = backward.arg::<Scalar>("cutoff")?.to_f64();
            slope(scope, backward, |[x, dy]| between(x, [cutoff, 6.0], dy))
        })
        .bp(),
    activation("lrelu", "Leaky ReLU: x where it is positive, else alpha * x.")
        .aliases(["leaky_relu"])
        .arg(Param::float("alpha", "The slope below zero.").default(0.01))
        .map(|[x], call| Ok(x.gt(0.0).select(x, x * call.arg::<f64>("alpha")?)))
        .bp(),
    activation("elu", "x where it is positive, else alpha * (exp(x) - 1).")
        .arg(Param::float("alpha", "The limit of -y as x falls.").default(1.0))
        .map(|[x], call| Ok(elu(x, call.arg("alpha")?)))
        .bp(),
    activation("thresholded_relu", "x where it is above the threshold, else 0.")
        .aliases(["thresholdedrelu"])
        .arg(Param::float("threshold", "The largest x that gives 0.").default(0.0))
        .map(|[x], call| Ok(x.le(call.arg::<f64>("threshold")?).select(x.constant(0.0), x)))
        .sample(Sample::new().random(&[9]).arg("threshold", 1))
        .bp_with(Bp::new().aliases(["thresholdedrelu_bp"])),
    activation("selu", "The self-normalising ELU: 1.0507 * elu(x) with alpha 1.6733.")
        .map(|[x], _| Ok(elu(x, 1.673_263_242_354_377_2) * 1.050_700_987_355_480_5))
        .bp(),
    activation("gelu", "x times the standard normal distribution function of x.")
        .with_halves(Halves::Accepted)
        .arg(
            Param::choice("approximate", &["none", "tanh"], "\"none\" is the exact form, with erf.")
                .default("none")
        )
        .map(|[x], call| {
            let doubled_angle = || (x * x * 0.044_715 + 1.0) * x * (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            Ok(match call.arg("approximate")? {
                // (1 + tanh u) / 2 would cancel to 0 for negative x.
                "tanh" => x * doubled_angle().sigmoid(),
                _ => x * x.normal_cdf(),
            })
        })
        .sample(Sample::new().random(&[9]).arg("approximate", "tanh")),
    activation("sigmoid", "1 / (1 + exp(-x)).").map(|[x], _| Ok(x.sigmoid())).bp(),
    activation("log_sigmoid", "log(sigmoid(x)), accurate for large negative x.")
        .map(|[x], _| Ok(-softplus(-x))),
    activation("swish", "x * sigmoid(x).").aliases(["silu"]).map(|[x], _| Ok(x * x.sigmoid())),
    activation("mish", "x * tanh(softplus(x)).").map(|[x], _| Ok(x * softplus(x).tanh())),
    activation("softplus", "log(1 + exp(x)).")
        .map(|[x], _| Ok(softplus(x)))
        .bp_with(Bp::new().aliases(["SoftplusGrad"])),
    activation("softsign", "x / (1 + |x|).")
        .map(|[x], _| Ok(x / (x.abs() + 1.0)))
        .bp_with(Bp::new().aliases(["SoftsignGrad"])),
    activation("hardsigmoid", "alpha * x + beta, clamped between 0 and 1.")
        .arg(Param::float("alpha", "The slope.").default(0.2))
        .arg(Param::float("beta", "The value at 0.").default(0.5))
        .map(|[x], call| Ok(hard_sigmoid(x, call.arg("alpha")?, call.arg("beta")?)))
        .gradient(|scope, backward| {
            let (alpha, beta) = (backward.arg::<f64>("alpha")?, backward.arg::<f64>("beta")?);
            slope(scope, backward, |[x, dy]| between(x * alpha + beta, [0.0, 1.0], dy * alpha))
        })
        .bp(),
    activation("hardswish", "x * clamp(x / 6 + 0.5, 0, 1).")
        .map(|[x], _| Ok(x * hard_sigmoid(x, 1.0 / 6.0, 0.5)))
        .gradient(|scope, backward| slope(scope, backward, |[x, dy]| x
            .ge(3.0)
            .select(dy, between(x, [-3.0, 3.0], dy * (x / 3.0 + 0.5))))),
    activation("rationaltanh", "A rational approximation of 1.7159 * tanh(2 * x / 3).")
        .map(|[x], _| {
            // Beyond this the result no longer changes, and the fourth power could overflow.
            let y = (x * (2.0 / 3.0)).max(-1e6).min(1e6);
            let growth = y.abs() * (y * y * 1.41645 + 1.0) + 1.0;
            Ok(y * growth / (y.abs() * growth + 1.0) * 1.7159)
        })
        .bp(),
    activation("rectifiedtanh", "max(tanh(x), 0).")
        .map(|[x], _| Ok(x.le(0.0).select(x.constant(0.0), x.tanh())))
        .bp(),
    activation("hardtanh", "x, clamped between -1 and 1.")
        .map(|[x], _| Ok(x.max(-1.0).min(1.0)))
        .gradient(|scope, backward| slope(scope, backward, |[x, dy]| between(x, [-1.0, 1.0], dy)))
        .bp(),
    unary(
        "clip_by_value",
        "x, clamped between min and max. If min is above max, the result is max.",
        DTypeSet::NUMERIC
    )
    .aliases(["clipbyvalue", "ClipByValue"])
    .arg(Param::number("min", "The smallest result.").default(f64::NEG_INFINITY))
    .arg(Param::number("max", "The largest result.").default(f64::INFINITY))
    .map(|[x], call| Ok(x.max(call.arg::<Scalar>("min")?).min(call.arg::<Scalar>("max")?)))
    .sample(Sample::new().random(&[9]).arg("min", -1).arg("max", 2))
    .gradient(|scope, backward| {
        // The bounds have a slope of 1, unlike those of `hardtanh`, so that a value that was clipped can move again.
        let bounds = [backward.arg::<Scalar>("min")?, backward.arg("max")?];
        slope(scope, backward, |[x, dy]| {
            let [min, max] = bounds.map(|bound| x.constant(bound).cast(x.dtype()));
            (x.ge(min) & x.le(max)).select(dy, 0.0)
        })
    }),
];
