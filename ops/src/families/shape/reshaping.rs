//! Views of all of an array's elements under other axes.

use ndgraph_shape::normalize_permutation;

use crate::{
    families::lists::{extents_in, if_determined, of_any_dtype, open_extents, output_extents, with_shape},
    prelude::*,
    record::Entry,
};

/// The extent that makes `given` hold as many elements as `available`, or `None` if there is no single one.
fn missing_extent(mut available: Vec<Dim>, given: &[Dim]) -> Option<Dim> {
    // Equal factors cancel first, since a product of many symbols is unknown.
    let mut is_left = |dim: &Dim| {
        let twin = available.iter().position(|own| own == dim && matches!(dim, Dim::Symbolic(_)));
        twin.map(|at| available.swap_remove(at)).is_none()
    };
    let others = given.iter().copied().filter(&mut is_left).collect::<Shape>().element_count();
    match (Shape::from(&available[..]).element_count(), others) {
        (_, Dim::Known(0)) => None,
        (Dim::Known(count), Dim::Known(others)) => {
            count.is_multiple_of(others).then(|| Dim::Known(count / others))
        }
        (count, others) => Some(count.divided_by(others)),
    }
}

fn reshaped(call: &Call<'_>) -> Result<Shape> {
    let wanted: Vec<Entry> = match (if_determined(call.required_ints("shape"))?, call.entries_of(1)) {
        (Some(numbers), _) => numbers.into_iter().map(Entry::from).collect(),
        (None, Some(entries)) => entries,
        (None, None) => return open_extents(call, 1),
    };
    let (x, zero_copies) = (&call.input(0).shape, call.arg::<bool>("zero_copies_extent")?);
    let listed = || {
        let text = |entry: &Entry| entry.number().map_or("?".into(), |number| number.to_string());
        format!("[{}]", Vec::from_iter(wanted.iter().map(text)).join(", "))
    };
    let refusal = |reason| error!(Shape, "cannot reshape {x} to {}: {reason}", listed());
    let is_copied = |axis| zero_copies && wanted.get(axis) == Some(&Entry::from(0));
    let (mut shape, mut inferred) = (Shape::default(), None);
    for (axis, &entry) in wanted.iter().enumerate() {
        shape.push(match entry {
            _ if is_copied(axis) => *x.get(axis).ok_or_else(|| refusal("a 0 has no axis to copy"))?,
            // It may turn out to be 0, and then copy another extent.
            Entry::Extent(dim @ Dim::Symbolic(_))
                if zero_copies && x.get(axis).is_some_and(|&own| own != dim) =>
            {
                Dim::Unknown
            }
            Entry::Extent(dim) => dim,
            Entry::Negative(-1) if inferred.replace(axis).is_none() => Dim::Unknown,
            Entry::Negative(_) => return Err(refusal("the only negative extent allowed is a single -1")),
        });
    }
    if let Some(axis) = inferred {
        // Copied extents cancel, even unknown ones and zeros.
        let rest = (0..x.len()).filter(|&axis| !is_copied(axis)).map(|axis| x[axis]).collect();
        let given: Shape =
            (0..shape.len()).filter(|&at| at != axis && !is_copied(at)).map(|at| shape[at]).collect();
        shape[axis] = missing_extent(rest, &given).ok_or_else(|| refusal("no single extent fits the -1"))?;
    } else if let (Dim::Known(from), Dim::Known(to)) = (x.element_count(), shape.element_count()) {
        ensure!(from == to, Shape, "cannot reshape {x} ({from} elements) to {} ({to} elements)", listed());
    }
    Ok(shape)
}

fn reshape(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    if call.arg::<&str>("order")? == "c" {
        return to_output_shape(scope, call);
    }
    let flipped = |array: &NDArray| array.permute(&(0..array.rank()).rev().collect::<Extents>());
    let shape: Extents = output_extents(call)?.into_iter().rev().collect();
    flipped(&scope.reshape(&flipped(call.array(0)?)?, &shape)?)
}

fn to_output_shape(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    scope.reshape(call.array(0)?, &output_extents(call)?)
}

fn permutation(call: &Call<'_>) -> Result<Extents> {
    let rank = call.input(0).rank();
    match call.ints("permutation")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => normalize_permutation(&axes, rank),
        None => Ok((0..rank).rev().collect()),
    }
}

fn with_new_axes(call: &Call<'_>) -> Result<Shape> {
    let axes = match (call.ints("axes")?, call.arg::<Option<i64>>("axis")?) {
        (Some(axes), None) => axes,
        (None, Some(axis)) => vec![axis],
        _ => bail!(Value, "exactly one of `axes` and `axis` must be given"),
    };
    let rank = call.input(0).rank() + axes.len();
    let (new, mut shape) = (AxisSet::new(&axes, rank)?, Shape::from_iter(vec![1; rank]));
    new.complement(rank).iter().zip(call.input(0).shape.iter()).for_each(|(axis, &dim)| shape[axis] = dim);
    Ok(shape)
}

