//! ND4J's ops that resize the spatial axes of images.

use super::{
    Resizing,
    filter::{Filter, Interpolation, Span},
    resizing,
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

fn resized_shape(call: &Call<'_>) -> Result<Shape> {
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

fn image_plan<'a>(call: &Call<'a>, is_nearest: bool) -> Result<Resizing<'a>> {
    let (coordinates, rounding) = match (call.arg("align_corners")?, call.arg("half_pixel_centers")?) {
        (false, false) => ("asymmetric", "floor"),
        (true, false) => ("align_corners", "round_prefer_ceil"),
        (false, true) => ("half_pixel", "round_prefer_ceil"),
        (true, true) => bail!(Value, "`align_corners` and `half_pixel_centers` cannot both be true"),
    };
    let (input, interpolation) = (
        &call.input(0).shape,
        if is_nearest { Interpolation::Nearest(rounding) } else { Interpolation::Linear },
    );
    let output = resized_shape(call)?;
    Ok(Resizing {
        filter: Filter::new(interpolation, coordinates),
        spans: spans(input.len() - 3..input.len() - 1, input, &output)?,
    })
}

fn image_op(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc)
        .input(Input::new("image", dtypes))
        .list("size", "The new height and width.")
        .arg(
            Param::bool("align_corners", "Keeps the centres of the corner pixels where they are.")
                .default(false),
        )
        .arg(
            Param::bool("half_pixel_centers", "Keeps the image's outer edges where they are.").default(false),
        )
        .sample(Sample::new().random(&[2, 3, 5, 4]).arg("size", [7, 2]))
        .sample(Sample::new().random(&[4, 3, 1]).values(&[2], [3, 5]).arg("half_pixel_centers", true))
}

fn resize_bilinear() -> Op {
    let doc = "Resizes NHWC or HWC images by linear interpolation. Integers give float32.";
    let op = image_op("resize_bilinear", doc, DTypeSet::NUMERIC).shape(|call| {
        let dtype = Some(call.input(0).dtype).filter(|dtype| dtype.is_float());
        Ok(ArrayType::new(dtype.unwrap_or(DType::Float32), resized_shape(call)?))
    });
    resizing(op, |call| image_plan(call, false))
}

fn resize_nearest_neighbor() -> Op {
    let op = image_op(
        "resize_nearest_neighbor",
        "Resizes NHWC or HWC images by copying the nearest pixel.",
        DTypeSet::ALL,
    )
    .shape(|call| Ok(with_shape(call, resized_shape(call)?)));
    resizing(op, |call| image_plan(call, true))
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
    resize_bilinear(),
    resize_nearest_neighbor(),
    upsampling("upsampling2d", 2).aliases(["upsampling"]),
    upsampling("upsampling3d", 3),
    upsampling_bp("upsampling2d_bp", 2).aliases(["upsampling_bp"]),
    upsampling_bp("upsampling3d_bp", 3),
];
