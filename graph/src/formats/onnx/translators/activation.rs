//! Activation functions.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Celu", celu),
    ("Clip", clip),
    ("Elu", |node| with_alpha(node, "elu", 1.0)?.add()),
    ("Gelu", |node| {
        node.op("gelu", &[node.input(0)?])
            .optional_arg("approximate", node.optional_attribute::<&str>("approximate")?)
            .add()
    }),
    ("HardSigmoid", |node| {
        with_alpha(node, "hardsigmoid", 0.2)?.arg("beta", node.attribute_or("beta", 0.5f32)?).add()
    }),
    ("HardSwish", |node| unary(node, "hardswish")),
    ("LeakyRelu", |node| with_alpha(node, "lrelu", 0.01)?.add()),
    ("Mish", |node| unary(node, "mish")),
    ("PRelu", prelu),
    ("Relu", |node| unary(node, "relu")),
    ("Selu", selu),
    ("Shrink", shrink),
    ("Sigmoid", |node| unary(node, "sigmoid")),
    ("Softplus", |node| unary(node, "softplus")),
    ("Softsign", |node| unary(node, "softsign")),
    ("Swish", |node| swish(node, node.input(0)?, 1.0)),
    ("ThresholdedRelu", thresholded_relu),
];

fn with_alpha<'a>(node: &Site<'a>, op: &'static str, default: f32) -> Result<PendingCall<'a>> {
    Ok(node.op(op, &[node.input(0)?]).arg("alpha", node.attribute_or("alpha", default)?))
}

/// A float attribute as a constant of the first input's dtype.
fn coefficient(node: &Site<'_>, name: &str, default: f32) -> Result<Value> {
    node.scalar_like(node.input(0)?, node.attribute_or(name, default)?)
}

fn celu(node: &Site<'_>) -> Result<Value> {
    let (x, alpha) = (node.input(0)?, coefficient(node, "alpha", 1.0)?);
    let curve = node.call("multiply", &[node.call("expm1", &[node.call("divide", &[x, alpha])?])?, alpha])?;
    node.call("select", &[node.call("greater", &[x, node.scalar_like(x, 0)?])?, x, curve])
}

fn selu(node: &Site<'_>) -> Result<Value> {
    node.call(
        "multiply",
        &[with_alpha(node, "elu", 1.673_263_2)?.add()?, coefficient(node, "gamma", 1.050_701)?],
    )
}

pub(super) fn swish(node: &Site<'_>, x: Value, default_alpha: f32) -> Result<Value> {
    let alpha = node.attribute_or("alpha", default_alpha)?;
    if alpha == 1.0 {
        return node.call("swish", &[x]);
    }
    let scaled = node.call("multiply", &[x, node.scalar_like(x, alpha)?])?;
    node.call("multiply", &[x, node.call("sigmoid", &[scaled])?])
}

fn prelu(node: &Site<'_>) -> Result<Value> {
    ensure!(node.opset >= 7, Unsupported, "how the slope broadcasts before opset 7 is not supported");
    let x = node.input(0)?;
    node.call("select", &[node.call("greater", &[x, node.scalar_like(x, 0)?])?, x, binary(node, "multiply")?])
}

fn thresholded_relu(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    node.call(
        "select",
        &[node.call("greater", &[x, coefficient(node, "alpha", 1.0)?])?, x, node.scalar_like(x, 0)?],
    )
}

fn shrink(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(node.dtype(x).is_float(), Unsupported, "only floats are supported, not {}", node.dtype(x));
    let (bias, limit) = (coefficient(node, "bias", 0.0)?, coefficient(node, "lambd", 0.5)?);
    let (is_low, is_high) =
        (node.call("less", &[x, node.call("neg", &[limit])?])?, node.call("greater", &[x, limit])?);
    let unless_low =
        node.call("select", &[is_high, node.call("subtract", &[x, bias])?, node.scalar_like(x, 0)?])?;
    node.call("select", &[is_low, node.call("add", &[x, bias])?, unless_low])
}

fn clip(node: &Site<'_>) -> Result<Value> {
    let mut x = node.input(0)?;
    if node.opset < 11 {
        let (min, max) = (node.attribute_or("min", f32::MIN)?, node.attribute_or("max", f32::MAX)?);
        return node.op("clip_by_value", &[x]).arg("min", min).arg("max", max).add();
    }
    let bounds = [node.optional_input(1), node.optional_input(2)];
    if bounds.iter().flatten().all(|&bound| node.scalar_of(bound).is_some()) {
        let [min, max] = bounds.map(|bound| node.scalar_of(bound?));
        return node.op("clip_by_value", &[x]).optional_arg("min", min).optional_arg("max", max).add();
    }
    for ((is_within, extreme), bound) in
        [("greater_equal", "maximum"), ("less_equal", "minimum")].into_iter().zip(bounds)
    {
        if let Some(bound) = bound {
            // The extreme alone would give half the gradient of an x on the bound to the bound.
            x = node
                .call("select", &[node.call(is_within, &[x, bound])?, x, node.call(extreme, &[x, bound])?])?;
        }
    }
    Ok(x)
}
