//! Reductions and arg-reductions over any axes.

use super::totals::{keep_dtype, term_dtype, total_dtype, widest_of_kind};
use crate::prelude::*;

/// The record of a reduction, less its body.
pub(super) fn over_axes(name: &str, doc: &str, dtypes: DTypeSet, [low, high]: [f64; 2]) -> Op {
    let sample = |shape: &[usize], axes: &[i64]| Sample::new().uniform(shape, low, high).arg("axes", axes);
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .input(Input::new("axes", DTypeSet::INTEGER).optional().host())
        .arg(Param::ints("axes", "The axes to reduce; none means all."))
        .arg(Param::bool("keep_dims", "Whether reduced axes stay, with extent 1.").default(false))
        .sample(sample(&[3, 5], &[]))
        .sample(sample(&[2, 3, 4], &[0, -1]).arg("keep_dims", true))
        .sample(Sample::new().uniform(&[2, 3, 4], low, high).values(&[1], [1]))
        .sample(sample(&[600, 16], &[0]))
        .sample(sample(&[5, 1040], &[1]))
}

pub(super) fn axes(call: &Call<'_>) -> Result<AxisSet> {
    AxisSet::or_all(&call.ints("axes")?.unwrap_or_default(), call.input(0).rank())
}

/// How many elements go into each output; NaN while a graph with symbolic extents is validated.
pub(super) fn term_count(call: &Call<'_>) -> Result<f64> {
    let count = axes(call)?.iter().map(|axis| call.input(0).shape[axis]).collect::<Shape>().element_count();
    Ok(count.known().map_or(f64::NAN, |count| count as f64))
}

