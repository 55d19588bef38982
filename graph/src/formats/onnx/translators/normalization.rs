//! Softmax and the normalisations.

use ndgraph_shape::MAX_RANK;

use super::prelude::*;
use crate::formats::onnx::{proto::is_standard, tensor};

pub(super) const TABLE: Table = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("InstanceNormalization", instance_norm),
    ("LayerNormalization", |node| {
        layer_norm(node, [node.input(0)?, node.input(1)?], node.optional_input(2), true)
    }),
    ("LRN", lrn),
    ("LogSoftmax", |node| softmax(node, "log_softmax")),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", |node| Ok(rms_norm(node, node.input(0)?, node.input(1)?)?[0])),
    ("SimplifiedLayerNormalization", |node| {
        node.set_outputs(&rms_norm(node, node.input(0)?, node.input(1)?)?)
    }),
    ("Softmax", |node| softmax(node, "softmax")),
];

fn epsilon(node: &Site<'_>) -> Result<f32> {
    node.attribute_or("epsilon", if is_standard(&node.proto().domain) { 1e-5 } else { 1e-12 })
}

fn softmax(node: &Site<'_>, op: &'static str) -> Result<Value> {
    let axis = node.attribute_or("axis", if node.opset < 13 { 1 } else { -1 })?;
    softmax_of_opset(node, op, node.input(0)?, axis, node.opset)
}

pub(super) fn softmax_of_opset(
    node: &Site<'_>,
    op: &'static str,
    x: Value,
    axis: i64,
    opset: i64,
) -> Result<Value> {
    let is_last = axis == -1 || node.shape(x).is_some_and(|shape| shape.len() as i64 - 1 == axis);
    if opset >= 13 || is_last {
        return node.op(op, &[x]).arg("axis", axis).add();
    }
    // Before opset 13, all the axes from `axis` on compete together.
    let rows = node.op("flatten_2d", &[x]).arg("axis", axis).add()?;
    reshape_like(node, node.call(op, &[rows])?, x)
}

fn reshape_like(node: &Site<'_>, x: Value, like: Value) -> Result<Value> {
    node.call("reshape", &[x, node.call("shape_of", &[like])?])
}

fn batch_norm(node: &Site<'_>) -> Result<Value> {
    let x = node.input(0)?;
    let is_vector = node.shape(x).is_some_and(|shape| shape.len() == 1);
    if node.attribute_or("spatial", true)? && !is_vector {
        return batch_norm_of_channels(node, x, Ok, |statistic, _| Ok(statistic));
    }
    // Each element of an item has statistics of its own, as if it were a channel. A vector's items have one.
    let items = node.op("flatten_2d", &[x]).arg("axis", 1).add()?;
    let flatten = |parameter| node.op("reshape", &[parameter]).arg("shape", [-1]).add();
    let y =
        batch_norm_of_channels(node, items, flatten, |statistic, like| reshape_like(node, statistic, like))?;
    reshape_like(node, y, x)
}

/// `flatten` makes a vector of a parameter, and `unflatten` gives a vector the shape of one.
fn batch_norm_of_channels(
    node: &Site<'_>,
    x: Value,
    flatten: impl Fn(Value) -> Result<Value>,
    unflatten: impl Fn(Value, Value) -> Result<Value>,
) -> Result<Value> {
    let is_training = match node.opset {
        ..7 => !node.attribute_or("is_test", false)?,
        7..14 => (1..5).any(|position| node.wants_output(position)),
        _ => node.attribute_or("training_mode", false)?,
    };
    let momentum = node.attribute_or("momentum", 0.9f32)?;
    let parameter = |position| {
        let value = flatten(node.input(position)?)?;
        if node.dtype(value) == node.dtype(x) {
            Ok(value)
        } else {
            node.cast(value, node.dtype(x).accumulator())
        }
    };
    let [gamma, beta, mean, variance] = [parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?];
    if !is_training {
        let step = node.op("batchnorm", &[x, mean, variance, gamma, beta]);
        let step = step.optional_arg("momentum", node.has_attribute("momentum").then_some(momentum));
        return step.arg("axes", [1]).arg("epsilon", epsilon(node)?).add();
    }
    let step = node.op("batchnorm_training", &[x, gamma, beta]).arg("eps", epsilon(node)?);
    let results = step.add_with_outputs(3)?;
    // `for_evaluation` finds the running statistics by these ops.
    for position in [1, 2] {
        let running = node.input(position + 2)?;
        let of_batch = unflatten(results[position], running)?;
        let lag = node.call("subtract", &[running, of_batch])?;
        let kept = node.call("multiply", &[lag, node.scalar_like(lag, momentum)?])?;
        node.set_output(position, node.cast(node.call("add", &[of_batch, kept])?, node.dtype(running))?);
        if node.opset < 14 && node.wants_output(position + 2) {
            // As in ONNX Runtime and cuDNN, the "saved variance" is the inverse of the standard deviation.
            let saved = match position {
                1 => of_batch,
                _ => node.call(
                    "rsqrt",
                    &[node.call("add", &[of_batch, node.scalar_like(of_batch, epsilon(node)?)?])?],
                )?,
            };
            node.set_output(position + 2, node.cast(saved, node.dtype(running))?);
        }
    }
    Ok(results[0])
}

