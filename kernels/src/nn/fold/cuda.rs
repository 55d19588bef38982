//! Folding on CUDA.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::Terms;
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, index_dtype, lanes_dividing},
    launch,
    nn::window::{Axis, Window},
};

static FOLD: Module = Module(&[include_str!("../window.cuh"), include_str!("fold.cu")]);

/// # Safety
/// All must be dense, aligned arrays of the shapes that `window` gives, prepared for the launcher's stream.
pub unsafe fn fold(
    launcher: &Launcher<'_>,
    window: &Window,
    terms: Terms<Operand<'_>, Operand<'_>>,
    images: Operand<'_>,
) -> Result<()> {
    let (values, weights, positions) = match terms {
        Terms::Columns(values) | Terms::Shared(values) => (values, None, None),
        Terms::Weighted(values, weights) => (values, Some(weights), None),
        Terms::Selected(values, positions) => (values, None, Some(positions)),
    };
    let (dtype, has_columns) = (images.dtype(), matches!(terms, Terms::Columns(_)));
    let lanes = lanes_dividing(window.channels, dtype);
    let (packs, Window { y, x, .. }) = (images.len() / lanes, window);
    let farthest = |axis: &Axis| axis.pad_begin + axis.input + axis.span() + axis.stride;
    let index = index_dtype(images.len().max(values.len()).max(farthest(y)).max(farthest(x)), &[]);
    let divisors = [window.channels / lanes, x.input, y.input, y.stride, y.dilation, x.stride, x.dilation];
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            FOLD.fold[dtype, index, lanes],
            Grid::covering(packs, 256),
            (values, weights, positions, images, has_columns, packs, ByValue(*window), ByValue(divisors.map(Divisor::new)))
        )
    }
}
