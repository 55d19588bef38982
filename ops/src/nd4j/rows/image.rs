//! Image ops.

use ndgraph_shape::{DType, Result, bail};

use super::{Binding, OpRow, Outputs, row, with_vector};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("resize_bilinear resize_nearest_neighbor").i("size*2").b("align_corners half_pixel_centers"),
    row("resize_bicubic").b("align_corners half_pixel_centers").then(in_float32),
    row("resize_area").i("size*2").b("align_corners").then(in_float32),
    row("resize_images").b("align_corners preserve_aspect_ratio").then(resize_images),
    row("image_resize").t("cubic_coefficient").b("preserve_aspect_ratio antialias exclude_outside").then(image_resize)
        .i("method=bilinear|nearest|bicubic|area|gaussian|lanczos3|lanczos5|mitchell \
            coordinates=asymmetric|half_pixel|tf_half_pixel_for_nn rounding=floor|round_prefer_floor|round_prefer_ceil|ceil"),
    row("crop_and_resize").i("method=bilinear|nearest").t("fill").then(with_vector::<2>),
    row("extract_image_patches").i("kernel*2 strides*2 dilation*2 padding_mode=explicit|same"),
    row("dilation2d").i("padding_mode=explicit|same").then(dilation2d),
    row("rgb_to_grs rgb_to_hsv hsv_to_rgb rgb_to_yuv yuv_to_rgb rgb_to_yiq yiq_to_rgb").i("axis"),
    row("adjust_hue").i("axis").t("delta"),
    row("adjust_saturation").i("axis").t("factor"),
    row("adjust_contrast adjust_contrast_v2").t("factor"),
    row("non_max_suppression non_max_suppression_v3 non_max_suppression_overlaps").i("max_count").t("overlap_threshold score_threshold")
        .then(with_vector::<1>),
];

/// These ops give float32 whatever their input is.
fn in_float32(binding: Binding<'_, '_>) -> Outputs {
    binding.emit_then(|_, image| image.cast(DType::Float32))
}

fn image_resize(binding: Binding<'_, '_>) -> Outputs {
    if binding.args.get("method") == Some(&"nearest".into()) { binding.emit() } else { in_float32(binding) }
}

/// The size and the method are each an input or else iArgs.
fn resize_images(mut binding: Binding<'_, '_>) -> Outputs {
    const METHODS: [&str; 4] = ["bilinear", "nearest", "bicubic", "area"];
    let (iargs, has_size) = (&binding.translation.i, binding.inputs.len() > 1);
    binding.read(iargs, if has_size { "" } else { "size*2" })?;
    let code = match binding.inputs.len() {
        3 => binding.input(2)?.as_arg("method")?.parse()?,
        _ => iargs.get(if has_size { 0 } else { 2 }).unwrap_or(0),
    };
    let Some(&method) = usize::try_from(code).ok().and_then(|code| METHODS.get(code)) else {
        bail!(Value, "`method` must be from 0 to 3, not {code}");
    };
    binding.inputs.pop_if(|_| binding.translation.inputs.len() == 3);
    binding.set("method", method);
    in_float32(binding)
}

/// The rates and the strides have a value for each axis of NHWC, and are two more inputs or else iArgs.
fn dilation2d(mut binding: Binding<'_, '_>) -> Outputs {
    let translation = binding.translation;
    for (position, name) in ["dilation", "strides"].into_iter().enumerate() {
        let steps: Vec<i64> = match translation.optional_input(2 + position) {
            Some(input) => input.as_arg(name)?.parse()?,
            None => {
                (1..5).map(|axis| translation.i.required(4 * position + axis, name)).collect::<Result<_>>()?
            }
        };
        let [1, rows, columns, 1] = steps[..] else {
            bail!(Value, "`{name}` must be [1, rows, columns, 1], not {steps:?}");
        };
        binding.set(name, [rows, columns]);
    }
    if binding.inputs.len() == 4 {
        binding.inputs.truncate(2);
    }
    binding.emit()
}
