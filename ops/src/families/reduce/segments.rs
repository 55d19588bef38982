//! Reductions of the slices of an array that share a segment id.

use ndgraph_kernels::indexing::{positions::Meaning, scatter::ScatterMode};

use super::totals::{keep_dtype, term_dtype, total_dtype};
use crate::{
    families::{
        indexing::{positions::whole, scatter_rows::Targets},
        lists::{host_integers, if_determined, output_extents, required_extent},
        shape::creation::repeated,
    },
    prelude::*,
};

#[derive(Clone, Copy)]
enum Summary {
    Combined(ScatterMode),
    Mean,
    SqrtN,
}

impl Summary {
    fn is_total(self) -> bool {
        matches!(self, Self::Combined(ScatterMode::Add | ScatterMode::Mul))
    }
}

/// One more than the largest id.
fn segments_named(call: &Call<'_>, is_sorted: bool) -> Result<usize> {
    let ids = call.values(1)?.into_iter().map(|id| if let Scalar::Int(id) = id { id } else { 0 });
    let ids: Vec<_> = ids.collect();
    if let Some(pair) = ids.windows(2).find(|pair| is_sorted && pair[0] > pair[1]) {
        bail!(Value, "`segment_ids` must be sorted, but {} comes before {}", pair[0], pair[1]);
    }
    Ok(ids.into_iter().max().map_or(0, |largest| usize::try_from(largest.max(-1) + 1).unwrap_or(usize::MAX)))
}

fn segment_count(call: &Call<'_>, is_sorted: bool) -> Result<Dim> {
    if call.optional(2).is_some() || call.args().given().get("count").is_some() {
        return required_extent(call, "count");
    }
    Ok(if_determined(segments_named(call, is_sorted))?.map_or(Dim::Unknown, Dim::Known))
}

fn reduced_type(call: &Call<'_>, summary: Summary, is_sorted: bool) -> Result<ArrayType> {
    let (x, ids) = (&call.input(0).shape, &call.input(1).shape);
    let is_prefix = x.get(..ids.len()).is_some_and(|leading| ids.agrees_with(leading));
    ensure!(is_prefix, Shape, "the shape of `segment_ids`, {ids}, must be the start of that of x, {x}");
    let count = segment_count(call, is_sorted)?;
    let dtype = if summary.is_total() { total_dtype(call)? } else { call.input(0).dtype };
    Ok(ArrayType::new(dtype, std::iter::once(count).chain(x[ids.len()..].iter().copied()).collect::<Shape>()))
}

