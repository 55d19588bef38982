//! ND4J's resizing ops that choose among several methods, as TensorFlow's two versions of `image.resize` do.

use super::{
    Resizing,
    filter::{Filter, Interpolation},
    images::{align_corners_arg, corner_filter, image_resizing, resized_shape, with_image},
    interpolated_dtype, resizing,
};
use crate::prelude::*;

/// In the order of ND4J's codes.
static METHODS: [&str; 8] =
    ["bilinear", "nearest", "bicubic", "area", "gaussian", "lanczos3", "lanczos5", "mitchell"];

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (image, mut shape) = (call.input(0), resized_shape(call)?);
    if call.arg("preserve_aspect_ratio")? {
        let row = shape.len() - 3;
        shape[row + 1] = match [shape[row], image.shape[row], image.shape[row + 1]].map(Dim::known) {
            [Some(rows), Some(height), Some(width)] => {
                rows.saturating_mul(width).div_ceil(height.max(1)).into()
            }
            _ => Dim::Unknown,
        };
    }
    let is_nearest = call.arg::<&str>("method")? == "nearest";
    Ok(ArrayType::new(if is_nearest { image.dtype } else { interpolated_dtype(image.dtype) }, shape))
}

fn with_methods(name: &str, doc: &str, methods: &'static [&'static str]) -> Op {
    let doc = format!("{doc} Integers give float32, except with \"nearest\".");
    let op = with_image(name, &doc, DTypeSet::NUMERIC)
        .arg(Param::choice("method", methods, "How values are interpolated.").default(methods[0]))
        .arg(
            Param::bool(
                "preserve_aspect_ratio",
                "Takes the width from the new height, rounded up, and not from `size`.",
            )
            .default(false),
        )
        .shape(result_type);
    let sample =
        |&method: &&str| Sample::new().random(&[2, 3, 5, 4]).arg("size", [7, 2]).arg("method", method);
    methods.iter().map(sample).fold(op, Op::sample)
}

fn half_pixel_filter<'a>(call: &Call<'a>) -> Result<Filter<'a>> {
    let method: &str = call.arg("method")?;
    let (interpolation, usual_coordinates) = match method {
        "bilinear" => (Interpolation::Linear, "half_pixel"),
        "nearest" => (Interpolation::Nearest(call.arg("rounding")?), "tf_half_pixel_for_nn"),
        "bicubic" => (Interpolation::Cubic(call.arg("cubic_coefficient")?), "half_pixel"),
        "area" => (Interpolation::Area, "half_pixel"),
        "gaussian" => (Interpolation::Gaussian, "half_pixel"),
        "lanczos3" => (Interpolation::Lanczos(3.0), "half_pixel"),
        "lanczos5" => (Interpolation::Lanczos(5.0), "half_pixel"),
        _ => (Interpolation::Mitchell, "half_pixel"),
    };
    let coordinates = call.arg::<Option<&str>>("coordinates")?.unwrap_or(usual_coordinates);
    ensure!(
        method != "area" || coordinates == usual_coordinates,
        Value,
        "the method \"area\" needs the coordinates \"half_pixel\", not {coordinates:?}"
    );
    let antialias: bool = call.arg("antialias")?;
    Ok(Filter {
        antialias,
        exclude_outside: call.arg("exclude_outside")?,
        snaps_positions: method == "bicubic" && !antialias,
        ..Filter::new(interpolation, coordinates)
    })
}

fn plan<'a>(call: &Call<'a>, filter: Filter<'a>) -> Result<Resizing<'a>> {
    image_resizing(call, filter, &result_type(call)?.shape)
}

fn image_resize() -> Op {
    let doc = "Resizes NHWC or HWC images, keeping their outer edges where they are, as TensorFlow 2 does. Without \
               `antialias`, \"bicubic\" rounds positions to 1/1024 of a pixel.";
    let op = with_methods("image_resize", doc, &METHODS)
        .arg(Param::bool("antialias", "Widens the filter along an axis that shrinks.").default(false))
        .arg(Param::choice(
            "coordinates",
            &["asymmetric", "half_pixel", "tf_half_pixel_for_nn"],
            "As in `resize`. The default is \"tf_half_pixel_for_nn\" for \"nearest\", and else \"half_pixel\".",
        ))
        .arg(
            Param::choice("rounding", &["floor", "round_prefer_floor", "round_prefer_ceil", "ceil"], "Which pixel is nearest.")
                .default("floor"),
        )
        .arg(Param::bool("exclude_outside", "Leaves out pixels past the edge, which otherwise repeat it.").default(true))
        .arg(Param::float("cubic_coefficient", "The slope of the cubic filter at a distance of 1.").default(-0.5))
        .sample(Sample::new().random(&[9, 6, 1]).values(&[2], [4, 1]).arg("antialias", true).arg("preserve_aspect_ratio", true));
    resizing(op, |call| plan(call, half_pixel_filter(call)?))
}

fn resize_images() -> Op {
    let doc = "resize_bilinear, resize_nearest_neighbor, resize_bicubic or resize_area, as in TensorFlow 1.";
    let op = with_methods("resize_images", doc, &METHODS[..4]).arg(align_corners_arg());
    resizing(op, |call| plan(call, corner_filter(call.arg("method")?, call.arg("align_corners")?, false)?))
}

declare_ops![image_resize(), resize_images()];
