//! Ops that pick elements by index. Negative indices count from the end, and one out of range is an error.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::{
    gather::{Picks, Rows},
    positions::Meaning,
};

use super::scatter_rows::Targets;
use crate::{
    families::lists::{axis_of, host_integers, of_any_dtype, with_shape},
    prelude::*,
    record::BoundArgs,
    record::EntryRule,
};

fn documented(doc: &str) -> String {
    format!("{doc} Negative indices count from the end, and one out of range is an error.")
}

pub(super) fn by_indices(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, documented(doc))
        .input(Input::new("x", dtypes))
        .input(Input::new("indices", DTypeSet::INTEGER))
}

/// Finishes an op that copies whole rows, where `rows` reads their arrangement from the extents of both inputs.
fn copying_rows(op: Op, rows: fn(BoundArgs<'_>, &[usize], &[usize]) -> Result<Rows>) -> Op {
    op.cpu(move |k| {
        let rows = rows(k.args(), k.input(0).shape(), k.input(1).shape())?;
        dispatch!(k.input(0).dtype(), T in WIDTH => rows.cpu::<T>(k.read(0)?, k.integers(1)?, k.write(0)?))
    })
    .cuda(move |k| {
        let rows = rows(k.args(), k.input(0).shape(), k.input(1).shape())?;
        // SAFETY: kernels get dense operands, and `rows` and the output's shape both follow from theirs.
        unsafe { rows.cuda(k.launcher(), k.input(0), k.integers(1), k.outputs()[0]) }
    })
}

/// Adds the gradient, which sums that of the result at the `targets` of the indices in an array of the shape of x.
fn scattered_back(
    op: Op,
    targets: fn(&mut Scope<'_>, &Call<'_>, &[usize], &NDArray) -> Result<Targets>,
) -> Op {
    op.gradient(move |scope, backward| {
        let shape = backward.array(0)?.shape();
        Ok([targets(scope, backward, shape, backward.array(1)?)?.sum(
            scope,
            shape,
            &backward.upstream(0)?,
        )?])
    })
}

/// The shape of what `gather` reads.
pub(super) fn on_axis_shape(x: &Shape, indices: &Shape, axis: usize) -> Shape {
    x[..axis].iter().chain(&**indices).chain(&x[axis + 1..]).copied().collect()
}

/// The indices that `gather` is given as an arg: a scalar or a vector.
fn listed_indices(call: &Call<'_>) -> Result<NDArray> {
    match (call.arg::<i64>("indices"), call.arg::<Vec<i64>>("indices")?) {
        (Ok(only), _) => NDArray::scalar(only),
        (_, list) => NDArray::from_slice(&list, &[list.len()]),
    }
}

fn gathered_type(call: &Call<'_>) -> Result<ArrayType> {
    let indices = match (call.optional(1), call.args().given().get("indices")) {
        (Some(indices), None) => indices.shape.clone(),
        (None, Some(_)) => listed_indices(call)?.shape().into(),
        _ => bail!(Value, "`indices` must be given once, as an input or as an arg"),
    };
    Ok(with_shape(call, on_axis_shape(&call.input(0).shape, &indices, axis_of(call)?)))
}

/// `gather` with its axis as an arg, which is all that a kernel can see.
static GATHER_ON_AXIS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let op =
        by_indices("gather_on_axis", "", DTypeSet::ALL).arg(Param::count("axis", "")).shape(gathered_type);
    let op = scattered_back(op, |scope, call, x, indices| {
        Targets::on_axis(scope, x, indices, axis_of(call)?, Meaning::Index)
    });
    copying_rows(op, |args, x, indices| Ok(Rows::on_axis(x, indices, args.get("axis")?))).into()
});

/// The shape of what `gather_nd` reads.
pub(super) fn tuples_shape(x: &Shape, indices: &Shape, batch_dims: usize) -> Result<Shape> {
    ensure!(
        batch_dims < indices.len(),
        Shape,
        "`indices` {indices} needs an axis after its {batch_dims} batch axes"
    );
    let (tuples, tuple) = indices.split_at(indices.len() - 1);
    let indexed = batch_dims.saturating_add(Shape::from(tuple).extents()?[0]);
    ensure!(
        indexed <= x.len(),
        Shape,
        "`indices` {indices} with {batch_dims} batch axes indexes more axes than x {x} has"
    );
    let mut shape: Shape = tuples.iter().chain(&x[indexed..]).copied().collect();
    for axis in 0..batch_dims {
        shape[axis] = x[axis].unify(shape[axis], "the batch extents of `x` and `indices`")?;
    }
    Ok(shape)
}

