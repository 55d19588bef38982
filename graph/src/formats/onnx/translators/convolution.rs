//! Convolution and its relatives.

use super::{
    prelude::*,
    window::{auto_pad, sliding},
};

pub(super) const TABLE: Table = &[
    ("CausalConvWithState", |node| {
        causal_conv(node, if node.opset >= 29 { node.attribute_or("dilation", 1i64)? } else { 1 })
    }),
    ("com.microsoft.CausalConvWithState", |node| {
        for (name, supported) in [("ndim", 1i64), ("state_window", 0), ("channels_last", 0)] {
            let value = node.attribute_or(name, supported)?;
            ensure!(value == supported, Unsupported, "a `{name}` of {value} is not supported");
        }
        causal_conv(node, node.attribute_or("dilation", 1i64)?)
    }),
    ("Col2Im", |node| {
        let call = node.op("col2im", &[node.input(0)?]);
        with_steps(node, call.ints("size", node.optional_ints(1)?).ints("kernel", node.optional_ints(2)?))?
            .add()
    }),
    ("Conv", |node| convolve(node, node.input(0)?, node.input(1)?, node.optional_input(2))),
    ("ConvTranspose", conv_transpose),
    ("DeformConv", deform_conv),
];

/// Adds the args of a window that has no `auto_pad`.
fn with_steps<'a>(node: &Site<'a>, call: PendingCall<'a>) -> Result<PendingCall<'a>> {
    let list = |name| node.optional_attribute::<&[i64]>(name);
    Ok(call
        .optional_arg("strides", list("strides")?)
        .optional_arg("dilation", list("dilations")?)
        .optional_arg("padding", list("pads")?))
}

/// The number of spatial axes. It checks `kernel_shape`, which only repeats the weights' shape.
pub(super) fn spatial_rank(node: &Site<'_>, x: Value, weights: Value) -> Result<usize> {
    let Some(kernel) = node.optional_attribute::<&[i64]>("kernel_shape")? else {
        return Ok(node.rank(weights).or_else(|_| node.rank(x))?.saturating_sub(2));
    };
    let shape = node.shape(weights).unwrap_or_default();
    let agrees = |(dim, &extent): (&Dim, &i64)| dim.known().is_none_or(|known| known as i64 == extent);
    ensure!(
        shape.iter().skip(2).zip(kernel).all(agrees),
        Shape,
        "`kernel_shape` is {kernel:?}, but the weights have shape {shape}"
    );
    Ok(kernel.len())
}

/// Starts the one of `ops` that fits the weights, whose first two axes are `channel_axes`.
fn filtering<'a>(
    node: &Site<'a>,
    ops: [&'static str; 3],
    channel_axes: &str,
    [x, weights]: [Value; 2],
) -> Result<PendingCall<'a>> {
    let rank = spatial_rank(node, x, weights)?;
    Ok(sliding(node, ops, rank, &[x, weights])?
        .arg("weight_layout", format!("{channel_axes}{}", &"DHW"[3 - rank..]))
        .arg("groups", node.attribute_or("group", 1i64)?))
}

/// The convolution that the node's attributes describe.
pub(super) fn convolve(node: &Site<'_>, x: Value, weights: Value, bias: Option<Value>) -> Result<Value> {
    filtering(node, ["conv1d", "conv2d", "conv3d"], "OI", [x, weights])?.optional_input(bias).add()
}

fn conv_transpose(node: &Site<'_>) -> Result<Value> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let call = filtering(node, ["deconv1d", "deconv2d", "deconv3d"], "IO", [x, weights])?
        .optional_input(node.optional_input(2))
        .optional_arg("output_padding", node.optional_attribute::<&[i64]>("output_padding")?);
    let Some(shape) = node.optional_attribute::<&[i64]>("output_shape")? else { return call.add() };
    // Some exporters put the batch and the channels in it too. The specification has it replace `pads`.
    let rank = spatial_rank(node, x, weights)?;
    let size = if shape.len() == rank + 2 { &shape[2..] } else { shape };
    let mode = if auto_pad(node)? == "SAME_UPPER" { "same" } else { "same_lower" };
    call.arg("size", size).arg("padding", 0).arg("padding_mode", mode).add()
}

fn deform_conv(node: &Site<'_>) -> Result<Value> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    spatial_rank(node, x, weights)?;
    with_steps(node, node.op("deform_conv", &[x, weights, node.input(2)?]))?
        .optional_input(node.optional_input(3))
        .optional_input(node.optional_input(4))
        .arg("groups", node.attribute_or("group", 1i64)?)
        .arg("offset_groups", node.attribute_or("offset_group", 1i64)?)
        .add()
}

fn causal_conv(node: &Site<'_>, dilation: i64) -> Result<Value> {
    let (x, weights) = (node.input(0)?, node.input(1)?);
    let Some(&[Dim::Known(channels), _, Dim::Known(taps @ 1..)]) = node.shape(weights).as_deref() else {
        bail!(Unsupported, "the weights must have a fixed shape of [channels, 1, taps]");
    };
    let history = (taps as i64 - 1).checked_mul(dilation).filter(|_| dilation > 0);
    let history = history.ok_or_else(|| error!(Value, "a `dilation` of {dilation} is out of range"))?;
    let whole = match node.optional_input(3) {
        Some(past) => {
            // It checks the state's length, since a wrong one would shift the result.
            let leading = node.op("shape_of", &[x]).arg("end", 2).add()?;
            let past =
                node.call("reshape", &[past, node.call("concat", &[leading, node.vector(&[history])?])?])?;
            node.op("concat", &[past, x]).arg("axis", 2).add()?
        }
        None => node.op("pad", &[x]).arg("paddings", [0, 0, 0, 0, history, 0]).add()?,
    };
    let from = |value, start: i64| {
        node.op("slice_axes", &[value]).arg("starts", [start]).arg("ends", [i64::MAX]).arg("axes", [2]).add()
    };
    node.set_output(1, from(whole, if history == 0 { i64::MAX } else { -history })?);

    // Causal padding and a slice, since with no new input not even one window fits.
    let convolved = node
        .op("conv1d", &[whole, weights])
        .optional_input(node.optional_input(2))
        .arg("weight_layout", "OIW")
        .arg("groups", channels)
        .arg("dilation", dilation)
        .arg("padding_mode", "causal")
        .add()?;
    let y = from(convolved, history)?;
    match node.attribute_or("activation", "none")? {
        "none" => Ok(y),
        "silu" | "swish" => node.call("swish", &[y]),
        other => bail!(Unsupported, "an `activation` of {other:?} is not supported"),
    }
}
