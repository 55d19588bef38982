//! `eigh`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, spectral::Decomposition, symmetric};

use super::{matrices::*, samples, spectral::*};
use crate::prelude::*;

/// The largest element of a scaled matrix is at least this.
const SCALE: f64 = 1.0;

static UPPER_PART: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("symmetric_upper_part", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float64])))
        .shape(same_square)
        .cpu(|k| symmetric::cpu::<f64>(Batch::of(k.input(0)), SCALE, k.read(0)?, k.write(0)?))
        // SAFETY: kernels get dense operands, and the output is like the input.
        .cuda(|k| unsafe { symmetric::cuda(k.launcher(), SCALE, k.input(0), k.outputs()[0]) })
        .into()
});

fn factor(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let x = stacked(scope, call, call.input(0).dtype)?;
    if x.is_empty() {
        return without_elements(scope, call);
    }
    let (scaled, with_vectors) = (Scaled::new(scope, &x)?, call.arg("compute_vectors")?);
    let [upper] = run(scope, &UPPER_PART, &[&scaled.matrices], &Args::new())?;
    let [values, rows, _] = decompose(scope, Decomposition::Symmetric, &upper, with_vectors)?;
    let mut results = vec![scaled.values(scope, &values)?];
    if with_vectors {
        let vectors = transposed(&rows)?;
        let signs = leading_signs(scope, &vectors)?;
        results.push(scaled.vectors(scope, &vectors, &signs)?);
    }
    unstacked(scope, call, &results)
}

/// V (diag(dw) + K ∘ F) Vᵀ, where K = (Vᵀ dV - dVᵀ V) / 2 and F[i, j] = 1 / (w[j] - w[i]).
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let [w, v] = stacked_results(scope, backward, "eigh", &Args::new())?;
    let dw = upstream_like(scope, backward, 0, &w)?;
    let mut left = scope.map([&v, &as_rows(&dw)?], |[v, dw]| v * dw)?;
    if let Some(dv) = stacked_upstream(scope, backward, 1)? {
        let overlap = product(scope, &[&transposed(&v)?, &dv])?;
        let turns = scope.map(
            [&overlap, &transposed(&overlap)?, &as_rows(&w)?, &as_columns(&w)?],
            |[own, mirrored, across, down]| quotient((own - mirrored) * 0.5, across - down),
        )?;
        let turned = product(scope, &[&v, &turns])?;
        left = sum(scope, &left, &turned)?;
    }
    let dx = product(scope, &[&left, &transposed(&v)?])?;
    input_gradient(scope, backward, &dx)
}

declare_ops![
    on_matrices(
        "eigh",
        "The eigenvalues of symmetric matrices from the least, and their orthonormal eigenvectors as columns. The \
         largest element of each vector is positive.",
    )
    .outputs(["values", "vectors"])
    .arg(compute_vectors())
    .shape(|call| {
        let (batch, size) = square_dims(call)?;
        let mut types = vec![ArrayType::new(call.input(0).dtype, joined(batch, &[size]))];
        types.extend(call.arg::<bool>("compute_vectors")?.then(|| call.input(0).clone()));
        Ok(types)
    })
    .composite(factor)
    .gradient(gradient)
    // A vector's error is that of the matrix over the gap to the next value.
    .tolerance(10.0)
    .square_samples(samples::positive_definite)
    .sample(samples::positive_definite([2, 4, 4]).arg("compute_vectors", false))
    .sample(samples::positive_definite([1, 66, 66]).arg("compute_vectors", false)),
];
