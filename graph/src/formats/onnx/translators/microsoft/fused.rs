//! Activations, and products that have taken in their neighbours. Our own passes fuse the parts again.

use super::{
    super::{activation::swish, convolution::convolve, linear::gemm, prelude::*},
    plus_input,
};

pub(in super::super) const TABLE: Table = &[
    ("com.microsoft.BiasGelu", |node| node.call("gelu", &[binary(node, "add")?])),
    ("com.microsoft.FastGelu", |node| {
        node.op("gelu", &[plus_input(node, node.input(0)?, 1)?]).arg("approximate", "tanh").add()
    }),
    ("com.microsoft.FusedConv", |node| {
        let sums =
            plus_input(node, convolve(node, node.input(0)?, node.input(1)?, node.optional_input(2))?, 3)?;
        let parameters = node.attribute_or::<&[f32]>("activation_params", &[])?;
        activate(node, sums, [0, 1].map(|position| parameters.get(position).copied()))
    }),
    ("com.microsoft.FusedGemm", |node| {
        let second =
            node.optional_attribute("activation_beta")?.or(node.optional_attribute("activation_gamma")?);
        activate(node, gemm(node)?, [node.optional_attribute("activation_alpha")?, second])
    }),
    ("com.microsoft.FusedMatMul", product),
    ("com.microsoft.Gelu", |node| unary(node, "gelu")),
    ("com.microsoft.QuickGelu", |node| swish(node, node.input(0)?, 1.702)),
    ("com.microsoft.TransposeMatMul", product),
];

/// Applies the ONNX op that `activation` names, with the values of its attributes in their order.
fn activate(node: &Site<'_>, x: Value, [first, second]: [Option<f32>; 2]) -> Result<Value> {
    let name = node.attribute_or("activation", "")?;
    let required = |value: Option<f32>| {
        value.ok_or_else(|| error!(Format, "a parameter of the activation {name} is missing"))
    };
    let times = |x, factor| node.call("multiply", &[x, node.scalar_like(x, required(factor)?)?]);
    let with_alpha = |op| required(first).map(|alpha| node.op(op, &[x]).arg("alpha", alpha));
    match name {
        "" => Ok(x),
        "Clip" => {
            node.op("clip_by_value", &[x]).arg("min", required(first)?).arg("max", required(second)?).add()
        }
        "Elu" => with_alpha("elu")?.add(),
        "HardSigmoid" => with_alpha("hardsigmoid")?.arg("beta", required(second)?).add(),
        "HardSwish" => node.call("hardswish", &[x]),
        "LeakyRelu" => with_alpha("lrelu")?.add(),
        "ParametricSoftplus" => times(node.call("softplus", &[times(x, second)?])?, first),
        "Relu" => node.call("relu", &[x]),
        "ScaledTanh" => times(node.call("tanh", &[times(x, second)?])?, first),
        "Selu" => times(with_alpha("elu")?.add()?, second),
        "Sigmoid" => node.call("sigmoid", &[x]),
        "Softplus" => node.call("softplus", &[x]),
        "Softsign" => node.call("softsign", &[x]),
        "Tanh" => node.call("tanh", &[x]),
        "ThresholdedRelu" => {
            let is_kept = node.call("greater", &[x, node.scalar_like(x, required(first)?)?])?;
            node.call("select", &[is_kept, x, node.scalar_like(x, 0)?])
        }
        other => bail!(Unsupported, "an `activation` of {other:?} is not supported"),
    }
}

fn product(node: &Site<'_>) -> Result<Value> {
    let factor = |position, [batch_flag, flag]: [&str; 2]| -> Result<(Value, bool)> {
        let mut x = node.input(position)?;
        if node.attribute_or(batch_flag, false)? {
            // The first axis moves to just before the last.
            let rank = node.rank(x)?;
            ensure!(rank >= 3, Shape, "`{batch_flag}` needs rank 3 or more, not {rank}");
            x = node
                .op("permute", &[x])
                .arg("permutation", Vec::from_iter((1..rank - 1).chain([0, rank - 1])))
                .add()?;
        }
        Ok((x, node.attribute_or(flag, false)?))
    };
    let ((a, transposes_a), (b, transposes_b)) =
        (factor(0, ["transBatchA", "transA"])?, factor(1, ["transBatchB", "transB"])?);
    node.op("matmul", &[a, b])
        .arg("transpose_x", transposes_a)
        .arg("transpose_y", transposes_b)
        .arg("alpha", node.attribute_or("alpha", 1f32)?)
        .add()
}
