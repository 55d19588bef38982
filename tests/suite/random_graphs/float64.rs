//! Comparing a node's results with those of the same call in float64.
//!
//! It is given the values that the node had, not those of an earlier call in float64. So a rounding that a later
//! `floor` or `argmax` turns into a jump is no fault, and the tolerance need not grow with the graph.

use ndgraph::{Arg, Args, Caller, DType, NDArray, Node};
use ndgraph_ops::matrix::{disagreement, tolerance};

use super::generate::{Case, disturbed, epsilon};
use crate::support::Random;

/// The matrix's tolerances are for samples that are chosen to be well conditioned.
const LEEWAY: f64 = 4.0;

fn widened(array: &NDArray) -> NDArray {
    let dtype = if array.dtype().is_float() { DType::Float64 } else { array.dtype() };
    NDArray::from_scalars(dtype, array.shape(), array.to_scalars().unwrap()).unwrap()
}

pub fn difference(case: &Case, node: &Node) -> Option<String> {
    let given = Vec::from_iter(node.inputs.iter().map(|name| Some(case.value(name.as_ref()?))));
    let results = Vec::from_iter(node.outputs.iter().map(|name| case.value(name)));
    let dtypes = given.iter().flatten().chain(&results).map(|array| array.dtype());
    let narrowest = dtypes.max_by(|a, b| epsilon(*a).total_cmp(&epsilon(*b)))?;
    // These depend on the bits of a dtype.
    let has_no_wider_form = node.op == "bitcast" || node.op.starts_with("random_");
    if !narrowest.is_float() || narrowest == DType::Float64 || has_no_wider_form {
        return None;
    }
    let args = node.args.iter().fold(Args::new(), |args, (name, arg)| {
        let is_float = name == "dtype" && arg.parse::<DType>().is_ok_and(DType::is_float);
        args.with(name.to_owned(), if is_float { Arg::from(DType::Float64) } else { arg.clone() })
    });
    let call = |noise: f64, seed: u64| {
        let moved = |(position, array): (u64, &Option<&NDArray>)| {
            // By varying amounts, since equal ones would keep a ratio of two extremes on its rounding tie.
            let mut amounts = Random(!(64 * seed + position));
            let amount = |value| value * noise * (1.0 + amounts.below(1000) as f64 / 1000.0) / 2.0;
            Some(disturbed(&widened((*array)?), amount, Random(64 * seed + position)))
        };
        let inputs = Vec::from_iter((0..).zip(&given).map(moved));
        Caller::new(&node.op)
            .inputs(inputs.iter().map(Option::as_ref))
            .args(args.clone())
            .out(None)
            .run()
            .ok()
    };
    let differs = |got: &NDArray, exact: &NDArray, factor: f64| {
        disagreement(&widened(got), &widened(exact), factor * tolerance(narrowest)).unwrap()
    };
    results.iter().zip(call(0.0, 0)?).enumerate().find_map(|(position, (got, exact))| {
        let fault = differs(got, &exact, LEEWAY)?;
        // If rounding the inputs moves the exact result, so may a rounding within the op.
        let is_steady = (0..16).all(|seed| {
            call(epsilon(narrowest), seed)
                .is_some_and(|moved| differs(&moved[position], &exact, LEEWAY / 2.0).is_none())
        });
        is_steady.then(|| format!("float64: `{}`: {fault}", node.outputs[position]))
    })
}
