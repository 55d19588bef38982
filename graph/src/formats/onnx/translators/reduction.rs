//! Reductions, arg-reductions and running totals.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("ArgMax", |node| arg_reduction(node, "argmax")),
    ("ArgMin", |node| arg_reduction(node, "argmin")),
    ("CumProd", |node| running(node, "cumprod")),
    ("CumSum", |node| running(node, "cumsum")),
    ("LogCumSumExp", |node| {
        node.op("logcumsumexp", &[node.input(0)?]).arg("axes", [node.attribute_or("axis", 0i64)?]).add()
    }),
    ("ReduceL1", |node| reduce(node, "reduce_norm1", node.input(0)?)),
    ("ReduceL2", |node| in_floats(node, |x| reduce(node, "reduce_norm2", x))),
    ("ReduceLogSum", |node| in_floats(node, |x| node.call("log", &[reduce(node, "reduce_sum", x)?]))),
    ("ReduceLogSumExp", |node| in_floats(node, |x| reduce(node, "reduce_logsumexp", x))),
    ("ReduceMax", |node| extreme(node, "reduce_max", "reduce_any")),
    ("ReduceMean", |node| in_floats(node, |x| reduce(node, "reduce_mean", x))),
    ("ReduceMin", |node| extreme(node, "reduce_min", "reduce_all")),
    ("ReduceProd", |node| reduce(node, "reduce_prod", node.input(0)?)),
    ("ReduceSum", |node| reduce_over(node, "reduce_sum", node.input(0)?, node.moved_ints("axes", 13, 1)?)),
    ("ReduceSumSquare", |node| reduce(node, "reduce_sqnorm", node.input(0)?)),
];

fn reduce(node: &Site<'_>, op: &'static str, x: Value) -> Result<Value> {
    reduce_over(node, op, x, node.moved_ints("axes", 18, 1)?)
}

fn reduce_over(node: &Site<'_>, op: &'static str, x: Value, axes: Option<Ints>) -> Result<Value> {
    let keep_dims = node.attribute_or("keepdims", true)?;
    let keep_dtype =
        matches!(op, "reduce_sum" | "reduce_prod" | "reduce_norm1" | "reduce_sqnorm").then_some(true);
    let reduce = |x| node.op(op, &[x]).optional_arg("keep_dtype", keep_dtype);
    if node.attribute_or("noop_with_empty_axes", false)? && is_empty(node, axes.as_ref())? {
        // Each element is reduced alone, so that `ReduceSumSquare` still squares it.
        return reduce(node.op("expand_dims", &[x]).arg("axes", [-1]).add()?).arg("axes", [-1]).add();
    }
    let allow_empty = matches!(op, "reduce_max" | "reduce_min").then_some(true);
    reduce(x)
        .ints("axes", distinct(node, x, axes))
        .arg("keep_dims", keep_dims)
        .optional_arg("allow_empty", allow_empty)
        .add()
}

fn is_empty(node: &Site<'_>, axes: Option<&Ints>) -> Result<bool> {
    match axes {
        None => Ok(true),
        Some(Ints::Known(axes)) => Ok(axes.is_empty()),
        Some(&Ints::Computed(axes)) => match node.shape(axes).and_then(|shape| shape.element_count().known())
        {
            Some(count) => Ok(count == 0),
            None => {
                bail!(Unsupported, "`noop_with_empty_axes` needs the number of axes before the graph runs")
            }
        },
    }
}

/// For an op whose result has the input's dtype even if that is an integer.
fn in_floats(node: &Site<'_>, translate: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let x = node.input(0)?;
    let dtype = node.dtype(x);
    node.cast(translate(if dtype.is_float() { x } else { node.cast(x, DType::Float64)? })?, dtype)
}

fn extreme(node: &Site<'_>, op: &'static str, op_for_bools: &'static str) -> Result<Value> {
    let x = node.input(0)?;
    reduce(node, if node.dtype(x) == DType::Bool { op_for_bools } else { op }, x)
}

fn arg_reduction(node: &Site<'_>, op: &'static str) -> Result<Value> {
    let (x, axis, keep_dims) =
        (node.input(0)?, node.attribute_or("axis", 0i64)?, node.attribute_or("keepdims", true)?);
    let first_in = |x| {
        node.op(op, &[x]).arg("axes", [axis]).arg("keep_dims", keep_dims).arg("dtype", DType::Int64).add()
    };
    if !node.attribute_or("select_last_index", false)? {
        return first_in(x);
    }
    let from_end = first_in(node.op("reverse", &[x]).arg("axes", [axis]).add()?)?;
    let extent =
        node.call("gather", &[node.call("shape_of", &[x])?, node.constant(NDArray::scalar(axis)?)])?;
    node.call("subtract", &[node.call("subtract", &[extent, node.scalar_like(extent, 1)?])?, from_end])
}

fn running(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.op(op, &[node.input(0)?, node.input(1)?])
        .arg("keep_dtype", true)
        .arg("exclusive", node.attribute_or("exclusive", false)?)
        .arg("reverse", node.attribute_or("reverse", false)?)
        .add()
}
