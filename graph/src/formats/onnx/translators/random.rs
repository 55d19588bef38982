//! Random tensors, and `Dropout`.

use super::prelude::*;
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table = &[
    ("Bernoulli", bernoulli),
    ("Dropout", dropout),
    ("Multinomial", multinomial),
    ("RandomNormal", |node| normal(node, stated_form(node)?)),
    ("RandomNormalLike", |node| normal(node, input_form(node)?)),
    ("RandomUniform", |node| uniform(node, stated_form(node)?)),
    ("RandomUniformLike", |node| uniform(node, input_form(node)?)),
];

/// The shape and dtype of a result.
type DrawnType = (Value, DType);

fn dtype_or(node: &Site<'_>, default: DType) -> Result<DType> {
    node.optional_attribute("dtype")?.map_or(Ok(default), tensor::dtype)
}

fn stated_form(node: &Site<'_>) -> Result<DrawnType> {
    Ok((node.vector(node.attribute("shape")?)?, dtype_or(node, DType::Float32)?))
}

fn input_form(node: &Site<'_>) -> Result<DrawnType> {
    let x = node.input(0)?;
    Ok((node.call("shape_of", &[x])?, dtype_or(node, node.dtype(x))?))
}

/// A stated seed starts a stream of the node's own. Without one, the graph's stream serves.
fn own_stream(node: &Site<'_>, stated: Option<u64>) -> Result<Option<Value>> {
    stated.map(|first| node.op("next_seed", &[]).arg("first", first).add()).transpose()
}

fn seed(node: &Site<'_>) -> Result<Option<Value>> {
    own_stream(node, node.optional_attribute::<f32>("seed")?.map(|seed| seed.to_bits().into()))
}

fn draw<'a>(
    node: &Site<'a>,
    op: &'static str,
    (shape, dtype): DrawnType,
    seed: Option<Value>,
) -> PendingCall<'a> {
    let call = node.op(op, &[shape]).arg("dtype", dtype);
    // The seed follows a uniform draw's bounds.
    if op == "random_uniform" { call.optional_input(None).optional_input(None) } else { call }
        .optional_input(seed)
}

fn normal(node: &Site<'_>, form: DrawnType) -> Result<Value> {
    draw(node, "random_normal", form, seed(node)?)
        .arg("mean", node.attribute_or("mean", 0f32)?)
        .arg("stddev", node.attribute_or("scale", 1f32)?)
        .add()
}

fn uniform(node: &Site<'_>, form: DrawnType) -> Result<Value> {
    draw(node, "random_uniform", form, seed(node)?)
        .arg("min", node.attribute_or("low", 0f32)?)
        .arg("max", node.attribute_or("high", 1f32)?)
        .add()
}

fn bernoulli(node: &Site<'_>) -> Result<Value> {
    let (probabilities, (shape, dtype)) = (node.input(0)?, input_form(node)?);
    let points =
        draw(node, "random_uniform", (shape, node.dtype(probabilities).accumulator()), seed(node)?).add()?;
    node.cast(node.call("less", &[points, probabilities])?, dtype)
}

/// With Gumbel noise added to each log-probability, the largest is a fair draw.
fn multinomial(node: &Site<'_>) -> Result<Value> {
    let logits = node.op("expand_dims", &[node.input(0)?]).arg("axis", 1).add()?;
    let samples = node.vector(&[1, node.attribute_or("sample_size", 1)?, 1])?;
    let shape = node.call("multiply", &[node.call("shape_of", &[logits])?, samples])?;
    let points = draw(node, "random_uniform", (shape, DType::Float64), seed(node)?).add()?;
    let noise = ["log", "neg", "log"].into_iter().try_fold(points, |x, op| node.call(op, &[x]))?;
    let scores = node.call("subtract", &[logits, noise])?;
    node.op("argmax", &[scores]).arg("axes", -1).arg("dtype", dtype_or(node, DType::Int32)?).add()
}

fn dropout(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let (dtype, wide) = (node.dtype(x), node.dtype(x).accumulator());
    let mode = match node.opset {
        ..7 => Some(node.constant(NDArray::scalar(!node.attribute_or("is_test", false)?)?)),
        _ => node.optional_input(2),
    };
    let (stated_ratio, ratio) = (node.attribute_or("ratio", 0.5f32)?, node.optional_input(1));
    let seed = node.optional_attribute::<i64>("seed")?.map(|seed| seed as u64);
    let mask_dtype = if node.opset < 10 { dtype } else { DType::Bool };
    let fixed_mode = mode.map_or(Some(false), |mode| Some(node.scalar_of(mode)? == Scalar::Bool(true)));
    let fixed_ratio = ratio.map_or(Some(stated_ratio.into()), |ratio| Some(node.scalar_of(ratio)?.to_f64()));
    if let Some((is_training, ratio)) = fixed_mode.zip(fixed_ratio.filter(|ratio| (0.0..1.0).contains(ratio)))
        && dtype.is_float()
    {
        return fixed_dropout(node, is_training, ratio, seed, mask_dtype);
    }
    let Some(is_training) = mode.filter(|&mode| node.scalar_of(mode) != Some(Scalar::Bool(false))) else {
        if node.wants_output(1) {
            node.set_output(1, node.op("ones_as", &[x]).arg("dtype", mask_dtype).add()?);
        }
        return Ok(x);
    };
    let ratio = node.cast(
        ratio.map_or_else(|| NDArray::scalar(stated_ratio).map(|ratio| node.constant(ratio)), Ok)?,
        wide,
    )?;
    let ratio = node.call("select", &[is_training, ratio, node.scalar_like(ratio, 0)?])?;
    let points =
        draw(node, "random_uniform", (node.call("shape_of", &[x])?, wide), own_stream(node, seed)?).add()?;
    let kept = node.call("greater_equal", &[points, ratio])?;
    node.set_output(1, node.cast(kept, mask_dtype)?);
    let scaled = node.call("divide", &[x, node.call("subtract", &[node.scalar_like(ratio, 1)?, ratio])?])?;
    node.cast(node.call("select", &[kept, scaled, node.scalar_like(scaled, 0)?])?, dtype)
}

/// This stays a `dropout` in either mode, so that a trainer can switch it.
fn fixed_dropout(
    node: &Site<'_>,
    is_training: bool,
    ratio: f64,
    seed: Option<u64>,
    mask_dtype: DType,
) -> Result<Value> {
    let seed =
        is_training.then(|| node.op("next_seed", &[]).optional_arg("first", seed).add()).transpose()?;
    let dropped = |x| {
        let call = node.op("dropout", &[x]).optional_input(None).optional_input(seed);
        call.arg("keep_probability", 1.0 - ratio).arg("training", is_training).add()
    };
    if node.wants_output(1) {
        let ones = node.call("ones_as", &[node.input(0)?])?;
        let kept = node.cast(if is_training { dropped(ones)? } else { ones }, DType::Bool)?;
        node.set_output(1, node.cast(kept, mask_dtype)?);
    }
    dropped(node.input(0)?)
}
