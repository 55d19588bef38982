//! Arrays that hold one or two values.

use crate::{
    families::{
        indexing::positions::{counting_along, whole},
        lists::{check_one_element, extents_in, host_integers, output_extents, required_extent},
    },
    prelude::*,
};

/// A read-only view of `value` repeated to `shape`.
pub(crate) fn repeated(
    scope: &mut Scope<'_>,
    dtype: DType,
    value: Scalar,
    shape: &[usize],
) -> Result<NDArray> {
    let single = scope.allocate(dtype, &[])?;
    scope.fill(&single, value)?;
    single.broadcast_to(shape)
}

/// As a scalar of `dtype`, the number that comes as the input at `position` or as the arg `name`.
pub(crate) fn single_value(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    name: &str,
    position: usize,
    dtype: DType,
) -> Result<NDArray> {
    match call.optional_array(position) {
        Some(value) => scope.cast(&value.reshape(&[])?, dtype),
        None => repeated(scope, dtype, call.arg(name)?, &[]),
    }
}

/// Checks a `value` that comes as the input at `position` or as an arg.
pub(crate) fn check_single_value(call: &Call<'_>, position: usize) -> Result<()> {
    check_one_element(call, position, "value")
}

/// Sets all of `destination` to that value.
pub(crate) fn write_value(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    position: usize,
    destination: &NDArray,
) -> Result<()> {
    match call.optional_array(position) {
        Some(value) => scope.copy_into(&value.reshape(&[])?, destination),
        None => scope.fill(destination, call.arg("value")?),
    }
}

/// The dtype of an array that is made from a bare number.
fn natural_dtype(value: Scalar) -> DType {
    match value {
        Scalar::Bool(_) => DType::Bool,
        Scalar::Int(_) => DType::Int64,
        Scalar::Float(_) => DType::Float32,
    }
}

fn filled_type(call: &Call<'_>) -> Result<ArrayType> {
    check_single_value(call, 1)?;
    let own = match call.optional(1) {
        Some(value) => value.dtype,
        None => natural_dtype(call.arg("value")?),
    };
    Ok(ArrayType::new(call.arg::<Option<DType>>("dtype")?.unwrap_or(own), extents_in(call, "shape", 0)?))
}

fn fill(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let output = scope.output(call, 0)?;
    write_value(scope, call, 1, &output)?;
    Ok([output])
}

fn filled_like(name: &str, doc: &str, value: i128) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::ALL).shape_only())
        .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result; unset, that of x."))
        .shape(|call| {
            let x = call.input(0);
            Ok(ArrayType::new(call.arg::<Option<DType>>("dtype")?.unwrap_or(x.dtype), x.shape.clone()))
        })
        .composite(move |scope, call| {
            let output = scope.output(call, 0)?;
            scope.fill(&output, Scalar::Int(value))?;
            Ok([output])
        })
        .sample(Sample::new().random(&[3, 5]))
}

fn hot_axis(call: &Call<'_>) -> Result<usize> {
    normalize_axis(call.arg("axis")?, call.input(0).rank() + 1)
}

fn one_hot_type(call: &Call<'_>) -> Result<ArrayType> {
    check_one_element(call, 2, "on")?;
    check_one_element(call, 3, "off")?;
    let mut dims = call.input(0).shape.to_vec();
    dims.insert(hot_axis(call)?, required_extent(call, "depth")?);
    Ok(ArrayType::new(call.arg("dtype")?, &dims[..]))
}

fn one_hot(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (output, axis, mut shape) = (scope.output(call, 0)?, hot_axis(call)?, output_extents(call)?);
    let places = counting_along(scope, &shape, axis)?;
    shape[axis] = 1;
    let indices = scope.cast(&call.array(0)?.reshape(&shape)?, DType::Int64)?;
    let on = single_value(scope, call, "on", 2, output.dtype())?;
    let off = single_value(scope, call, "off", 3, output.dtype())?;
    scope.map_into(&output, [&indices, &places, &on, &off], |[index, place, on, off]| {
        index.eq(place).select(on, off)
    })?;
    Ok([output])
}

fn create(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (shape, is_c) = (output_extents(call)?, call.arg::<&str>("order")? == "c");
    let axes: Extents =
        (0..shape.len()).map(|axis| if is_c { axis } else { shape.len() - 1 - axis }).collect();
    let zeros =
        scope.allocate(call.arg("dtype")?, &axes.iter().map(|&axis| shape[axis]).collect::<Extents>())?;
    scope.fill(&zeros, whole(0))?;
    Ok([zeros.permute(&axes)?])
}

declare_ops![
    Op::new("fill", "An array with one value everywhere.")
        .list("shape", "The extents of the result.")
        .input(Input::new("value", DTypeSet::ALL).optional())
        .arg(Param::number("value", "The value, unless it is an input."))
        .arg(Param::dtype(
            "dtype",
            DTypeSet::ALL,
            "The dtype of the result; unset, that of the input, or bool, int64 or float32 by the arg."
        ))
        .shape(filled_type)
        .composite(fill)
        .sample(Sample::new().values(&[2], [3, 5]).random(&[]))
        .sample(Sample::new().arg("shape", [2, 3]).arg("value", 2.5)),
    Op::new("fill_as", "One value everywhere, in the dtype and shape of x.")
        .aliases(["filllike", "fill_like"])
        .input(Input::new("x", DTypeSet::ALL).shape_only())
        .input(Input::like("value", 0).optional())
        .arg(Param::number("value", "The value, unless it is an input.").default(0))
        .shape(|call| check_single_value(call, 1).map(|()| call.input(0).clone()))
        .composite(fill)
        .sample(Sample::new().random(&[3, 5]).random(&[]))
        .sample(Sample::new().random(&[3]).arg("value", 1)),
    filled_like("zeros_as", "Zeros in the shape of x.", 0).aliases(["zeroslike", "zeros_like"]),
    filled_like("ones_as", "Ones in the shape of x.", 1).aliases(["ones_like"]),
    Op::new("create", "An array of zeros. ND4J can leave it unset; this never does.")
        .list("shape", "The extents of the result.")
        .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").default(DType::Float32))
        .arg(Param::choice("order", &["c", "f"], "The order of the elements in memory.").default("c"))
        .shape(|call| Ok(ArrayType::new(call.arg("dtype")?, extents_in(call, "shape", 0)?)))
        .composite(create)
        .sample(Sample::new().values(&[2], [3, 5]).arg("order", "f")),
    Op::new("onehot", "A new axis that holds on at each index and off elsewhere. An index out of range, or negative, has no on.")
        .input(Input::new("indices", DTypeSet::NUMERIC))
        .input(host_integers("depth"))
        .input(Input::new("on", DTypeSet::ALL).optional())
        .input(Input::like("off", 2).optional())
        .arg(Param::int("axis", "Where the new axis is in the result.").default(-1))
        .arg(Param::count("depth", "The extent of the new axis."))
        .arg(Param::number("on", "The value at each index.").default(1))
        .arg(Param::number("off", "The value elsewhere.").default(0))
        .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").default(DType::Float32))
        .shape(one_hot_type)
        .composite(one_hot)
        .sample(Sample::new().values(&[2, 2], [2, 0, 7, 1]).values(&[], [3]).random(&[]).random(&[]).arg("axis", 1)),
];
