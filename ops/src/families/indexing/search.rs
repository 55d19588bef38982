//! Binary search, and `listdiff`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::search;

use super::positions::{RunningCounts, counting};
use crate::prelude::*;

static SEARCH: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("count_at_most", "")
        .input(Input::new("sorted", DTypeSet::NUMERIC))
        .input(Input::like("values", 0))
        .shape(|call| Ok(ArrayType::new(DType::Int64, call.input(1).shape.clone())))
        .cpu(|k| {
            let lens = [0, 1].map(|position| k.input(position).shape()[1]);
            dispatch!(k.input(0).dtype(), T in NUMERIC => search::cpu::<T>(k.read(0)?, k.read(1)?, lens, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, and `count_at_most` is given matrices with as many rows.
        .cuda(|k| unsafe { search::cuda(k.launcher(), [k.input(0), k.input(1)], k.outputs()[0]) })
        .into()
});

/// For each element of the matrix `values`, how many in the same row of the matrix `sorted` are at most that.
pub(crate) fn count_at_most(scope: &mut Scope<'_>, sorted: &NDArray, values: &NDArray) -> Result<NDArray> {
    Ok(scope.apply(&SEARCH, &[Some(sorted), Some(values)], &Args::new(), &[])?.remove(0))
}

/// The positions of the elements of the vector `x` that are not in the vector `y`.
fn positions_of_absent(scope: &mut Scope<'_>, x: &NDArray, y: &NDArray) -> Result<NDArray> {
    if y.is_empty() {
        return counting(scope, x.len());
    }
    let sorted = scope.call("sort", &[y], &Args::new())?;
    let counts = count_at_most(scope, &sorted.reshape(&[1, y.len()])?, &x.reshape(&[1, x.len()])?)?;
    let places = scope.map([&counts.reshape(x.shape())?], |[count]| (count - 1.0).max(0.0))?;
    let nearest = scope.call("gather", &[&sorted, &places], &Args::new())?;
    let is_absent = scope.map([x, &nearest], |[x, nearest]| x.ne(nearest))?;
    RunningCounts::of(scope, &is_absent)?.positions(scope)
}

declare_ops![
    Op::new(
        "listdiff",
        "The elements of the vector x that equal none of the vector y, in their order, and where each was."
    )
    .input(Input::new("x", DTypeSet::NUMERIC))
    .input(Input::like("y", 0))
    .outputs(["values", "indices"])
    .sized_by_data()
    .shape(|call| {
        call.dims::<1>(0).and(call.dims::<1>(1))?;
        Ok([call.input(0).dtype, DType::Int64].map(|dtype| ArrayType::new(dtype, [Dim::Unknown])))
    })
    .composite(|scope, call| {
        let positions = positions_of_absent(scope, call.array(0)?, call.array(1)?)?;
        Ok([scope.call("gather", &[call.array(0)?, &positions], &Args::new())?, positions])
    })
    .sample(Sample::new().values(&[6], [3, 1, 4, 1, 5, 0]).values(&[3], [5, 1, 2]))
    .sample(Sample::new().values(&[4], [3, 1, 4, 1]).values(&[2], [2, 7])),
];
