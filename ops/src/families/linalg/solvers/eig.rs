//! `eig`. Complex numbers are pairs (real, imaginary): along the last axis in its outputs, and of arrays in here.

use ndgraph_kernels::linalg::solvers::spectral::Decomposition;

use super::{matrices::*, samples, spectral::*, systems::solve};
use crate::{families::indexing::positions::counting_along, prelude::*};

type Complex = [NDArray; 2];

fn split(pairs: &NDArray) -> Result<Complex> {
    let last = pairs.rank() - 1;
    let part = |at| pairs.slice(last, at..at + 1)?.reshape(&pairs.shape()[..last]);
    Ok([part(0)?, part(1)?])
}

fn paired(scope: &mut Scope<'_>, [real, imaginary]: &Complex) -> Result<NDArray> {
    scope.call("stack", &[real, imaginary], &Args::new().with("axis", -1))
}

/// The leading element of each column, and its row.
fn leaders(scope: &mut Scope<'_>, [real, imaginary]: &Complex) -> Result<(Complex, NDArray)> {
    let squares = scope.map([real, imaginary], |[re, im]| re * re + im * im)?;
    let rows = leading_rows(scope, &squares)?;
    Ok(([picked(scope, real, 1, &rows)?, picked(scope, imaginary, 1, &rows)?], rows))
}

/// The unit vectors of the values at `order`, from the kernel's `rows`. `imaginary` is of the values in that order.
fn unpack(scope: &mut Scope<'_>, rows: &NDArray, order: &NDArray, imaginary: &NDArray) -> Result<Complex> {
    let (order, side) = (as_rows(order)?, as_rows(imaginary)?);
    let sources = scope.map_many([&order, &side], |[at, side]| {
        [side.lt(0.0).select(at - 1.0, at), side.gt(0.0).select(at + 1.0, at)]
    })?;
    let [real, imaginary] =
        sources.map(|source| picked(scope, &transposed(rows)?, 2, &source.broadcast_to(rows.shape())?));
    let imaginary = scope
        .map([&imaginary?, &side], |[im, side]| side.gt(0.0).select(im, side.lt(0.0).select(-im, 0.0)))?;
    let vectors = [real?, imaginary];
    let [p, q] = leaders(scope, &vectors)?.0;
    let over_leaders = scope.map_many([&vectors[0], &vectors[1], &p, &q], |[re, im, p, q]| {
        let largest = p.abs().max(q.abs());
        let [re, im, p, q] = [re, im, p, q].map(|part| part / largest);
        [re * p + im * q, im * p - re * q]
    })?;
    let squares = scope.map(over_leaders.each_ref(), |[re, im]| re * re + im * im)?;
    let squares = reduced(scope, "reduce_sum", &squares, &[1])?;
    scope.map_many([&over_leaders[0], &over_leaders[1], &squares, &side], |[re, im, squares, side]| {
        let (re, im) = (re / squares.sqrt(), im / squares.sqrt());
        // Times i above the real axis, -i below it, and -1 on it.
        [
            side.gt(0.0).select(-im, side.lt(0.0).select(im, -re)),
            side.gt(0.0).select(re, side.lt(0.0).select(-re, 0.0)),
        ]
    })
}

fn factor(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let x = stacked(scope, call, call.input(0).dtype)?;
    if x.is_empty() {
        return without_elements(scope, call);
    }
    let (scaled, with_vectors) = (Scaled::new(scope, &x)?, call.arg("compute_vectors")?);
    let [values, rows, _] =
        decompose(scope, Decomposition::General, &transposed(&scaled.matrices)?, with_vectors)?;
    let [real, imaginary] = split(&values)?;
    // The real part orders values whose moduli differ by mere roundings. A conjugate pair ties, and keeps its order.
    let keys = scope.map([&real, &imaginary], |[re, im]| (re * re + im * im).sqrt() + re * 1e-9)?;
    let order = scope.call_all("top_k", &[Some(&keys)], &Args::new().with("k", x.shape()[1]))?.remove(1);
    let values = [picked(scope, &real, 1, &order)?, picked(scope, &imaginary, 1, &order)?];
    let pairs = paired(scope, &values)?;
    let mut results = vec![scaled.values(scope, &pairs)?];
    if with_vectors {
        let vectors = unpack(scope, &rows, &order, &values[1])?;
        let pairs = paired(scope, &vectors)?;
        results.push(scaled.vectors(scope, &pairs, &NDArray::scalar(1f64)?)?);
    }
    unstacked(scope, call, &results)
}

/// The real part above the imaginary one, which is how [`adjoint_operator`] takes and gives complex matrices.
fn piled(scope: &mut Scope<'_>, [real, imaginary]: &Complex) -> Result<NDArray> {
    scope.call("concat", &[real, imaginary], &Args::new().with("axis", 1))
}

