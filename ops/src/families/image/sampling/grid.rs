//! `grid_sample` and `affine_grid`. A grid's coordinates run from -1 to 1, and list the last spatial axis first.

use super::{Border, Interpolation, Sampler};
use crate::{
    families::lists::{extents_in, output_extents, with_shape},
    prelude::*,
};

fn align_corners() -> Param {
    Param::bool(
        "align_corners",
        "Whether -1 and 1 are the centres of the corner pixels, or their outer edges.",
    )
    .default(false)
}

fn sampled_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, grid) = (&call.input(0).shape, &call.input(1).shape);
    ensure!(
        (3..=5).contains(&x.len()),
        Shape,
        "input `x` must have 1 to 3 spatial axes after N and C, but has shape {x}"
    );
    let rank = x.len() - 2;
    let fits = grid.len() == x.len() && grid[rank + 1].may_equal(rank);
    ensure!(
        fits,
        Shape,
        "`grid` must have rank {} and end with an extent of {rank}, but has shape {grid}",
        x.len()
    );
    let batch = x[0].unify(grid[0], "the batch extents of `x` and `grid`")?;
    Ok(with_shape(call, [batch, x[1]].into_iter().chain(grid[1..=rank].iter().copied()).collect()))
}

fn sample_at_grid(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, grid, margin) =
        (call.array(0)?, call.array(1)?, if call.arg("align_corners")? { 0.0 } else { 0.5 });
    let interpolation = match call.arg("mode")? {
        "nearest" => Interpolation::Nearest,
        "linear" => Interpolation::Linear,
        _ => Interpolation::Cubic,
    };
    let border = match call.arg("padding_mode")? {
        "zeros" => Border::Zeros,
        "border" => Border::Edge,
        _ => Border::Mirror(margin),
    };
    let (rank, wide) = (x.rank() - 2, x.dtype().promote(grid.dtype())?.accumulator());
    let mut coordinates = Vec::new();
    for (component, &extent) in (0..rank).rev().zip(&x.shape()[2..]) {
        let normalised =
            scope.reshape(&grid.slice(rank + 1, component..component + 1)?, &grid.shape()[..=rank])?;
        let half = (extent as f64 - 1.0) / 2.0 + margin;
        coordinates.push(scope.map([&normalised], |[at]| {
            let at = (at.cast(wide) + 1.0) * half - margin;
            // As in PyTorch, the image has no slope where it stops or turns back, and `floor` has none.
            match (interpolation, border) {
                (Interpolation::Linear, Border::Edge | Border::Mirror(_)) => {
                    (at.eq(0.0) | at.eq(extent as f64 - 1.0)).select(at.floor(), at)
                }
                _ => at,
            }
        })?);
    }
    let samples = Sampler { interpolation, border }.sample(scope, x, &coordinates)?;
    Ok([scope
        .cast(&samples, x.dtype())?
        .permute(&Vec::from_iter([0, rank + 1].into_iter().chain(1..=rank)))?])
}

fn grid_type(call: &Call<'_>) -> Result<ArrayType> {
    let (theta, size) = (call.dims::<3>(0)?, extents_in(call, "size", 1)?);
    ensure!(matches!(size.len(), 4 | 5), Value, "`size` must be NCHW or NCDHW, not {size}");
    let rank = size.len() - 2;
    let fits = theta[1].may_equal(rank) && theta[2].may_equal(rank + 1);
    ensure!(
        fits,
        Shape,
        "`theta` must hold {rank}×{} matrices, but has shape {}",
        rank + 1,
        call.input(0).shape
    );
    let batch = theta[0].unify(size[0], "the batch extents of `theta` and `size`")?;
    Ok(with_shape(call, [batch].into_iter().chain(size[2..].iter().copied()).chain([rank.into()]).collect()))
}

fn transform_grid(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (theta, shape, aligned) = (call.array(0)?, output_extents(call)?, call.arg::<bool>("align_corners")?);
    if shape.contains(&0) {
        return Ok([scope.output(call, 0)?]);
    }
    let (rank, wide) = (shape.len() - 2, theta.dtype().accumulator());
    let column = |scope: &mut Scope<'_>, at: usize| {
        scope.reshape(&theta.slice(2, at..at + 1)?, &[&shape[..1], &vec![1; rank], &[rank]].concat())
    };
    let translation = column(scope, rank)?;
    let mut grid = scope.cast(&translation, wide)?;
    for axis in 1..=rank {
        let extent = shape[axis];
        let span = if aligned && extent > 1 { extent - 1 } else { extent } as f64;
        let places = (0..extent).map(|at| Scalar::Float(((2 * at + 1) as f64 - extent as f64) / span));
        let places =
            NDArray::from_scalars(wide, &[&[extent], &vec![1; rank + 1 - axis][..]].concat(), places)?;
        let factors = column(scope, rank - axis)?;
        grid =
            scope.map([&grid, &factors, &places], |[sum, factor, place]| sum + factor.cast(wide) * place)?;
    }
    Ok([scope.cast(&grid, theta.dtype())?])
}

declare_ops![
    Op::new(
        "grid_sample",
        "Interpolates channels-first images at the points of a grid [batch, spatial..., coordinates]. Coordinates run \
         from -1 to 1, and the last spatial axis comes first."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::like_or_accumulator("grid", 0))
    .arg(Param::choice("mode", &["linear", "nearest", "cubic"], "How values are interpolated.").default("linear"))
    .arg(Param::choice("padding_mode", &["zeros", "border", "reflection"], "What lies outside an image.").default("zeros"))
    .arg(align_corners())
    .shape(sampled_type)
    .composite(sample_at_grid)
    .tolerance(4.0)
    .sample(Sample::new().random(&[2, 3, 4, 5]).uniform(&[2, 3, 4, 2], -1.5, 1.5))
    .sample(Sample::new().random(&[2, 3, 4]).uniform(&[2, 5, 1], -2.0, 2.0).arg("mode", "cubic").arg("padding_mode", "reflection")),
    Op::new("affine_grid", "The grid for `grid_sample` that applies a batch of 2×3 or 3×4 affine matrices.")
        .input(Input::new("theta", DTypeSet::FLOAT))
        .list("size", "The shape, NCHW or NCDHW, that sampling is to give.")
        .arg(align_corners())
        .shape(grid_type)
        .composite(transform_grid)
        .sample(Sample::new().random(&[4, 2, 3]).arg("size", [4, 1, 3, 5])),
];
