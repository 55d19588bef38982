//! `pad` and `mirror_pad`.

use super::creation::{check_single_value, write_value};
use crate::{
    families::{
        indexing::positions::{counting, whole},
        lists::{if_determined, of_any_dtype, with_shape},
    },
    prelude::*,
};

/// The counts before and after some axes, which come as a matrix at `position` or as the flat arg `name`.
pub(super) fn pairs(call: &Call<'_>, name: &str, position: usize) -> Result<Vec<[i64; 2]>> {
    let flat = match (call.optional(position), call.arg::<Option<Vec<i64>>>(name)?) {
        (None, Some(flat)) => flat,
        (Some(input), None) => {
            let [_, sides] = call.dims(position)?;
            ensure!(sides.may_equal(2), Shape, "`{name}` must have shape [axes, 2], not {}", input.shape);
            try_collect(call.values(position)?.into_iter().map(|count| count.to_f64() as i64))?
        }
        _ => bail!(Value, "`{name}` must be given once, as an input or as an arg"),
    };
    ensure!(flat.len().is_multiple_of(2), Shape, "`{name}` {flat:?} must have two entries for every axis");
    try_collect(flat.as_chunks().0.iter().copied())
}

/// How many elements go before and after each axis.
fn paddings(call: &Call<'_>) -> Result<Vec<[i64; 2]>> {
    let (x, mut paddings) = (&call.input(0).shape, pairs(call, "paddings", 1)?);
    ensure!(
        paddings.len() == x.len(),
        Shape,
        "`paddings` {paddings:?} must have two entries for every axis of {x}"
    );
    if call.arg::<&str>("mode")? != "constant" {
        return Ok(paddings);
    }
    // What one side removes beyond the whole axis comes out of what the other adds.
    for (sides, extent) in paddings.iter_mut().zip(x.iter()) {
        let (Some(extent), [low, high]) = (extent.known(), if sides[0] < sides[1] { [0, 1] } else { [1, 0] })
        else {
            continue;
        };
        let excess = sides[low].saturating_add(extent as i64).min(0);
        if sides[high].saturating_add(excess) >= 0 {
            (sides[low], sides[high]) = (sides[low] - excess, sides[high] + excess);
        }
    }
    Ok(paddings)
}

/// How many elements negative paddings remove, and how many positive ones add, on each side.
fn removed_and_added(sides: [i64; 2]) -> ([usize; 2], [usize; 2]) {
    (sides.map(|count| count.min(0).unsigned_abs() as usize), sides.map(|count| count.max(0) as usize))
}

fn padded_extent(extent: usize, sides: [i64; 2], mode: &str) -> Result<usize> {
    let (removed, added) = removed_and_added(sides);
    let kept = extent.checked_sub(removed[0].saturating_add(removed[1]));
    let kept =
        kept.ok_or_else(|| error!(Shape, "paddings {sides:?} remove more than its {extent} elements"))?;
    ensure!(
        kept > 0 || added == [0, 0] || mode == "constant",
        Shape,
        "mode \"{mode}\" has no elements to add {sides:?} from"
    );
    Ok(kept.saturating_add(added[0] + added[1]))
}

fn padded_type(call: &Call<'_>) -> Result<ArrayType> {
    check_single_value(call, 2)?;
    let (mut shape, mode) = (call.input(0).shape.clone(), call.arg("mode")?);
    let Some(paddings) = if_determined(paddings(call))? else {
        shape.fill(Dim::Unknown);
        return Ok(with_shape(call, shape));
    };
    for (axis, sides) in paddings.into_iter().enumerate().filter(|(_, sides)| *sides != [0, 0]) {
        shape[axis] = shape[axis]
            .try_map(|extent| padded_extent(extent, sides, mode))
            .map_err(|error| error.context(format_args!("axis {axis} of {}", call.input(0).shape)))?;
    }
    Ok(with_shape(call, shape))
}

