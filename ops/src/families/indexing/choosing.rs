//! ND4J's conditions on elements, and the ops that keep or replace the elements that meet one.

use super::positions::RunningCounts;
use crate::prelude::*;

/// In the order of ND4J's numbers.
pub(crate) const CONDITIONS: &[&str] = &[
    "near",
    "not_near",
    "less",
    "greater",
    "less_equal",
    "greater_equal",
    "abs_less",
    "abs_greater",
    "infinite",
    "nan",
    "equal",
    "not_equal",
    "abs_greater_equal",
    "abs_less_equal",
    "finite",
    "not_finite",
];

fn meets<'e>(inputs: &[Expr<'e>], call: &Call<'_>) -> Result<Expr<'e>> {
    let x = inputs[0];
    let y = inputs.get(1).copied().unwrap_or(x.constant(call.arg::<f64>("value")?));
    let tolerance: f64 = call.arg("tolerance")?;
    Ok(match call.arg::<&str>("condition")? {
        "near" => (x - y).abs().le(tolerance),
        "not_near" => (x - y).abs().gt(tolerance),
        "less" => x.lt(y),
        "greater" => x.gt(y),
        "less_equal" => x.le(y),
        "greater_equal" => x.ge(y),
        "abs_less" => x.abs().lt(y),
        "abs_greater" => x.abs().gt(y),
        "infinite" => x.abs().eq(f64::INFINITY),
        "nan" => x.is_nan(),
        "equal" => x.eq(y),
        "not_equal" => x.ne(y),
        "abs_greater_equal" => x.abs().ge(y),
        "abs_less_equal" => x.abs().le(y),
        "finite" => x.abs().lt(f64::INFINITY),
        _ => !x.abs().lt(f64::INFINITY),
    })
}

fn conditional(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("y", 0).optional())
        .arg(Param::choice("condition", CONDITIONS, "What x is, or how it compares with y.").required())
        .arg(Param::float("value", "Stands for y, unless that is an input.").default(0.0))
        .arg(Param::float("tolerance", "The largest difference that counts as near.").default(1e-5))
        .sample(Sample::new().random(&[3, 5]).random(&[5]).arg("condition", "greater"))
        .sample(Sample::new().random(&[7]).arg("condition", "abs_less").arg("value", 2.0))
}

fn choose(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let x = call.array(0)?;
    let marks = scope.call_all("match_condition", call.arrays, call.args().given())?.remove(0);
    let marks = scope.reshape(&marks, &[x.len()])?;
    let chosen = scope.call("compress", &[x, &marks], &Args::new())?;
    let count = NDArray::scalar(chosen.len() as i64)?;
    Ok([chosen, count])
}

fn where_np_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let cond = &call.input(0).shape;
    match (call.optional(1), call.optional(2)) {
        (None, None) => Ok(vec![ArrayType::new(DType::Int64, [Dim::Unknown]); cond.len().max(1)]),
        (Some(x), Some(y)) => {
            let marks_rows = x.shape.first().is_some_and(|&rows| cond.element_count().may_equal(rows));
            ensure!(
                cond.agrees_with(&x.shape) || marks_rows && y.shape.broadcasts_to(&x.shape),
                Shape,
                "`cond` {cond} must have the shape of `x` {}, or mark the rows of it and of `y` {}",
                x.shape,
                y.shape
            );
            Ok(vec![x.clone()])
        }
        _ => bail!(Value, "`x` and `y` must be given together or not at all"),
    }
}

fn nonzero(scope: &mut Scope<'_>, cond: &NDArray) -> Result<Vec<NDArray>> {
    let cond = if cond.rank() == 0 { cond.reshape(&[1])? } else { cond.clone() };
    let coordinates = scope.call("where", &[&cond], &Args::new())?;
    let column = |axis: usize| {
        let column = coordinates.slice(1, axis..axis + 1)?.reshape(&coordinates.shape()[..1])?;
        scope.dense(&column)
    };
    (0..cond.rank()).map(column).collect()
}

/// `x`, with the elements of `y` in turn where `cond` is true.
fn place(scope: &mut Scope<'_>, [cond, x, y]: [&NDArray; 3]) -> Result<NDArray> {
    let placed = if y.len() == 1 {
        y.reshape(&[])?
    } else {
        let counts = RunningCounts::of(scope, cond)?.0;
        let sources = scope.map([&counts], |[count]| (count - 1.0).max(0.0))?;
        let y = scope.reshape(y, &[y.len()])?;
        scope.call("gather", &[&y, &sources], &Args::new())?.reshape(x.shape())?
    };
    scope.call("select", &[cond, &placed, x], &Args::new())
}

declare_ops![
    conditional("match_condition", "Whether each element of x meets a condition.").outputs(["z"]).map_all(meets),
    conditional("choose", "The elements of x that meet a condition, in c order, and their number.")
        .outputs(["chosen", "count"])
        .sized_by_data()
        .shape(|call| {
            let x = call.input(0);
            if let Some(y) = call.optional(1) {
                ensure!(y.shape.broadcasts_to(&x.shape), Shape, "`y` {} does not broadcast to `x` {}", y.shape, x.shape);
            }
            Ok([ArrayType::new(x.dtype, [Dim::Unknown]), ArrayType::new(DType::Int64, Shape::default())])
        })
        .composite(choose),
    Op::new(
        "where_np",
        "The indices at which cond is true, in a vector for each axis. With x and y it is x after NumPy's \
         `x[cond] = y`: the marked places take the elements of y in turn, or its only one. A cond that instead has \
         an element for each row of x takes the rows of x where it is true, and those of y elsewhere."
    )
    .input(Input::new("cond", DTypeSet::BOOL))
    .input(Input::new("x", DTypeSet::ALL).optional())
    .input(Input::like("y", 1).optional())
    .outputs(["z"])
    .sized_by_data()
    .shape(where_np_types)
    .composite(|scope, call| {
        let (cond, Some(x)) = (call.array(0)?, call.optional_array(1)) else {
            return nonzero(scope, call.array(0)?);
        };
        if cond.shape() == x.shape() {
            return Ok(vec![place(scope, [cond, x, call.array(2)?])?]);
        }
        let rows = scope.reshape(cond, &[cond.len()])?;
        Ok(vec![scope.call("where", &[&rows, x, call.array(2)?], &Args::new())?])
    })
    .sample(Sample::new().values(&[2, 3], [1, 0, 0, 1, 1, 0]).random(&[2, 3]).random(&[4]))
    .sample(Sample::new().values(&[3], [1, 0, 1]).random(&[3, 2]).random(&[3, 2]))
    .sample(Sample::new().values(&[2, 3], [1, 0, 0, 1, 1, 0])),
];
