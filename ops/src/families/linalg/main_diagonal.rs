//! Ops that read or write the main diagonal.

use ndgraph_shape::ShapeInfo;

use crate::{
    families::lists::{of_any_dtype, with_shape},
    prelude::*,
};

/// The batch extents, rows and columns of the input at `position`.
pub(super) fn matrix_dims<'a>(call: &Call<'a>, position: usize) -> Result<(&'a [Dim], Dim, Dim)> {
    let shape = &call.input(position).shape;
    match shape[..] {
        [ref batch @ .., rows, columns] => Ok((batch, rows, columns)),
        _ => bail!(Shape, "`{}` must have rank 2 or more, but has shape {shape}", call.input_name(position)),
    }
}

pub(super) fn shorter(a: Dim, b: Dim) -> Dim {
    match (a, b) {
        (Dim::Known(a), Dim::Known(b)) => Dim::Known(a.min(b)),
        _ if a == b => a,
        _ => Dim::Unknown,
    }
}

pub(super) fn joined(batch: &[Dim], rest: &[Dim]) -> Shape {
    [batch, rest].concat()[..].into()
}

/// A view in which each of the last `pairs` axes runs in step with the axis that many before it.
fn paired_view(x: &NDArray, pairs: usize) -> Result<NDArray> {
    let rank = x.rank() - pairs;
    let (mut shape, mut strides) = (x.shape()[..rank].to_vec(), x.strides()[..rank].to_vec());
    for axis in rank - pairs..rank {
        shape[axis] = shape[axis].min(x.shape()[axis + pairs]);
        strides[axis] = if shape[axis] > 1 { strides[axis] + x.strides()[axis + pairs] } else { 0 };
    }
    x.view(ShapeInfo::strided(x.dtype(), &shape, &strides)?, 0)
}

/// A view of the diagonal of each matrix.
pub(super) fn diagonal_of(x: &NDArray) -> Result<NDArray> {
    paired_view(x, 1)
}

fn diagonal_shape(call: &Call<'_>) -> Result<Shape> {
    matrix_dims(call, 0).map(|(batch, rows, columns)| joined(batch, &[shorter(rows, columns)]))
}

/// Zeros, with the input on the diagonal of the last `pairs` pairs of axes.
fn embed(scope: &mut Scope<'_>, call: &Call<'_>, pairs: usize) -> Result<[NDArray; 1]> {
    let output = scope.output(call, 0)?;
    scope.fill(&output, Scalar::Int(0))?;
    scope.copy_into(call.array(0)?, &paired_view(&output, pairs)?)?;
    Ok([output])
}

declare_ops![
    of_any_dtype(
        "matrix_diag",
        "Square matrices with the last axis of x on their diagonals, and zeros elsewhere."
    )
    .shape(|call| {
        let shape = &call.input(0).shape;
        let Some(&size) = shape.last() else { bail!(Shape, "`x` must have rank 1 or more, but is a scalar") };
        Ok(with_shape(call, joined(shape, &[size])))
    })
    .composite(|scope, call| embed(scope, call, 1))
    .sample(Sample::new().random(&[2, 3])),
    of_any_dtype("matrix_diag_part", "The diagonal of each matrix on the last two axes.")
        .shape(|call| Ok(with_shape(call, diagonal_shape(call)?)))
        .view(|_, call| diagonal_of(call.array(0)?))
        .sample(Sample::new().random(&[2, 3, 4])),
    of_any_dtype("matrix_set_diag", "Each matrix with its diagonal replaced.")
        .aliases(["MatrixSetDiag"])
        .input(Input::like("diagonal", 0))
        .shape(|call| {
            let (given, wanted) = (&call.input(1).shape, diagonal_shape(call)?);
            ensure!(
                given.agrees_with(&wanted),
                Shape,
                "`diagonal` must have shape {wanted}, but has shape {given}"
            );
            Ok(call.input(0).clone())
        })
        .composite(|scope, call| {
            let output = scope.output(call, 0)?;
            scope.copy_into(call.array(0)?, &output)?;
            scope.copy_into(call.array(1)?, &diagonal_of(&output)?)?;
            Ok([output])
        })
        .sample(Sample::new().random(&[2, 4, 3]).random(&[2, 3])),
    of_any_dtype(
        "diag",
        "Zeros with the shape of x twice over, and y[i..., i...] = x[i...]. A vector gives a diagonal matrix."
    )
    .aliases(["MatrixDiag"])
    .shape(|call| Ok(with_shape(call, joined(&call.input(0).shape, &call.input(0).shape))))
    .composite(|scope, call| embed(scope, call, call.input(0).rank()))
    .sample(Sample::new().random(&[2, 3])),
    of_any_dtype("diag_part", "The inverse of diag: y[i...] = x[i..., i...].")
        .aliases(["DiagPart"])
        .shape(|call| {
            let shape = &call.input(0).shape;
            let (first, second) = shape.split_at(shape.len() / 2);
            let half = Shape::from(first);
            ensure!(
                half.agrees_with(second),
                Shape,
                "the two halves of the shape of `x` must be equal, but it is {shape}"
            );
            Ok(with_shape(call, half))
        })
        .view(|_, call| paired_view(call.array(0)?, call.input(0).rank() / 2))
        .sample(Sample::new().random(&[2, 3, 2, 3])),
    Op::new("trace", "The sum of the diagonal of each matrix on the last two axes.")
        .input(Input::new("x", DTypeSet::NUMERIC))
        .shape(|call| Ok(with_shape(call, matrix_dims(call, 0)?.0.into())))
        .composite(|scope, call| {
            let sum = scope.call(
                "reduce_sum",
                &[&diagonal_of(call.array(0)?)?],
                &Args::new().with("axes", [-1]),
            )?;
            Ok([scope.cast(&sum, call.output(0)?.dtype)?])
        })
        .sample(Sample::new().random(&[2, 3, 4])),
];