/// The finite value of `dtype` that is furthest from 0 in the direction of `sign`.
fn furthest(dtype: DType, sign: f64) -> Scalar {
    let magnitude = match dtype {
        DType::Float16 => ndgraph_runtime::f16::MAX.into(),
        DType::BFloat16 => ndgraph_runtime::bf16::MAX.into(),
        DType::Float32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    Scalar::Float(sign * magnitude)
}

fn reduce(scope: &mut Scope<'_>, call: &Call<'_>, summary: Summary, is_sorted: bool) -> Result<NDArray> {
    let (x, shape, dtype) = (call.array(0)?, output_extents(call)?, call.input(0).dtype);
    let targets = Targets::on_axis(scope, &shape, call.array(1)?, 0, Meaning::SegmentId)?;
    let Summary::Combined(mode) = summary else {
        let wide = scope.cast(x, dtype.accumulator())?;
        let totals = targets.sum(scope, &shape, &wide)?;
        return targets.with_counts(scope, &totals, |[total, count]| {
            let count = count.max(1.0).cast(total.dtype());
            (total / if let Summary::SqrtN = summary { count.sqrt() } else { count }).cast(dtype)
        });
    };
    let (sign, neutral) = match mode {
        ScatterMode::Max => (Some(-1.0), f64::NEG_INFINITY),
        ScatterMode::Min => (Some(1.0), f64::INFINITY),
        _ => (None, f64::from(mode == ScatterMode::Mul)),
    };
    let terms = scope.cast(x, if summary.is_total() { term_dtype(call)? } else { dtype })?;
    let start = repeated(scope, terms.dtype(), Scalar::Float(neutral), &shape)?;
    let totals = targets.combine(scope, &start, &terms, mode)?;
    let Some(sign) = sign else { return scope.cast(&totals, call.output(0)?.dtype) };
    let if_empty = if is_sorted { whole(0) } else { furthest(dtype, sign) };
    targets.with_counts(scope, &totals, |[total, count]| count.select(total, if_empty))
}

fn segment_op(name: &str, doc: &str, summary: Summary, is_sorted: bool) -> Op {
    let (op, dtypes) = match summary {
        _ if summary.is_total() => (Op::new(name, doc).arg(keep_dtype()), DTypeSet::ALL),
        Summary::Combined(_) => (Op::new(name, doc), DTypeSet::NUMERIC),
        _ => (Op::new(name, doc), DTypeSet::FLOAT),
    };
    let ids = Input::new("segment_ids", DTypeSet::INTEGER)
        .sizes_output_if(|args| args.given().get("count").is_none());
    op.input(Input::new("x", dtypes))
        .input(ids)
        .shape(move |call| reduced_type(call, summary, is_sorted))
        .composite(move |scope, call| Ok([reduce(scope, call, summary, is_sorted)?]))
        .bp_with(Bp::new().of([0, 1]).upstream_at(2))
}

fn sorted(name: &str, what: &str, if_empty: &str, summary: Summary) -> Op {
    let doc = format!(
        "y[s] is the {what} of the slices x[i] whose sorted segment_ids[i] is s, or {if_empty} if there are none. \
         The last id decides the number of segments, and a negative one is an error."
    );
    segment_op(name, &doc, summary, true).sample(Sample::new().random(&[5, 3]).values(&[5], [0, 0, 2, 3, 3]))
}

fn unsorted(name: &str, what: &str, if_empty: &str, summary: Summary) -> Op {
    let doc = format!(
        "y[s] is the {what} of the slices x[i] whose segment_ids[i] is s, or {if_empty} if there are none. \
         An id out of range is an error."
    );
    segment_op(name, &doc, summary, false)
        .input(host_integers("count"))
        .arg(Param::count("count", "The number of segments; unset, one more than the largest id."))
        .sample(Sample::new().random(&[5, 4]).values(&[5], [2, 0, 1, 0, 2]))
}

/// Adds a sample with empty segments. Those of an extreme depend on the dtype, so the dtype matrix cannot check them.
fn with_spare_segments(op: Op) -> Op {
    op.sample(Sample::new().random(&[2, 3]).uniform(&[2, 3], 0.0, 3.0).values(&[], [5]))
}

const SUM: Summary = Summary::Combined(ScatterMode::Add);
const PRODUCT: Summary = Summary::Combined(ScatterMode::Mul);
const MAX: Summary = Summary::Combined(ScatterMode::Max);
const MIN: Summary = Summary::Combined(ScatterMode::Min);

declare_ops![
    // Enough terms for CUDA to use atomics, and with longer rows to sum the first segment in several parts.
    sorted("segment_sum", "sum", "0", SUM)
        .sample(Sample::new().uniform(&[2200, 4], 0.0, 3.0).values(&[2200], (0..2200).map(|at| at / 2150)))
        .sample(Sample::new().uniform(&[2200, 9], 0.0, 3.0).values(&[2200], (0..2200).map(|at| at / 2150))),
    sorted("segment_prod", "product", "1", PRODUCT),
    sorted("segment_mean", "mean", "0", Summary::Mean),
    sorted("segment_max", "maximum", "0", MAX),
    sorted("segment_min", "minimum", "0", MIN),
    with_spare_segments(unsorted("unsorted_segment_sum", "sum", "0", SUM)),
    with_spare_segments(unsorted("unsorted_segment_prod", "product", "1", PRODUCT)),
    with_spare_segments(unsorted("unsorted_segment_mean", "mean", "0", Summary::Mean)),
    unsorted("unsorted_segment_sqrt_n", "sum over the root of the number", "0", Summary::SqrtN),
    unsorted("unsorted_segment_max", "maximum", "the lowest finite value", MAX),
    unsorted("unsorted_segment_min", "minimum", "the highest finite value", MIN),
];
