//! Colour spaces, and adjustments of hue, saturation and contrast.

use crate::{
    families::lists::{check_one_element, with_shape},
    prelude::*,
};

/// Each row gives one channel of the result.
type ColorMatrix = [[f64; 3]; 3];

const LUMA: [f64; 3] = [0.299, 0.587, 0.114];
const RGB_TO_YUV: ColorMatrix =
    [LUMA, [-0.14714119, -0.28886916, 0.43601035], [0.61497538, -0.51496512, -0.10001026]];
const YUV_TO_RGB: ColorMatrix =
    [[1.0, 0.0, 1.13988303], [1.0, -0.394642334, -0.58062185], [1.0, 2.03206185, 0.0]];
const RGB_TO_YIQ: ColorMatrix =
    [LUMA, [0.59590059, -0.27455667, -0.32134392], [0.2115, -0.52273617, 0.31119955]];
const YIQ_TO_RGB: ColorMatrix =
    [[1.0, 0.95598634, 0.6208248], [1.0, -0.27201283, -0.64720424], [1.0, -1.10674021, 1.70423049]];

/// The weights of grey, in ten-thousandths, so that integer pixels are weighed exactly.
const GRAY: [f64; 3] = [2989.0, 5870.0, 1140.0];

fn channel_axis(call: &Call<'_>) -> Result<usize> {
    let shape = &call.input(0).shape;
    let axis = normalize_axis(call.arg("axis")?, shape.len())?;
    ensure!(shape[axis].may_equal(3), Shape, "axis {axis} of `x` {shape} must have 3 channels");
    Ok(axis)
}

fn channels(call: &Call<'_>) -> Result<[NDArray; 3]> {
    let (x, axis) = (call.array(0)?, channel_axis(call)?);
    Ok([x.slice(axis, 0..1)?, x.slice(axis, 1..2)?, x.slice(axis, 2..3)?])
}

fn join_channels(scope: &mut Scope<'_>, call: &Call<'_>, channels: [NDArray; 3]) -> Result<[NDArray; 1]> {
    Ok([scope.call("concat", &channels.each_ref(), &Args::new().with("axis", channel_axis(call)?))?])
}

/// Applies `formula` to a pixel in its accumulator dtype, and rounds the results once.
fn on_wide<'e>(pixel: [Expr<'e>; 3], formula: impl Fn([Expr<'e>; 3]) -> [Expr<'e>; 3]) -> [Expr<'e>; 3] {
    let dtype = pixel[0].dtype();
    formula(pixel.map(|channel| channel.cast(dtype.accumulator()))).map(|channel| channel.cast(dtype))
}

fn weighted_sum<'e>(pixel: [Expr<'e>; 3], weights: [f64; 3]) -> Expr<'e> {
    pixel[0] * weights[0] + pixel[1] * weights[1] + pixel[2] * weights[2]
}

/// The largest channel, and its distance from the smallest.
fn value_and_chroma([r, g, b]: [Expr<'_>; 3]) -> [Expr<'_>; 2] {
    let value = r.max(g).max(b);
    [value, value - r.min(g).min(b)]
}

/// `top / bottom`, or 0 where `bottom` is, with a finite gradient there.
fn ratio<'e>(top: Expr<'e>, bottom: Expr<'e>) -> Expr<'e> {
    bottom.ne(0.0).select(top / bottom.ne(0.0).select(bottom, 1.0), 0.0)
}

/// In turns, from 0 to 1.
fn hue(pixel @ [r, g, b]: [Expr<'_>; 3]) -> Expr<'_> {
    let [value, chroma] = value_and_chroma(pixel);
    let past_red = g.lt(b).select(g - b + chroma * 6.0, g - b);
    let past_green = value.eq(g).select(b - r + chroma * 2.0, r - g + chroma * 4.0);
    ratio(value.eq(r).select(past_red, past_green), chroma * 6.0)
}

/// Any hue is taken modulo 1.
fn from_hue<'e>(hue: Expr<'e>, value: Expr<'e>, chroma: Expr<'e>) -> [Expr<'e>; 3] {
    let sixths = (hue - hue.floor()) * 6.0;
    // A channel is at its largest within one sixth of its own hue, and at its smallest beyond two.
    let distances = [3.0 - (sixths - 3.0).abs(), (sixths - 2.0).abs(), (sixths - 4.0).abs()];
    distances.map(|distance| value - chroma * (distance - 1.0).max(0.0).min(1.0))
}

fn rgb_to_hsv(pixel: [Expr<'_>; 3]) -> [Expr<'_>; 3] {
    let [value, chroma] = value_and_chroma(pixel);
    [hue(pixel), ratio(chroma, value), value]
}

fn shift_hue<'e>(pixel: [Expr<'e>; 3], delta: Expr<'e>) -> [Expr<'e>; 3] {
    let [value, chroma] = value_and_chroma(pixel);
    from_hue(hue(pixel) + delta, value, chroma)
}

/// At a fixed hue and value, each channel's distance from the value is proportional to the saturation.
fn scale_saturation<'e>(pixel: [Expr<'e>; 3], factor: Expr<'e>) -> [Expr<'e>; 3] {
    let [value, chroma] = value_and_chroma(pixel);
    let factor = (chroma * factor).gt(value).select(ratio(value, chroma), factor).max(0.0);
    pixel.map(|channel| value - (value - channel) * factor)
}