fn squeezed(call: &Call<'_>) -> Result<Shape> {
    let x = &call.input(0).shape;
    let Some(axes) = call.ints("axes")?.filter(|axes| !axes.is_empty()) else {
        return Ok(x.extents()?.into_iter().filter(|&extent| extent != 1).collect());
    };
    let axes = AxisSet::new(&axes, x.len())?;
    for axis in axes.iter() {
        ensure!(
            x[axis].known().is_none_or(|extent| extent == 1),
            Shape,
            "axis {axis} of {x} is not of extent 1"
        );
    }
    Ok(axes.complement(x.len()).iter().map(|axis| x[axis]).collect())
}

fn as_matrix(call: &Call<'_>) -> Result<Shape> {
    let (x, axis) = (&call.input(0).shape, call.arg::<i64>("axis")?);
    let (rows, columns) =
        x.split_at(if axis == x.len() as i64 { x.len() } else { normalize_axis(axis, x.len())? });
    Ok([rows, columns].map(|dims| Shape::from(dims).element_count()).into())
}

fn broadcast_target(call: &Call<'_>) -> Result<Shape> {
    let (x, target) = (&call.input(0).shape, extents_in(call, "shape", 1)?);
    ensure!(x.broadcasts_to(&target), Shape, "shape {x} does not broadcast to {target}");
    x.broadcast(&target).map(|both| if target.extents().is_ok() { target } else { both })
}

fn rearranging(name: &str, doc: &str, shape: fn(&Call<'_>) -> Result<Shape>) -> Op {
    of_any_dtype(name, doc).shape(move |call| Ok(with_shape(call, shape(call)?)))
}

fn broadcasting(name: &str, doc: &str, shape: fn(&Call<'_>) -> Result<Shape>) -> Op {
    rearranging(name, doc, shape)
        .list("shape", "The shape to broadcast to.")
        .view(|_, call| call.array(0)?.broadcast_to(&output_extents(call)?))
        .sample(Sample::new().random(&[3, 1]).values(&[3], [2, 3, 4]))
}

declare_ops![
    rearranging(
        "reshape",
        "The same elements under another shape. It is a view if the strides allow one.",
        reshaped
    )
    .list("shape", "The new extents, one of which may be -1 for whatever fits.")
    .arg(
        Param::bool("zero_copies_extent", "Whether 0 keeps the extent of x on that axis, as in ONNX.")
            .default(false)
    )
    .arg(Param::choice("order", &["c", "f"], "The order in which elements are read and placed.").default("c"))
    .view(reshape)
    .sample(Sample::new().random(&[2, 3, 4]).values(&[2], [4, 6]))
    .sample(Sample::new().random(&[2, 3, 4]).arg("shape", [0, -1]).arg("zero_copies_extent", true))
    .sample(Sample::new().random(&[3, 4]).arg("shape", [2, -1]).arg("order", "f")),
    rearranging("permute", "A view whose axis i is axis permutation[i] of x.", |call| {
        Ok(permutation(call)?.iter().map(|&axis| call.input(0).shape[axis]).collect())
    })
    .aliases(["transpose"])
    .list("permutation", "The axes of x in their new order; none reverses them.")
    .view(|_, call| call.array(0)?.permute(&permutation(call)?))
    .sample(Sample::new().random(&[3, 5]))
    .sample(Sample::new().random(&[2, 3, 4]).values(&[3], [2, 0, 1])),
    rearranging("expand_dims", "A view with new axes of extent 1.", with_new_axes)
        .list("axes", "Where the new axes are in the result.")
        .arg(Param::int("axis", "One new axis, in place of axes."))
        .view(to_output_shape)
        .sample(Sample::new().random(&[3, 5]).arg("axis", -1))
        .sample(Sample::new().random(&[3, 5]).values(&[2], [0, 2])),
    rearranging("squeeze", "A view without some axes of extent 1.", squeezed)
        .list("axes", "The axes to drop; none means all of extent 1.")
        .view(to_output_shape)
        .sample(Sample::new().random(&[3, 1, 5, 1]))
        .sample(Sample::new().random(&[3, 1, 5, 1]).values(&[1], [1])),
    rearranging(
        "flatten_2d",
        "A matrix whose rows are the axes before axis, and whose columns are the rest.",
        as_matrix
    )
    .arg(Param::int("axis", "The first axis of the columns.").default(1))
    .view(to_output_shape)
    .sample(Sample::new().random(&[2, 3, 4]))
    .sample(Sample::new().random(&[2, 3, 4]).arg("axis", 0)),
    broadcasting("broadcast_to", "A read-only view of x repeated to a shape.", broadcast_target),
    broadcasting(
        "expand",
        "Like broadcast_to, but the shape also broadcasts against that of x, as in ONNX.",
        |call| { call.input(0).shape.broadcast(&extents_in(call, "shape", 1)?) }
    )
    .sample(Sample::new().random(&[2, 3, 1]).arg("shape", [1, 4])),
    rearranging("reshapeas", "The elements of x in the shape of y.", |call| {
        let (x, y) = (&call.input(0).shape, &call.input(1).shape);
        x.element_count().unify(y.element_count(), "the sizes of `x` and `y`").map(|_| y.clone())
    })
    .aliases(["reshape_as"])
    .input(Input::new("y", DTypeSet::ALL).shape_only())
    .outputs(["z"])
    .view(to_output_shape)
    .sample(Sample::new().random(&[3, 4]).random(&[4, 1, 3])),
];
