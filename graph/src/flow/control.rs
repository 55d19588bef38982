//! Branches, loops and ordering.

use ndgraph_ops::record::{ArrayType, Input, Op, Param};
use ndgraph_runtime::{NDArray, interrupt};
use ndgraph_shape::{DType, DTypeSet, Dim, Result, bail, ensure};

use super::{FlowOp, Inference, Invocation, Known, Value, any};

/// Far more steps than a sequence model takes, yet few enough that a loop which never ends is soon stopped.
const MOST_ITERATIONS: u64 = 5_000_000;

pub(super) const OPS: &[FlowOp] = &[
    FlowOp {
        names: &["if"],
        subgraphs: &["then", "else"],
        declare: |op, _| op.input(Input::new("condition", DTypeSet::BOOL).host()),
        infer: infer_if,
        run: |node| node.run_subgraph(if holds(node.input(0)?)? { 0 } else { 1 }, &[]),
    },
    FlowOp {
        names: &["while"],
        subgraphs: &["condition", "body"],
        declare: |op, count| {
            with_inputs(op, count.max(1)).arg(Param::int("max_iterations", "").default(MOST_ITERATIONS))
        },
        infer: infer_while,
        run: run_while,
    },
    FlowOp {
        names: &["after"],
        subgraphs: &[],
        declare: |op, count| with_inputs(op, count.max(1)),
        infer: |node| Ok(node.own_inputs().into_iter().take(1).collect()),
        run: |node| Ok(vec![node.input(0)?.clone()]),
    },
    FlowOp {
        names: &["noop"],
        subgraphs: &[],
        declare: with_inputs,
        infer: |_| Ok(vec![Known::array(ArrayType::new(DType::Bool, []))]),
        run: |_| Ok(vec![Value::Array(NDArray::scalar(true)?)]),
    },
];

fn with_inputs(op: Op, count: usize) -> Op {
    (0..count).fold(op, |op, _| op.input(any()))
}

fn holds(condition: &Value) -> Result<bool> {
    let array = condition.array()?;
    let is_valid = array.dtype() == DType::Bool && array.len() == 1;
    ensure!(is_valid, Value, "the condition must be one bool, but is {}", array.shape_info());
    Ok(array.to_vec::<bool>()?[0])
}

/// What is known about a value that is either `a` or `b`.
fn either(a: &Known, b: &Known) -> Result<Known> {
    ensure!(a.is_list == b.is_list, DType, "one is a list and the other an array");
    let (Some(a), Some(b)) = (&a.array_type, &b.array_type) else {
        return Ok(Known { is_list: a.is_list, ..Known::default() });
    };
    ensure!(a.dtype == b.dtype, DType, "one is {} and the other {}", a.dtype, b.dtype);
    let dims = a.shape.iter().zip(b.shape.iter()).map(|(&a, &b)| if a == b { a } else { Dim::Unknown });
    let shape: ndgraph_shape::Shape = dims.collect();
    Ok(Known::array((a.rank() == b.rank()).then(|| ArrayType::new(a.dtype, shape))))
}

fn infer_if(node: &Inference<'_>) -> Result<Vec<Known>> {
    let (then, otherwise) = (node.subgraph(0, &[])?, node.subgraph(1, &[])?);
    let counts = (then.len(), otherwise.len());
    ensure!(counts.0 == counts.1, Format, "`then` has {} outputs, but `else` has {}", counts.0, counts.1);
    let output = |position: usize| {
        either(&then[position], &otherwise[position])
            .map_err(|error| error.context(format_args!("output {position} of `then` and of `else`")))
    };
    (0..then.len()).map(output).collect()
}

fn infer_while(node: &Inference<'_>) -> Result<Vec<Known>> {
    let initial: Vec<_> =
        node.own_inputs().into_iter().map(|known| Known { constant: None, ..known }).collect();
    let [condition] = &node.subgraph(0, &initial)?[..] else {
        bail!(Format, "`condition` must have exactly one output");
    };
    let is_bool = !condition.is_list && condition.array_type.iter().all(|known| known.dtype == DType::Bool);
    ensure!(is_bool, DType, "the output of `condition` must be a bool");
    let next = node.subgraph(1, &initial)?;
    ensure!(
        next.len() == initial.len(),
        Format,
        "`body` has {} inputs, but {} outputs",
        initial.len(),
        next.len()
    );
    let variable = |position: usize| {
        either(&initial[position], &next[position])
            .map_err(|error| error.context(format_args!("input and output {position} of `body`")))
    };
    let mut results = (0..next.len()).map(variable).collect::<Result<Vec<_>>>()?;
    // The first iteration speaks for the later ones only if it changes no type.
    if results.iter().zip(&initial).any(|(result, initial)| result.array_type != initial.array_type) {
        results.iter_mut().for_each(|result| result.array_type = None);
    }
    Ok(results)
}

fn run_while(node: &Invocation<'_>) -> Result<Vec<Value>> {
    let limit: u64 = node.arg("max_iterations")?;
    let mut variables: Vec<_> = node.inputs[..node.flow.own_inputs].iter().flatten().cloned().collect();
    let mut iteration = 0;
    while holds(&node.run_subgraph(0, &variables)?[0])? {
        interrupt::check()?;
        ensure!(
            iteration < limit,
            Value,
            "the loop has not ended after {limit} iterations (`max_iterations`)"
        );
        variables = node
            .run_subgraph(1, &variables)
            .map_err(|error| error.context(format_args!("iteration {iteration}")))?;
        iteration += 1;
    }
    Ok(variables)
}
