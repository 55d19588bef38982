//! Arrays that hold each element of another several times.

use super::creation::repeated;
use crate::{
    families::{
        indexing::positions::whole,
        lists::{axis_of, extents_in, if_determined, of_any_dtype, output_extents, with_shape},
    },
    prelude::*,
};

fn tiled_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, repeats) = (&call.input(0).shape, extents_in(call, "repeats", 1)?);
    ensure!(repeats.len() == x.len(), Shape, "`repeats` {repeats} must have an entry for every axis of {x}");
    Ok(with_shape(call, x.iter().zip(repeats.iter()).map(|(&dim, &times)| dim * times).collect()))
}

fn tiled_to_shape_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, shape) = (&call.input(0).shape, extents_in(call, "shape", 1)?);
    let divides = |(part, whole): (&Dim, &Dim)| {
        part.known().zip(whole.known()).is_none_or(|(part, whole)| whole.is_multiple_of(part))
    };
    ensure!(
        x.len() <= shape.len() && x.iter().rev().zip(shape.iter().rev()).all(divides),
        Shape,
        "`shape` {shape} must end in multiples of the extents of {x}"
    );
    Ok(with_shape(call, shape))
}

fn tile(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, output) = (call.array(0)?, scope.output(call, 0)?);
    if output.is_empty() {
        return Ok([output]);
    }
    // Each axis becomes two, over the first of which x broadcasts. Leaving out those of extent 1 keeps the rank low.
    let extents = std::iter::repeat_n(&1, output.rank() - x.rank()).chain(x.shape());
    let (from, to): (Extents, Extents) = (extents.zip(output_extents(call)?))
        .flat_map(|(&extent, tiled)| [(1, tiled / extent), (extent, extent)])
        .filter(|&(_, to)| to != 1)
        .unzip();
    scope.copy_into(&x.reshape(&from)?, &output.reshape(&to)?)?;
    Ok([output])
}

/// How often each slice is repeated: one count for all, or one for each.
fn repeats(call: &Call<'_>) -> Result<Vec<usize>> {
    let (counts, extent) = (call.required_ints("repeats")?, call.input(0).shape[axis_of(call)?]);
    ensure!(
        (counts.len() == 1 || extent.may_equal(counts.len())) && counts.iter().all(|&count| count >= 0),
        Shape,
        "`repeats` {counts:?} must be one count or {extent}, and none negative"
    );
    Ok(counts.into_iter().map(|count| count as usize).collect())
}

fn repeated_type(call: &Call<'_>) -> Result<ArrayType> {
    let (mut shape, axis) = (call.input(0).shape.clone(), axis_of(call)?);
    shape[axis] = match if_determined(repeats(call))?.as_deref() {
        Some(&[count]) => shape[axis] * count.into(),
        Some(counts) => counts.iter().fold(Dim::Known(0), |total, &count| total + count.into()),
        None => Dim::Unknown,
    };
    Ok(with_shape(call, shape))
}

fn repeat(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, axis, counts, shape) = (call.array(0)?, axis_of(call)?, repeats(call)?, output_extents(call)?);
    if let [count] = counts[..] {
        let with_new_axis = |extent| [&x.shape()[..=axis], &[extent], &x.shape()[axis + 1..]].concat();
        let copies = scope.allocate(x.dtype(), &with_new_axis(count))?;
        scope.copy_into(&x.reshape(&with_new_axis(1))?, &copies)?;
        return Ok([copies.reshape(&shape)?]);
    }
    // A place copies the slice whose index is the number of runs that have ended by then.
    let zeros = repeated(scope, DType::Int64, whole(0), &[shape[axis].saturating_add(1)])?;
    let ones = repeated(scope, DType::Int64, whole(1), &[counts.len()])?;
    let counts = NDArray::from_scalars(DType::Int64, ones.shape(), counts.into_iter().map(whole))?;
    let ends = scope.call("cumsum", &[&counts], &Args::new())?;
    let endings = scope.call("scatter_add", &[&zeros, &ends, &ones], &Args::new())?;
    let sources = scope.call("cumsum", &[&endings.slice(0, 0..shape[axis])?], &Args::new())?;
    Ok([scope.call("gather", &[x, &sources], &Args::new().with("axis", axis))?])
}

declare_ops![
    of_any_dtype("tile", "Repeats the whole of x along each axis.")
        .list("repeats", "How many times, for each axis.")
        .shape(tiled_type)
        .composite(tile)
        .bp()
        .sample(Sample::new().random(&[3, 1, 4]).values(&[3], [2, 3, 1]))
        .sample(Sample::new().random(&[2, 5]).arg("repeats", [1, 3])),
    of_any_dtype("tile_to_shape", "Repeats the whole of x until it has a shape, which may add leading axes.")
        .list("shape", "The extents of the result.")
        .shape(tiled_to_shape_type)
        .composite(tile)
        .bp()
        .sample(Sample::new().random(&[3, 1]).values(&[3], [2, 6, 4])),
    of_any_dtype("repeat", "Repeats each slice of x along an axis, next to itself.")
        .list("repeats", "How many times: one count for all slices, or one for each.")
        .arg(Param::int("axis", "The axis to repeat along.").required())
        .shape(repeated_type)
        .composite(repeat)
        .sample(Sample::new().random(&[3, 5]).arg("repeats", 2).arg("axis", -1))
        .sample(Sample::new().random(&[3, 4]).values(&[3], [2, 0, 3]).arg("axis", 0)),
];
