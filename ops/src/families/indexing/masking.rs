//! Ops that keep what a condition marks.

use super::positions::{RunningCounts, whole};
use crate::{
    families::lists::{flattened_unless_axis, of_any_dtype, with_shape},
    prelude::*,
};

/// The shape that lines a vector of conditions up with the rows of x, as ND4J does.
fn condition_shape(call: &Call<'_>) -> Shape {
    let (mut shape, rank) = (call.input(0).shape.clone(), call.input(1).rank());
    if shape.len() == 1 {
        (1..rank).for_each(|_| shape.push(1));
    }
    shape
}

fn where_type(call: &Call<'_>) -> Result<ArrayType> {
    match (call.optional(1), call.optional(2)) {
        (None, None) => Ok(ArrayType::new(DType::Int64, [Dim::Unknown, call.input(0).rank().into()])),
        (Some(x), Some(y)) => {
            Ok(ArrayType::new(x.dtype, condition_shape(call).broadcast(&x.shape)?.broadcast(&y.shape)?))
        }
        _ => bail!(Value, "`x` and `y` must be given together or not at all"),
    }
}

fn coordinates(scope: &mut Scope<'_>, cond: &NDArray) -> Result<NDArray> {
    let positions = RunningCounts::of(scope, cond)?.positions(scope)?;
    let coordinates = scope.allocate(DType::Int64, &[positions.len(), cond.rank()])?;
    for (axis, &extent) in cond.shape().iter().enumerate() {
        let stride = cond.shape()[axis + 1..].iter().product();
        scope.map_into(
            &coordinates.slice(1, axis..axis + 1)?,
            [&positions.reshape(&[positions.len(), 1])?],
            |[position]| position / whole(stride) % whole(extent),
        )?;
    }
    Ok(coordinates)
}

fn compressed_type(call: &Call<'_>) -> Result<ArrayType> {
    let ((mut shape, axis), [_]) = (flattened_unless_axis(call)?, call.dims(1)?);
    shape[axis] = Dim::Unknown;
    Ok(with_shape(call, shape))
}

declare_ops![
    Op::new(
        "where",
        "The coordinates of the elements of cond that are not zero, a row for each. With x and y it is select, \
         which a graph runs faster, except that a vector cond chooses along the first axis of x."
    )
    .aliases(["Where"])
    .input(Input::new("cond", DTypeSet::ALL))
    .input(Input::new("x", DTypeSet::ALL).optional())
    .input(Input::like("y", 1).optional())
    .outputs(["z"])
    .sized_by_data()
    .shape(where_type)
    .composite(|scope, call| {
        let (cond, Some(x)) = (call.array(0)?, call.optional_array(1)) else {
            return Ok([coordinates(scope, call.array(0)?)?]);
        };
        let cond = scope.map([&cond.reshape(&condition_shape(call).extents()?)?], |[cond]| cond.cast(DType::Bool))?;
        Ok([scope.call("select", &[&cond, x, call.array(2)?], &Args::new())?])
    })
    .sample(Sample::new().values(&[2, 3], [1, 0, 0, 2, 1, 0]))
    .sample(Sample::new().values(&[3], [1, 0, 1]).random(&[3, 2]).random(&[3, 2])),
    of_any_dtype(
        "compress",
        "The slices of x along an axis at which the vector cond is true. One that is true past the axis's end is an error."
    )
    .input(Input::new("cond", DTypeSet::BOOL))
    .arg(Param::int("axis", "The axis to choose along; unset, x is read as a vector in c order."))
    .sized_by_data()
    .shape(compressed_type)
    .composite(|scope, call| {
        let (shape, axis) = flattened_unless_axis(call)?;
        let x = scope.reshape(call.array(0)?, &shape.extents()?)?;
        let positions = RunningCounts::of(scope, call.array(1)?)?.positions(scope)?;
        Ok([scope.call("gather", &[&x, &positions], &Args::new().with("axis", axis))?])
    })
    .sample(Sample::new().random(&[3, 5]).values(&[5], [1, 0, 1, 1, 0]).arg("axis", 1))
    .sample(Sample::new().random(&[2, 3]).values(&[4], [0, 1, 1, 0])),
];
