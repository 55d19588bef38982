//! Views of parts of an array.

use crate::{
    families::lists::{axis_of, host_integers, if_determined, of_any_dtype, output_extents, with_shape},
    prelude::*,
};

/// The most outputs that a split may have. Empty parts cost no data, so nothing else bounds their number.
const MOST_PARTS: usize = 1 << 20;

/// The first index and the extent of the block on each axis.
fn block(call: &Call<'_>) -> Result<Vec<(usize, Dim)>> {
    let (x, begin, size) = (&call.input(0).shape, call.required_ints("begin")?, call.required_ints("size")?);
    ensure!(
        begin.len() == x.len() && size.len() == x.len(),
        Shape,
        "`begin` {begin:?} and `size` {size:?} must each have an entry for every axis of {x}"
    );
    let on_axis = |axis: usize| {
        let (first, count) = (begin[axis], size[axis]);
        let end = i128::from(first) + i128::from(count.max(0));
        let fits = first >= 0 && count >= -1 && x[axis].known().is_none_or(|extent| end <= extent as i128);
        ensure!(fits, Shape, "a block of size {size:?} at {begin:?} leaves {x} on axis {axis}");
        let extent = match (first, count) {
            (0, -1) => x[axis],
            (_, -1) => x[axis].try_map(|extent| Ok(extent - first as usize))?,
            _ => Dim::Known(count as usize),
        };
        Ok((first as usize, extent))
    };
    (0..x.len()).map(on_axis).collect()
}

fn slice_block(_: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    block(call)?.into_iter().enumerate().try_fold(call.array(0)?.clone(), |view, (axis, (first, extent))| {
        view.slice(axis, first..first + extent.known().unwrap_or(0))
    })
}

fn axis_slices(call: &Call<'_>) -> Result<Vec<(usize, Slice)>> {
    let (starts, ends, rank) =
        (call.required_ints("starts")?, call.required_ints("ends")?, call.input(0).rank());
    let axes = call.ints("axes")?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.ints("steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [&ends, &axes, &steps].iter().all(|list| list.len() == starts.len()),
        Shape,
        "`starts` {starts:?}, `ends` {ends:?}, `axes` {axes:?} and `steps` {steps:?} must be equally long"
    );
    AxisSet::new(&axes, rank)?;
    let slice =
        |at: usize| Ok((normalize_axis(axes[at], rank)?, Slice::new(starts[at], ends[at], steps[at])));
    (0..starts.len()).map(slice).collect()
}

fn sliced_type(call: &Call<'_>) -> Result<ArrayType> {
    let mut shape = call.input(0).shape.clone();
    if let Some(slices) = if_determined(axis_slices(call))? {
        for (axis, slice) in slices.into_iter().filter(|(_, slice)| *slice != Slice::new(0, i64::MAX, 1)) {
            shape[axis] = shape[axis].try_map(|extent| Ok(slice.resolve(extent)?.1))?;
        }
    } else {
        let axes = if_determined(call.ints("axes"))?.flatten().unwrap_or_default();
        AxisSet::or_all(&axes, shape.len())?.iter().for_each(|axis| shape[axis] = Dim::Unknown);
    }
    Ok(with_shape(call, shape))
}

fn reversed_axes(call: &Call<'_>) -> Result<AxisSet> {
    AxisSet::new(&call.ints("axes")?.unwrap_or_default(), call.input(0).rank())
}

fn check_part_count(count: usize) -> Result<usize> {
    ensure!(
        (1..=MOST_PARTS).contains(&count),
        Value,
        "a split has from 1 to {MOST_PARTS} parts, not {count}"
    );
    Ok(count)
}

fn equal_parts(call: &Call<'_>, whole: Dim) -> Result<Vec<Dim>> {
    let count = check_part_count(call.arg("count")?)?;
    let part = whole.try_map(|extent| {
        ensure!(extent.is_multiple_of(count), Shape, "an axis of extent {extent} has no {count} equal parts");
        Ok(extent / count)
    })?;
    Ok(vec![part; count])
}

fn sized_parts(call: &Call<'_>, whole: Dim) -> Result<Vec<Dim>> {
    let Some(sizes) = if_determined(call.required_ints("sizes"))? else {
        return Ok(vec![Dim::Unknown; check_part_count(call.input(1).shape.extents()?.iter().product())?]);
    };
    check_part_count(sizes.len())?;
    let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size.max(0) as usize));
    let fits = match sizes.iter().filter(|size| size.is_negative()).collect::<Vec<_>>()[..] {
        [] => whole.known().is_none_or(|extent| total == extent),
        [-1] => whole.known().is_none_or(|extent| total <= extent),
        _ => false,
    };
    ensure!(fits, Shape, "`sizes` {sizes:?} must add up to the axis's extent {whole}, with at most one -1");
    let rest = whole.try_map(|extent| Ok(extent - total))?;
    Ok(sizes.into_iter().map(|size| usize::try_from(size).map_or(rest, Dim::Known)).collect())
}

