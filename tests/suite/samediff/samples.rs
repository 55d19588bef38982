//! Real files from Deeplearning4j, in the folder that `NDGRAPH_SAMEDIFF` names, with the runs of its `cases.json`.

use std::{fs, path::PathBuf};

use ndgraph::{DType, Device, Graph, NDArray, Result};
use ndgraph_graph::json::array_from_object;
use serde_json::Value;
use tempfile::tempdir;

fn entries(object: &Value) -> Vec<(&str, NDArray)> {
    let entries = object.as_object().unwrap().iter();
    entries.map(|(name, array)| (name.as_str(), array_from_object(array).unwrap())).collect()
}

fn agrees(got: &NDArray, expected: &NDArray, tolerances: &Value) -> bool {
    let tolerance = |kind: &str| tolerances[expected.dtype().name()][kind].as_f64().unwrap_or(0.0);
    let pairs = got.to_scalars().unwrap().into_iter().zip(expected.to_scalars().unwrap());
    let mut pairs = pairs.map(|(got, expected)| (got.to_f64(), expected.to_f64()));
    let layout = |array: &NDArray| -> (DType, Vec<usize>) { (array.dtype(), array.shape().into()) };
    layout(got) == layout(expected)
        && pairs.all(|(got, expected)| {
            (got - expected).abs() <= tolerance("atol") + tolerance("rtol") * expected.abs()
        })
}

/// Whether the run gives what it should, from the file and from its conversion to JSON.
fn passes(path: PathBuf, run: &Value, tolerances: &Value, device: Device) -> Result<bool> {
    let (folder, original) = (tempdir().unwrap(), Graph::load(path)?);
    original.validate()?;
    original.save(folder.path().join("graph.json"))?;
    let (feeds, expected) = (entries(&run["feeds"]), entries(&run["expected"]));
    let feeds: Vec<_> = feeds.iter().map(|(name, array)| (*name, array)).collect();
    let mut all_agree = !expected.is_empty();
    for mut graph in [original, Graph::load(folder.path().join("graph.json"))?] {
        graph.outputs = expected.iter().map(|output| output.0.into()).collect();
        let results = graph.compile(device)?.run(&feeds)?;
        all_agree &=
            results.iter().zip(&expected).all(|(got, expected)| agrees(&got.1, &expected.1, tolerances));
    }
    Ok(all_agree)
}

fn every_run_passes(device: Device) {
    let folder = PathBuf::from(
        std::env::var_os("NDGRAPH_SAMEDIFF").expect("NDGRAPH_SAMEDIFF names the samples' folder"),
    );
    let listing: Value = serde_json::from_slice(&fs::read(folder.join("cases.json")).unwrap()).unwrap();
    let (mut count, mut failures) = (0, Vec::new());
    for case in listing["cases"].as_array().unwrap() {
        let file = case["file"].as_str().unwrap();
        for run in case["runs"].as_array().unwrap() {
            count += 1;
            match passes(folder.join(file), run, &listing["tolerance"], device) {
                Ok(true) => {}
                Ok(false) => failures.push(format!("{file}: the results differ")),
                Err(error) => failures.push(format!("{file}: {error}")),
            }
        }
    }
    println!("{} of {count} runs pass", count - failures.len());
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs NDGRAPH_SAMEDIFF"]
fn cpu() {
    every_run_passes(Device::Cpu);
}

#[test]
#[ignore = "needs NDGRAPH_SAMEDIFF and a GPU"]
fn cuda() {
    every_run_passes(Device::Cuda(0));
}
