//! `crop_and_resize`.

use super::{Border, Interpolation, Sampler};
use crate::{
    families::{
        image::resize::interpolated_dtype,
        indexing::bounds,
        lists::{extents_in, output_extents},
    },
    prelude::*,
};

const SIZE: usize = 3;

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([_, height, width, channels], [boxes, corners]) = (call.dims(0)?, call.dims(1)?);
    let (count, size) = (call.dims::<1>(2)?[0], extents_in(call, "size", SIZE)?);
    ensure!(corners.may_equal(4), Shape, "`boxes` must have 4 columns, not {corners}");
    ensure!(size.len() == 2, Value, "`size` must be a height and a width, not {size}");
    ensure!(
        ![height, width].contains(&Dim::Known(0)),
        Shape,
        "images of {height}×{width} have no pixels to sample"
    );
    let boxes = boxes.unify(count, "the lengths of `boxes` and `box_indices`")?;
    Ok(ArrayType::new(interpolated_dtype(call.input(0).dtype), [boxes, size[0], size[1], channels]))
}

/// A call's images and boxes, in the dtype that it computes in.
struct Crops {
    /// NCHW.
    images: NDArray,
    boxes: NDArray,
    size: [usize; 2],
    is_nearest: bool,
}

impl Crops {
    fn last_pixel(&self, axis: usize) -> f64 {
        (self.images.shape()[2 + axis] - 1) as f64
    }

    /// The boxes' first and second corners along `axis`, as `[boxes, 1, 1]`.
    fn ends(&self, axis: usize) -> Result<[NDArray; 2]> {
        let column = |at: usize| self.boxes.slice(1, at..at + 1)?.reshape(&[self.boxes.shape()[0], 1, 1]);
        Ok([column(axis)?, column(axis + 2)?])
    }

    /// Where the rows or the columns of each crop lie, in pixels: `[boxes, rows, 1]` or `[boxes, 1, columns]`.
    fn coordinates(&self, scope: &mut Scope<'_>, axis: usize) -> Result<NDArray> {
        let (count, [start, end]) = (self.size[axis], self.ends(axis)?);
        let steps =
            scope.call("range", &[], &Args::new().with("limit", count).with("dtype", start.dtype()))?;
        let steps = steps.reshape(&[[count, 1], [1, count]][axis])?;
        scope.map([&start, &end, &steps], |[start, end, step]| {
            let share = if count > 1 { step / (count - 1) as f64 } else { step + 0.5 };
            // In this form a corner on the image's edge is never rounded to outside it.
            (start * (1.0 - share) + end * share) * self.last_pixel(axis)
        })
    }

    /// Gathers the pixels around each point, which can be differentiated.
    fn gather(&self, scope: &mut Scope<'_>, indices: &NDArray, mut points: [NDArray; 2]) -> Result<NDArray> {
        if self.is_nearest {
            // The sampler would round a tie to the even pixel.
            for coordinate in &mut points {
                *coordinate = scope.map([&*coordinate], |[at]| (at + 0.5).floor())?;
            }
        }
        let interpolation = if self.is_nearest { Interpolation::Nearest } else { Interpolation::Linear };
        let numbers =
            bounds::below(scope, indices, self.images.shape()[0])?.reshape(&[indices.len(), 1, 1])?;
        Sampler { interpolation, border: Border::Edge }.sample_among(scope, &self.images, numbers, &points)
    }

    /// Interpolates in one pass, as `roi_align` does for bins that are centred on the points.
    fn align(&self, scope: &mut Scope<'_>, indices: &NDArray) -> Result<NDArray> {
        let mut widened = |axis: usize| {
            let count = self.size[axis];
            scope.map_many(self.ends(axis)?.each_ref(), |[start, end]| {
                let half_bin =
                    if count > 1 { (end - start) / (2 * (count - 1)) as f64 } else { end.constant(0.0) };
                [start - half_bin, end + half_bin].map(|edge| edge * self.last_pixel(axis) + 0.5)
            })
        };
        let ([top, bottom], [left, right]) = (widened(0)?, widened(1)?);
        let boxes = scope.call("concat", &[&left, &top, &right, &bottom], &Args::new().with("axis", 1))?;
        let boxes = scope.reshape(&boxes, self.boxes.shape())?;
        let args = Args::new().with("size", self.size).with("samples", 1);
        scope.call("roi_align", &[&self.images, &boxes, indices], &args)?.permute(&[0, 2, 3, 1])
    }
}

fn crop(scope: &mut Scope<'_>, call: &Call<'_>, is_differentiated: bool) -> Result<[NDArray; 1]> {
    let (shape, dtype, indices) = (output_extents(call)?, call.output(0)?.dtype, call.array(2)?);
    if shape.contains(&0) {
        return Ok([scope.output(call, 0)?]);
    }
    let crops = Crops {
        images: scope.cast(call.array(0)?, dtype.accumulator())?.permute(&[0, 3, 1, 2])?,
        boxes: scope.cast(call.array(1)?, dtype.accumulator())?,
        size: [shape[1], shape[2]],
        is_nearest: call.arg::<&str>("method")? == "nearest",
    };
    let points = [crops.coordinates(scope, 0)?, crops.coordinates(scope, 1)?];
    let [y, x] =
        [points[0].reshape(&[shape[0], shape[1], 1, 1])?, points[1].reshape(&[shape[0], 1, shape[2], 1])?];
    let values = match crops.is_nearest || is_differentiated {
        true => crops.gather(scope, indices, points)?,
        false => crops.align(scope, indices)?,
    };
    let fill: f64 = call.arg("fill")?;
    Ok([scope.map([&values, &y, &x], |[value, y, x]| {
        let is_inside = y.ge(0.0) & y.le(crops.last_pixel(0)) & x.ge(0.0) & x.le(crops.last_pixel(1));
        is_inside.select(value, fill).cast(dtype)
    })?])
}

fn sample() -> Sample {
    // No point lies on a pixel's centre, where the slope changes.
    let boxes = [0.125, 0.25, 0.875, 0.6875, 0.875, -0.25, 0.0625, 1.1875, 0.375, 0.125, 0.625, 0.875];
    Sample::new().random(&[2, 6, 7, 3]).values(&[3, 4], boxes).values(&[3], [1, 0, 1])
}

declare_ops![
    Op::new(
        "crop_and_resize",
        "Resamples each box of the NHWC image that `box_indices` names, to [boxes, rows, columns, channels]. A box is \
         (y1, x1, y2, x2), where 0 and 1 are the centres of the outermost pixels. Integers give float32.",
    )
    .input(Input::new("images", DTypeSet::NUMERIC))
    .input(Input::new("boxes", DTypeSet::FLOAT))
    .input(Input::new("box_indices", DTypeSet::INTEGER))
    .list("size", "The height and width of each crop.")
    .arg(Param::choice("method", &["bilinear", "nearest"], "How values are interpolated.").default("bilinear"))
    .arg(Param::float("fill", "The value where a box leaves its image.").default(0.0))
    .shape(result_type)
    .composite(|scope, call| crop(scope, call, false))
    .gradient(|scope, backward| backward.through(scope, |scope, call| crop(scope, call, true)))
    .tolerance(4.0)
    .sample(sample().values(&[2], [2, 4]).arg("fill", 2))
    .sample(sample().arg("size", [4, 2]).arg("method", "nearest")),
];
