//! ND4J's ops that resize the spatial axes of images.

use super::{
    Resizing,
    filter::{Filter, Interpolation, Span},
    interpolated_dtype, resizing,
};
use crate::{
    families::{
        lists::{extents_in, of_any_dtype, with_shape},
        nn::window::{LAYOUTS, sizes},
    },
    prelude::*,
};

/// Takes the `axes` of `input` to their extents in `output`.
fn spans(axes: std::ops::Range<usize>, input: &Shape, output: &Shape) -> Result<Vec<Span>> {
    let (input, output) = (input.extents()?, output.extents()?);
    Ok(axes
        .map(|axis| Span { axis, input: input[axis], output: output[axis], scale: None, crop: [0.0, 1.0] })
        .collect())
}

pub(super) fn resized_shape(call: &Call<'_>) -> Result<Shape> {
    let (mut shape, size) = (call.input(0).shape.clone(), extents_in(call, "size", 1)?);
    let rank = shape.len();
    ensure!(
        matches!(rank, 3 | 4),
        Shape,
        "input `image` must have the axes NHWC or HWC, but has shape {shape}"
    );
    ensure!(size.len() == 2, Value, "`size` must be a height and a width, not {size}");
    shape[rank - 3..rank - 1].copy_from_slice(&size);
    Ok(shape)
}

/// Takes the first input to the shape `output`.
pub(super) fn image_resizing<'a>(
    call: &Call<'a>,
    filter: Filter<'a>,
    output: &Shape,
) -> Result<Resizing<'a>> {
    let input = &call.input(0).shape;
    Ok(Resizing { filter, spans: spans(input.len() - 3..input.len() - 1, input, output)? })
}

/// The filter of TensorFlow 1's op for `method`, which by default keeps the first corner where it is.
pub(super) fn corner_filter(
    method: &str,
    align_corners: bool,
    half_pixel_centers: bool,
) -> Result<Filter<'static>> {
    let (coordinates, rounding) = match (align_corners, half_pixel_centers) {
        (false, false) => ("asymmetric", "floor"),
        (true, false) => ("align_corners", "round_prefer_ceil"),
        (false, true) => ("half_pixel", "round_prefer_ceil"),
        (true, true) => bail!(Value, "`align_corners` and `half_pixel_centers` cannot both be true"),
    };
    Ok(match method {
        "nearest" => Filter::new(Interpolation::Nearest(rounding), coordinates),
        "bilinear" => Filter::new(Interpolation::Linear, coordinates),
        "area" => Filter::new(Interpolation::Area, coordinates),
        _ => Filter {
            exclude_outside: half_pixel_centers,
            snaps_positions: true,
            ..Filter::new(Interpolation::Cubic(if half_pixel_centers { -0.5 } else { -0.75 }), coordinates)
        },
    })
}

pub(super) fn with_image(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc).input(Input::new("image", dtypes)).list("size", "The new height and width.")
}

pub(super) fn align_corners_arg() -> Param {
    Param::bool("align_corners", "Keeps the centres of the corner pixels where they are.").default(false)
}

fn of_one_method(name: &str, doc: &str, method: &'static str) -> Op {
    let (is_nearest, has_centers) = (method == "nearest", method != "area");
    let mut op = with_image(name, doc, if is_nearest { DTypeSet::ALL } else { DTypeSet::NUMERIC })
        .arg(align_corners_arg())
        .shape(move |call| {
            let dtype = call.input(0).dtype;
            Ok(ArrayType::new(
                if is_nearest { dtype } else { interpolated_dtype(dtype) },
                resized_shape(call)?,
            ))
        })
        .sample(Sample::new().random(&[2, 3, 5, 4]).arg("size", [7, 2]));
    if has_centers {
        op = op
            .arg(
                Param::bool("half_pixel_centers", "Keeps the image's outer edges where they are.")
                    .default(false),
            )
            .sample(Sample::new().random(&[4, 3, 1]).values(&[2], [3, 5]).arg("half_pixel_centers", true));
    }
    resizing(op, move |call| {
        let centers = has_centers && call.arg("half_pixel_centers")?;
        image_resizing(
            call,
            corner_filter(method, call.arg("align_corners")?, centers)?,
            &resized_shape(call)?,
        )
    })
}

