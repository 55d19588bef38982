//! `matmul` and `xw_plus_b`.

use super::fused::{RESIDUAL, check_addend, has_relu, spelled_out, with_residual};
use crate::{
    prelude::*,
    select::matmul::Matmul,
    views::{transposed, with_unit_axis},
};

const BIAS: usize = 2;

/// Which of `x`, `y` and the result have their last two axes swapped, and the factor on the product.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) transposed: [bool; 3],
    pub(crate) alpha: f64,
}

/// NumPy's rule: batch axes broadcast, and a vector is a row on the left or a column on the right.
pub(crate) fn product_shape(x: &[Dim], y: &[Dim], transposed: [bool; 3]) -> Result<Shape> {
    let split = |shape: &[Dim], swap: bool| match *shape {
        [ref batch @ .., a, b] => Some((Shape::from(batch), if swap { [b, a] } else { [a, b] })),
        _ => None,
    };
    let (left, right) = (split(x, transposed[0]), split(y, transposed[1]));
    let operands = || format!("{} and {}", Shape::from(x), Shape::from(y));
    ensure!(
        !x.is_empty() && !y.is_empty(),
        Shape,
        "cannot multiply {}: a scalar is not a matrix",
        operands()
    );
    let inner = |matrix: &Option<(Shape, [Dim; 2])>, at: usize, vector: Dim| {
        matrix.as_ref().map_or(vector, |matrix| matrix.1[at])
    };
    let in_context =
        |error: ndgraph_shape::Error| error.context(format_args!("cannot multiply {}", operands()));
    inner(&left, 1, x[0]).unify(inner(&right, 0, y[0]), "inner dimensions").map_err(in_context)?;

    let mut shape = Shape::default();
    for (batch, _) in left.iter().chain(&right) {
        shape = shape.broadcast(batch).map_err(in_context)?;
    }
    let mut outer = [left.map(|left| left.1[0]), right.map(|right| right.1[1])];
    if transposed[2] {
        outer.reverse();
    }
    outer.into_iter().flatten().for_each(|dim| shape.push(dim));
    Ok(shape)
}

fn result_type(call: &Call<'_>, Settings { transposed, alpha }: Settings) -> Result<ArrayType> {
    let dtype = call.input(0).dtype;
    ensure!(
        dtype.is_float() || alpha == alpha as i64 as f64,
        Value,
        "`alpha` must be a whole number for {dtype}, not {alpha}"
    );
    let shape = product_shape(&call.input(0).shape, &call.input(1).shape, transposed)?;
    check_addend(call, BIAS, &shape)?;
    Ok(ArrayType::new(dtype, with_residual(call, shape)?))
}

fn multiply(scope: &mut Scope<'_>, call: &Call<'_>, settings: Settings) -> Result<[NDArray; 1]> {
    let (x, y, result_shape) = (call.array(0)?, call.array(1)?, call.output(0)?.shape.extents()?);
    if call.optional(RESIDUAL).is_some()
        && product_shape(&call.input(0).shape, &call.input(1).shape, settings.transposed)?
            != call.output(0)?.shape
    {
        return spelled_out(scope, call);
    }
    let as_matrix = |array: &NDArray, unit_axis, swap| match array.rank() {
        1 => with_unit_axis(array, unit_axis),
        _ if swap => transposed(array),
        _ => Ok(array.clone()),
    };
    let (mut a, mut b) = (as_matrix(x, 0, settings.transposed[0])?, as_matrix(y, 1, settings.transposed[1])?);
    if settings.transposed[2] {
        (a, b) = (transposed(&b)?, transposed(&a)?);
    }

    // The kernel's result has an axis of extent 1 for each vector, so arrays like the op's result need them too.
    let shape = product_shape(&Shape::from(a.shape()), &Shape::from(b.shape()), [false; 3])?.extents()?;
    let like_result = |array: Option<&NDArray>| {
        array.map(|array| array.broadcast_to(&result_shape)?.reshape(&shape)).transpose()
    };
    let (bias, columns) = (call.optional_array(BIAS), shape[shape.len() - 1]);
    let destination = like_result(call.destination(0))?;
    let matmul = Matmul {
        a,
        b,
        alpha: settings.alpha,
        bias: like_result(bias)?,
        bias_row: bias
            .filter(|row| row.len() == columns && row.shape().last() == Some(&columns) && y.rank() > 1),
        residual: like_result(call.optional_array(RESIDUAL))?,
        relu: has_relu(call)?,
        destination: destination.as_ref(),
        shape,
    };
    let result = scope.selector().matmul(scope, matmul)?;
    let written = call.destination(0).filter(|_| destination.is_some_and(|view| view.is_same_view(&result)));
    Ok([written.cloned().map_or_else(|| result.reshape(&result_shape), Ok)?])
}