/// The real matrix, of twice the size, that multiplies by the conjugate transpose of a complex one.
fn adjoint_operator(scope: &mut Scope<'_>, [real, imaginary]: &Complex) -> Result<NDArray> {
    let negated = scope.map([imaginary], |[im]| -im)?;
    let (left, right) =
        (piled(scope, &[real.clone(), imaginary.clone()])?, piled(scope, &[negated, real.clone()])?);
    transposed(&scope.call("concat", &[&left, &right], &Args::new().with("axis", 2))?)
}

/// `dv` without the parts that the vectors cannot follow, since their lengths and their leaders' phases are fixed.
fn constrained(scope: &mut Scope<'_>, v: &Complex, dv: &Complex) -> Result<Complex> {
    let overlap =
        scope.map_many([&v[0], &v[1], &dv[0], &dv[1]], |[a, b, c, d]| [a * c + b * d, a * d - b * c])?;
    let (stretch, spin) =
        (reduced(scope, "reduce_sum", &overlap[0], &[1])?, reduced(scope, "reduce_sum", &overlap[1], &[1])?);
    let (leading, rows) = (leaders(scope, v)?.1, counting_along(scope, v[0].shape(), 1)?);
    scope.map_many(
        [&v[0], &v[1], &dv[0], &dv[1], &stretch, &spin, &leading, &rows],
        |[re, im, d_re, d_im, stretch, spin, leading, row]| {
            let spin = row.eq(leading).select(spin / (re * re + im * im), 0.0);
            [d_re - stretch * re + spin * im, d_im - stretch * im - spin * re]
        },
    )
}

/// The real part of V⁻ᴴ (diag(dw) + (Vᴴ dV) ∘ F) Vᴴ, where F[i, j] is the conjugate of 1 / (w[j] - w[i]).
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let [w, v] = stacked_results(scope, backward, "eig", &Args::new())?;
    let (dw, dv) =
        (split(&upstream_like(scope, backward, 0, &w)?)?, split(&upstream_like(scope, backward, 1, &v)?)?);
    let (size, [w_re, w_im], v) = (w.shape()[1], split(&w)?, split(&v)?);
    let halves = |x: NDArray| -> Result<Complex> { Ok([x.slice(1, 0..size)?, x.slice(1, size..2 * size)?]) };
    let (operator, dv) = (adjoint_operator(scope, &v)?, constrained(scope, &v, &dv)?);
    let (dv, [rows, columns]) = (piled(scope, &dv)?, places(scope, &v[0])?);
    let [re, im] = halves(product(scope, &[&operator, &dv])?)?;
    let [gap_re, gap_im] =
        [w_re, w_im].map(|w| scope.map([&as_rows(&w)?, &as_columns(&w)?], |[across, down]| across - down));
    let operands = [&re, &im, &gap_re?, &gap_im?, &as_rows(&dw[0])?, &as_rows(&dw[1])?, &rows, &columns];
    let inner = scope.map_many(operands, |[re, im, p, q, dw_re, dw_im, row, column]| {
        [(dw_re, re * p - im * q), (dw_im, im * p + re * q)]
            .map(|(dw, turn)| row.eq(column).select(dw, quotient(turn, p * p + q * q)))
    })?;
    let inner = piled(scope, &inner)?;
    let [re, im] = halves(solve(scope, &operator, &inner)?)?;
    let (of_re, of_im) =
        (product(scope, &[&re, &transposed(&v[0])?])?, product(scope, &[&im, &transposed(&v[1])?])?);
    let dx = sum(scope, &of_re, &of_im)?;
    input_gradient(scope, backward, &dx)
}

declare_ops![
    on_matrices(
        "eig",
        "The eigenvalues of square matrices from the largest modulus, and their unit eigenvectors as columns. Both have \
         a last axis of (real, imaginary).",
    )
    .outputs(["values", "vectors"])
    .arg(compute_vectors())
    .shape(|call| {
        let ((batch, size), pair) = (square_dims(call)?, Dim::Known(2));
        let mut shapes = vec![joined(batch, &[size, pair])];
        shapes.extend(call.arg::<bool>("compute_vectors")?.then(|| joined(batch, &[size, size, pair])));
        Ok(Vec::from_iter(shapes.into_iter().map(|shape| ArrayType::new(call.input(0).dtype, shape))))
    })
    .composite(factor)
    .gradient(gradient)
    // A vector's error is that of the matrix over the gap to the next value.
    .tolerance(10.0)
    .sample(samples::general([2, 5, 5]))
    .sample(samples::general([1, 4, 4]).arg("compute_vectors", false)),
];