/// The spatial axes of the first input.
fn spatial_axes(call: &Call<'_>) -> Result<std::ops::Range<usize>> {
    let (layout, shape) = (call.arg::<&str>("layout")?, &call.input(0).shape);
    ensure!(
        shape.len() == layout.len(),
        Shape,
        "input `x` must have the axes {layout}, but has shape {shape}"
    );
    Ok(if layout.ends_with('C') { 1..shape.len() - 1 } else { 2..shape.len() })
}

fn upsampled_shape(call: &Call<'_>) -> Result<Shape> {
    let (axes, mut shape) = (spatial_axes(call)?, call.input(0).shape.clone());
    for (axis, factor) in axes.clone().zip(sizes(call, "factors", axes.len(), 1, 1)?) {
        shape[axis] = shape[axis] * factor.into();
    }
    Ok(shape)
}

fn repeating<'a>(call: &Call<'a>, output: &Shape) -> Result<Resizing<'a>> {
    let filter = Filter::new(Interpolation::Nearest("floor"), "asymmetric");
    Ok(Resizing { filter, spans: spans(spatial_axes(call)?, &call.input(0).shape, output)? })
}

fn layout_arg(rank: usize) -> Param {
    Param::choice("layout", &LAYOUTS[rank - 1], "The order of the axes of x and of the result.")
        .default(LAYOUTS[rank - 1][1])
}

fn upsampling(name: &str, rank: usize) -> Op {
    let op = of_any_dtype(name, "Repeats each pixel along the spatial axes.")
        .arg(Param::ints("factors", "How often: one value, or one for each spatial axis.").required())
        .arg(layout_arg(rank))
        .shape(|call| Ok(with_shape(call, upsampled_shape(call)?)))
        .sample(Sample::new().random(&[2, 3, 2, 4, 2][..rank + 2]).arg("factors", &[2, 3, 1][..rank]));
    resizing(op, |call| repeating(call, &upsampled_shape(call)?))
}

/// Unlike other `_bp` ops it does not need its forward's args, since ND4J's finds the factors from the shapes.
fn upsampling_bp(name: &str, rank: usize) -> Op {
    Op::new(name, "The gradient of upsampling, whose factors follow from the shapes.")
        .input(Input::new("x", DTypeSet::FLOAT).shape_only())
        .input(Input::like("dy", 0))
        .outputs(["dx"])
        .arg(layout_arg(rank))
        .shape(|call| {
            let (axes, x, dy) = (spatial_axes(call)?, &call.input(0).shape, &call.input(1).shape);
            let fits = |axis: usize| match x[axis].known().zip(dy[axis].known()) {
                Some((x, dy)) => x == dy || (axes.contains(&axis) && dy > x && dy.is_multiple_of(x)),
                None => true,
            };
            ensure!(
                x.len() == dy.len() && (0..x.len()).all(fits),
                Shape,
                "`dy` {dy} is not an upsampling of `x` {x}"
            );
            Ok(call.input(0).clone())
        })
        .composite(|scope, call| {
            Ok([repeating(call, &call.input(1).shape)?.gradient(scope, call.array(1)?)?])
        })
        .without_gradient()
        .sample(Sample::new().random(&[2, 3, 2, 4, 2][..rank + 2]).random(&[2, 6, 6, 4, 2][..rank + 2]))
}

declare_ops![
    of_one_method(
        "resize_bilinear",
        "Resizes NHWC or HWC images by linear interpolation. Integers give float32.",
        "bilinear"
    ),
    of_one_method(
        "resize_nearest_neighbor",
        "Resizes NHWC or HWC images by copying the nearest pixel.",
        "nearest"
    ),
    of_one_method(
        "resize_bicubic",
        "Resizes NHWC or HWC images by cubic interpolation, with positions rounded to 1/1024 of a pixel as in TensorFlow. \
         The filter's coefficient is -0.75; with `half_pixel_centers` it is -0.5, and pixels past the edge are left out. \
         Integers give float32.",
        "bicubic",
    ),
    of_one_method(
        "resize_area",
        "Resizes NHWC or HWC images by the mean over the area that each new pixel covers. Integers give float32.",
        "area",
    ),
    upsampling("upsampling2d", 2).aliases(["upsampling"]),
    upsampling("upsampling3d", 3),
    upsampling_bp("upsampling2d_bp", 2).aliases(["upsampling_bp"]),
    upsampling_bp("upsampling3d_bp", 3),
];
