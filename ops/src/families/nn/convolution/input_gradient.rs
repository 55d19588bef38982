//! The gradient of a convolution's input: a forward convolution, or a matrix product and a fold. Halves become
//! float32 wherever sums pass through memory.

use ndgraph_kernels::nn::{
    conv::{Conv, cuda::gradient::Factor},
    fold::Terms,
    window::{Axis, Window},
};

use super::{Convolution, ConvolutionEpilogue, zeros};
use crate::{
    families::nn::folding::fold,
    prelude::*,
    select::{convolution::chunks, widened},
};

/// The axis of the convolution that gives this one's input gradient, if that is one.
fn reversed(axis: Axis) -> Option<Axis> {
    let pad_begin = (axis.span() - 1).checked_sub(axis.pad_begin)?;
    let pad_end = (axis.input + axis.pad_begin).checked_sub(axis.output)?;
    (axis.stride == 1).then_some(Axis { input: axis.output, output: axis.input, pad_begin, pad_end, ..axis })
}

impl Convolution {
    /// The transposed convolution of `dy`, plus `bias`.
    pub(super) fn input_gradient(
        &self,
        scope: &mut Scope<'_>,
        dy: &NDArray,
        weights: &NDArray,
        bias: Option<&NDArray>,
    ) -> Result<NDArray> {
        if scope.is_taping() {
            return self.partial(scope, [None, Some(weights), Some(dy)], bias);
        }
        let has_terms = !dy.is_empty() && !weights.is_empty();
        if self.depth.is_none() && bias.is_none() && has_terms && self.y.input > 0 && self.x.input > 0 {
            let (&Self { y, x, groups, .. }, filters) = (self, weights.shape()[3]);
            let window = Window { batch: dy.shape()[0], y, x, channels: groups * weights.shape()[2] };
            let (conv, arrays) = (Conv { window, filters, groups }, [weights, dy]);
            if let Some(dx) = scope.selector().gradient_of_halves(scope, &conv, Factor::Input, arrays)? {
                return Ok(dx);
            }
        }
        if let (None, Some(y), Some(x), true) = (self.depth, reversed(self.y), reversed(self.x), has_terms) {
            let flipped = self.flipped(scope, weights)?;
            return Self { y, x, ..*self }.forward(
                scope,
                dy,
                &flipped,
                ConvolutionEpilogue { bias, ..ConvolutionEpilogue::default() },
            );
        }
        let (dtype, dy, weights) = (dy.dtype(), widened(scope, dy)?, widened(scope, weights)?);
        let sums = match (self.depth, weights.shape()) {
            (Some(depth), _) => self.input_gradient_in_planes(scope, depth, &dy, &weights)?,
            (_, &[.., 1, filters]) if filters == self.groups => {
                fold(scope, [self.y, self.x], Terms::Weighted(&dy, &weights), None)?
            }
            _ => self.folded_products(scope, &dy, &weights)?,
        };
        match bias {
            Some(bias) => scope.map([&sums, bias], |[sum, bias]| (sum + bias.cast(sum.dtype())).cast(dtype)),
            None => scope.cast(&sums, dtype),
        }
    }

    /// The weights as `[height, width, one group's channels, groups, one group's filters]`.
    fn by_group(&self, weights: &NDArray) -> Result<NDArray> {
        weights.reshape(&[&weights.shape()[..3], &[self.groups, weights.shape()[3] / self.groups]].concat())
    }

    /// The weights with their taps reversed, and each group's channels and filters swapped.
    fn flipped(&self, scope: &mut Scope<'_>, weights: &NDArray) -> Result<NDArray> {
        let backwards = Slice::new(None, None, -1);
        let swapped =
            self.by_group(weights)?.permute(&[0, 1, 4, 3, 2])?.slice(0, backwards)?.slice(1, backwards)?;
        scope.reshape(&swapped, &[&swapped.shape()[..3], &[self.groups * weights.shape()[2]]].concat())
    }

    /// The input gradient for any geometry: a product gives each patch's gradient, and folding sums them.
    fn folded_products(&self, scope: &mut Scope<'_>, dy: &NDArray, weights: &NDArray) -> Result<NDArray> {
        let (&Self { y, x, groups, .. }, batch) = (self, dy.shape()[0]);
        let (taps, channels, filters) =
            (y.kernel * x.kernel, weights.shape()[2], weights.shape()[3] / groups);
        let shape = [batch, y.input, x.input, groups * channels];
        if dy.is_empty() || weights.is_empty() {
            return zeros(scope, dy.dtype(), &shape);
        }
        // Only weights without batch axes are packed ahead of time.
        let matrices = &[groups, filters, taps * channels][usize::from(groups == 1)..];
        let matrices = scope.reshape(&self.by_group(weights)?.permute(&[3, 4, 0, 1, 2])?, matrices)?;
        let (dx, dy) = (scope.allocate(dy.dtype(), &shape)?, scope.dense(dy)?);
        for images in chunks(scope, batch, y.output * x.output, taps * shape[3]) {
            let pixels = images.len() * y.output * x.output;
            let rows =
                dy.slice(0, images.clone())?.reshape(&[pixels, groups, filters])?.permute(&[1, 0, 2])?;
            let products = scope.call("matmul", &[&rows, &matrices], &Args::new())?;
            let by_pixel = products.reshape(&[groups, pixels, taps, channels])?.permute(&[1, 2, 0, 3])?;
            let columns = scope.reshape(&by_pixel, &[images.len(), y.output, x.output, taps, shape[3]])?;
            fold(scope, [y, x], Terms::Columns(&columns), Some(&dx.slice(0, images)?))?;
        }
        Ok(dx)
    }
}
