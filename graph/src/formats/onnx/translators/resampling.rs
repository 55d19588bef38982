//! Resizing, and sampling at points or over boxes.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("AffineGrid", |node| {
        let call = node.op("affine_grid", &[node.input(0)?]).ints("size", node.optional_ints(1)?);
        call.arg("align_corners", node.attribute_or("align_corners", false)?).add()
    }),
    ("GridSample", grid_sample),
    ("MaxRoiPool", max_roi_pool),
    ("Resize", |node| if node.opset < 11 { by_scales(node, node.input(1)?) } else { resize(node) }),
    ("RoiAlign", roi_align),
    ("Upsample", upsample),
];

/// `Upsample`, and `Resize` before it had a choice of coordinates.
fn by_scales(node: &Site<'_>, scales: Value) -> Result<Value> {
    let mode = node.attribute_or("mode", "nearest")?;
    node.op("resize", &[node.input(0)?])
        .optional_input(None)
        .optional_input(Some(scales))
        .arg("mode", if mode == "bilinear" { "linear" } else { mode })
        .arg("coordinates", "asymmetric")
        .arg("rounding", "floor_unless_shrinking")
        .add()
}

fn upsample(node: &Site<'_>) -> Result<Value> {
    if node.opset >= 9 {
        return by_scales(node, node.input(1)?);
    }
    let scales: &[f32] = node.attribute("scales")?;
    by_scales(node, node.constant(NDArray::from_slice(scales, &[scales.len()])?))
}

fn resize(node: &Site<'_>) -> Result<Value> {
    let mode = node.attribute_or("mode", "nearest")?;
    let coordinates = node.attribute_or("coordinate_transformation_mode", "half_pixel")?;
    // The specification gives `roi` no effect with other coordinates, nor `antialias` with nearest.
    let crop = node.optional_input(1).filter(|_| coordinates == "tf_crop_and_resize");
    let antialias = node.attribute_or("antialias", false)? && mode != "nearest";
    node.op("resize", &[node.input(0)?])
        .ints("sizes", node.optional_ints(3)?)
        .optional_input(node.optional_input(2))
        .optional_input(crop)
        .arg("mode", mode)
        .arg("coordinates", coordinates)
        .arg("antialias", antialias)
        .optional_arg("axes", node.optional_attribute::<&[i64]>("axes")?)
        .optional_arg("rounding", node.optional_attribute::<&str>("nearest_mode")?)
        .optional_arg("aspect_ratio", node.optional_attribute::<&str>("keep_aspect_ratio_policy")?)
        .optional_arg("exclude_outside", node.optional_attribute::<bool>("exclude_outside")?)
        .optional_arg("cubic_coefficient", node.optional_attribute::<f32>("cubic_coeff_a")?)
        .optional_arg("fill", node.optional_attribute::<f32>("extrapolation_value")?)
        .add()
}

fn grid_sample(node: &Site<'_>) -> Result<Value> {
    let (x, grid) = (node.input(0)?, node.input(1)?);
    // The two may have any dtypes.
    let keeps_dtype = node.dtype(x).is_float() && node.dtype(grid) != DType::Float64;
    let dtype = if keeps_dtype { node.dtype(x) } else { DType::Float64 };
    // Before opset 20 the modes were "bilinear" and "bicubic".
    let mode = node.attribute_or("mode", "linear")?;
    let sampled = node
        .op("grid_sample", &[node.cast(x, dtype)?, node.cast(grid, dtype.accumulator())?])
        .arg("mode", mode.strip_prefix("bi").unwrap_or(mode))
        .arg("padding_mode", node.attribute_or("padding_mode", "zeros")?)
        .arg("align_corners", node.attribute_or("align_corners", false)?)
        .add()?;
    node.cast(sampled, node.dtype(x))
}

fn roi_align(node: &Site<'_>) -> Result<Value> {
    let default = if node.opset < 16 { "output_half_pixel" } else { "half_pixel" };
    let aligned = match node.attribute_or("coordinate_transformation_mode", default)? {
        "half_pixel" => true,
        "output_half_pixel" => false,
        other => bail!(Unsupported, "a `coordinate_transformation_mode` of {other:?} is not supported"),
    };
    let mode = node.attribute_or("mode", "avg")?;
    node.op("roi_align", &[node.input(0)?, node.input(1)?, node.input(2)?])
        .arg("size", [node.attribute_or("output_height", 1i64)?, node.attribute_or("output_width", 1i64)?])
        .arg("scale", node.attribute_or("spatial_scale", 1f32)?)
        .arg("samples", node.attribute_or("sampling_ratio", 0i64)?.max(0))
        .arg("mode", if mode == "avg" { "mean" } else { mode })
        .arg("aligned", aligned)
        .add()
}

/// Each row of the second input is an image's number and a box.
fn max_roi_pool(node: &Site<'_>) -> Result<Value> {
    let rows = node.input(1)?;
    let images =
        node.cast(node.op("gather", &[rows]).arg("indices", 0).arg("axis", 1).add()?, DType::Int64)?;
    let boxes =
        node.op("slice_axes", &[rows]).arg("starts", [1]).arg("ends", [i64::MAX]).arg("axes", [1]).add()?;
    node.op("roi_pool", &[node.input(0)?, boxes, images])
        .arg("size", node.attribute::<&[i64]>("pooled_shape")?)
        .arg("scale", node.attribute_or("spatial_scale", 1f32)?)
        .add()
}