/// Completes a record whose inputs are two matrices and perhaps addends.
fn with_body(op: Op, settings: fn(&Call<'_>) -> Result<Settings>) -> Op {
    op.shape(move |call| result_type(call, settings(call)?))
        .composite(move |scope, call| multiply(scope, call, settings(call)?))
        .gradient(move |scope, backward| {
            super::matmul_gradient::of_product(scope, backward, settings(backward)?)
        })
        .with_halves(Halves::Preferred)
        .tolerance(4.0)
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -2.0, 2.0))
}

fn matmul() -> Op {
    let op = Op::new(
        "matmul",
        "The matrix product. As in NumPy, batch axes broadcast, and a vector is a row on the left or a \
         column on the right. Integers wrap.",
    )
    .aliases(["mMul", "mmul", "gemm", "gemv", "dot"])
    .input(Input::new("x", DTypeSet::NUMERIC))
    .input(Input::like("y", 0))
    .arg(Param::bool("transpose_x", "Swaps the last two axes of x first.").default(false))
    .arg(Param::bool("transpose_y", "Swaps the last two axes of y first.").default(false))
    .arg(Param::bool("transpose_result", "Swaps the last two axes of the product.").default(false))
    .arg(Param::float("alpha", "A factor on the product.").default(1.0))
    .sample(sample(&[&[3, 5], &[5, 4]]))
    .sample(sample(&[&[6], &[6]]))
    .sample(sample(&[&[5], &[2, 3, 5]]).arg("transpose_y", true))
    .sample(sample(&[&[2, 3, 35], &[35]]).arg("alpha", -2))
    .sample(sample(&[&[2, 1, 5, 4], &[3, 5, 7]]).arg("transpose_x", true).arg("transpose_result", true))
    .sample(sample(&[&[5, 6, 2, 3], &[5, 6, 4, 3]]).arg("transpose_y", true))
    .sample(sample(&[&[2, 16, 40], &[40, 72]]))
    .sample(sample(&[&[3, 19, 24], &[3, 24, 17]]))
    .sample(sample(&[&[1, 16], &[65, 16]]).arg("transpose_y", true));
    with_body(op, |call| {
        let transposed = [call.arg("transpose_x")?, call.arg("transpose_y")?, call.arg("transpose_result")?];
        Ok(Settings { transposed, alpha: call.arg("alpha")? })
    })
}

fn affine(name: &str, dtypes: DTypeSet, bias: Input) -> Op {
    let op = Op::new(name, "matmul(x, w) + b, in one pass. b broadcasts to the product.")
        .input(Input::new("x", dtypes))
        .input(Input::like("w", 0))
        .input(bias)
        .arg(Param::bool("transpose_w", "Swaps the last two axes of w first.").default(false))
        .sample(sample(&[&[3, 5], &[5, 4], &[4]]))
        .sample(sample(&[&[3, 5], &[5, 4], &[3, 1]]))
        .sample(sample(&[&[2, 9, 24], &[32, 24], &[1, 32]]).arg("transpose_w", true));
    with_body(op, |call| Ok(Settings { transposed: [false, call.arg("transpose_w")?, false], alpha: 1.0 }))
}

pub(crate) fn fused() -> Op {
    affine("fused_xw_plus_b", DTypeSet::FLOAT, Input::like("b", 0).optional())
        .sample(sample(&[&[2, 9, 24], &[24, 32], &[32], &[2, 9, 32]]).arg("relu", true))
        .sample(sample(&[&[3, 5], &[5, 4]]).absent().random(&[3, 4]))
        .sample(sample(&[&[1, 5], &[5, 4]]).absent().random(&[2, 3, 4]).arg("relu", true))
}

declare_ops![matmul().bp(), affine("xw_plus_b", DTypeSet::NUMERIC, Input::like("b", 0)).bp()];
