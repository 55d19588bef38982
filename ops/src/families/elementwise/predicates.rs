//! Questions about whole arrays, each answered by one bool.

use crate::{families::lists::check_one_element, prelude::*};

fn answering(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .shape(|_| Ok(ArrayType::new(DType::Bool, Shape::default())))
}

/// The op `comparison` on two arrays of one element.
fn of_scalars(name: &str, symbol: &str, comparison: &'static str) -> Op {
    answering(name, &format!("Whether x {symbol} y, which have one element each."), DTypeSet::ALL)
        .input(Input::new("y", DTypeSet::ALL).promotes_with(0))
        .outputs(["z"])
        .shape(|call| {
            check_one_element(call, 0, "x")?;
            check_one_element(call, 1, "y")?;
            Ok(ArrayType::new(DType::Bool, Shape::default()))
        })
        .composite(move |scope, call| {
            Ok([scope.call(comparison, &[call.array(0)?, call.array(1)?], &Args::new())?.reshape(&[])?])
        })
        .sample(Sample::new().random(&[]).random(&[1, 1]))
        .sample(Sample::new().values(&[], [1]).values(&[], [1]))
}

/// Whether the op `comparison` holds between each element and the next.
fn of_neighbours(name: &str, relation: &str, comparison: &'static str) -> Op {
    let doc = format!("Whether each element of x, in c order, is {relation} the next. NaN is not.");
    answering(name, &doc, DTypeSet::NUMERIC)
        .composite(move |scope, call| {
            let x = call.array(0)?;
            let (x, pairs) = (scope.reshape(x, &[x.len()])?, x.len().saturating_sub(1));
            let (earlier, later) = (x.slice(0, 0..pairs)?, x.slice(0, x.len() - pairs..x.len())?);
            let holds = scope.call(comparison, &[&earlier, &later], &Args::new())?;
            Ok([scope.call("reduce_all", &[&holds], &Args::new())?])
        })
        .sample(Sample::new().random(&[3, 5]))
        .sample(Sample::new().values(&[2, 2], [1, 2, 2, 3]))
        .sample(Sample::new().values(&[3], [1, 2, 3]))
}

declare_ops![
    of_scalars("eq_scalar", "==", "equals").aliases(["Equals"]),
    of_scalars("neq_scalar", "!=", "not_equals").aliases(["NotEquals", "notequals"]),
    of_scalars("lt_scalar", "<", "less"),
    of_scalars("lte_scalar", "<=", "less_equal").aliases(["LessOrEquals", "lessorequals"]),
    of_scalars("gt_scalar", ">", "greater"),
    of_scalars("gte_scalar", ">=", "greater_equal").aliases(["GreaterOrEquals", "greaterOrEquals"]),
    of_neighbours("is_non_decreasing", "at most", "less_equal"),
    of_neighbours("is_strictly_increasing", "less than", "less"),
    Op::new("is_numeric_tensor", "Whether x holds numbers, and not bools.")
        .input(Input::new("x", DTypeSet::ALL).shape_only())
        .shape(|_| Ok(ArrayType::new(DType::Bool, Shape::default())))
        .composite(|_, call| Ok([NDArray::scalar(call.input(0).dtype != DType::Bool)?]))
        .reads_bits()
        .sample(Sample::new().random(&[3])),
];
