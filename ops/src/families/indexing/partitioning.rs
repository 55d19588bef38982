//! Sharing an array's slices out among several arrays, and putting them together again.

use ndgraph_kernels::indexing::scatter::ScatterMode;

use super::{
    bounds::{below, checked},
    positions::whole,
    scatter_rows::Targets,
    sorting::sorted_positions,
};
use crate::{
    families::{
        reduce::counts::{extent_holding, tally},
        shape::creation::repeated,
    },
    prelude::*,
};

const MOST_PARTITIONS: usize = 1 << 16;
const MOST_STITCHED_SLICES: usize = 1 << 40;

/// The shape of each slice of `x` that one of `ids` stands for.
fn slice_shape(x: &Shape, ids: &Shape) -> Result<Shape> {
    let is_prefix = x.get(..ids.len()).is_some_and(|leading| ids.agrees_with(leading));
    ensure!(
        is_prefix,
        Shape,
        "the shape of the indices, {ids}, must be the start of that of their data, {x}"
    );
    Ok(x[ids.len()..].iter().copied().collect())
}

/// The type of any number of slices.
fn stack_of(dtype: DType, slice: &Shape) -> ArrayType {
    ArrayType::new(dtype, std::iter::once(Dim::Unknown).chain(slice.iter().copied()).collect::<Shape>())
}

/// `x` with one axis in place of those of `ids`.
fn as_slices(scope: &mut Scope<'_>, x: &NDArray, ids: &NDArray) -> Result<NDArray> {
    scope.reshape(x, &[&[ids.len()], &x.shape()[ids.rank()..]].concat())
}

fn partition_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (x, count) = (call.input(0), call.arg("count")?);
    ensure!(
        (1..=MOST_PARTITIONS).contains(&count),
        Value,
        "`count` must be from 1 to {MOST_PARTITIONS}, not {count}"
    );
    Ok(vec![stack_of(x.dtype, &slice_shape(&x.shape, &call.input(1).shape)?); count])
}

/// The positions of the slices, one partition after another, and how many each partition has.
fn order_and_sizes(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let (ids, count) = (call.array(1)?, call.arg("count")?);
    let ids = scope.reshape(ids, &[ids.len()])?;
    let ids = below(scope, &ids, count)?;
    let keys = scope.cast(&ids, DType::Int32)?;
    Ok([sorted_positions(scope, &keys, 0, keys.len(), false)?, tally(scope, &keys, count)?])
}

fn partition(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let ([order, sizes], slices) =
        (order_and_sizes(scope, call)?, as_slices(scope, call.array(0)?, call.array(1)?)?);
    let (ordered, mut end) = (scope.call("gather", &[&slices, &order], &Args::new())?, 0);
    let next = |part| {
        let start = end;
        end += scope.read_extent(&sizes.slice(0, part..part + 1)?, order.len() - start)?;
        ordered.slice(0, start..end)
    };
    (0..sizes.len()).map(next).collect()
}

fn partition_gradient_types(call: &Call<'_>) -> Result<[ArrayType; 2]> {
    let (parts, given) = (partition_types(call)?, Vec::from_iter(call.inputs().skip(2)));
    ensure!(
        given.len() == parts.len(),
        Value,
        "{} gradients are given for {} partitions",
        given.len(),
        parts.len()
    );
    for (number, (given, part)) in given.into_iter().zip(&parts).enumerate() {
        let (given, part) = (&given.shape, &part.shape);
        ensure!(
            given.agrees_with(part),
            Shape,
            "partition {number} has shape {part}, but its gradient has shape {given}"
        );
    }
    Ok([call.input(0).clone(), call.input(1).clone()])
}

fn partition_gradient(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let (x, ids, parts) =
        (call.array(0)?, call.array(1)?, Vec::from_iter(call.arrays[2..].iter().flatten().copied()));
    let (rows, slices) = (parts.iter().map(|part| part.shape()[0]).sum::<usize>(), ids.len());
    ensure!(rows == slices, Shape, "the gradients have {rows} slices in all, but x has {slices}");
    let [order, sizes] = order_and_sizes(scope, call)?;
    let given =
        NDArray::from_scalars(DType::Int64, sizes.shape(), parts.iter().map(|part| whole(part.shape()[0])))?;
    let surplus = scope.map([&given, &sizes], |[given, size]| given - size)?;
    let surplus = checked(
        scope,
        &surplus,
        |surplus| surplus.eq(0.0),
        "partition {} and its gradient differ in length",
    )?;
    // Adding its zero makes the result depend on the check, which a graph would otherwise drop.
    let none = scope.call("reduce_min", &[&surplus], &Args::new())?;
    let order = scope.map([&order, &none], |[position, none]| position + none.min(0.0))?;
    let (joined, zeros) =
        (scope.call("concat", &parts, &Args::new())?, repeated(scope, x.dtype(), whole(0), x.shape())?);
    let dx = Targets::new(order, 1, slices).combine(scope, &zeros, &joined, ScatterMode::Replace)?;
    Ok([dx, scope.map([ids], |[id]| id)?])
}

