//! Counting values: histograms, `bincount` and `confusion_matrix`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::reduce::tally;

use super::totals::{keep_dtype, total_dtype_of};
use crate::{
    families::{
        indexing::{
            bounds::{below, checked},
            positions::whole,
            scatter_rows::Targets,
        },
        lists::{host_integers, if_determined, output_extents, required_extent},
    },
    prelude::*,
};

/// Bins are numbered in int32.
const MOST_BINS: usize = i32::MAX as usize;

static TALLY: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("tally", "")
        .input(Input::new("values", DTypeSet::INTEGER))
        .arg(Param::count("bins", ""))
        .shape(|call| Ok(ArrayType::new(DType::Int64, [Dim::Known(call.arg("bins")?)])))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in INTEGER => tally::cpu::<T>(k.read(0)?, k.write(0)?)))
        // SAFETY: kernels get dense operands, and the output is int64.
        .cuda(|k| unsafe { tally::cuda(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

/// How many of `values` are 0, 1 and so on up to `bins`.
pub(crate) fn tally(scope: &mut Scope<'_>, values: &NDArray, bins: usize) -> Result<NDArray> {
    Ok(scope.apply(&TALLY, &[Some(values)], &Args::new().with("bins", bins), &[])?.remove(0))
}

/// One more than the largest of `indices`, or `cap` if that is less. The op must be [sized by data](Op::sized_by_data).
/// A negative index is an error, and so is a result above `limit`. Their messages call the indices `what`.
pub(crate) fn extent_holding(
    scope: &mut Scope<'_>,
    indices: &NDArray,
    cap: Option<usize>,
    limit: usize,
    what: &str,
) -> Result<usize> {
    if indices.is_empty() {
        return Ok(0);
    }
    let (least, most) = (
        scope.call("reduce_min", &[indices], &Args::new())?,
        scope.call("reduce_max", &[indices], &Args::new())?,
    );
    let cap = cap.unwrap_or(usize::MAX).min(limit + 1) as f64;
    let extent = scope.map([&least, &most], |[least, most]| {
        least.ge(0.0).select((most.cast(DType::Float64) + 1.0).min(cap), -1.0).cast(DType::Int64)
    })?;
    let extent = checked(scope, &extent, |extent| extent.ge(0.0), &format!("{what} must not be negative"))?;
    let extent = checked(
        scope,
        &extent,
        |extent| extent.le(whole(limit)),
        &format!("{what} must be less than {limit}"),
    )?;
    scope.read_extent(&extent, limit)
}

/// The dtype of counts, or of the sums of the weights at `position`, which must have the shape of the first input.
fn counts_dtype(call: &Call<'_>, position: usize) -> Result<DType> {
    let Some(weights) = call.optional(position) else { return Ok(DType::Int64) };
    let (given, wanted) = (&weights.shape, &call.input(0).shape);
    ensure!(given.agrees_with(wanted), Shape, "`weights` must have shape {wanted}, but has {given}");
    total_dtype_of(call, weights.dtype)
}

/// Like [`tally`], but it sums the call's weights at `position` if there are any.
fn weighted_tally(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    values: &NDArray,
    position: usize,
    bins: usize,
) -> Result<NDArray> {
    let Some(weights) = call.optional_array(position) else { return tally(scope, values, bins) };
    // The values that are not counted go to a spare bin.
    let places =
        scope.map([values], |[value]| value.cast(DType::UInt64).min(whole(bins)).cast(DType::Int64))?;
    let (places, weights) =
        (scope.reshape(&places, &[values.len()])?, scope.cast(weights, call.output(0)?.dtype)?);
    Targets::new(places, 1, bins + 1).sum(scope, &[bins + 1], &weights)?.slice(0, 0..bins)
}

fn length(call: &Call<'_>, name: &str) -> Result<Option<usize>> {
    let check = |length| usize::try_from(length).map_err(|_| error!(Value, "`{name}` {length} is negative"));
    call.int(name)?.map(check).transpose()
}

fn bincount(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (values, least, most) = (call.array(0)?, length(call, "min_length")?, length(call, "max_length")?);
    let needed = extent_holding(scope, values, most, MOST_BINS, "the values")?;
    let bins = needed.max(least.unwrap_or(0)).min(most.unwrap_or(usize::MAX));
    ensure!(bins <= MOST_BINS, Value, "{bins} bins are above the limit of {MOST_BINS}");
    Ok([weighted_tally(scope, call, values, 1, bins)?])
}

fn class_count(call: &Call<'_>) -> Result<usize> {
    if let Some(count) = call.arg("count")? {
        return Ok(count);
    }
    let classes = call.values(0)?.into_iter().chain(call.values(1)?);
    Ok(classes.map(|class| (class.to_f64() + 1.0) as usize).max().unwrap_or(0))
}

fn confusion_type(call: &Call<'_>) -> Result<ArrayType> {
    let (labels, predictions) = (&call.input(0).shape, &call.input(1).shape);
    ensure!(
        labels.agrees_with(predictions),
        Shape,
        "`labels` {labels} and `predictions` {predictions} must have one shape"
    );
    let count = if_determined(class_count(call))?.map_or(Dim::Unknown, Dim::Known);
    Ok(ArrayType::new(counts_dtype(call, 2)?, [count, count]))
}

fn confusion_matrix(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let count = output_extents(call)?[0];
    let cells = count.checked_mul(count).filter(|&cells| cells <= MOST_BINS);
    let cells = cells
        .ok_or_else(|| error!(Value, "{count} classes make more cells than the limit of {MOST_BINS}"))?;
    let (labels, predictions) = (below(scope, call.array(0)?, count)?, below(scope, call.array(1)?, count)?);
    let places =
        scope.map([&labels, &predictions], |[label, prediction]| label * whole(count) + prediction)?;
    Ok([weighted_tally(scope, call, &places, 2, cells)?.reshape(&[count, count])?])
}

fn histogram_op(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::NUMERIC))
        .outputs(["counts"])
        .arg(Param::count("bins", "The number of bins.").default(100))
}

fn histogram_type(call: &Call<'_>) -> Result<ArrayType> {
    let bins = required_extent(call, "bins")?;
    let is_valid = bins.known().is_none_or(|bins| (1..=MOST_BINS).contains(&bins));
    ensure!(is_valid, Value, "`bins` must be from 1 to {MOST_BINS}, not {bins}");
    Ok(ArrayType::new(DType::Int64, [bins]))
}

/// The counts in equal bins from the scalar `low` to the scalar `high`. Running it fails with `message` unless the
/// difference of those `is_valid`.
fn histogram(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    [low, high]: [&NDArray; 2],
    is_valid: fn(Expr<'_>) -> Expr<'_>,
    message: &str,
) -> Result<[NDArray; 1]> {
    let bins = output_extents(call)?[0];
    let span = scope.map([low, high], |[low, high]| high.cast(DType::Float64) - low.cast(DType::Float64))?;
    let span = checked(scope, &span, is_valid, message)?;
    let places = scope.map([call.array(0)?, low, &span], |[x, low, span]| {
        let place = (x.cast(DType::Float64) - low.cast(DType::Float64)) * bins as f64 / span;
        // Casting makes 0 of the NaN that a span of 0 gives.
        (!x.is_nan()).select(place.max(0.0).min(bins as f64 - 1.0).cast(DType::Int32), -1.0)
    })?;
    Ok([tally(scope, &places, bins)?])
}

declare_ops![
    Op::new("bincount", "How often each of 0, 1 and so on occurs, or the sum of its weights. A negative value is an error.")
        .input(Input::new("values", DTypeSet::INTEGER))
        .input(Input::new("weights", DTypeSet::NUMERIC).optional())
        .input(host_integers("min_length"))
        .input(host_integers("max_length"))
        .outputs(["counts"])
        .arg(Param::count("min_length", "The fewest bins."))
        .arg(Param::count("max_length", "The most bins. Values past them are not counted."))
        .arg(keep_dtype())
        .sized_by_data()
        .shape(|call| Ok(ArrayType::new(counts_dtype(call, 1)?, [Dim::Unknown])))
        .composite(bincount)
        .sample(Sample::new().uniform(&[2, 7], 0.0, 5.0).random(&[2, 7]).values(&[], [2]).values(&[], [4]))
        .sample(Sample::new().uniform(&[40], 0.0, 5.0).arg("min_length", 9).arg("max_length", 9))
        .sample(Sample::new().uniform(&[40], 0.0, 100.0).arg("min_length", 4100).arg("max_length", 4100)),
    Op::new("confusion_matrix", "y[i, j] is how often the label is i and the prediction j, or the sum of the weights where they are.")
        .input(Input::new("labels", DTypeSet::INTEGER).sizes_output_if(|args| args.given().get("count").is_none()))
        .input(Input::like("predictions", 0).sizes_output_if(|args| args.given().get("count").is_none()))
        .input(Input::new("weights", DTypeSet::NUMERIC).optional())
        .arg(Param::count("count", "The number of classes; unset, one more than the largest."))
        .arg(keep_dtype())
        .shape(confusion_type)
        .composite(confusion_matrix)
        .sample(Sample::new().uniform(&[9], 0.0, 2.0).uniform(&[9], 0.0, 2.0).random(&[9]).arg("count", 4))
        .sample(Sample::new().values(&[3], [1, 2, 1]).values(&[3], [0, 2, 0])),
    histogram_op(
        "histogram",
        "The counts in equal bins from the least value of x to the largest, which must be finite. If those are the \
         same, all are in the first bin."
    )
    .shape(histogram_type)
    .composite(|scope, call| {
        let x = call.array(0)?;
        let mut extreme = |op| scope.call(if x.is_empty() { "reduce_sum" } else { op }, &[x], &Args::new());
        let (low, high) = (extreme("reduce_min")?, extreme("reduce_max")?);
        histogram(scope, call, [&low, &high], |span| span.lt(f64::INFINITY), "the range of `x` is not finite")
    })
    .sample(Sample::new().random(&[4, 9]).arg("bins", 5)),
    histogram_op(
        "histogram_fixed_width",
        "The counts in equal bins between the two numbers of range. The outer bins also count the values past them, and \
         NaN is not counted."
    )
    .input(Input::new("range", DTypeSet::NUMERIC))
    .input(host_integers("bins"))
    .shape(|call| {
        let range = &call.input(1).shape;
        ensure!(range.element_count().may_equal(2), Shape, "`range` must have two elements, but has shape {range}");
        histogram_type(call)
    })
    .composite(|scope, call| {
        let range = scope.reshape(call.array(1)?, &[2])?;
        let [low, high] = [0, 1].map(|at| range.slice(0, at..at + 1)?.reshape(&[]));
        let message = "`range` must be finite, and rise from its first number to its second";
        histogram(scope, call, [&low?, &high?], |span| span.gt(0.0) & span.lt(f64::INFINITY), message)
    })
    .sample(Sample::new().random(&[4, 9]).values(&[2], [0, 3]).values(&[], [4])),
];
