//! What the ops on batches of matrices share.

use std::sync::Arc;

use ndgraph_kernels::linalg::solvers::Batch;

pub(super) use crate::families::linalg::main_diagonal::{diagonal_of, joined, matrix_dims, shorter};
pub(super) use crate::run::workspace_bytes;
use crate::{families::indexing::positions::counting_along, prelude::*};

/// The dtypes that kernels compute in.
pub(super) const WIDE: DTypeSet = DTypeSet::of(&[DType::Float32, DType::Float64]);

/// A public op whose first input is `x`, a batch of matrices.
pub(super) fn on_matrices(name: &str, doc: &str) -> Op {
    Op::new(name, doc).input(Input::new("x", DTypeSet::FLOAT))
}

/// A private op whose first input has shape [count, rows, columns].
pub(super) fn on_stack(name: &str) -> Op {
    Op::new(name, "").input(Input::new("x", WIDE))
}

/// The batch extents and the size of the first input, whose matrices must be square.
pub(super) fn square_dims<'a>(call: &Call<'a>) -> Result<(&'a [Dim], Dim)> {
    let (batch, rows, columns) = matrix_dims(call, 0)?;
    Ok((batch, rows.unify(columns, "the numbers of rows and columns")?))
}

/// The shape rule of an op that gives a square matrix for each.
pub(super) fn same_square(call: &Call<'_>) -> Result<ArrayType> {
    square_dims(call).map(|_| call.input(0).clone())
}

/// The shape rule of an op that gives a number for each square matrix.
pub(super) fn one_for_each(call: &Call<'_>) -> Result<ArrayType> {
    Ok(ArrayType::new(call.input(0).dtype, square_dims(call)?.0))
}

/// The first input of a private op.
pub(super) fn batch_of(call: &Call<'_>) -> Result<Batch> {
    Ok(Batch::new(call.input(0).dtype, &call.input(0).shape.extents()?))
}

