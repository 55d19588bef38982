//! Interpolating images at points that are data, by gathering the pixels around each.

mod boxes;
mod crops;
mod grid;

use crate::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Interpolation {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Border {
    Zeros,
    Edge,
    /// The image, mirrored at this distance beyond the centres of its outermost pixels.
    Mirror(f64),
}

#[derive(Clone, Copy)]
pub(crate) struct Sampler {
    pub interpolation: Interpolation,
    pub border: Border,
}

/// For each point, a pixel's number and its weight.
type Tap = [NDArray; 2];

/// Keys's cubic filter, with the coefficient of PyTorch and ONNX.
fn cubic(distance: Expr<'_>, is_near: bool) -> Expr<'_> {
    const A: f64 = -0.75;
    match is_near {
        true => (distance * (A + 2.0) - (A + 3.0)) * distance * distance + 1.0,
        false => (distance - 1.0) * (distance - 2.0) * (distance - 2.0) * A,
    }
}

impl Sampler {
    /// The pixel that stands for the whole number `at`. A border of zeros has been added to the `extent`.
    fn pixel<'e>(&self, at: Expr<'e>, extent: usize) -> Expr<'e> {
        let last = (extent - 1) as f64;
        let inside = match self.border {
            Border::Zeros => at + 1.0,
            Border::Mirror(margin) if extent > 1 => {
                let period = 2.0 * (last + 2.0 * margin);
                let phase = (at + margin).abs() % period;
                phase.min(period - phase) - margin
            }
            _ => at,
        };
        inside.cast(DType::Int64).max(0.0).min(last)
    }

    fn taps(&self, scope: &mut Scope<'_>, coordinate: &NDArray, extent: usize) -> Result<Vec<Tap>> {
        let steps: &[f64] = match self.interpolation {
            Interpolation::Nearest => &[0.0],
            Interpolation::Linear => &[0.0, 1.0],
            Interpolation::Cubic => &[-1.0, 0.0, 1.0, 2.0],
        };
        let tap = |&step: &f64| {
            scope.map_many([coordinate], |[at]| {
                let whole = if let Interpolation::Nearest = self.interpolation {
                    at.round()
                } else {
                    at.floor() + step
                };
                let distance = if step > 0.0 { whole - at } else { at - whole };
                let weight = match self.interpolation {
                    Interpolation::Nearest => at.constant(1.0),
                    Interpolation::Linear => 1.0 - distance,
                    Interpolation::Cubic => cubic(distance, step == 0.0 || step == 1.0),
                };
                [self.pixel(whole, extent), weight]
            })
        };
        steps.iter().map(tap).collect()
    }

    /// Samples `[batch, channels, spatial...]` at `[batch, points...]`, given as a coordinate in pixels for each
    /// spatial axis. The result is `[batch, points..., channels]`, in the coordinates' dtype.
    pub fn sample(
        &self,
        scope: &mut Scope<'_>,
        images: &NDArray,
        coordinates: &[NDArray],
    ) -> Result<NDArray> {
        let (batch, mut by_image) = (images.shape()[0], vec![1; coordinates[0].rank()]);
        by_image[0] = batch;
        let numbers = NDArray::from_slice(&try_collect(0..batch as i64)?, &by_image)?;
        self.sample_among(scope, images, numbers, coordinates)
    }

    /// Like [`sample`](Self::sample), where the int64 `numbers` say which image each point is in.
    fn sample_among(
        &self,
        scope: &mut Scope<'_>,
        images: &NDArray,
        numbers: NDArray,
        coordinates: &[NDArray],
    ) -> Result<NDArray> {
        let rank = coordinates.len();
        let mut images = images.permute(&Vec::from_iter([0].into_iter().chain(2..rank + 2).chain([1])))?;
        if self.border == Border::Zeros {
            let paddings = [&[0; 2][..], &vec![1; 2 * rank], &[0; 2]].concat();
            images = scope.call("pad", &[&images], &Args::new().with("paddings", paddings))?;
        }
        let (batch, extents) = (images.shape()[0], &images.shape()[1..=rank]);
        ensure!(!extents.contains(&0), Shape, "images of {extents:?} have no pixels to sample");
        let rows =
            scope.reshape(&images, &[batch * extents.iter().product::<usize>(), images.shape()[rank + 1]])?;

        let one = NDArray::from_scalars(coordinates[0].dtype(), &[], [Scalar::Float(1.0)])?;
        let mut corners = vec![[numbers, one]];
        for (coordinate, &extent) in coordinates.iter().zip(extents) {
            let taps = self.taps(scope, coordinate, extent)?;
            let pairs = corners
                .iter()
                .flat_map(|corner| taps.iter().map(move |tap| [&corner[0], &corner[1], &tap[0], &tap[1]]));
            corners = pairs
                .map(|pair| {
                    scope.map_many(pair, |[outer, u, inner, v]| [outer * extent as f64 + inner, u * v])
                })
                .collect::<Result<_>>()?;
        }

        let mut sum = NDArray::from_scalars(coordinates[0].dtype(), &[], [Scalar::Float(0.0)])?;
        for [pixels, weights] in &corners {
            let values = scope.call("gather", &[&rows, pixels], &Args::new())?;
            let weights = scope.reshape(weights, &[weights.shape(), &[1]].concat())?;
            sum = scope.map([&values, &weights, &sum], |[value, weight, sum]| {
                sum + value.cast(weight.dtype()) * weight
            })?;
        }
        Ok(sum)
    }
}