type ElementMap<'a> = &'a dyn Fn(Expr<'_>) -> Expr<'_>;

fn plan(
    call: &Call<'_>,
    combiner: Combiner,
    before: ElementMap<'_>,
    after: ElementMap<'_>,
) -> Result<(Reduction, bool)> {
    Ok((Reduction::new(call.input(0).dtype, axes(call)?, combiner, before, after)?, call.arg("keep_dims")?))
}

fn reduction(
    name: &str,
    doc: &str,
    dtypes: DTypeSet,
    combiner: Combiner,
    before: fn(Expr<'_>) -> Expr<'_>,
) -> Op {
    over_axes(name, doc, dtypes, [-4.0, 4.0])
        .reduce(move |call| plan(call, combiner, &before, &|total| total))
}

/// The sum or the product of `term` of each element.
fn total(call: &Call<'_>, combiner: Combiner, term: fn(Expr<'_>) -> Expr<'_>) -> Result<(Reduction, bool)> {
    if call.input(0).dtype.is_float() {
        return plan(call, combiner, &term, &|total| total);
    }
    let (wide, dtype) = (term_dtype(call)?, total_dtype(call)?);
    plan(call, combiner, &|x| term(x.cast(wide)), &|total| total.cast(dtype))
}

fn sum(name: &str, doc: &str, term: fn(Expr<'_>) -> Expr<'_>) -> Op {
    over_axes(name, doc, DTypeSet::ALL, [-4.0, 4.0])
        .arg(keep_dtype())
        .reduce(move |call| total(call, Combiner::Sum, term))
        .bp_with(before_axes())
}

/// Every factor adds its rounding to the relative error, so float32 is multiplied in float64.
fn product(call: &Call<'_>) -> Result<(Reduction, bool)> {
    match call.input(0).dtype {
        DType::Float32 => {
            plan(call, Combiner::Product, &|x| x.cast(DType::Float64), &|total| total.cast(DType::Float32))
        }
        _ => total(call, Combiner::Product, |x| x),
    }
}

/// `limit` is the result for no values, if the caller allows that.
fn extreme(name: &str, doc: &str, combiner: Combiner, limit: f64) -> Op {
    over_axes(name, doc, DTypeSet::NUMERIC, [-4.0, 4.0])
        .arg(
            Param::bool("allow_empty", "Whether no values give the other end of the dtype's range.")
                .default(false),
        )
        .reduce(move |call| match term_count(call)? == 0.0 && call.arg("allow_empty")? {
            true => plan(call, Combiner::Sum, &|x| x, &|zero| zero + limit),
            false => plan(call, combiner, &|x| x, &|total| total),
        })
}

fn arg_reduction(name: &str, extreme: &str, combiner: Combiner, measure: fn(Expr<'_>) -> Expr<'_>) -> Op {
    let doc = format!(
        "The position of the first {extreme} value, or of the first NaN. Over several axes, positions count in c order."
    );
    over_axes(name, &doc, DTypeSet::ALL, [-4.0, 4.0])
        .arg(Param::dtype("dtype", DTypeSet::INDEXING, "The dtype of the result.").default(DType::Int64))
        .reduce(move |call| {
            let (dtype, count) = (call.arg("dtype")?, term_count(call)?);
            ensure!(
                dtype == DType::Int64 || count.max(0.0) <= 2f64.powi(31),
                DType,
                "int32 cannot number {count} positions"
            );
            plan(call, combiner, &measure, &|position| position.cast(dtype))
        })
}

/// The absolute value, in a dtype that holds that of the lowest integer too.
fn magnitude(x: Expr<'_>) -> Expr<'_> {
    if x.dtype().is_float() { x.abs() } else { x.cast(widest_of_kind(x.dtype())).abs().cast(DType::UInt64) }
}

/// The shape rule of a composite that reduces.
pub(super) fn reduced_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, axes, keep_dims) = (call.input(0), axes(call)?, call.arg::<bool>("keep_dims")?);
    let dim = |(axis, &dim): (usize, &Dim)| {
        if axes.contains(axis) { keep_dims.then_some(Dim::Known(1)) } else { Some(dim) }
    };
    Ok(ArrayType::new(x.dtype, x.shape.iter().enumerate().filter_map(dim).collect::<Shape>()))
}

/// The input in its accumulator dtype, and args that reduce it over the call's axes and keep them.
fn widened_input(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<(NDArray, Args)> {
    let x = call.array(0)?;
    let wide = if x.dtype() == x.dtype().accumulator() {
        x.clone()
    } else {
        scope.map([x], |[x]| x.cast(DType::Float32))?
    };
    Ok((wide, Args::new().with("axes", axes(call)?.iter().collect::<Vec<_>>()).with("keep_dims", true)))
}

fn spread(name: &str, doc: &str, finish: fn(Expr<'_>) -> Expr<'_>) -> Op {
    over_axes(name, doc, DTypeSet::FLOAT, [-4.0, 4.0])
        .arg(Param::bool("bias_corrected", "Whether to divide by one less than the count.").default(false))
        .shape(reduced_type)
        .composite(move |scope, call| {
            let ((x, args), output) = (widened_input(scope, call)?, scope.output(call, 0)?);
            let mean = scope.call("reduce_mean", &[&x], &args)?;
            let squares = scope.map([&x, &mean], |[x, mean]| (x - mean) * (x - mean))?;
            let total = scope.call("reduce_sum", &[&squares], &args)?.reshape(output.shape())?;
            let divisor = (term_count(call)? - f64::from(call.arg::<bool>("bias_corrected")?)).max(0.0);
            scope.map_into(&output, [&total], |[total]| finish(total / divisor))?;
            Ok([output])
        })
        .sample(Sample::new().random(&[4, 3]).arg("axes", 0).arg("bias_corrected", true))
}

/// The form of a reduction's `_bp` op, which takes the gradient before the axes.
pub(super) fn before_axes() -> Bp {
    Bp::new().upstream_at(1)
}

/// A gradient that is a formula on x, and on y and dy with their reduced axes put back.
fn spread_back(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    formula: for<'e> fn([Expr<'e>; 3]) -> Expr<'e>,
) -> Result<[NDArray; 1]> {
    let (y, kept) = (backward.result(scope, 0)?, kept_shape(backward)?);
    let (y, dy) = (y.reshape(&kept)?, backward.upstream(0)?.reshape(&kept)?);
    Ok([scope.map([backward.array(0)?, &y, &dy], formula)?])
}

fn kept_shape(call: &Call<'_>) -> Result<Extents> {
    let (axes, shape) = (axes(call)?, call.array(0)?.shape());
    Ok((0..shape.len()).map(|axis| if axes.contains(axis) { 1 } else { shape[axis] }).collect())
}

/// The gradient of the variance, or of its root. As in PyTorch, that of a root of 0 is 0.
fn spread_gradient(scope: &mut Scope<'_>, backward: &Backward<'_>, is_root: bool) -> Result<[NDArray; 1]> {
    let ((mut x, args), kept) = (widened_input(scope, backward)?, kept_shape(backward)?);
    if is_root {
        // Equal values must deviate by exactly 0, since a root near 0 magnifies what rounding leaves.
        let first = axes(backward)?.iter().try_fold(x.clone(), |view, axis| view.slice(axis, 0..1))?;
        x = scope.map([&x, &first], |[x, first]| x - first)?;
    }
    let mean = scope.call("reduce_mean", &[&x], &args)?;
    let divisor = term_count(backward)? - f64::from(backward.arg::<bool>("bias_corrected")?);
    let dy = backward.upstream(0)?.reshape(&kept)?;
    let factor = if is_root {
        let y = backward.result(scope, 0)?.reshape(&kept)?;
        scope.map([&y, &dy], |[y, dy]| y.ne(0.0).select(dy / y / divisor, 0.0).cast(x.dtype()))?
    } else {
        scope.map([&dy], |[dy]| (dy * 2.0 / divisor).cast(x.dtype()))?
    };
    Ok([scope.map([&x, &mean, &factor], |[x, mean, factor]| (x - mean) * factor)?])
}

fn log_sum_exp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((x, args), output) = (widened_input(scope, call)?, scope.output(call, 0)?);
    // Any finite shift is right; the maximum keeps `exp` in range.
    let largest = scope.call(if x.is_empty() { "reduce_sum" } else { "reduce_max" }, &[&x], &args)?;
    let shift = scope.map([&largest], |[largest]| largest.abs().lt(f64::INFINITY).select(largest, 0.0))?;
    let terms = scope.map([&x, &shift], |[x, shift]| (x - shift).exp())?;
    let total = scope.call("reduce_sum", &[&terms], &args)?.reshape(output.shape())?;
    scope
        .map_into(&output, [&total, &shift.reshape(output.shape())?], |[total, shift]| total.log() + shift)?;
    Ok([output])
}

declare_ops![
    sum("reduce_sum", "The sum.", |x| x)
        .tolerance(4.0)
        .sample(Sample::new().random(&[3, 5]).arg("keep_dtype", true)),
    // A product of many factors stays finite only if they are near 1.
    over_axes("reduce_prod", "The product.", DTypeSet::ALL, [0.97, 1.03])
        .arg(keep_dtype())
        .reduce(product)
        .sample(Sample::new().uniform(&[3, 4], -3.0, 3.0).arg("axes", 1))
        .bp_with(before_axes()),
    extreme("reduce_max", "The largest value, or NaN if there is one.", Combiner::Max, f64::NEG_INFINITY)
        .bp_with(before_axes()),
    extreme("reduce_min", "The smallest value, or NaN if there is one.", Combiner::Min, f64::INFINITY)
        .bp_with(before_axes()),
    sum("reduce_norm1", "The sum of absolute values.", |x| x.abs()),
    sum("reduce_sqnorm", "The sum of squares.", |x| x * x),
    reduction("reduce_norm_max", "The largest absolute value.", DTypeSet::NUMERIC, Combiner::Max, |x| x
        .abs())
    .bp_with(before_axes()),
    reduction("reduce_any", "Whether any value is not zero.", DTypeSet::ALL, Combiner::Max, |x| x
        .cast(DType::Bool)),
    reduction("reduce_all", "Whether no value is zero.", DTypeSet::ALL, Combiner::Min, |x| x
        .cast(DType::Bool)),
    over_axes("reduce_norm2", "The square root of the sum of squares.", DTypeSet::FLOAT, [-4.0, 4.0])
        .reduce(|call| plan(call, Combiner::Sum, &|x| x * x, &|total| total.sqrt()))
        .gradient(|scope, backward| spread_back(scope, backward, |[x, y, dy]| y
            .ne(0.0)
            .select(dy * (x / y), 0.0)))
        .bp_with(before_axes()),
    over_axes(
        "reduce_mean",
        "The mean. That of integers is float32, and that of no values is NaN.",
        DTypeSet::NUMERIC,
        [-4.0, 4.0]
    )
    .reduce(|call| {
        let (count, dtype) = (term_count(call)?, call.input(0).dtype);
        if dtype.is_float() {
            return plan(call, Combiner::Sum, &|x| x, &|total| total / count);
        }
        plan(call, Combiner::Sum, &|x| x.cast(DType::Float64), &|total| (total / count).cast(DType::Float32))
    })
    .bp_with(before_axes()),
    spread("reduce_variance", "The variance.", |variance| variance)
        .gradient(|scope, backward| spread_gradient(scope, backward, false))
        .bp_with(before_axes()),
    spread("reduce_stdev", "The standard deviation.", |variance| variance.sqrt())
        .gradient(|scope, backward| spread_gradient(scope, backward, true))
        .bp_with(before_axes()),
    over_axes("reduce_logsumexp", "log(sum(exp(x))), without overflow.", DTypeSet::FLOAT, [-4.0, 4.0])
        .shape(reduced_type)
        .composite(log_sum_exp)
        .gradient(|scope, backward| spread_back(scope, backward, |[x, y, dy]| dy * (x - y).exp()))
        .bp_with(before_axes()),
    arg_reduction("argmax", "largest", Combiner::ArgMax, |x| x),
    arg_reduction("argmin", "smallest", Combiner::ArgMin, |x| x),
    arg_reduction("argamax", "largest absolute", Combiner::ArgMax, magnitude),
    arg_reduction("argamin", "smallest absolute", Combiner::ArgMin, magnitude),
    over_axes(
        "zero_fraction",
        "The share of the values that are zero, as float64.",
        DTypeSet::ALL,
        [-2.0, 2.0]
    )
    .reduce(|call| {
        let count = term_count(call)?;
        plan(call, Combiner::Sum, &|x| (!x).cast(DType::Int64), &|zeros| zeros.cast(DType::Float64) / count)
    })
    .stops_gradient(),
];