fn stitched_type(call: &Call<'_>) -> Result<ArrayType> {
    let inputs = Vec::from_iter(call.inputs());
    ensure!(
        inputs.len().is_multiple_of(2),
        Value,
        "it takes as many arrays of data as of indices, not {} in all",
        inputs.len()
    );
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let (dtype, first) = (data[0].dtype, slice_shape(&data[0].shape, &indices[0].shape)?);
    for (number, (indices, data)) in indices.iter().zip(data).enumerate() {
        ensure!(
            indices.dtype.is_integer(),
            DType,
            "indices {number} must be integers, not {}",
            indices.dtype
        );
        ensure!(data.dtype == dtype, DType, "data {number} is {}, but the first is {dtype}", data.dtype);
        let slice = slice_shape(&data.shape, &indices.shape)?;
        ensure!(
            slice.agrees_with(&first),
            Shape,
            "the slices of data {number} have shape {slice}, but the first have {first}"
        );
    }
    Ok(stack_of(dtype, &first))
}

fn stitch(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let inputs = Vec::from_iter(call.arrays.iter().flatten().copied());
    let (mut indices, mut slices) = (Vec::new(), Vec::new());
    for (&ids, &data) in inputs.iter().zip(&inputs[inputs.len() / 2..]) {
        let flat = scope.reshape(ids, &[ids.len()])?;
        indices.push(scope.cast(&flat, DType::Int64)?);
        slices.push(as_slices(scope, data, ids)?);
    }
    let mut join = |parts: &[NDArray]| scope.call("concat", &Vec::from_iter(parts), &Args::new());
    let (indices, slices) = (join(&indices)?, join(&slices)?);
    let rows = extent_holding(scope, &indices, None, MOST_STITCHED_SLICES, "the indices")?;
    let zeros = repeated(scope, slices.dtype(), whole(0), &[&[rows], &slices.shape()[1..]].concat())?;
    Ok([Targets::new(indices, 1, rows).combine(scope, &zeros, &slices, ScatterMode::Replace)?])
}

fn partitioning(name: &str, doc: &str, x: Input) -> Op {
    Op::new(name, doc)
        .input(x)
        .input(Input::new("partition_ids", DTypeSet::INTEGER))
        .arg(Param::count("count", "The number of partitions.").required())
}

declare_ops![
    partitioning(
        "dynamic_partition",
        "Output p has the slices x[i] whose partition_ids[i] is p, in their order. An id out of range is an error.",
        Input::new("x", DTypeSet::ALL)
    )
    .sized_by_data()
    .shape(partition_types)
    .composite(partition)
    .sample(Sample::new().random(&[5, 4]).values(&[5], [2, 0, 2, 3, 0]).arg("count", 4))
    .sample(Sample::new().random(&[2, 3]).uniform(&[2, 3], 0.0, 1.0).arg("count", 2)),
    partitioning(
        "dynamic_partition_bp",
        "The gradient of dynamic_partition by x, from that of each partition. As in ND4J, a copy of the ids follows it.",
        Input::new("x", DTypeSet::FLOAT).shape_only()
    )
    .input(Input::like("dy", 0).repeated())
    .outputs(["dx", "partition_ids"])
    .shape(partition_gradient_types)
    .composite(partition_gradient)
    .without_gradient()
    .sample(Sample::new().random(&[3, 4]).values(&[3], [1, 0, 1]).random(&[1, 4]).random(&[2, 4]).arg("count", 2)),
    Op::new(
        "dynamic_stitch",
        "Takes n arrays of indices and then n of data, and puts each slice data[m][i] at y[indices[m][i]]. Of several \
         for one place the last wins, and a place with none has zeros."
    )
    .input(Input::new("indices", DTypeSet::INTEGER))
    .input(Input::new("more_indices_then_data", DTypeSet::ALL).repeated_with_any_dtypes())
    .sized_by_data()
    .shape(stitched_type)
    .composite(stitch)
    .sample(Sample::new().values(&[2, 2], [4, 0, 1, 4]).random(&[2, 2, 3])),
];