/// The shape of what `gather_elements` reads.
pub(super) fn elements_shape(x: &Shape, indices: &Shape, axis: usize) -> Result<Shape> {
    let fits =
        |other: usize| x[other].known().zip(indices[other].known()).is_none_or(|(has, wants)| wants <= has);
    ensure!(
        x.len() == indices.len() && (0..x.len()).all(|other| other == axis || fits(other)),
        Shape,
        "`indices` {indices} must have the rank of x {x}, and be no larger on any axis but {axis}"
    );
    Ok(indices.clone())
}

declare_ops![
    of_any_dtype(
        "gather",
        &documented("The slices of x at indices along an axis, which the axes of indices replace.")
    )
    .input(Input::new("indices", DTypeSet::INTEGER).optional())
    .input(host_integers("axis"))
    .arg(Param::int("axis", "The axis that is indexed.").default(0))
    .arg(Param::ints("indices", "The indices, unless they are an input. A bare integer drops the axis."))
    .shape(gathered_type)
    .with_entries(EntryRule::Moves)
    .composite(|scope, call| {
        let indices = call.optional_array(1).cloned().map_or_else(|| listed_indices(call), Ok)?;
        let (x, axis) = (call.array(0)?, axis_of(call)?);
        // Embeddings that are a matmul's weights transposed are read where they lie, since a copy would be as large.
        if axis == 0 && x.rank() == 2 && x.strides()[0] == 1 && x.strides()[1] > 1 && scope.is_constant(x) {
            let inputs = [Some(&x.permute(&[1, 0])?), Some(&indices)];
            let columns = scope.apply(&GATHER_ON_AXIS, &inputs, &Args::new().with("axis", 1), &[])?.remove(0);
            let rows = columns.permute(&Vec::from_iter((1..columns.rank()).chain([0])))?;
            return Ok([scope.dense(&rows)?].into());
        }
        let args = Args::new().with("axis", axis);
        scope.apply(&GATHER_ON_AXIS, &[Some(x), Some(&indices)], &args, &[call.destination(0)])
    })
    .sample(Sample::new().random(&[5, 16]).uniform(&[2, 3], -5.0, 4.0))
    .sample(Sample::new().random(&[2, 133]).uniform(&[3], -2.0, 1.0))
    .sample(Sample::new().random(&[2, 280]).uniform(&[1], -2.0, 1.0))
    .sample(Sample::new().random(&[2, 5, 3]).uniform(&[4], -5.0, 4.0).values(&[], [1]))
    .sample(Sample::new().random(&[3, 5]).uniform(&[], -5.0, 4.0).arg("axis", -1)),
    copying_rows(
        scattered_back(
            by_indices(
                "gather_nd",
                "The slices of x at the index tuples that lie along the last axis of indices.",
                DTypeSet::ALL
            ),
            |scope, call, x, indices| Targets::at_tuples(scope, x, indices, call.arg("batch_dims")?)
        ),
        |args, x, indices| Ok(Rows::at_tuples(x, indices, args.get("batch_dims")?)),
    )
    .arg(Param::count("batch_dims", "How many leading axes x and indices share.").default(0))
    .shape(|call| Ok(with_shape(
        call,
        tuples_shape(&call.input(0).shape, &call.input(1).shape, call.arg("batch_dims")?)?
    )))
    .sample(Sample::new().random(&[4, 5, 16]).uniform(&[3, 2], -4.0, 3.0))
    .sample(Sample::new().random(&[3, 5, 4]).uniform(&[3, 6, 2], -4.0, 3.0).arg("batch_dims", 1)),
    scattered_back(
        by_indices(
            "gather_elements",
            "Each element of the result is that of x at the same place, but at its index on one axis.",
            DTypeSet::ALL
        ),
        |scope, call, x, indices| Targets::of_elements(scope, x, indices, axis_of(call)?)
    )
    .arg(Param::int("axis", "The axis that is indexed.").default(0))
    .shape(|call| Ok(with_shape(
        call,
        elements_shape(&call.input(0).shape, &call.input(1).shape, axis_of(call)?)?
    )))
    .cpu(|k| {
        let (x, shape) = (k.input(0), k.input(1).info().shape());
        let picks = Picks::new(x.info(), shape, normalize_axis(k.arg("axis")?, x.rank())?)?;
        dispatch!(x.dtype(), T in WIDTH => picks.cpu::<T>(k.read(0)?, k.integers(1)?, k.write(0)?))
    })
    .cuda(|k| {
        let (x, shape) = (k.input(0), k.input(1).info().shape());
        let picks = Picks::new(x.info(), shape, normalize_axis(k.arg("axis")?, x.rank())?)?;
        // SAFETY: kernels get dense operands, and the shape rule keeps `indices` within x on the other axes.
        unsafe { picks.cuda(k.launcher(), x, k.integers(1), k.outputs()[0]) }
    })
    .sample(Sample::new().random(&[5, 4]).uniform(&[7, 3], -5.0, 4.0))
    .sample(Sample::new().random(&[2, 3, 5]).uniform(&[2, 3, 4], -5.0, 4.0).arg("axis", -1)),
];
