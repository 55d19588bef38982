//! `draw_bounding_boxes`. Each edge marks its pixels with its box's number, and one pass then paints the marks.

use crate::prelude::*;

/// RGBA: yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
const DEFAULT_COLORS: [[f64; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

/// The int64 numbers from 0 to `count`, along `axis` of an array of rank 3.
fn counting(scope: &mut Scope<'_>, count: usize, axis: usize) -> Result<NDArray> {
    let mut shape = [1; 3];
    shape[axis] = count;
    scope.call("range", &[], &Args::new().with("limit", count).with("dtype", DType::Int64))?.reshape(&shape)
}

/// For each pixel of `[batch, height, width]`, 1 + the number of the last box whose outline has it, or else 0.
fn marks(
    scope: &mut Scope<'_>,
    boxes: &NDArray,
    shape @ [batch, height, width]: [usize; 3],
) -> Result<NDArray> {
    let (extents, strides) = ([height, width], [width, 1]);
    let mut corner = |at: usize| {
        let last = (extents[at % 2] - 1) as f64;
        scope.map([&boxes.slice(2, at..at + 1)?], |[x]| {
            (x.cast(x.dtype().accumulator()) * last).cast(DType::Int64)
        })
    };
    let corners = [corner(0)?, corner(1)?, corner(2)?, corner(3)?];
    let (images, numbers) = (counting(scope, batch, 0)?, counting(scope, boxes.shape()[1], 1)?);
    let mut marks = scope.allocate(DType::Int32, &[batch * height * width])?;
    scope.fill(&marks, Scalar::Int(0))?;
    for edge in 0..4 {
        let (across, along) = (edge % 2, 1 - edge % 2);
        let ([top, left, bottom, right], steps) = (&corners, counting(scope, extents[along], 2)?);
        let inputs = [top, left, bottom, right, &images, &numbers, &steps];
        let [pixels, values] =
            scope.map_many(inputs, |[top, left, bottom, right, image, number, step]| {
                let corners = [top, left, bottom, right];
                let line = corners[edge].max(0.0).min((extents[across] - 1) as f64);
                let is_drawn = line.eq(corners[edge])
                    & corners[across].le(corners[across + 2])
                    & corners[along].le(step)
                    & step.le(corners[along + 2]);
                let pixel = image * (height * width) as f64
                    + line * strides[across] as f64
                    + step * strides[along] as f64;
                [pixel, is_drawn.select(number + 1.0, 0.0).cast(DType::Int32)]
            })?;
        marks = scope.call("scatter_max", &[&marks, &pixels, &values], &Args::new())?;
    }
    marks.reshape(&shape)
}

/// `[colours, channels]`.
fn palette(scope: &mut Scope<'_>, call: &Call<'_>, channels: usize) -> Result<NDArray> {
    let Some(colors) = call.optional_array(2).filter(|colors| !colors.is_empty()) else {
        // A grey image would hide the colours that have no red.
        let rows = DEFAULT_COLORS.map(|color| if channels == 1 { [1.0; 4] } else { color });
        let values = rows.as_flattened().iter().copied().map(Scalar::Float);
        return NDArray::from_scalars(call.input(0).dtype, &[rows.len(), 4], values)?.slice(1, 0..channels);
    };
    let paddings = [0, 0, 0, channels.saturating_sub(colors.shape()[1])];
    scope
        .call("pad", &[colors], &Args::new().with("paddings", paddings).with("value", 1))?
        .slice(1, 0..channels)
}

fn draw(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (images, boxes) = (call.array(0)?, call.array(1)?);
    if images.is_empty() || boxes.is_empty() {
        return Ok([scope.map([images], |[x]| x)?]);
    }
    let [batch, height, width, channels] = std::array::from_fn(|axis| images.shape()[axis]);
    let (marks, palette) = (marks(scope, boxes, [batch, height, width])?, palette(scope, call, channels)?);
    let rows = scope.map([&marks], |[mark]| (mark - 1.0).max(0.0) % palette.shape()[0] as f64)?;
    let (colors, marks) =
        (scope.call("gather", &[&palette, &rows], &Args::new())?, marks.reshape(&[batch, height, width, 1])?);
    Ok([scope.map([images, &colors, &marks], |[x, color, mark]| mark.gt(0.0).select(color, x))?])
}

declare_ops![
    Op::new(
        "draw_bounding_boxes",
        "Draws the outlines of [batch, count, 4] boxes on NHWC images of 1 to 4 channels. A box is (top, left, bottom, \
         right) from 0 to 1, and an inverted one is not drawn. Boxes take the rows of `colors` in turn, or else ten \
         standard colours. A channel that a colour lacks is 1.",
    )
    .input(Input::new("images", DTypeSet::FLOAT))
    .input(Input::new("boxes", DTypeSet::FLOAT))
    .input(Input::like("colors", 0).optional())
    .shape(|call| {
        let ([batch, _, _, channels], [lists, count, numbers]) = (call.dims(0)?, call.dims(1)?);
        batch.unify(lists, "the batch sizes of `images` and `boxes`")?;
        ensure!(numbers.may_equal(4), Shape, "`boxes` {} must have 4 numbers for each box", call.input(1).shape);
        ensure!(count.known() < Some(1 << 31), Shape, "int32 cannot number {count} boxes");
        ensure!(channels.known() <= Some(4), Shape, "`images` must have at most 4 channels, not {channels}");
        if call.optional(2).is_some_and(|colors| colors.shape.element_count() != Dim::Known(0)) {
            call.dims::<2>(2)?;
        }
        Ok(call.input(0).clone())
    })
    .composite(draw)
    .sample(
        Sample::new()
            .random(&[1, 6, 7, 3])
            .values(&[1, 3, 4], [0.125, 0.25, 0.875, 0.75, -0.5, 0.375, 0.5, 1.5, 0.75, 0.125, 0.25, 0.875])
            .random(&[2, 2])
    )
    .sample(Sample::new().random(&[2, 4, 4, 1]).values(&[2, 1, 4], [0.125, 0.125, 0.75, 0.75, 0.5, 0.5, 1.25, 0.875])),
];
