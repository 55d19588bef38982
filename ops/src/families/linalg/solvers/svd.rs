//! `svd`.

use ndgraph_kernels::linalg::solvers::spectral::Decomposition;

use super::{matrices::*, qr::householder, samples, spectral::*};
use crate::prelude::*;

fn output_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (batch, rows, columns) = matrix_dims(call, 0)?;
    let (size, is_full) = (shorter(rows, columns), call.arg("full_matrices")?);
    let mut shapes = vec![joined(batch, &[size])];
    if call.arg("compute_vectors")? {
        shapes.extend([rows, columns].map(|side| joined(batch, &[side, if is_full { side } else { size }])));
    }
    Ok(shapes.into_iter().map(|shape| ArrayType::new(call.input(0).dtype, shape)).collect())
}

/// A matrix that is not square is reduced to a square one by QR, which also gives the further vectors.
fn factor(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let x = stacked(scope, call, call.input(0).dtype)?;
    if x.is_empty() {
        return without_elements(scope, call);
    }
    let ([_, rows, columns], scaled) = (extents(&x), Scaled::new(scope, &x)?);
    let (size, length, with_vectors) =
        (rows.min(columns), rows.max(columns), call.arg::<bool>("compute_vectors")?);
    let tall = if rows < columns { transposed(&scaled.matrices)? } else { scaled.matrices.clone() };
    let long_vectors = if !with_vectors {
        0
    } else if call.arg("full_matrices")? {
        length
    } else {
        size
    };
    let reduction = (length > size).then(|| householder(scope, &tall, long_vectors, size)).transpose()?;
    let square = reduction.as_ref().map_or(&tall, |[_, r]| r);
    let [values, left, right] = decompose(scope, Decomposition::Singular, square, with_vectors)?;
    let values = scaled.values(scope, &values)?;
    if !with_vectors {
        return unstacked(scope, call, &[values]);
    }
    let (mut long, short) = (transposed(&left)?, transposed(&right)?);
    if let Some([q, _]) = &reduction {
        long = product(scope, &[&q.slice(2, 0..size)?, &long])?;
    }
    let signs = leading_signs(scope, if rows < columns { &long } else { &short })?;
    let (mut long, short) = (scaled.vectors(scope, &long, &signs)?, scaled.vectors(scope, &short, &signs)?);
    if let Some([q, _]) = reduction.filter(|_| long_vectors > size) {
        let further = scaled.vectors(scope, &q.slice(2, size..length)?, &NDArray::scalar(1f64)?)?;
        long = scope.call("concat", &[&long, &further], &Args::new().with("axis", 2))?;
    }
    unstacked(scope, call, &if rows < columns { [values, short, long] } else { [values, long, short] })
}

/// The part of the gradient that comes from `dw`, that of one set of vectors `w`, less the other set on the right.
///
/// It is W (K ∘ F) S + (dW - W Wᵀ dW) S⁻¹, where K = Wᵀ dW - dWᵀ W and F[i, j] = 1 / (s[j]² - s[i]²).
fn through_vectors(scope: &mut Scope<'_>, s: &NDArray, w: &NDArray, dw: &NDArray) -> Result<NDArray> {
    let (overlap, across, down) = (product(scope, &[&transposed(w)?, dw])?, as_rows(s)?, as_columns(s)?);
    let turns =
        scope.map([&overlap, &transposed(&overlap)?, &across, &down], |[own, mirrored, across, down]| {
            quotient((own - mirrored) * quotient(across, across + down), across - down)
        })?;
    let within = product(scope, &[w, &turns])?;
    if w.shape()[1] == w.shape()[2] {
        return Ok(within);
    }
    let spanned = product(scope, &[w, &overlap])?;
    scope.map([&within, dw, &spanned, &across], |[within, dw, spanned, s]| within + quotient(dw - spanned, s))
}

fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let [s, u, v] = stacked_results(scope, backward, "svd", &Args::new())?;
    let size = s.shape()[1];
    (1..3).try_for_each(|position| check_determined(backward, position, size))?;
    let (u, v, ds) = (u.slice(2, 0..size)?, v.slice(2, 0..size)?, upstream_like(scope, backward, 0, &s)?);
    let mut left = scope.map([&u, &as_rows(&ds)?], |[u, ds]| u * ds)?;
    if let Some(du) = stacked_upstream(scope, backward, 1)? {
        let part = through_vectors(scope, &s, &u, &du)?;
        left = sum(scope, &left, &part)?;
    }
    let mut dx = product(scope, &[&left, &transposed(&v)?])?;
    if let Some(dv) = stacked_upstream(scope, backward, 2)? {
        let right = through_vectors(scope, &s, &v, &dv)?;
        let part = product(scope, &[&u, &transposed(&right)?])?;
        dx = sum(scope, &dx, &part)?;
    }
    input_gradient(scope, backward, &dx)
}

declare_ops![
    on_matrices(
        "svd",
        "x = u @ diag(s) @ vᵀ, where the singular values s fall, and u and v have orthonormal columns. The largest \
         element of each column of v is positive.",
    )
    .outputs(["s", "u", "v"])
    .arg(compute_vectors())
    .arg(full_matrices("Whether u and v are square, or have only one column for each value."))
    .shape(output_types)
    .composite(factor)
    .gradient(gradient)
    // A vector's error is that of the matrix over the gap to the next value.
    .tolerance(10.0)
    .square_samples(samples::general)
    .sample(samples::general([2, 3, 6]))
    .sample(samples::general([2, 6, 4]).arg("compute_vectors", false))
    .sample(samples::general([1, 66, 70]).arg("compute_vectors", false))
    .sample(samples::general([1, 7, 4]).arg("full_matrices", true)),
];