/// Fills the first `count` places on `axis` of `padded` from `inner`, which is the part that follows them.
fn fill_border(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    [padded, inner]: [&NDArray; 2],
    axis: usize,
    count: usize,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let (border, count) = (padded.slice(axis, 0..count)?, count as i64);
    let source = match call.arg("mode")? {
        "reflect" => Slice::new(count, 0, -1),
        "symmetric" => Slice::new(count - 1, None, -1),
        "wrap" => Slice::new(-count, None, 1),
        "edge" => Slice::new(0, 1, 1),
        _ => return write_value(scope, call, 2, &border),
    };
    scope.copy_into(&inner.slice(axis, source)?, &border)
}

/// For each place on a padded axis, the one among `extent` that it copies.
fn sources(scope: &mut Scope<'_>, mode: &str, extent: usize, [before, after]: [usize; 2]) -> Result<NDArray> {
    let period = match mode {
        "reflect" => (2 * extent - 2).max(1),
        "symmetric" => 2 * extent,
        _ => extent,
    };
    let places = counting(scope, before + extent + after)?;
    scope.map([&places], |[place]| {
        if mode == "edge" {
            return (place - whole(before)).max(0.0).min(whole(extent - 1));
        }
        let phase = (place + whole(period - before % period)) % whole(period);
        phase.lt(whole(extent)).select(phase, -phase + whole(period - usize::from(mode == "symmetric")))
    })
}

fn pad(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (output, mode, mut kept) = (scope.output(call, 0)?, call.arg("mode")?, call.array(0)?.clone());
    if output.is_empty() {
        return Ok([output]);
    }
    // Each region is the one before it without the borders of one more axis; the last is where x goes.
    let mut regions = vec![output.clone()];
    let mut paddings: Vec<_> = paddings(call)?.into_iter().map(removed_and_added).collect();
    for (axis, (removed, added)) in paddings.iter_mut().enumerate() {
        kept = kept.slice(axis, removed[0]..kept.shape()[axis] - removed[1])?;
        // A border that goes over the axis more than once is not a view of it.
        if !matches!(mode, "constant" | "edge") && added[0].max(added[1]) >= kept.shape()[axis] {
            let sources = sources(scope, mode, kept.shape()[axis], std::mem::take(added))?;
            kept = scope.call("gather", &[&kept, &sources], &Args::new().with("axis", axis))?;
        }
        regions.push(regions[axis].slice(axis, added[0]..added[0] + kept.shape()[axis])?);
    }
    scope.copy_into(&kept, &regions[paddings.len()])?;
    for (axis, (_, [before, after])) in paddings.into_iter().enumerate().rev() {
        let (padded, inner) = (&regions[axis], &regions[axis + 1]);
        fill_border(scope, call, [padded, inner], axis, before)?;
        let mirrored = |region: &NDArray| region.slice(axis, Slice::new(None, None, -1));
        fill_border(scope, call, [&mirrored(padded)?, &mirrored(inner)?], axis, after)?;
    }
    Ok([output])
}

const MODES: &[&str] = &["constant", "reflect", "symmetric", "edge", "wrap"];

fn padding(name: &str, doc: &str, modes: &'static [&'static str]) -> Op {
    of_any_dtype(name, doc)
        .list("paddings", "The counts before and after axis 0, then axis 1, and so on. As an input, its shape is [rank, 2].")
        .arg(Param::choice("mode", modes, "Where the new elements come from, as in numpy.pad.").default(modes[0]))
        .shape(padded_type)
        .composite(pad)
        .sample(Sample::new().random(&[3, 5]).arg("paddings", [2, 1, 1, 4]).arg("mode", "reflect"))
}

declare_ops![
    padding(
        "pad",
        "Adds elements before and after each axis. A negative count removes elements first.",
        MODES
    )
    .input(Input::like("value", 0).optional())
    .arg(Param::number("value", "The new elements in constant mode.").default(0))
    .sample(Sample::new().random(&[3, 5]).values(&[2, 2], [1, 0, 2, 3]).random(&[]))
    .sample(Sample::new().random(&[3, 5]).arg("paddings", [0, 2, -1, 1]).arg("value", 7))
    .sample(Sample::new().random(&[3, 5]).arg("paddings", [2, 1, 0, 6]).arg("mode", "edge")),
    padding("mirror_pad", "Like pad, with mirror images only.", &MODES[1..3])
        .sample(Sample::new().random(&[3, 2]).values(&[2, 2], [1, 0, 5, 3]).arg("mode", "symmetric")),
];