fn of_pixels(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .arg(Param::int("axis", "The axis of the three channels.").default(-1))
}

fn pixels(shape: &[usize]) -> Sample {
    Sample::new().uniform(shape, 0.125, 1.0)
}

fn conversion(
    name: &str,
    doc: &str,
    formula: impl for<'e> Fn([Expr<'e>; 3]) -> [Expr<'e>; 3] + Send + Sync + 'static,
) -> Op {
    of_pixels(name, doc, DTypeSet::FLOAT)
        .shape(|call| channel_axis(call).map(|_| call.input(0).clone()))
        .composite(move |scope, call| {
            let converted = scope.map_many(channels(call)?.each_ref(), |pixel| on_wide(pixel, &formula))?;
            join_channels(scope, call, converted)
        })
        .sample(pixels(&[2, 5, 3]))
        .sample(pixels(&[3, 7]).arg("axis", 0))
}

fn linear_conversion(name: &str, doc: &str, matrix: ColorMatrix) -> Op {
    conversion(name, doc, move |pixel| matrix.map(|weights| weighted_sum(pixel, weights)))
}

fn grayscale() -> Op {
    let doc = "0.2989 r + 0.587 g + 0.114 b, as one channel. An integer result is truncated.";
    of_pixels("rgb_to_grayscale", doc, DTypeSet::NUMERIC)
        .aliases(["rgb_to_grs"])
        .shape(|call| {
            let mut shape = call.input(0).shape.clone();
            shape[channel_axis(call)?] = 1.into();
            Ok(with_shape(call, shape))
        })
        .composite(|scope, call| {
            let dtype = call.input(0).dtype;
            Ok([scope.map(channels(call)?.each_ref(), |pixel| match dtype.is_float() {
                true => weighted_sum(pixel.map(|x| x.cast(dtype.accumulator())), GRAY.map(|w| w / 1e4))
                    .cast(dtype),
                false => (weighted_sum(pixel.map(|x| x.cast(DType::Float64)), GRAY) / 1e4).cast(dtype),
            })?])
        })
        .sample(Sample::new().uniform(&[2, 5, 3], 0.0, 100.0))
}

/// Adds the amount of an adjustment, which is the second input or an arg of the same name.
fn with_amount(op: Op, name: &str, doc: &str) -> Op {
    op.input(Input::new(name, DTypeSet::FLOAT).optional()).arg(Param::float(name, doc))
}

fn check_amount(call: &Call<'_>) -> Result<()> {
    let name = call.input_name(1);
    let is_given = call.optional(1).is_some() || call.args().raw(name).is_some();
    ensure!(is_given, Value, "`{name}` is required, as an input or as an arg");
    check_one_element(call, 1, name)
}

/// The amount as an array of rank 0, in the dtype that the pixels are computed in.
fn amount(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    let dtype = call.input(0).dtype.accumulator();
    match call.optional_array(1) {
        Some(amount) => scope.cast(&amount.reshape(&[])?, dtype),
        None => NDArray::from_scalars(dtype, &[], [Scalar::Float(call.arg(call.input_name(1))?)]),
    }
}

