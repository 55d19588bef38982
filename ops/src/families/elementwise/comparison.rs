//! Comparisons, logic and `select`.

use super::operands::{binary, unary};
use crate::{prelude::*, record::EntryRule};

fn comparison(name: &str, doc: &str, formula: for<'e> fn(Expr<'e>, Expr<'e>) -> Expr<'e>) -> Op {
    binary(name, doc, DTypeSet::ALL).map(move |[x, y], _| Ok(formula(x, y)))
}

fn logic(name: &str, doc: &str, formula: for<'e> fn(Expr<'e>, Expr<'e>) -> Expr<'e>) -> Op {
    binary(name, doc, DTypeSet::BOOL).map(move |[x, y], _| Ok(formula(x, y)))
}

fn float_class(name: &str, doc: &str, formula: fn(Expr<'_>) -> Expr<'_>) -> Op {
    let specials = [0.0, -1.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 2.0];
    unary(name, doc, DTypeSet::FLOAT)
        .map(move |[x], _| Ok(formula(x)))
        .sample(Sample::new().values(&[2, 3], specials))
}

declare_ops![
    comparison("equals", "Whether x == y.", |x, y| x.eq(y))
        .aliases(["equal"])
        .with_entries(EntryRule::Equates),
    comparison("not_equals", "Whether x != y.", |x, y| x.ne(y)).aliases(["not_equal"]),
    comparison("less", "Whether x < y.", |x, y| x.lt(y)),
    comparison("less_equal", "Whether x <= y.", |x, y| x.le(y)),
    comparison("greater", "Whether x > y.", |x, y| x.gt(y)),
    comparison("greater_equal", "Whether x >= y.", |x, y| x.ge(y)),
    logic("boolean_and", "Whether both are true.", |x, y| x & y),
    logic("boolean_or", "Whether either is true.", |x, y| x | y),
    logic("boolean_xor", "Whether exactly one is true.", |x, y| x ^ y),
    unary("boolean_not", "Whether x is false.", DTypeSet::BOOL).map(|[x], _| Ok(!x)),
    float_class("isnan", "Whether x is NaN.", |x| x.is_nan()),
    float_class("isinf", "Whether x is infinite.", |x| x.abs().eq(f64::INFINITY)),
    float_class("isfinite", "Whether x is neither infinite nor NaN.", |x| x.abs().lt(f64::INFINITY)),
    Op::new("select", "x where cond is true, else y. All three broadcast together.")
        .input(Input::new("cond", DTypeSet::BOOL))
        .input(Input::new("x", DTypeSet::ALL))
        .input(Input::new("y", DTypeSet::ALL).promotes_with(1))
        .outputs(["z"])
        .map(|[cond, x, y], _| Ok(cond.select(x, y)))
        .with_entries(EntryRule::Selects)
        .sample(Sample::new().random(&[3, 5]).random(&[5]).random(&[3, 1]))
        .sample(Sample::new().random(&[3, 17, 48]).random(&[17, 48]).random(&[])),
];
