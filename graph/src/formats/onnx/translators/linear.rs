//! Matrix products and determinants.

use super::{block_weights::dequantized_product, prelude::*};

pub(super) const TABLE: Table = &[
    ("Det", |node| unary(node, "matrix_determinant")),
    ("Einsum", |node| {
        node.op("einsum", &node.all_inputs()?).arg("equation", node.attribute::<&str>("equation")?).add()
    }),
    ("Gemm", gemm),
    ("MatMul", |node| {
        dequantized_product(node, node.input(0)?, false)?.map_or_else(|| binary(node, "matmul"), Ok)
    }),
];

/// `alpha * A' * B' + beta * C`.
pub(super) fn gemm(node: &Site<'_>) -> Result<Value> {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let (alpha, beta) = (node.attribute_or("alpha", 1f32)?, node.attribute_or("beta", 1f32)?);
    let is_vector = node.shape(a).is_some_and(|shape| shape.len() == 1);
    let (transpose_a, transpose_b) =
        (node.attribute_or("transA", false)? && !is_vector, node.attribute_or("transB", false)?);
    // With a `beta` of 0, not even a NaN in C reaches the result.
    let c = node.optional_input(2).filter(|_| beta != 0.0);
    ensure!(
        node.dtype(a).is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0),
        Unsupported,
        "an alpha of {alpha} and a beta of {beta} are not supported for {}",
        node.dtype(a)
    );

    if alpha == 1.0
        && beta == 1.0
        && !transpose_a
        && let Some(product) = dequantized_product(node, a, transpose_b)?
    {
        return c.map_or(Ok(product), |c| node.call("add", &[product, c]));
    }
    if let Some(bias) = c.filter(|_| alpha == 1.0 && beta == 1.0 && !transpose_a) {
        return node.op("xw_plus_b", &[a, b, bias]).arg("transpose_w", transpose_b).add();
    }

    let product = node.op("matmul", &[a, b]).arg("transpose_x", transpose_a).arg("transpose_y", transpose_b);
    let product = product.arg("alpha", alpha).add()?;
    let Some(mut c) = c else { return Ok(product) };
    if beta != 1.0 {
        c = node.call("multiply", &[c, node.scalar_like(c, beta)?])?;
    }
    node.call("add", &[product, c])
}
