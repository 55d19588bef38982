//! Branches, loops and ordering.

use ndgraph_ops::{
    declare_ops,
    record::{Input, Op, Param},
};
use ndgraph_runtime::{NDArray, interrupt};
use ndgraph_shape::{DType, DTypeSet, Result, ShapeInfo, bail, ensure};

use super::{Invocation, Object, Premises, array_or_list, in_graphs};
use crate::fact::Fact;

/// Far more steps than a sequence model takes, yet few enough that a loop which never ends is soon stopped.
const MOST_ITERATIONS: u64 = 5_000_000;

declare_ops![
    in_graphs(
        Op::new("if", "The outputs of the subgraph `then` if the condition holds, and else those of `else`.")
            .input(Input::new("condition", DTypeSet::BOOL).host()),
        &["then", "else"],
        branch_facts,
        |call| (call.run_subgraph)(usize::from(!holds(call.input(0)?)?), &[]),
    ),
    in_graphs(
        Op::new(
            "while",
            "Gives its variables the outputs of the subgraph `body` for as long as that of `condition` holds. Both take \
             the variables."
        )
        .input(array_or_list("variables").repeated_with_any_dtypes())
        .arg(Param::int("max_iterations", "More iterations are an error.").default(MOST_ITERATIONS)),
        &["condition", "body"],
        loop_facts,
        run_loop,
    ),
    in_graphs(
        Op::new("after", "x, once the other inputs are computed. So a check among them is not dropped.")
            .input(array_or_list("x"))
            .input(array_or_list("others").any_number()),
        &[],
        |call| Ok(vec![call.input(0).without_elements()]),
        |call| Ok(vec![call.input(0)?.clone()]),
    ),
    in_graphs(
        Op::new("noop", "True, once its inputs are computed.").input(array_or_list("x").any_number()).stops_gradient(),
        &[],
        |_| Ok(vec![Fact::scalar(DType::Bool)]),
        |_| Ok(vec![Object::Array(NDArray::scalar(true)?)]),
    ),
];

pub(crate) fn check_condition(info: &ShapeInfo) -> Result<()> {
    ensure!(
        info.dtype() == DType::Bool && info.len() == 1,
        Value,
        "the condition must be one bool, but is {info}"
    );
    Ok(())
}

/// Refuses the iteration with this number, from 0, if it is past a loop's `limit`.
pub(crate) fn check_iteration(iteration: u64, limit: u64) -> Result<()> {
    ensure!(iteration < limit, Value, "the loop has not ended after {limit} iterations (`max_iterations`)");
    Ok(())
}

fn holds(condition: &Object) -> Result<bool> {
    let array = condition.array()?;
    check_condition(array.shape_info())?;
    Ok(array.to_vec::<bool>()?[0])
}

fn branch_facts(call: &Premises<'_>) -> Result<Vec<Fact>> {
    let (then, otherwise) = (&call.results[0], &call.results[1]);
    let counts = (then.len(), otherwise.len());
    ensure!(counts.0 == counts.1, Format, "`then` has {} outputs, but `else` has {}", counts.0, counts.1);
    let output = |position: usize| {
        let fact = then[position].or(otherwise[position]);
        fact.map_err(|error| error.context(format_args!("output {position} of `then` and of `else`")))
    };
    (0..then.len()).map(output).collect()
}

/// What holds for each variable both before an iteration and after it.
fn loop_facts(call: &Premises<'_>) -> Result<Vec<Fact>> {
    let ([condition], next) = (&call.results[0][..], &call.results[1]) else {
        bail!(Format, "`condition` must have exactly one output");
    };
    let is_bool = !condition.is_list() && condition.dtype().is_none_or(|dtype| dtype == DType::Bool);
    ensure!(is_bool, DType, "the output of `condition` must be a bool");
    let counts = (call.inputs.len(), next.len());
    ensure!(counts.0 == counts.1, Format, "`body` has {} inputs, but {} outputs", counts.0, counts.1);
    let variable = |position: usize| {
        let fact = call.input(position).or(next[position]);
        fact.map_err(|error| error.context(format_args!("input and output {position} of `body`")))
    };
    (0..next.len()).map(variable).collect()
}

fn run_loop(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let limit: u64 = call.arg("max_iterations")?;
    let mut variables: Vec<_> = call.inputs.iter().flatten().cloned().collect();
    let mut iteration = 0;
    while holds(&(call.run_subgraph)(0, &variables)?[0])? {
        interrupt::check()?;
        check_iteration(iteration, limit)?;
        variables = (call.run_subgraph)(1, &variables)
            .map_err(|error| error.context(format_args!("iteration {iteration}")))?;
        iteration += 1;
    }
    Ok(variables)
}
