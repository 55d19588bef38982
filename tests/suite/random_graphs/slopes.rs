//! A random graph's gradients, against central differences of the graph itself.

use std::sync::atomic::{AtomicUsize, Ordering};

use ndgraph::{DType, Device, ErrorKind, Graph, NDArray, Registry, Result};
use ndgraph_runtime::Scalar;

use super::{control, generate::Case};
use crate::{modes, support::Random};

const STEP: f64 = 1e-6;

/// How many graphs had a smooth slope other than zero to compare.
pub static COMPARED: AtomicUsize = AtomicUsize::new(0);

fn numbers(array: &NDArray) -> Result<Vec<f64>> {
    Ok(array.to_scalars()?.into_iter().map(Scalar::to_f64).collect())
}

/// How the gradient of a result of `graph` by its first input is wrong, along a random direction.
pub fn difference(case: &Case, graph: &Graph, device: Device, random: &mut Random) -> Result<Option<String>> {
    let x = case.value("v0");
    let is_exact = |name: &String| case.value(name).dtype() == DType::Float64;
    let is_smooth = |node: &ndgraph::Node| {
        let rounds = node.outputs.iter().any(|name| case.value(name).dtype().is_float() && !is_exact(name));
        !rounds && Registry::global().get(&node.op).is_ok_and(|op| op.has_true_gradient())
    };
    // The last value that follows from `x` through such nodes alone.
    let (mut smooth, mut rough) = (vec!["v0"], Vec::new());
    for node in &case.nodes {
        let reads = |names: &[&str]| node.inputs.iter().flatten().any(|name| names.contains(&name.as_str()));
        let outputs = node.outputs.iter().map(String::as_str);
        match (reads(&smooth), reads(&rough)) {
            (true, false) if is_smooth(node) => smooth.extend(outputs),
            (false, false) => {}
            _ => rough.extend(outputs),
        }
    }
    let last = smooth[1..].iter().rev().map(|&name| name.to_owned()).find(is_exact);
    let Some(of) = last.as_ref().filter(|_| x.dtype() == DType::Float64) else { return Ok(None) };
    let (start, steering) = (numbers(x)?, control::feeds());
    let direction: Vec<_> = start.iter().map(|_| random.below(2001) as f64 / 1000.0 - 1.0).collect();
    let mut forward = case.graph();
    forward.outputs = vec![of.clone()];
    let forward = forward.compile(Device::Cpu)?;
    let total = |step: f64| {
        let moved = Vec::from_iter(start.iter().zip(&direction).map(|(x, along)| x + step * along));
        let moved = NDArray::from_slice(&moved, x.shape())?;
        let feeds =
            case.feeds().into_iter().map(|(name, array)| (name, if name == "v0" { &moved } else { array }));
        numbers(&forward.run(&Vec::from_iter(feeds))?[0].1).map(|values| values.iter().sum::<f64>())
    };
    let (Ok(below), Ok(here), Ok(above)) = (total(-STEP), total(0.0), total(STEP)) else { return Ok(None) };
    let (slope, bend) = ((above - below) / (2.0 * STEP), (above + below - 2.0 * here) / STEP);
    let tolerance = 1e-4 * (1.0 + slope.abs()) + 1e-8 * here.abs();
    if bend.is_nan() || bend.abs() > tolerance {
        return Ok(None);
    }

    let is_refusal = |error: &ndgraph::Error| {
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("gradient")
    };
    let gradients = match graph.gradients(of, &["v0"]) {
        Err(error) if is_refusal(&error) => return Ok(None),
        gradients => gradients?,
    };
    let declared = steering.iter().filter(|feed| graph.inputs.iter().any(|input| input.name == feed.0));
    let feeds = Vec::from_iter(case.feeds().into_iter().chain(declared.map(|(name, array)| (*name, array))));
    for (mode, options) in modes::options(device) {
        let gradient = match gradients.compile_with(device, &options)?.run(&feeds) {
            Err(error) if is_refusal(&error) => return Ok(None),
            outputs => numbers(&outputs.map_err(|error| error.context(mode))?[1].1)?,
        };
        let got: f64 = gradient.iter().zip(&direction).map(|(slope, along)| slope * along).sum();
        // As in PyTorch, an infinite slope times a zero is NaN, where the differences see a constant.
        if got.is_finite() && (got - slope).abs() > tolerance {
            return Ok(Some(format!("{mode}: the slope of `{of}` is {slope}, not {got}")));
        }
    }
    COMPARED.fetch_add(usize::from(slope != 0.0), Ordering::Relaxed);
    Ok(None)
}
