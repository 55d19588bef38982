//! Ops on shapes that come as vectors of extents.

use ndgraph_shape::MAX_RANK;

use super::queries::written;
use crate::{
    families::lists::{extents_in, if_determined},
    prelude::*,
};

fn extents_input(name: &str) -> Input {
    Input::new(name, DTypeSet::INDEXING).host()
}

/// An op whose outputs are the vectors that `answer` gives, in the dtype that `dtype` gives.
fn of_shapes<const N: usize>(
    op: Op,
    dtype: fn(&Call<'_>) -> DType,
    answer: fn(&Call<'_>) -> Result<[Shape; N]>,
) -> Op {
    op.shape(move |call| {
        let lengths = if_determined(answer(call))?.map(|vectors| vectors.map(|vector| vector.len().into()));
        Ok(lengths.unwrap_or([Dim::Unknown; N]).map(|length| ArrayType::new(dtype(call), [length])))
    })
    .composite(move |_, call| {
        call.outputs
            .iter()
            .zip(answer(call)?)
            .map(|(output, vector)| written(output, &vector))
            .collect::<Result<Vec<_>>>()
    })
}

/// The shape that the input called `name` holds.
fn shape_in(call: &Call<'_>, name: &str, position: usize) -> Result<Shape> {
    let shape = extents_in(call, name, position)?;
    ensure!(
        shape.len() <= MAX_RANK,
        Shape,
        "`{name}` has rank {}, above the limit of {MAX_RANK}",
        shape.len()
    );
    Ok(shape)
}

fn of_two_shapes<const N: usize>(name: &str, doc: &str, answer: fn(&Call<'_>) -> Result<[Shape; N]>) -> Op {
    let op = Op::new(name, doc).input(extents_input("x")).input(Input::like("y", 0).host());
    of_shapes(op, |call| call.input(0).dtype, answer)
        .sample(Sample::new().values(&[3], [2, 1, 4]).values(&[2], [3, 1]))
}

fn summed_axes(call: &Call<'_>) -> Result<[Shape; 2]> {
    let (x, y) = (shape_in(call, "x", 0)?, shape_in(call, "y", 1)?);
    let (full, own) = (x.broadcast(&y)?, [x.extents()?, y.extents()?]);
    Ok(own.map(|own| {
        let added = full.len() - own.len();
        (0..full.len()).filter(|&axis| axis < added || Dim::Known(own[axis - added]) != full[axis]).collect()
    }))
}

fn reduced_shape(call: &Call<'_>) -> Result<[Shape; 1]> {
    let (shape, keep_dims) = (shape_in(call, "shape", 0)?, call.arg::<bool>("keep_dims")?);
    let axes = AxisSet::or_all(&call.ints("axes")?.unwrap_or_default(), shape.len())?;
    let extent =
        |(axis, &dim)| if axes.contains(axis) { keep_dims.then_some(Dim::Known(1)) } else { Some(dim) };
    let mut reduced: Vec<Dim> = shape.iter().enumerate().filter_map(extent).collect();
    while reduced.len() < 2 && call.arg("at_least_matrix")? {
        reduced.insert(if axes.contains(0) { 0 } else { reduced.len() }, Dim::Known(1));
    }
    Ok([reduced[..].into()])
}

declare_ops![
    of_two_shapes("broadcast_dynamic_shape", "The shape to which the shapes x and y broadcast.", |call| {
        Ok([shape_in(call, "x", 0)?.broadcast(&shape_in(call, "y", 1)?)?])
    })
    .outputs(["shape"]),
    of_two_shapes(
        "broadcast_gradient_args",
        "The axes that broadcasting the shapes x and y adds to each or stretches, over which its gradient is summed.",
        summed_axes
    )
    .aliases(["broadcastgradientargs", "BroadcastGradientArgs"])
    .outputs(["x_axes", "y_axes"]),
    of_shapes(
        Op::new("evaluate_reduction_shape", "The shape that a reduction over some axes gives.").input(extents_input("shape")),
        |_| DType::Int64,
        reduced_shape
    )
    .list("axes", "The axes to reduce; none means all.")
    .arg(Param::bool("keep_dims", "Whether reduced axes stay, with extent 1.").default(false))
    .arg(
        Param::bool(
            "at_least_matrix",
            "Whether a lower rank becomes 2, as in early ND4J: a row if axis 0 is reduced, and else a column."
        )
        .default(false)
    )
    .sample(Sample::new().values(&[3], [5, 3, 4]).values(&[1], [1]))
    .sample(Sample::new().values(&[2], [5, 3]).arg("axes", 0).arg("keep_dims", true)),
];