fn lrn(node: &Site<'_>) -> Result<Value> {
    let size: i64 = node.attribute("size")?;
    ensure!(size > 0, Value, "`size` must be positive, not {size}");
    node.op("lrn", &[node.input(0)?])
        .arg("axis", 1)
        .arg("depth", (size - 1) / 2)
        .arg("depth_after", size / 2)
        .arg("bias", node.attribute_or("bias", 1f32)?)
        .arg("alpha", f64::from(node.attribute_or("alpha", 1e-4f32)?) / size as f64)
        .arg("beta", node.attribute_or("beta", 0.75f32)?)
        .add()
}

/// The axes from `first` to the last, counted from the end so that the rank need not be known.
fn trailing_axes(node: &Site<'_>, x: Value, first: i64) -> Result<Vec<i64>> {
    let rank = if first < 0 { MAX_RANK } else { node.rank(x)? };
    Ok((normalize_axis(first, rank)? as i64 - rank as i64..0).collect())
}

/// The dtype that statistics are computed in, which is at least what `stash_type` asks for.
fn statistics_dtype(node: &Site<'_>, x: Value) -> Result<DType> {
    node.dtype(x).accumulator().promote(stash_type(node)?)
}

fn stash_type(node: &Site<'_>) -> Result<DType> {
    tensor::dtype(node.attribute_or("stash_type", 1)?)
}

fn mean(node: &Site<'_>, x: Value, axes: &[i64]) -> Result<Value> {
    node.op("reduce_mean", &[x]).arg("axes", axes).arg("keep_dims", true).add()
}

/// `1 / sqrt(mean(x²) + epsilon)`.
fn inverse_rms(node: &Site<'_>, x: Value, axes: &[i64]) -> Result<Value> {
    let mean_square = mean(node, node.call("square", &[x])?, axes)?;
    node.call("rsqrt", &[node.call("add", &[mean_square, node.scalar_like(x, epsilon(node)?)?])?])
}

/// `x` brought to mean 0 and variance 1 over `axes`, then its mean, then the inverse of its standard deviation.
fn standardize(node: &Site<'_>, x: Value, axes: &[i64]) -> Result<[Value; 3]> {
    let wide = node.cast(x, statistics_dtype(node, x)?)?;
    let mean = mean(node, wide, axes)?;
    let centred = node.call("subtract", &[wide, mean])?;
    let inverse = inverse_rms(node, centred, axes)?;
    Ok([node.cast(node.call("multiply", &[centred, inverse])?, node.dtype(x))?, mean, inverse])
}

fn scale_and_shift(node: &Site<'_>, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let scaled = node.call("multiply", &[x, scale])?;
    bias.map_or(Ok(scaled), |bias| node.call("add", &[scaled, bias]))
}

/// Whether `parameter` is sure to have the last `count` extents of `x`, and not to broadcast.
fn spans_last_axes(node: &Site<'_>, parameter: Value, x: Value, count: usize) -> bool {
    let x = node.shape(x).unwrap_or_default();
    let spans = |(from_end, dim): (usize, &Dim)| {
        dim.known().is_some_and(|extent| extent != 1 || x.iter().nth_back(from_end) == Some(dim))
    };
    node.shape(parameter)
        .is_some_and(|shape| shape.len() == count && shape.iter().rev().enumerate().all(spans))
}

/// If it `has_statistics`, the node's outputs 1 and 2 are the mean and the inverse of the standard deviation.
pub(super) fn layer_norm(
    node: &Site<'_>,
    [x, scale]: [Value; 2],
    bias: Option<Value>,
    has_statistics: bool,
) -> Result<Value> {
    let wants_statistics = has_statistics && (node.wants_output(1) || node.wants_output(2));
    let axes = trailing_axes(node, x, node.attribute_or("axis", -1)?)?;
    let fits_one_op = statistics_dtype(node, x)? == node.dtype(x).accumulator()
        && bias.into_iter().chain([scale]).all(|parameter| spans_last_axes(node, parameter, x, axes.len()));
    if fits_one_op && !wants_statistics {
        return node
            .op("layer_norm", &[x, scale])
            .optional_input(bias)
            .arg("axes", axes)
            .arg("epsilon", epsilon(node)?)
            .add();
    }
    let [standardized, mean, inverse] = standardize(node, x, &axes)?;
    if wants_statistics {
        node.set_output(1, node.cast(mean, stash_type(node)?)?);
        node.set_output(2, node.cast(inverse, stash_type(node)?)?);
    }
    scale_and_shift(node, standardized, scale, bias)
}

