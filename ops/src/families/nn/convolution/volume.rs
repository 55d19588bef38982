//! Convolution over three axes as one over two. Each output plane is an image, whose channels are those of all the
//! input planes that it reads.

use ndgraph_kernels::nn::window::Axis;

use super::{Convolution, ConvolutionEpilogue};
use crate::{
    families::{
        lists::inverse_permutation,
        nn::folding::{fold_axis, patches},
    },
    prelude::*,
};

/// Takes `[batch, planes, taps, height, width, groups, channels]` to the order of the images' elements.
const STACKED: [usize; 7] = [0, 1, 3, 4, 5, 2, 6];

/// The five extents of a batch of volumes, or of their weights.
fn extents(array: &NDArray) -> [usize; 5] {
    std::array::from_fn(|axis| array.shape()[axis])
}

fn stack_weights(scope: &mut Scope<'_>, weights: &NDArray) -> Result<NDArray> {
    let [taps, height, width, channels, filters] = extents(weights);
    scope.reshape(&weights.permute(&[1, 2, 0, 3, 4])?, &[height, width, taps * channels, filters])
}

fn as_images(scope: &mut Scope<'_>, volumes: &NDArray) -> Result<NDArray> {
    let [batch, planes, height, width, channels] = extents(volumes);
    scope.reshape(volumes, &[batch * planes, height, width, channels])
}

impl Convolution {
    fn planar(&self) -> Self {
        Self { depth: None, ..*self }
    }

    fn stack_planes(&self, scope: &mut Scope<'_>, depth: Axis, x: &NDArray) -> Result<NDArray> {
        let [batch, planes, height, width, channels] = extents(x);
        let grouped = x.reshape(&[batch, planes, height, width, self.groups, channels / self.groups])?;
        let stacked = patches(scope, &grouped, &[depth], 0.0)?.permute(&STACKED)?;
        scope.reshape(&stacked, &[batch * depth.output, height, width, depth.kernel * channels])
    }

    pub(super) fn forward_in_planes(
        &self,
        scope: &mut Scope<'_>,
        depth: Axis,
        x: &NDArray,
        weights: &NDArray,
        bias: Option<&NDArray>,
    ) -> Result<NDArray> {
        let (images, stacked) = (self.stack_planes(scope, depth, x)?, stack_weights(scope, weights)?);
        let planes = self.planar().forward(
            scope,
            &images,
            &stacked,
            ConvolutionEpilogue { bias, ..ConvolutionEpilogue::default() },
        )?;
        planes.reshape(&[&[x.shape()[0], depth.output], &planes.shape()[1..]].concat())
    }

    pub(super) fn input_gradient_in_planes(
        &self,
        scope: &mut Scope<'_>,
        depth: Axis,
        dy: &NDArray,
        weights: &NDArray,
    ) -> Result<NDArray> {
        let (batch, channels, height, width) =
            (dy.shape()[0], weights.shape()[3], self.y.input, self.x.input);
        let (images, stacked) = (as_images(scope, dy)?, stack_weights(scope, weights)?);
        let stacks = self.planar().input_gradient(scope, &images, &stacked, None)?;
        let stacks =
            stacks.reshape(&[batch, depth.output, height, width, self.groups, depth.kernel, channels])?;
        let dx = fold_axis(scope, depth, &stacks.permute(&inverse_permutation(&STACKED))?)?;
        dx.reshape(&[batch, depth.input, height, width, self.groups * channels])
    }

    pub(super) fn weight_gradient_in_planes(
        &self,
        scope: &mut Scope<'_>,
        depth: Axis,
        x: &NDArray,
        dy: &NDArray,
    ) -> Result<NDArray> {
        let shape = [self.y.kernel, self.x.kernel, depth.kernel, x.shape()[4] / self.groups, dy.shape()[4]];
        let (images, dy) = (self.stack_planes(scope, depth, x)?, as_images(scope, dy)?);
        self.planar().weight_gradient(scope, &images, &dy)?.reshape(&shape)?.permute(&[2, 0, 1, 3, 4])
    }
}
