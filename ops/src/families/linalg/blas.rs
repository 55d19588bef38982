//! `axpy`, `cross` and `batched_gemm`.

use crate::{families::lists::with_shape, prelude::*};

fn cross_type(call: &Call<'_>) -> Result<ArrayType> {
    for (name, input) in ["a", "b"].into_iter().zip(call.inputs()) {
        let is_triple = input.shape.last().is_some_and(|last| last.may_equal(3));
        ensure!(
            is_triple,
            Shape,
            "the last axis of `{name}` must have extent 3, but its shape is {}",
            input.shape
        );
    }
    Ok(with_shape(call, call.input(0).shape.broadcast(&call.input(1).shape)?))
}

fn cross(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (a, b, output) = (call.array(0)?, call.array(1)?, scope.output(call, 0)?);
    let part = |x: &NDArray, axis: usize| x.slice(x.rank() - 1, axis % 3..axis % 3 + 1);
    for axis in 0..3 {
        let factors = [part(a, axis + 1)?, part(b, axis + 2)?, part(a, axis + 2)?, part(b, axis + 1)?];
        scope.map_into(&part(&output, axis)?, factors.each_ref(), |[p, q, r, s]| p * q - r * s)?;
    }
    Ok([output])
}

/// The number of products, whose factors follow `alpha` and `beta`.
fn product_count(call: &Call<'_>) -> Result<usize> {
    let matrices = call.inputs().count() - 2;
    ensure!(matrices.is_multiple_of(2), Value, "the number of matrices must be even, but is {matrices}");
    Ok(matrices / 2)
}

fn product_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let count = product_count(call)?;
    for (name, input) in ["alpha", "beta"].into_iter().zip(call.inputs()) {
        let len = input.shape.element_count();
        ensure!(
            len.may_equal(1) || len.may_equal(count),
            Shape,
            "`{name}` must have 1 or {count} elements, but has {len}"
        );
    }
    let oriented = |position: usize, flag: &str| -> Result<[Dim; 2]> {
        let [rows, columns] = call.dims(position)?;
        Ok(if call.arg(flag)? { [columns, rows] } else { [rows, columns] })
    };
    let product_type = |index: usize| {
        let ([rows, inner], [depth, columns]) =
            (oriented(2 + index, "transpose_a")?, oriented(2 + count + index, "transpose_b")?);
        inner.unify(depth, &format!("the inner extents of product {index}"))?;
        Ok(ArrayType::new(call.input(0).dtype, [rows, columns]))
    };
    (0..count).map(product_type).collect()
}

declare_ops![
    Op::new("axpy", "alpha * x + y.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("y", 0))
        .input(Input::like("alpha", 0).optional())
        .outputs(["z"])
        .arg(Param::float("alpha", "The factor, unless it is an input.").default(1.0))
        .map_all(|inputs, call| {
            let is_given_twice = inputs.len() > 2 && call.args().given().get("alpha").is_some();
            ensure!(!is_given_twice, Value, "`alpha` is given both as an input and as an arg");
            let alpha = inputs.get(2).copied().unwrap_or(inputs[0].constant(call.arg::<f64>("alpha")?));
            Ok(alpha * inputs[0] + inputs[1])
        })
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).arg("alpha", 0.5))
        .sample(Sample::new().random(&[3, 5]).random(&[5]).random(&[])),
    Op::new("cross", "The cross product of the vectors on the last axis. The other axes broadcast.")
        .input(Input::new("a", DTypeSet::NUMERIC))
        .input(Input::like("b", 0))
        .shape(cross_type)
        .composite(cross)
        .sample(Sample::new().random(&[2, 4, 3]).random(&[4, 3])),
    Op::new(
        "batched_gemm",
        "alpha[i] * a[i] @ b[i] for each i, where `matrices` lists every a and then every b. As in ND4J, beta scales \
         the earlier contents of the outputs, which are zeros.",
    )
    .input(Input::new("alpha", DTypeSet::FLOAT))
    .input(Input::like("beta", 0).shape_only())
    .input(Input::like("matrices", 0).repeated())
    .arg(Param::bool("transpose_a", "Whether each a is transposed first.").default(false))
    .arg(Param::bool("transpose_b", "Whether each b is transposed first.").default(false))
    .shape(product_types)
    .wide_composite(|scope, call, inputs| {
        let ([alpha], count) = (inputs.first()?, product_count(call)?);
        let alpha = scope.reshape(alpha, &[alpha.len()])?.broadcast_to(&[count])?;
        let args = Args::new()
            .with("transpose_x", call.arg::<bool>("transpose_a")?)
            .with("transpose_y", call.arg::<bool>("transpose_b")?);
        let scaled_product = |index: usize| {
            let product = scope.call_all("matmul", &[inputs.optional(2 + index), inputs.optional(2 + count + index)], &args)?;
            scope.map([&product[0], &alpha.slice(0, index..index + 1)?], |[product, alpha]| product * alpha)
        };
        (0..count).map(scaled_product).collect::<Result<Vec<_>>>()
    })
    .sample(Sample::new().random(&[2]).random(&[]).random(&[4, 3]).random(&[4, 3]).random(&[4, 5]).random(&[4, 5]).arg("transpose_a", true)),
];
