//! Ops against values from NumPy and PyTorch, which the scripts in `tests/reference` write.

use std::{fs, path::PathBuf};

use ndgraph::{Arg, Args, Caller, Device, NDArray, Result, nd4j};
use ndgraph_ops::matrix::{disagreement, tolerance};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub struct Case {
    pub op: String,
    args: Map<String, Value>,
    pub inputs: Vec<Option<Array>>,
    pub outputs: Vec<Array>,
    /// Scales the dtype's tolerance.
    pub slack: f64,
}

impl Case {
    pub fn args(&self) -> Result<Args> {
        self.args.iter().try_fold(Args::new(), |args, (name, value)| {
            Arg::from_json(value).map(|value| args.with(name.clone(), value))
        })
    }

    /// Whether it is a call as ND4J makes it.
    pub fn is_positional(&self) -> bool {
        nd4j::Call::from_args(&self.op, &self.args().unwrap()).is_some()
    }
}

#[derive(Deserialize)]
pub struct Array {
    dtype: String,
    shape: Vec<usize>,
    data: Value,
}

impl Array {
    pub fn load(&self) -> Result<NDArray> {
        NDArray::from_scalars(
            self.dtype.parse()?,
            &self.shape,
            Arg::from_json(&self.data)?.parse::<Vec<_>>()?,
        )
    }
}

/// Each case, with the file and line that it is on. The path is relative, so a copied test binary finds it too.
pub fn cases() -> Vec<(String, Case)> {
    let files: Vec<PathBuf> =
        fs::read_dir("tests/reference/data").unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut cases = Vec::new();
    for path in files {
        for (line, text) in (1..).zip(fs::read_to_string(&path).unwrap().lines()) {
            cases.push((format!("{}:{line}", path.display()), serde_json::from_str(text).unwrap()));
        }
    }
    cases
}

/// Runs `case` under the name `op`.
pub fn first_fault(op: &str, case: &Case, device: Device) -> Result<Option<String>> {
    let inputs = case
        .inputs
        .iter()
        .map(|input| input.as_ref().map(Array::load).transpose())
        .collect::<Result<Vec<_>>>()?;
    let args = case.args()?;
    let outputs = match nd4j::Call::from_args(op, &args) {
        Some(call) => call?.device(device).run(&inputs.iter().flatten().collect::<Vec<_>>())?,
        None => Caller::new(op).inputs(inputs.iter().map(Option::as_ref)).args(args).device(device).run()?,
    };
    let dtypes: Vec<_> = outputs.iter().map(|output| output.dtype().name()).collect();
    if !dtypes.iter().eq(case.outputs.iter().map(|output| &output.dtype)) {
        return Ok(Some(format!("the outputs are {dtypes:?}")));
    }
    for (position, (output, expected)) in outputs.iter().zip(&case.outputs).enumerate() {
        if let Some(fault) = disagreement(output, &expected.load()?, tolerance(output.dtype()) * case.slack)?
        {
            return Ok(Some(format!("output {position}: {fault}")));
        }
    }
    Ok(None)
}

/// `NDGRAPH_TEST_OPS` narrows it to the ops whose names contain that text.
fn results_match(device: Device) {
    let filter = std::env::var("NDGRAPH_TEST_OPS").unwrap_or_default();
    let cases: Vec<_> = cases().into_iter().filter(|(_, case)| case.op.contains(&filter)).collect();
    let describe = |(place, case): &(String, Case)| {
        let fault = first_fault(&case.op, case, device).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{place}: {}: {fault}", case.op))
    };
    let faults: Vec<_> = cases.iter().filter_map(describe).collect();
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

on_each_device!(results_match);

#[test]
fn every_built_in_op_has_a_case() {
    let registry = ndgraph::Registry::global();
    let covered: Vec<_> = cases().iter().filter_map(|(_, case)| registry.get(&case.op).ok()).collect();
    let mut missing = registry.ops().unwrap();
    missing.retain(|op| {
        // Neither the ops of graphs alone nor those of the random stream have a result that one call fixes.
        let has_a_value = !op.is_graph_only() && !["get_seed", "set_seed"].contains(&op.name());
        has_a_value
            && !op.name().starts_with("test_")
            && !covered.iter().any(|other| other.name() == op.name())
    });
    assert!(missing.is_empty(), "{missing:?}");
}
