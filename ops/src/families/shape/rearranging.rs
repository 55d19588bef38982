//! Copies that put elements in other places: `roll`, `flatten`, `meshgrid` and `invert_permutation`.

use super::creation::repeated;
use crate::{
    families::{
        indexing::{
            bounds::{below, checked},
            positions::counting,
        },
        lists::{if_determined, of_any_dtype, output_extents, with_shape},
    },
    prelude::*,
};

/// Whether x is read as a vector, and the total shift along each axis.
fn shifts(call: &Call<'_>) -> Result<(bool, Vec<i128>)> {
    let (shifts, axes) = (call.required_ints("shifts")?, call.ints("axes")?.unwrap_or_default());
    ensure!(
        shifts.len() == 1 || shifts.len() == axes.len(),
        Shape,
        "`shifts` {shifts:?} must have one entry, or one for each of `axes` {axes:?}"
    );
    if axes.is_empty() {
        return Ok((true, vec![shifts.first().map_or(0, |&shift| shift.into())]));
    }
    let mut totals = vec![0; call.input(0).rank()];
    for (&axis, &shift) in axes.iter().zip(shifts.iter().cycle()) {
        totals[normalize_axis(axis, call.input(0).rank())?] += i128::from(shift);
    }
    Ok((false, totals))
}

fn roll(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, (is_flat, shifts)) = (call.array(0)?, shifts(call)?);
    let mut rolled = if is_flat { scope.reshape(x, &[x.len()])? } else { x.clone() };
    let cut = |(axis, shift): (usize, i128)| {
        let extent = rolled.shape()[axis];
        shift
            .checked_rem_euclid(extent as i128)
            .filter(|&shift| shift > 0)
            .map(|shift| (axis, shift as usize))
    };
    // Each axis doubles the blocks that a pass copies.
    for moves in Vec::from_iter(shifts.into_iter().enumerate().filter_map(cut)).chunks(3) {
        let moved = scope.allocate(x.dtype(), rolled.shape())?;
        for corner in 0..1 << moves.len() {
            let (mut from, mut to) = (rolled.clone(), moved.clone());
            for (bit, &(axis, shift)) in moves.iter().enumerate() {
                let (extent, wraps) = (moved.shape()[axis], corner >> bit & 1 == 1);
                let (source, target) = if wraps {
                    (extent - shift..extent, 0..shift)
                } else {
                    (0..extent - shift, shift..extent)
                };
                (from, to) = (from.slice(axis, source)?, to.slice(axis, target)?);
            }
            scope.copy_into(&from, &to)?;
        }
        rolled = moved;
    }
    if rolled.shares_buffer(x) {
        return Ok([scope.map([x], |[x]| x)?]);
    }
    Ok([scope.reshape(&rolled, x.shape())?])
}

fn flatten(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (output, is_c) =
        (scope.allocate(call.input(0).dtype, &output_extents(call)?)?, call.arg("order") == Ok("c"));
    let mut start = 0;
    for &x in call.arrays.iter().flatten() {
        let x = if is_c { x.clone() } else { x.permute(&(0..x.rank()).rev().collect::<Extents>())? };
        scope.copy_into(&x, &output.slice(0, start..start + x.len())?.reshape(x.shape())?)?;
        start += x.len();
    }
    Ok([output])
}

/// The axis along which each input runs, which is also the input that runs along each axis.
fn grid_axes(call: &Call<'_>) -> Result<Vec<usize>> {
    let mut axes: Vec<_> = (0..call.inputs().count()).collect();
    if axes.len() > 1 && call.arg::<&str>("indexing")? == "xy" {
        axes.swap(0, 1);
    }
    Ok(axes)
}

fn meshgrid(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let axes = grid_axes(call)?;
    let grid = |(position, &axis): (usize, &usize)| {
        let (x, mut line) = (call.array(position)?, Extents::from_elem(1, axes.len()));
        line[axis] = x.len();
        let (line, output) = (scope.reshape(x, &line)?, scope.output(call, position)?);
        scope.copy_into(&line, &output)?;
        Ok(output)
    };
    axes.iter().enumerate().map(grid).collect()
}

fn invert_permutation(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let x = call.array(0)?;
    let (targets, places) = (below(scope, x, x.len())?, counting(scope, x.len())?);
    let unset = repeated(scope, DType::Int64, Scalar::Int(-1), x.shape())?;
    let inverse = scope.call("scatter_upd", &[&unset, &targets, &places], &Args::new())?;
    let inverse =
        checked(scope, &inverse, |place| place.ge(0.0), "`x` is no permutation, since it lacks {}")?;
    Ok([scope.cast(&inverse, x.dtype())?])
}

declare_ops![
    of_any_dtype(
        "roll",
        "Moves the elements of x along some axes. Those that leave one end come in at the other."
    )
    .list("shifts", "How far, towards higher indices: one distance for all the axes, or one for each.")
    .list("axes", "The axes; with none, x is read as a vector in c order.")
    .shape(|call| if_determined(shifts(call)).map(|_| call.input(0).clone()))
    .composite(roll)
    .sample(Sample::new().random(&[3, 4, 5]).values(&[2], [1, 7]).values(&[2], [0, 2]))
    .sample(Sample::new().random(&[3, 5]).arg("shifts", -4))
    .sample(Sample::new().random(&[3, 5]).arg("shifts", 3).arg("axes", 0)),
    Op::new("flatten", "The elements of all the arrays, one after another, in a vector.")
        .input(Input::new("x", DTypeSet::ALL).repeated())
        .arg(Param::choice("order", &["c", "f"], "The order in which each array is read.").default("c"))
        .shape(|call| {
            let count = call.inputs().fold(Dim::Known(0), |count, x| count + x.shape.element_count());
            Ok(with_shape(call, [count].into()))
        })
        .composite(flatten)
        .sample(Sample::new().random(&[3, 5]).random(&[2]))
        .sample(Sample::new().random(&[2, 3, 4]).arg("order", "f")),
    Op::new(
        "meshgrid",
        "For each array, a grid that holds its elements along one axis and repeats them along the others."
    )
    .input(Input::new("x", DTypeSet::ALL).repeated())
    .arg(
        Param::choice(
            "indexing",
            &["xy", "ij"],
            "With ij, array i runs along axis i; xy swaps the first two axes."
        )
        .default("xy")
    )
    .shape(|call| {
        let shape: Shape = grid_axes(call)?.iter().map(|&at| call.input(at).shape.element_count()).collect();
        Ok(vec![with_shape(call, shape); call.inputs().count()])
    })
    .composite(meshgrid)
    .sample(Sample::new().random(&[2]).random(&[3]).random(&[2, 2]))
    .sample(Sample::new().random(&[5]).random(&[3]).arg("indexing", "ij")),
    Op::new("invert_permutation", "The vector y with y[x[i]] = i. x must hold each of its own indices once.")
        .aliases(["InvertPermutation"])
        .input(Input::new("x", DTypeSet::INTEGER))
        .shape(|call| call.dims::<1>(0).map(|_| call.input(0).clone()))
        .composite(invert_permutation)
        .sample(Sample::new().values(&[5], [3, 0, 4, 1, 2])),
];
