//! What the ops that iterate share: the scaling of their input, their kernels, and the choice of their vectors' signs.

use std::{
    f64::consts::LN_2,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::linalg::solvers::{Batch, spectral::Decomposition};

use super::matrices::*;
use crate::{families::indexing::positions::counting_along, prelude::*};

/// Matrices in float64, divided by powers of two so that their largest elements are about 1.
///
/// No square then overflows. A matrix with an element that is not finite becomes zeros, so no iteration meets NaN.
pub(super) struct Scaled {
    pub matrices: NDArray,
    /// Of shape [count, 1, 1]: the divisors, or NaN for the matrices that became zeros.
    pub scales: NDArray,
}

impl Scaled {
    /// `x` has shape [count, rows, columns], and is not empty.
    pub fn new(scope: &mut Scope<'_>, x: &NDArray) -> Result<Self> {
        let largest = reduced(scope, "reduce_norm_max", x, &[1, 2])?;
        let scales = scope.map([&largest], |[largest]| {
            let largest = largest.cast(DType::Float64);
            let exponent = (largest.log() / LN_2).floor().max(-1022.0).min(1023.0);
            largest.lt(f64::INFINITY).select(largest.constant(2.0).pow(exponent), f64::NAN)
        })?;
        let matrices = scope.map([x, &scales], |[x, scale]| (!scale.is_nan()).select(x / scale, 0.0))?;
        Ok(Self { matrices, scales })
    }

    /// The scales, shaped to stand in a formula beside `result`.
    pub fn beside(&self, result: &NDArray) -> Result<NDArray> {
        self.scales.reshape(&[&[self.scales.len()], &vec![1; result.rank() - 1][..]].concat())
    }

    /// A result that grows in proportion to the matrix, for the original one.
    pub fn values(&self, scope: &mut Scope<'_>, values: &NDArray) -> Result<NDArray> {
        scope.map([values, &self.beside(values)?], |[value, scale]| value * scale)
    }

    /// `vectors` with the `signs`, or NaN if the original matrix was not finite.
    pub fn vectors(&self, scope: &mut Scope<'_>, vectors: &NDArray, signs: &NDArray) -> Result<NDArray> {
        scope.map([vectors, signs, &self.beside(vectors)?], |[x, sign, scale]| {
            scale.is_nan().select(scale, x * sign)
        })
    }
}

/// The outputs for an input with no elements. Only full sets of vectors have any, and those are the identity.
pub(super) fn without_elements(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let fill = |position| {
        let output = scope.output(call, position)?;
        if !output.is_empty() {
            scope.fill(&output, Scalar::Int(0))?;
            scope.fill(&diagonal_of(&output)?, Scalar::Int(1))?;
        }
        Ok(output)
    };
    (0..call.outputs.len()).map(fill).collect()
}

fn kernel(name: &str, decomposition: Decomposition) -> Arc<Op> {
    Op::new(name, "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float64])))
        .arg(Param::count("sets", ""))
        .shape(move |call| {
            let ([count, size, _], sets) = (call.dims(0)?, call.arg::<usize>("sets")?);
            let values = joined(
                &[count, size],
                if decomposition == Decomposition::General { &[Dim::Known(2)] } else { &[] },
            );
            let vectors = |set| joined(&[count, if set < sets { size } else { Dim::Known(0) }], &[size]);
            Ok([values, vectors(0), vectors(1)].map(|shape| ArrayType::new(DType::Float64, shape)))
        })
        .workspace(on_cuda(move |call| {
            decomposition.cuda_workspace(batch_of(call)?, call.arg::<usize>("sets")? > 0, call.device())
        }))
        .cpu(move |k| {
            decomposition.cpu(Batch::of(k.input(0)), k.read(0)?, (k.write(0)?, k.write(1)?, k.write(2)?))
        })
        .cuda(move |k| {
            let (outputs, take) =
                ([0, 1, 2].map(|at| k.outputs()[at]), |dtype, len| k.take_workspace(dtype, len));
            // SAFETY: kernels get dense operands, and the two rules above give the outputs and the workspace.
            unsafe { decomposition.cuda(k.launcher(), k.input(0), outputs, &take) }
        })
        .into()
}

/// The values of scaled square matrices, and their sets of vectors as rows, which are empty unless `with_vectors`.
pub(super) fn decompose(
    scope: &mut Scope<'_>,
    decomposition: Decomposition,
    x: &NDArray,
    with_vectors: bool,
) -> Result<[NDArray; 3]> {
    static SINGULAR: LazyLock<Arc<Op>> = LazyLock::new(|| kernel("singular_values", Decomposition::Singular));
    static SYMMETRIC: LazyLock<Arc<Op>> =
        LazyLock::new(|| kernel("symmetric_eigenvalues", Decomposition::Symmetric));
    static GENERAL: LazyLock<Arc<Op>> = LazyLock::new(|| kernel("eigenvalues", Decomposition::General));
    let (op, sets) = match decomposition {
        Decomposition::Singular => (&SINGULAR, 2),
        Decomposition::Symmetric => (&SYMMETRIC, 1),
        Decomposition::General => (&GENERAL, 1),
    };
    run(scope, op, &[x], &Args::new().with("sets", if with_vectors { sets } else { 0 }))
}

/// For each column, the row of its leading element: the largest, or the first of those that differ by mere roundings.
pub(super) fn leading_rows(scope: &mut Scope<'_>, columns: &NDArray) -> Result<NDArray> {
    let rows = counting_along(scope, columns.shape(), 1)?;
    let weights = scope.map([columns, &rows], |[x, row]| {
        x.abs().cast(DType::Float64) * (1.0 - row.cast(DType::Float64) * 1e-9)
    })?;
    reduced(scope, "argmax", &weights, &[1])
}

/// The elements of `x` at `indices` along `axis`.
pub(super) fn picked(scope: &mut Scope<'_>, x: &NDArray, axis: usize, indices: &NDArray) -> Result<NDArray> {
    scope.call("gather_elements", &[x, indices], &Args::new().with("axis", axis))
}

/// -1 where `x` is negative, and otherwise 1.
pub(super) fn signs_of(scope: &mut Scope<'_>, x: &NDArray) -> Result<NDArray> {
    scope.map([x], |[x]| x.lt(0.0).select(x.constant(-1.0), 1.0))
}

/// Of shape [count, 1, columns]: the signs that make the leading element of each column positive.
pub(super) fn leading_signs(scope: &mut Scope<'_>, columns: &NDArray) -> Result<NDArray> {
    let rows = leading_rows(scope, columns)?;
    let leaders = picked(scope, columns, 1, &rows)?;
    signs_of(scope, &leaders)
}

/// The outputs of the op called `name` with one batch axis and halves as float32, for its gradient.
///
/// They are the forward's own if it gave all `N` in that precision. Otherwise the op is called with `args`.
pub(super) fn stacked_results<const N: usize>(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    name: &str,
    args: &Args,
) -> Result<[NDArray; N]> {
    let ArrayType { dtype, ref shape } = *backward.input(0);
    let results = if backward.outputs.len() == N && dtype == dtype.accumulator() {
        let flatten = |position| {
            backward.result(scope, position).and_then(|y| flattened(scope, &y, shape.len() - 2, dtype))
        };
        (0..N).map(flatten).collect::<Result<Vec<_>>>()?
    } else {
        let x = stacked_wide(scope, backward)?;
        scope.call_all(name, &[Some(&x)], args)?
    };
    Ok(std::array::from_fn(|position| results[position].clone()))
}

/// The gradient of output `position` with one batch axis, in the type of `result`; zeros if none reaches it.
pub(super) fn upstream_like(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    position: usize,
    result: &NDArray,
) -> Result<NDArray> {
    let zeros = || NDArray::from_scalars(result.dtype(), &[], [Scalar::Int(0)])?.broadcast_to(result.shape());
    stacked_upstream(scope, backward, position)?.map_or_else(zeros, Ok)
}

pub(super) fn compute_vectors() -> Param {
    Param::bool("compute_vectors", "Whether the vectors are an output too.").default(true)
}

pub(super) fn full_matrices(doc: &str) -> Param {
    Param::bool("full_matrices", doc).default(false)
}

/// Refuses a gradient of output `position` if that has vectors beyond the first `determined`.
pub(super) fn check_determined(backward: &Backward<'_>, position: usize, determined: usize) -> Result<()> {
    let has_more =
        backward.optional_upstream(position).is_some_and(|dy| dy.shape()[dy.rank() - 1] > determined);
    ensure!(
        !has_more,
        Unsupported,
        "the vectors that `full_matrices` adds are arbitrary, so they have no gradient"
    );
    Ok(())
}