/// The result, and the inverse of the root mean square.
pub(super) fn rms_norm(node: &Site<'_>, x: Value, scale: Value) -> Result<[Value; 2]> {
    let x = node.cast(x, statistics_dtype(node, x)?)?;
    let inverse = inverse_rms(node, x, &trailing_axes(node, x, node.attribute_or("axis", -1)?)?)?;
    let normalized = node.cast(node.call("multiply", &[x, inverse])?, node.dtype(scale))?;
    Ok([node.call("multiply", &[normalized, scale])?, inverse])
}

fn instance_norm(node: &Site<'_>) -> Result<Value> {
    node.op("layer_norm", &node.all_inputs()?)
        .arg("axes", trailing_axes(node, node.input(0)?, 2)?)
        .arg("channels_first", true)
        .arg("epsilon", epsilon(node)?)
        .add()
}

fn group_norm(node: &Site<'_>) -> Result<Value> {
    let (x, groups) = (node.input(0)?, node.attribute::<i64>("num_groups")?);
    ensure!(groups > 0, Value, "`num_groups` must be positive, not {groups}");
    let reshape =
        |x, shape: &[i64]| node.op("reshape", &[x]).arg("shape", shape).arg("zero_copies_extent", true).add();
    let channels = node.op("shape_of", &[x]).arg("start", 1).arg("end", 2).add()?;
    let per_group = node.call("divide", &[channels, node.vector(&[groups])?])?;
    // [batch, group, channel of the group, the rest], which fails unless the groups divide the channels.
    let shape = node.call("concat", &[node.vector(&[0, groups])?, per_group, node.vector(&[0])?])?;
    let flat = node.op("expand_dims", &[reshape(x, &[0, 0, -1])?]).arg("axes", [2]).add()?;
    let grouped = node.op("reshape", &[flat, shape]).arg("zero_copies_extent", true).add()?;
    // These have an element for each group before opset 21, and for each channel since.
    let (scale, bias) =
        (reshape(node.input(1)?, &[groups, -1, 1])?, reshape(node.input(2)?, &[groups, -1, 1])?);
    let [standardized, ..] = standardize(node, grouped, &[2, 3])?;
    reshape_like(node, scale_and_shift(node, standardized, scale, Some(bias))?, x)
}

/// Unlike the others, this adds its epsilon to the standard deviation, not to the variance.
fn mean_variance_norm(node: &Site<'_>) -> Result<Value> {
    let is_across_channels = node.opset < 9 && node.attribute_or("across_channels", false)?;
    let usual_axes: &[i64] = if is_across_channels { &[0, 1, 2, 3] } else { &[0, 2, 3] };
    let (x, axes) = (node.input(0)?, node.attribute_or("axes", usual_axes)?);
    let wide = node.cast(x, node.dtype(x).accumulator())?;
    let centred = node.call("subtract", &[wide, mean(node, wide, axes)?])?;
    if node.opset < 9 && !node.attribute_or("normalize_variance", true)? {
        return node.cast(centred, node.dtype(x));
    }
    let deviation = node.call("sqrt", &[mean(node, node.call("square", &[centred])?, axes)?])?;
    let divisor =
        node.call("add", &[deviation, node.scalar_like(wide, node.attribute_or("epsilon", 1e-9f32)?)?])?;
    node.cast(node.call("divide", &[centred, divisor])?, node.dtype(x))
}

fn lp_norm(node: &Site<'_>) -> Result<Value> {
    let op = match node.attribute_or("p", 2i64)? {
        1 => "reduce_norm1",
        2 => "reduce_norm2",
        p => bail!(Unsupported, "`p` must be 1 or 2, not {p}"),
    };
    // The norm of halves may be too large for one.
    let dtype = node.dtype(node.input(0)?);
    let x = node.cast(node.input(0)?, dtype.accumulator())?;
    let norm =
        node.op(op, &[x]).arg("axes", [node.attribute_or("axis", -1i64)?]).arg("keep_dims", true).add()?;
    let zero = node.scalar_like(x, 0)?;
    let y =
        node.call("select", &[node.call("equals", &[norm, zero])?, zero, node.call("divide", &[x, norm])?])?;
    node.cast(y, dtype)
}
