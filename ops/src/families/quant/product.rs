//! Products of 8-bit integers.

use super::rescaled::{RescalingInputs, result_dtype};
use crate::{
    families::linalg::matmul::product_shape,
    prelude::*,
    select::quantized::{BYTES, ByteProduct},
};

/// float32 holds every sum of this many products of integers up to 255.
pub(super) const LONGEST_EXACT_SUM: usize = 256;

/// Float products are many times faster than integer ones, and exact if the sums are short enough.
fn in_floats(scope: &mut Scope<'_>, x: &NDArray, y: &NDArray) -> Result<[NDArray; 1]> {
    let (x_axis, y_axis) = (x.rank() - 1, y.rank().saturating_sub(2));
    let partial_sum = |scope: &mut Scope<'_>, start: usize| {
        let terms = Slice::from(start..start + LONGEST_EXACT_SUM);
        scope.call("matmul", &[&x.slice(x_axis, terms)?, &y.slice(y_axis, terms)?], &Args::new())
    };
    let first = partial_sum(scope, 0)?;
    let mut total = scope.cast(&first, DType::Int32)?;
    // The sums of an empty product can be of any length.
    if total.is_empty() {
        return Ok([total]);
    }
    for start in (0..x.shape()[x_axis]).step_by(LONGEST_EXACT_SUM).skip(1) {
        let next = partial_sum(scope, start)?;
        total = scope.map([&total, &next], |[total, next]| total + next.cast(DType::Int32))?;
    }
    Ok([total])
}

/// Input `operand` less its zero point, which comes two inputs later, as floats. That has `later_axes` added to it.
pub(super) fn centred(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    operand: usize,
    later_axes: usize,
    dtype: DType,
) -> Result<NDArray> {
    let x = call.array(operand)?;
    let Some(zero) = call.optional_array(operand + 2) else { return scope.cast(x, dtype) };
    let zero = zero.reshape(&[zero.shape(), &vec![1; later_axes]].concat())?;
    scope.map([x, &zero], |[x, zero]| x.cast(dtype) - zero.cast(dtype))
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    Ok(ArrayType::new(
        result_dtype(call),
        product_shape(&call.input(0).shape, &call.input(1).shape, [false; 3])?,
    ))
}

fn integer_type(call: &Call<'_>) -> Result<ArrayType> {
    for operand in 0..2 {
        let (shape, Some(zero)) = (&call.input(operand).shape, call.optional(operand + 2)) else { continue };
        let name = call.input_name(operand + 2);
        ensure!(
            zero.shape.broadcasts_to(shape),
            Shape,
            "`{name}` has shape {}, which does not broadcast to {shape}",
            zero.shape
        );
    }
    result_type(call)
}

fn multiply_integers(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, y, shape) = (call.array(0)?, call.array(1)?, call.output(0)?.shape.extents()?);
    let (x_zero, y_zero) = (call.optional_array(2), call.optional_array(3));
    let varies_along = |zero: Option<&NDArray>, from_end| {
        zero.and_then(|zero| zero.shape().iter().nth_back(from_end)).is_some_and(|&extent| extent != 1)
    };
    let rescaling = RescalingInputs::of(scope, call, shape.last().copied().unwrap_or(1))?;
    let product = ByteProduct { x, y, x_zero, y_zero, rescaling: rescaling.borrow() };
    let suits_kernel = y.rank() == 2 && !x.is_empty() && !varies_along(x_zero, 0) && !varies_along(y_zero, 1);
    let Some(kernel) = scope.selector().byte_product().filter(|_| suits_kernel) else {
        let (x, y) =
            (centred(scope, call, 0, 0, DType::Float32)?, centred(scope, call, 1, 0, DType::Float32)?);
        let [sums] = in_floats(scope, &x, &y)?;
        return Ok([product.rescaled(scope, sums)?]);
    };
    let rows = scope.reshape(x, &[x.len() / y.shape()[0], y.shape()[0]])?;
    let x_zero = match x_zero {
        Some(zero) if zero.len() > 1 => {
            Some(zero.broadcast_to(&[&x.shape()[..x.rank() - 1], &[1]].concat())?)
        }
        one => one.cloned(),
    };
    Ok([kernel(scope, ByteProduct { x: &rows, x_zero: x_zero.as_ref(), ..product })?.reshape(&shape)?])
}

/// An op of two arrays of 8-bit integers, and then their zero points.
pub(super) fn of_bytes(op: Op, [first, second]: [&str; 2]) -> Op {
    op.with_extension(std::sync::Arc::new(super::NarrowProduct))
        .input(Input::new(first, BYTES))
        .input(Input::new(second, BYTES))
        .input(Input::like(format!("{first}_zero_point"), 0).optional())
        .input(Input::like(format!("{second}_zero_point"), 1).optional())
}

/// Inputs of these shapes that span both int8 and uint8.
pub(super) fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -128.0, 127.0))
}

pub(super) fn matmul_integer(name: &str) -> Op {
    let doc = "The matrix product of 8-bit integers less their zero points, as int32. Each zero point broadcasts to its \
               operand. The sums are exact, and wrap.";
    of_bytes(Op::new(name, doc), ["x", "y"]).shape(integer_type).composite(multiply_integers)
}

declare_ops![
    matmul_integer("matmul_integer")
    .sample(sample(&[&[2, 7, 37], &[37, 19], &[7, 1], &[19]]))
    .sample(sample(&[&[5], &[5, 3]]))
    .sample(sample(&[&[3, 5], &[2, 5, 3], &[], &[2, 1, 3]])),
    Op::new(
        "exact_matmul",
        "The matrix product of whole numbers from -255 to 255, such as 8-bit integers less a zero point, as int32."
    )
    .input(Input::new("x", DTypeSet::of(&[DType::Float32, DType::Float64])))
    .input(Input::like("y", 0))
    .shape(result_type)
    .composite(|scope, call| in_floats(scope, call.array(0)?, call.array(1)?))
    .sample(
        Sample::new()
            .values(&[2, 300], (0..600).map(|at| at % 511 - 255))
            .values(&[300, 3], (0..900).map(|at| at * 7 % 256))
    ),
];
