//! Products of 8-bit floats.

use crate::{families::linalg::matmul::product_shape, prelude::*, select::quantized::Float8Product};

const CODES: DTypeSet = DTypeSet::of(&[DType::UInt8]);
const FORMATS: &[&str] = &["float8e4m3fn", "float8e5m2"];

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([_, columns], scale) = (call.dims(1)?, &call.input(2).shape);
    ensure!(
        scale.broadcasts_to(&[columns]),
        Shape,
        "`scale` has shape {scale}, which does not broadcast to [{columns}]"
    );
    Ok(ArrayType::new(
        call.arg("dtype")?,
        product_shape(&call.input(0).shape, &call.input(1).shape, [false; 3])?,
    ))
}

fn multiply(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, y, shape) = (call.array(0)?, call.array(1)?, call.output(0)?.shape.extents()?);
    let product = Float8Product {
        x: &scope.reshape(x, &[x.shape()[..x.rank() - 1].iter().product(), y.shape()[0]])?,
        y,
        scale: call.array(2)?,
        formats: [call.arg("x_format")?, call.arg("y_format")?],
        dtype: call.arg("dtype")?,
    };
    let result =
        scope.selector().float8_product(scope, product)?.map_or_else(|| product.decoded(scope), Ok)?;
    Ok([scope.reshape(&result, &shape)?])
}

/// Factors whose numbers are from 1/2 to 2, so that even a tensor core's sums of a few are exact.
fn sample(x: &[usize], y: [usize; 2]) -> Sample {
    Sample::new().uniform(x, 56.0, 64.0).uniform(&y, 56.0, 64.0)
}

declare_ops![
    Op::new(
        "matmul_float8",
        "x times the matrix y, times `scale`, which has one element or one for each column. The factors are the bits of \
         8-bit floats, as encode_minifloat gives them. A GPU's tensor cores keep only about 14 bits of each partial sum."
    )
    .input(Input::new("x", CODES))
    .input(Input::new("y", CODES))
    .input(Input::new("scale", DTypeSet::of(&[DType::Float32])))
    .arg(Param::choice("x_format", FORMATS, "The layout of x's bits.").default(FORMATS[0]))
    .arg(Param::choice("y_format", FORMATS, "The layout of y's bits.").default(FORMATS[0]))
    .arg(Param::dtype("dtype", DTypeSet::FLOAT, "The dtype of the result.").default(DType::Float32))
    .shape(result_type)
    .composite(multiply)
    .without_gradient()
    .sample(sample(&[2, 3, 32], [32, 16]).values(&[], [0.25]).arg("dtype", DType::BFloat16))
    .sample(sample(&[5, 16], [16, 16]).random(&[16]).arg("x_format", "float8e5m2"))
    .sample(sample(&[5], [5, 3]).random(&[1])),
];