/// Finishes an op that cuts its `axis` into consecutive views of the extents that `parts` gives.
fn splitting(op: Op, parts: fn(&Call<'_>, Dim) -> Result<Vec<Dim>>) -> Op {
    op.input(host_integers("axis"))
        .arg(Param::int("axis", "The axis to cut.").default(0))
        .shape(move |call| {
            let (x, axis) = (call.input(0), axis_of(call)?);
            let part = |extent| {
                let mut part = x.clone();
                part.shape[axis] = extent;
                part
            };
            Ok(parts(call, x.shape[axis])?.into_iter().map(part).collect::<Vec<_>>())
        })
        .composite(move |_, call| {
            let (x, axis, mut end) = (call.array(0)?, axis_of(call)?, 0);
            let extents = Shape::from_iter(parts(call, x.shape()[axis].into())?).extents()?;
            let next_part = |extent| {
                end += extent;
                x.slice(axis, end - extent..end)
            };
            extents.into_iter().map(next_part).collect::<Result<Vec<_>>>()
        })
}

fn unstacked_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let mut dims = call.input(0).shape.to_vec();
    let count = Shape::from([dims.remove(axis_of(call)?)]).extents()?[0];
    check_part_count(count.max(1))?;
    Ok(vec![with_shape(call, dims[..].into()); count])
}

declare_ops![
    of_any_dtype("slice", "A view of a block of x.")
        .list("begin", "The block's first index on each axis.")
        .list("size", "The block's extent on each axis; -1 reaches to the end.")
        .shape(|call| {
            let block = if_determined(block(call))?.unwrap_or_else(|| vec![(0, Dim::Unknown); call.input(0).rank()]);
            Ok(with_shape(call, block.into_iter().map(|(_, extent)| extent).collect()))
        })
        .view(slice_block)
.bp()
        .sample(Sample::new().random(&[4, 5]).values(&[2], [1, 2]).values(&[2], [2, 3]))
        .sample(Sample::new().random(&[4, 5]).arg("begin", [0, 1]).arg("size", [-1, 3])),
    of_any_dtype("slice_axes", "The view x[start:end:step] on some axes. As in Python, negative bounds count from the end, and others are clamped.")
        .list("starts", "The first index on each axis.")
        .list("ends", "The index to stop before on each axis.")
        .list("axes", "The axes to slice; unset, the leading ones.")
        .list("steps", "The step on each axis; unset, 1.")
        .shape(sliced_type)
        .view(|_, call| {
            axis_slices(call)?.into_iter().try_fold(call.array(0)?.clone(), |view, (axis, slice)| view.slice(axis, slice))
        })
        .sample(Sample::new().random(&[4, 7]).values(&[1], [1]).values(&[1], [99]).values(&[1], [1]).values(&[1], [2]))
        .sample(Sample::new().random(&[4, 7]).arg("starts", [-1, 2]).arg("ends", [i64::MIN, -1]).arg("steps", [-2, 1])),
    of_any_dtype("reverse", "A view that runs backwards along some axes.")
        .aliases(["reverse_v2"])
.bp()
        .list("axes", "The axes to reverse; unset, none.")
        .shape(|call| if_determined(reversed_axes(call)).map(|_| call.input(0).clone()))
        .view(|_, call| {
            let backwards = Slice::new(None, None, -1);
            reversed_axes(call)?.iter().try_fold(call.array(0)?.clone(), |view, axis| view.slice(axis, backwards))
        })
        .sample(Sample::new().random(&[2, 3, 4]).values(&[2], [0, 2]))
        .sample(Sample::new().random(&[3, 5]).arg("axes", -1)),
    splitting(of_any_dtype("split", "Views of equal parts of an axis."), equal_parts)
        .arg(Param::count("count", "The number of parts.").required())
        .sample(Sample::new().random(&[4, 3]).arg("count", 2))
        .sample(Sample::new().random(&[2, 6]).values(&[], [1]).arg("count", 3)),
    splitting(
        of_any_dtype("split_v", "Views of consecutive parts of an axis.")
            .list("sizes", "The extent of each part, one of which may be -1 for the rest."),
        sized_parts,
    )
    .sample(Sample::new().random(&[2, 6]).values(&[3], [1, 0, 5]).values(&[], [1]))
    .sample(Sample::new().random(&[5, 3]).arg("sizes", [-1, 2])),
    of_any_dtype("unstack", "Views of each slice along an axis, without that axis.")
        .aliases(["unpack"])
        .arg(Param::int("axis", "The axis to take apart.").default(0))
        .shape(unstacked_types)
        .composite(|_, call| {
            let (x, axis) = (call.array(0)?, axis_of(call)?);
            let part = |at| x.slice(axis, at..at + 1)?.reshape(&output_extents(call)?);
            (0..x.shape()[axis]).map(part).collect::<Result<Vec<_>>>()
        })
        .sample(Sample::new().random(&[2, 3, 4]).arg("axis", 1)),
];
