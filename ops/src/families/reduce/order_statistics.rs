//! Elements by their rank, and ranks of elements.

use super::reduction::{axes, reduced_type};
use crate::{
    families::{
        indexing::{
            bounds::below,
            positions::{counting, whole},
            sorting::ranked_elements,
        },
        lists::{axis_of, host_integers, of_any_dtype, output_extents, required_extent, with_shape},
    },
    prelude::*,
};

/// `x` as a matrix whose rows run over `axes`.
fn as_rows(scope: &mut Scope<'_>, x: &NDArray, axes: AxisSet) -> Result<NDArray> {
    let others = axes.complement(x.rank());
    let order: Extents = others.iter().chain(axes.iter()).collect();
    let extents = [others, axes].map(|axes| axes.iter().map(|axis| x.shape()[axis]).product());
    scope.reshape(&x.permute(&order)?, &extents)
}

fn nth_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, axis) = (&call.input(0).shape, axis_of(call)?);
    if let [Some(n), Some(extent)] = [required_extent(call, "n")?, x[axis]].map(Dim::known) {
        ensure!(n < extent, Value, "`n` must be less than the axis's extent {extent}, not {n}");
    }
    Ok(with_shape(call, x[..axis].iter().chain(&x[axis + 1..]).copied().collect()))
}

fn nth_element(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, n) = (call.array(0)?, Shape::from([required_extent(call, "n")?]).extents()?[0]);
    let rows = as_rows(scope, x, AxisSet::new(&[axis_of(call)? as i64], x.rank())?)?;
    let rank = if call.arg("descending")? { rows.shape()[1] - 1 - n } else { n };
    Ok([ranked_elements(scope, &rows, rank)?.reshape(&output_extents(call)?)?])
}

fn percentile_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, q) = (call.input(0), call.arg::<f64>("q")?);
    ensure!((0.0..=100.0).contains(&q), Value, "`q` must be from 0 to 100, not {q}");
    let is_linear = call.arg::<&str>("interpolation")? == "linear";
    ensure!(x.dtype.is_float() || !is_linear, DType, "linear interpolation needs floats, not {}", x.dtype);
    if let Some(axis) = axes(call)?.iter().find(|&axis| x.shape[axis] == Dim::Known(0)) {
        bail!(Shape, "axis {axis} of {} is empty, so it has no percentile", x.shape);
    }
    reduced_type(call)
}

fn percentile(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (rows, interpolation) =
        (as_rows(scope, call.array(0)?, axes(call)?)?, call.arg::<&str>("interpolation")?);
    let place = (rows.shape()[1] - 1) as f64 * call.arg::<f64>("q")? / 100.0;
    let rank = match interpolation {
        "higher" => place.ceil(),
        "nearest" => (place - 0.5).ceil(),
        _ => place.floor(),
    };
    let mut chosen = ranked_elements(scope, &rows, rank as usize)?;
    if interpolation == "linear" && place > rank {
        let (next, share) = (ranked_elements(scope, &rows, rank as usize + 1)?, place - rank);
        chosen = scope.map([&chosen, &next], |[low, high]| low * (1.0 - share) + high * share)?;
    }
    if rows.dtype().is_float() {
        let largest =
            scope.call("reduce_max", &[&rows], &Args::new().with("axes", 1).with("keep_dims", true))?;
        chosen = scope
            .map([&chosen, &largest], |[chosen, largest]| (!largest.is_nan()).select(chosen, f64::NAN))?;
    }
    Ok([chosen.reshape(&output_extents(call)?)?])
}

fn in_top_k(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (scores, k) = (call.array(0)?, Shape::from([required_extent(call, "k")?]).extents()?[0]);
    let (batch, classes, along_rows) = (scores.shape()[0], scores.shape()[1], Args::new().with("axis", 1));
    let targets = below(scope, call.array(1)?, classes)?.reshape(&[batch, 1])?;
    let (own, classes) =
        (scope.call("gather_elements", &[scores, &targets], &along_rows)?, counting(scope, classes)?);
    let is_ahead = scope.map([scores, &own, &classes, &targets], |[score, own, class, target]| {
        !score.le(own) | (score.eq(own) & class.lt(target))
    })?;
    let ranks = scope.call("reduce_sum", &[&is_ahead], &Args::new().with("axes", 1))?;
    Ok([scope.map([&ranks, &own.reshape(&[batch])?], |[rank, own]| rank.lt(whole(k)) & !own.is_nan())?])
}

declare_ops![
    of_any_dtype("nth_element", "The element that would be at position n if an axis were sorted. NaN is above every number.")
        .input(host_integers("n"))
        .arg(Param::count("n", "The position, from 0."))
        .arg(Param::bool("descending", "Whether the largest is the first.").default(false))
        .arg(Param::int("axis", "The axis to choose along.").default(-1))
        .shape(nth_type)
        .composite(nth_element)
        .sample(Sample::new().random(&[3, 7]).values(&[], [2]))
        .sample(Sample::new().random(&[5, 2]).arg("n", 1).arg("axis", 0).arg("descending", true)),
    Op::new("percentile", "The value that q percent of the values are below, or NaN if there is one.")
        .input(Input::new("x", DTypeSet::NUMERIC))
        .list("axes", "The axes to reduce; none means all.")
        .arg(Param::float("q", "From 0 to 100.").required())
        .arg(
            Param::choice(
                "interpolation",
                &["lower", "higher", "nearest", "linear"],
                "What a place between two values gives. Halfway, the lower is the nearest. NumPy's default is linear."
            )
            .default("nearest")
        )
        .arg(Param::bool("keep_dims", "Whether reduced axes stay, with extent 1.").default(false))
        .shape(percentile_type)
        .composite(percentile)
        .sample(Sample::new().random(&[3, 7]).values(&[1], [1]).arg("q", 30))
        .sample(Sample::new().random(&[2, 3, 4]).arg("axes", [0, 2]).arg("q", 80).arg("interpolation", "higher")),
    Op::new("in_top_k", "Whether top_k of each row of scores would list its target. One whose score is NaN is not listed.")
        .input(Input::new("scores", DTypeSet::NUMERIC))
        .input(Input::new("targets", DTypeSet::INTEGER))
        .input(host_integers("k"))
        .arg(Param::count("k", "How many of the largest scores count.").default(1))
        .shape(|call| {
            let ([rows, _], [targets]) = (call.dims(0)?, call.dims(1)?);
            required_extent(call, "k")?;
            Ok(ArrayType::new(DType::Bool, [rows.unify(targets, "the rows of `scores` and the number of `targets`")?]))
        })
        .composite(in_top_k)
        .sample(Sample::new().random(&[5, 4]).uniform(&[5], 0.0, 3.0).values(&[], [2])),
];
