//! `sort` and `top_k`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::sort::{self, Sort};

use crate::{
    families::lists::{
        axis_of, host_integers, if_determined, inverse_permutation, of_any_dtype, output_extents,
    },
    prelude::*,
    record::BoundArgs,
    run::workspace_bytes,
};

fn sort_of(args: BoundArgs<'_>, matrix: &[usize]) -> Result<Sort> {
    Ok(Sort {
        row_len: matrix[1],
        count: args.get("count")?,
        descending: args.get("descending")?,
        selects_last: args.get("selects_last")?,
    })
}

static SORT_ROWS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    of_any_dtype("sort_rows", "")
        .arg(Param::count("count", ""))
        .arg(Param::bool("descending", ""))
        .arg(Param::bool("selects_last", "").default(false))
        .shape(|call| {
            Ok(ArrayType::new(DType::Int64, [call.input(0).shape[0], Dim::Known(call.arg("count")?)]))
        })
        .workspace(|call| {
            let x = call.array(0)?;
            let sort = sort_of(call.args(), x.shape())?;
            Ok(if call.device() == Device::Cpu {
                0
            } else {
                workspace_bytes([(DType::UInt8, sort::cuda::workspace_bytes(sort, x.dtype(), x.shape()[0]))])
            })
        })
        .cpu(|k| {
            let (x, sort) = (k.input(0), sort_of(k.args(), k.input(0).shape())?);
            dispatch!(x.dtype(), T in ALL => sort::cpu::run::<T>(sort, k.read(0)?, k.write(0)?))
        })
        .cuda(|k| {
            let (x, sort) = (k.input(0), sort_of(k.args(), k.input(0).shape())?);
            let runs =
                k.take_workspace(DType::UInt8, sort::cuda::workspace_bytes(sort, x.dtype(), x.shape()[0]))?;
            // SAFETY: kernels get dense operands, and the shape rule gives the output rows of `count`.
            unsafe { sort::cuda::run(k.launcher(), sort, x, k.outputs()[0], runs) }
        })
        .into()
});

/// The int64 positions along `axis` of the first `count` elements in sorted order. The axis must have that many.
pub(crate) fn sorted_positions(
    scope: &mut Scope<'_>,
    x: &NDArray,
    axis: usize,
    count: usize,
    descending: bool,
) -> Result<NDArray> {
    let order: Extents = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let moved = x.permute(&order)?;
    let others = &moved.shape()[..x.rank() - 1];
    let rows = scope.reshape(&moved, &[others.iter().product(), x.shape()[axis]])?;
    let args = Args::new().with("count", count).with("descending", descending);
    let positions = scope.apply(&SORT_ROWS, &[Some(&rows)], &args, &[])?.remove(0);
    positions.reshape(&[others, &[count]].concat())?.permute(&inverse_permutation(&order))
}

/// A column with the element of each row of `matrix` that has `rank` others before it in ascending order.
pub(crate) fn ranked_elements(scope: &mut Scope<'_>, matrix: &NDArray, rank: usize) -> Result<NDArray> {
    let from_end = matrix.shape()[1] - 1 - rank;
    let last = rank.min(from_end);
    let args =
        Args::new().with("count", last + 1).with("descending", from_end < rank).with("selects_last", true);
    let positions =
        scope.apply(&SORT_ROWS, &[Some(matrix)], &args, &[])?.remove(0).slice(1, last..last + 1)?;
    scope.call("gather_elements", &[matrix, &positions], &Args::new().with("axis", 1))
}

fn values_and_indices(call: &Call<'_>, count: impl Fn(Dim) -> Result<Dim>) -> Result<[ArrayType; 2]> {
    let (mut values, axis) = (call.input(0).clone(), axis_of(call)?);
    values.shape[axis] = count(values.shape[axis])?;
    let indices = ArrayType::new(DType::Int64, values.shape.clone());
    Ok([values, indices])
}

fn with_values(scope: &mut Scope<'_>, call: &Call<'_>, indices: NDArray) -> Result<[NDArray; 2]> {
    let axis = Args::new().with("axis", axis_of(call)?);
    Ok([scope.call("gather_elements", &[call.array(0)?, &indices], &axis)?, indices])
}

fn top_count(call: &Call<'_>, extent: Dim) -> Result<Dim> {
    let Some(k) = if_determined(call.int("k"))?.flatten() else { return Ok(Dim::Unknown) };
    let count = usize::try_from(k).ok().filter(|&count| extent.known().is_none_or(|extent| count <= extent));
    count
        .map(Dim::Known)
        .ok_or_else(|| error!(Value, "`k` must be from 0 to the axis's extent {extent}, not {k}"))
}

fn top_k(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let axis = axis_of(call)?;
    let mut indices =
        sorted_positions(scope, call.array(0)?, axis, output_extents(call)?[axis], call.arg("largest")?)?;
    if !call.arg::<bool>("sorted")? {
        indices = scope.call("sort", &[&indices], &Args::new().with("axis", axis))?;
    }
    with_values(scope, call, indices)
}

fn ordering(name: &str, doc: &str) -> Op {
    of_any_dtype(name, &format!("{doc} Equal elements keep their order, and NaN is above every number."))
        .outputs(["values", "indices"])
        .arg(Param::int("axis", "The axis to work along.").default(-1))
}

declare_ops![
    ordering("sort", "The elements in order along an axis, and where each was.")
        .arg(Param::bool("descending", "Whether the largest comes first.").default(false))
        .shape(|call| values_and_indices(call, Ok))
        .composite(|scope, call| {
            let (x, axis) = (call.array(0)?, axis_of(call)?);
            let indices = sorted_positions(scope, x, axis, x.shape()[axis], call.arg("descending")?)?;
            with_values(scope, call, indices)
        })
        .sample(Sample::new().random(&[3, 7]))
        .sample(Sample::new().random(&[5, 2]).arg("axis", 0).arg("descending", true)),
    ordering("top_k", "The k largest elements along an axis, and where each was.")
        .input(host_integers("k"))
        .arg(Param::count("k", "How many to take.").default(1))
        .arg(
            Param::bool("sorted", "Whether the best comes first; if not, they keep their order in x.")
                .default(true)
        )
        .arg(Param::bool("largest", "Whether to take the largest, or the smallest.").default(true))
        .shape(|call| values_and_indices(call, |extent| top_count(call, extent)))
        .composite(top_k)
        .sample(Sample::new().random(&[3, 7]).values(&[], [3]))
        .sample(Sample::new().random(&[5, 2]).arg("k", 2).arg("axis", 0).arg("sorted", false))
        .sample(Sample::new().random(&[2100]).arg("k", 5).arg("largest", false))
        .sample(Sample::new().random(&[2100]).arg("k", 600)),
];
