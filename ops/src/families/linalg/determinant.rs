//! `matrix_determinant`.

use crate::prelude::*;

fn determinant_type(call: &Call<'_>) -> Result<ArrayType> {
    let x = call.input(0);
    let [ref batch @ .., rows, columns] = x.shape[..] else {
        bail!(Shape, "`x` must have rank 2 or more, but has shape {}", x.shape);
    };
    rows.unify(columns, "the numbers of rows and columns")?;
    Ok(ArrayType::new(x.dtype, batch))
}

/// One step of Gaussian elimination with partial pivoting, on matrices of shape [batch, n, n]. Gives what is left
/// of them, and the factor of shape [batch, 1, 1] that their determinants have lost.
fn eliminate(scope: &mut Scope<'_>, matrices: &NDArray) -> Result<[NDArray; 2]> {
    let size = matrices.shape()[1];
    let magnitudes = scope.map([&matrices.slice(2, 0..1)?], |[x]| x.abs())?;
    let chosen =
        scope.call("argmax", &[&magnitudes], &Args::new().with("axes", [1]).with("keep_dims", true))?;
    let pivot_row = scope.call("gather_nd", &[matrices, &chosen], &Args::new().with("batch_dims", 1))?;
    let numbers = NDArray::from_slice(&Vec::from_iter(1..size as i64), &[size - 1, 1])?;
    let (top, lower) = (matrices.slice(1, 0..1)?, matrices.slice(1, 1..size)?);
    let others = scope.map([&numbers, &chosen, &top, &lower], |[number, chosen, top, own]| {
        number.eq(chosen).select(top, own)
    })?;
    let pivot = pivot_row.slice(2, 0..1)?;
    let rest = scope.map(
        [&others.slice(2, 1..size)?, &others.slice(2, 0..1)?, &pivot_row.slice(2, 1..size)?, &pivot],
        // Below a pivot of 0 there are only zeros.
        |[x, leading, above, pivot]| x - leading / pivot.ne(0.0).select(pivot, 1.0) * above,
    )?;
    Ok([rest, scope.map([&chosen, &pivot], |[chosen, pivot]| chosen.eq(0.0).select(pivot, -pivot))?])
}

fn determinant(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, output) = (call.array(0)?, scope.output(call, 0)?);
    if x.is_empty() {
        scope.fill(&output, Scalar::Int(1))?;
        return Ok([output]);
    }
    let size = x.shape()[x.rank() - 1];
    // A running product leaves the range of float32 long before the result does.
    let wide = scope.cast(x, DType::Float64)?;
    let (mut matrices, mut product) =
        (scope.reshape(&wide, &[output.len(), size, size])?, NDArray::scalar(1f64)?);
    for _ in 0..size {
        let [rest, factor] = eliminate(scope, &matrices)?;
        (matrices, product) = (rest, scope.map([&product, &factor], |[product, factor]| product * factor)?);
    }
    scope.copy_into(&product.reshape(output.shape())?, &output)?;
    Ok([output])
}

declare_ops![
    Op::new("matrix_determinant", "The determinant of each matrix on the last two axes.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(determinant_type)
        .composite(determinant)
        .sample(Sample::new().uniform(&[2, 3, 3], -2.0, 2.0)),
];