/// The workspace rule of a kernel that needs one only on CUDA.
pub(super) fn on_cuda(
    pieces: impl Fn(&Call<'_>) -> Result<Vec<(DType, usize)>>,
) -> impl Fn(&Call<'_>) -> Result<usize> {
    move |call| if call.device() == Device::Cpu { Ok(0) } else { pieces(call).map(workspace_bytes) }
}

/// The extents of an array of shape [count, rows, columns].
pub(super) fn extents(x: &NDArray) -> [usize; 3] {
    [0, 1, 2].map(|axis| x.shape()[axis])
}

pub(super) fn transposed(x: &NDArray) -> Result<NDArray> {
    x.permute(&[0, 2, 1])
}

/// [count, n] as [count, 1, n].
pub(super) fn as_rows(x: &NDArray) -> Result<NDArray> {
    x.reshape(&[x.shape()[0], 1, x.shape()[1]])
}

/// [count, n] as [count, n, 1].
pub(super) fn as_columns(x: &NDArray) -> Result<NDArray> {
    x.reshape(&[x.shape()[0], x.shape()[1], 1])
}

/// `numerator / denominator`, and 0 where both are: no gradient arrives there, so the gap does not matter.
pub(super) fn quotient<'e>(numerator: Expr<'e>, denominator: Expr<'e>) -> Expr<'e> {
    numerator / (numerator.eq(0.0) & denominator.eq(0.0)).select(denominator.constant(1.0), denominator)
}

/// Runs a private op, and gives its first `N` outputs.
pub(super) fn run<const N: usize>(
    scope: &mut Scope<'_>,
    op: &Arc<Op>,
    inputs: &[&NDArray],
    args: &Args,
) -> Result<[NDArray; N]> {
    let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
    let outputs = scope.apply(op, &inputs, args, &[])?;
    Ok(std::array::from_fn(|position| outputs[position].clone()))
}

/// `x` in `dtype`, with its first `batch_rank` axes joined into one.
pub(super) fn flattened(
    scope: &mut Scope<'_>,
    x: &NDArray,
    batch_rank: usize,
    dtype: DType,
) -> Result<NDArray> {
    let (batch, rest) = x.shape().split_at(batch_rank);
    let x = scope.cast(x, dtype)?;
    scope.reshape(&x, &[&[batch.iter().product()], rest].concat())
}

/// The first input as [count, rows, columns], in `dtype`.
pub(super) fn stacked(scope: &mut Scope<'_>, call: &Call<'_>, dtype: DType) -> Result<NDArray> {
    flattened(scope, call.array(0)?, call.input(0).rank() - 2, dtype)
}

/// The first input as [count, rows, columns], with halves as float32.
pub(super) fn stacked_wide(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    stacked(scope, call, call.input(0).dtype.accumulator())
}

/// `results` with the types that the shape rule gave the outputs.
pub(super) fn unstacked(scope: &mut Scope<'_>, call: &Call<'_>, results: &[NDArray]) -> Result<Vec<NDArray>> {
    let restore = |(result, output): (&NDArray, &ArrayType)| {
        let result = scope.cast(result, output.dtype)?;
        scope.reshape(&result, &output.shape.extents()?)
    };
    results.iter().zip(call.outputs).map(restore).collect()
}

/// The gradient of output `position` of a public op, with one batch axis and halves as float32, if one reaches it.
pub(super) fn stacked_upstream(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    position: usize,
) -> Result<Option<NDArray>> {
    let flatten = |dy: &NDArray| flattened(scope, dy, backward.input(0).rank() - 2, dy.dtype().accumulator());
    backward.optional_upstream(position).map(flatten).transpose()
}

/// A gradient of shape [count, rows, columns] as that of the first input.
pub(super) fn input_gradient(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    dx: &NDArray,
) -> Result<[NDArray; 1]> {
    Ok([scope.reshape(dx, backward.array(0)?.shape())?])
}

/// The product of two or more batches of matrices, from the left.
pub(super) fn product(scope: &mut Scope<'_>, factors: &[&NDArray]) -> Result<NDArray> {
    factors[1..]
        .iter()
        .try_fold(factors[0].clone(), |left, right| scope.call("matmul", &[&left, right], &Args::new()))
}

pub(super) fn sum(scope: &mut Scope<'_>, a: &NDArray, b: &NDArray) -> Result<NDArray> {
    scope.map([a, b], |[a, b]| a + b)
}

/// A reduction of the given axes, which stay.
pub(super) fn reduced(
    scope: &mut Scope<'_>,
    reduction: &str,
    x: &NDArray,
    axes: &[usize],
) -> Result<NDArray> {
    scope.call(reduction, &[x], &Args::new().with("axes", axes.to_vec()).with("keep_dims", true))
}

/// The row and the column of each element of the matrices of `x`, to stand in a formula beside it.
pub(super) fn places(scope: &mut Scope<'_>, x: &NDArray) -> Result<[NDArray; 2]> {
    Ok([counting_along(scope, x.shape(), 1)?, counting_along(scope, x.shape(), 2)?])
}

/// A formula of each element of `x`, its row and its column.
pub(super) fn by_place(
    scope: &mut Scope<'_>,
    x: &NDArray,
    formula: impl for<'e> Fn([Expr<'e>; 3]) -> Expr<'e>,
) -> Result<NDArray> {
    let [rows, columns] = places(scope, x)?;
    scope.map([x, &rows, &columns], formula)
}

pub(super) fn identity(
    scope: &mut Scope<'_>,
    dtype: DType,
    [count, rows, columns]: [usize; 3],
) -> Result<NDArray> {
    let args = Args::new().with("rows", rows).with("columns", columns).with("dtype", dtype);
    scope.call("eye", &[], &args)?.broadcast_to(&[count, rows, columns])
}

/// The spacing of the numbers just above 1, in the dtype that arithmetic on `dtype` is done in.
pub(super) fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::Float64 { f64::EPSILON } else { f32::EPSILON.into() }
}