fn adjustment(
    name: &str,
    doc: &str,
    [amount_name, amount_doc]: [&'static str; 2],
    formula: for<'e> fn([Expr<'e>; 3], Expr<'e>) -> [Expr<'e>; 3],
) -> Op {
    with_amount(of_pixels(name, doc, DTypeSet::FLOAT), amount_name, amount_doc)
        .shape(|call| channel_axis(call).and(check_amount(call)).map(|()| call.input(0).clone()))
        .composite(move |scope, call| {
            let ([r, g, b], amount) = (channels(call)?, amount(scope, call)?);
            let adjusted = scope.map_many([&r, &g, &b, &amount], |[r, g, b, amount]| {
                on_wide([r, g, b], |pixel| formula(pixel, amount))
            })?;
            join_channels(scope, call, adjusted)
        })
        .sample(pixels(&[2, 5, 3]).values(&[], [0.375]))
        .sample(pixels(&[3, 7]).arg("axis", 0).arg(amount_name, 1.75))
}

/// `first_axis` gives, from the rank, the first of the axes that a mean is taken over.
fn contrast(name: &str, means: &str, first_axis: fn(usize) -> usize) -> Op {
    let doc = format!("Scales each value's distance from its channel's mean {means}. Channels are last.");
    let op = Op::new(name, doc).input(Input::new("x", DTypeSet::FLOAT));
    with_amount(op, "factor", "The factor on the distances.")
        .shape(|call| {
            let x = call.input(0);
            ensure!(x.rank() >= 3, Shape, "input `x` must end in the axes HWC, but has shape {}", x.shape);
            check_amount(call).map(|()| x.clone())
        })
        .wide_composite(move |scope, call, inputs| {
            let ([x], factor) = (inputs.first()?, amount(scope, call)?);
            // Both passes over x take whole rows of pixels, since three channels alone fill no vector.
            let over = |axes: Vec<usize>| Args::new().with("axes", axes).with("keep_dims", true);
            let width = x.rank() - 2;
            let row = scope.call("reduce_mean", &[x], &over((first_axis(x.rank())..width).collect()))?;
            let mean = scope.call("reduce_mean", &[&row], &over(vec![width]))?;
            let mean = scope.dense(&mean.broadcast_to(row.shape())?)?;
            Ok([scope.map([x, &mean, &factor], |[x, mean, factor]| (x - mean) * factor + mean)?])
        })
        .sample(pixels(&[2, 3, 4, 3]).values(&[], [1.5]))
        .sample(pixels(&[3, 4, 1]).arg("factor", 0.5))
}

declare_ops![
    conversion(
        "rgb_to_hsv",
        "Hue in turns from 0 to 1, saturation, and the largest channel as the value.",
        rgb_to_hsv
    ),
    conversion(
        "hsv_to_rgb",
        "The inverse of rgb_to_hsv. The hue is taken modulo 1.",
        |[hue, saturation, value]| { from_hue(hue, value, value * saturation) }
    ),
    linear_conversion("rgb_to_yuv", "Luma and the two colour differences of analogue PAL.", RGB_TO_YUV),
    linear_conversion("yuv_to_rgb", "The inverse of rgb_to_yuv. Nothing is clamped.", YUV_TO_RGB),
    linear_conversion("rgb_to_yiq", "Luma and the two colour differences of NTSC.", RGB_TO_YIQ),
    linear_conversion(
        "yiq_to_rgb",
        "The inverse of rgb_to_yiq, to four digits. Nothing is clamped.",
        YIQ_TO_RGB
    ),
    grayscale(),
    adjustment(
        "adjust_hue",
        "Rotates the hue of RGB pixels.",
        ["delta", "The rotation, in turns."],
        shift_hue
    ),
    adjustment(
        "adjust_saturation",
        "Scales the HSV saturation of RGB pixels, and clamps it between 0 and 1.",
        ["factor", "The factor on the saturation."],
        scale_saturation,
    ),
    contrast("adjust_contrast", "over all the images", |_| 0),
    contrast("adjust_contrast_v2", "in its own image", |rank| rank - 3),
];
