//! Products of 8-bit integers.

use crate::{families::linalg::matmul::product_shape, prelude::*};

/// float32 holds every sum of this many products of integers up to 255.
const LONGEST_EXACT_SUM: usize = 256;

/// Float products are many times faster than integer ones, and exact if the sums are short enough.
fn multiply(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, y) = (call.array(0)?, call.array(1)?);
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

declare_ops![
    Op::new(
        "exact_matmul",
        "The matrix product of whole numbers from -255 to 255, such as 8-bit integers less a zero point, as int32."
    )
    .input(Input::new("x", DTypeSet::of(&[DType::Float32, DType::Float64])))
    .input(Input::like("y", 0))
    .shape(|call| {
        Ok(ArrayType::new(DType::Int32, product_shape(&call.input(0).shape, &call.input(1).shape, [false; 3])?))
    })
    .composite(multiply)
    .sample(
        Sample::new()
            .values(&[2, 300], (0..600).map(|at| at % 511 - 255))
            .values(&[300, 3], (0..900).map(|at| at * 7 % 256))
    ),
];
