//! Resizing, one axis at a time. Each axis is a sparse matrix, whose transpose gives the gradient.

mod any_axes;
mod filter;
mod images;
mod matrix;
mod methods;
mod repeat;

use self::{
    filter::{Filter, Interpolation, Span},
    matrix::Matrix,
};
use crate::{families::lists::inverse_permutation, prelude::*};

/// The host holds a few weights for each element along a resized axis.
const LARGEST_EXTENT: usize = 1 << 25;

/// Shorter runs fill no vector, so a pass over them should be made while the array is small.
const SHORTEST_PAIRED_RUN: usize = 8;

/// The dtype that an image op interpolates pixels of `dtype` to.
pub(super) fn interpolated_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::Float32 }
}

/// What a call does to its first input.
struct Resizing<'a> {
    filter: Filter<'a>,
    spans: Vec<Span>,
}

impl Resizing<'_> {
    fn is_nearest(&self) -> bool {
        matches!(self.filter.interpolation, Interpolation::Nearest(_))
    }

    /// The matrix of each axis that changes.
    fn matrices(&self) -> Result<Vec<(usize, Matrix)>> {
        let crops = self.filter.coordinates == "tf_crop_and_resize";
        let mut matrices = Vec::new();
        for span in &self.spans {
            let &Span { axis, input, output, scale, crop } = span;
            let keeps_scale = input == output && scale.is_none_or(|scale| scale == 1.0);
            if keeps_scale && !self.filter.interpolation.blurs() && (!crops || crop == [0.0, 1.0]) {
                continue;
            }
            ensure!(
                input > 0 || output == 0,
                Shape,
                "axis {axis} is empty, so it cannot be resized to {output}"
            );
            ensure!(
                input.max(output) <= LARGEST_EXTENT,
                Shape,
                "axis {axis} goes from {input} to {output} elements, but the limit is {LARGEST_EXTENT}"
            );
            matrices.push((axis, if output == 0 { Matrix::new(input) } else { self.filter.matrix(span)? }));
        }
        matrices.retain(|(_, matrix)| matrix.repetitions() != Some(1));
        Ok(matrices)
    }

    /// An integer result is rounded, and saturates.
    fn forward(&self, scope: &mut Scope<'_>, x: &NDArray, dtype: DType) -> Result<NDArray> {
        let working = match dtype {
            _ if self.is_nearest() => dtype,
            _ if dtype.size() <= 2 || dtype == DType::Float32 => DType::Float32,
            _ => DType::Float64,
        };
        let x = scope.cast(x, working)?;
        let y = apply_all(scope, &x, self.matrices()?, self.filter.fill)?;
        if dtype.is_float() || self.is_nearest() {
            scope.cast(&y, dtype)
        } else {
            scope.map([&y], |[y]| y.round().cast(dtype))
        }
    }

    fn gradient(&self, scope: &mut Scope<'_>, dy: &NDArray) -> Result<NDArray> {
        let matrices = self.matrices()?.into_iter().map(|(axis, matrix)| Ok((axis, matrix.transposed()?)));
        let matrices = matrices.collect::<Result<_>>()?;
        let wide = scope.cast(dy, dy.dtype().accumulator())?;
        let dx = apply_all(scope, &wide, matrices, 0.0)?;
        scope.cast(&dx, dy.dtype())
    }
}

/// The result's axes nest in memory as those of `x` do, so channels-last data stays so.
fn apply_all(
    scope: &mut Scope<'_>,
    x: &NDArray,
    mut matrices: Vec<(usize, Matrix)>,
    fill: f64,
) -> Result<NDArray> {
    if matrices.is_empty() {
        return scope.map([x], |[x]| x);
    }
    let order = x.shape_info().axes_by_stride();
    let depths = inverse_permutation(&order);
    let mut factors = vec![Some(1); x.rank()];
    matrices.iter().for_each(|(axis, matrix)| factors[depths[*axis]] = matrix.repetitions());
    if let Some(factors) = factors.into_iter().collect() {
        return repeat::repeat_all(scope, x.permute(&order)?, factors)?.permute(&depths);
    }
    matrices.sort_by_key(|(axis, _)| depths[*axis]);
    if let [(axis, rows), (next, columns)] = &matrices[..]
        && (scope.selector().resamples_two_axes() && x.dtype().is_float() && !x.is_empty())
        && (depths[*next] == depths[*axis] + 1 && rows.shrinks() == columns.shrinks())
        && (!rows.has_long_rows() && !columns.has_long_rows())
        && order[depths[*next] + 1..].iter().map(|&inner| x.shape()[inner]).product::<usize>()
            >= SHORTEST_PAIRED_RUN
    {
        return rows.apply_with(columns, scope, &x.permute(&order)?, depths[*axis], fill)?.permute(&depths);
    }
    // Inner axes have the shortest runs, so they are done when the array is at its smallest.
    matrices.sort_by_key(
        |(axis, matrix)| if matrix.shrinks() { depths[*axis] } else { 2 * x.rank() - depths[*axis] },
    );
    let resized = matrices
        .iter()
        .try_fold(x.permute(&order)?, |x, (axis, matrix)| matrix.apply(scope, &x, depths[*axis], fill))?;
    resized.permute(&depths)
}

/// Completes an op whose first input is resized as `plan` says.
fn resizing(
    op: Op,
    plan: impl for<'a> Fn(&Call<'a>) -> Result<Resizing<'a>> + Copy + Send + Sync + 'static,
) -> Op {
    op.composite(move |scope, call| {
        Ok([plan(call)?.forward(scope, call.array(0)?, call.output(0)?.dtype)?])
    })
    .gradient(move |scope, backward| Ok([plan(backward)?.gradient(scope, &backward.upstream(0)?)?]))
}
