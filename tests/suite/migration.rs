//! A graph in format 1 means what it did in release 0.1.

use std::fs;

use ndgraph::{DType, Device, Graph, NDArray};
use serde_json::{Value, json};

use crate::support::{array, assert_close};

fn node(op: &str, inputs: &[&str], output: &str) -> Value {
    json!({"op": op, "inputs": inputs, "outputs": [output]})
}

/// The outputs of `graph` in `format`, which must be the same once it is saved in the current one.
fn outputs(mut graph: Value, format: u32) -> Vec<NDArray> {
    let folder = tempfile::tempdir().unwrap();
    let [written, saved] = ["written.json", "saved.json"].map(|name| folder.path().join(name));
    graph["ndgraph"] = format.into();
    fs::write(&written, graph.to_string()).unwrap();
    Graph::load(&written).unwrap().save(&saved).unwrap();
    assert!(fs::read_to_string(&saved).unwrap().contains("\"ndgraph\": 2"));
    let [first, again] = [written, saved]
        .map(|path| Graph::load(path).unwrap().compile(Device::Cpu).unwrap().run(&[]).unwrap());
    first.iter().zip(&again).for_each(|(first, again)| assert_close(&first.1, &again.1, 0.0));
    again.into_iter().map(|output| output.1).collect()
}

#[test]
fn totals_keep_their_dtypes_wherever_they_are() {
    let mut nodes = vec![
        node("summed", &["x"], "in_function"),
        json!({"op": "if", "inputs": ["yes"], "outputs": ["in_subgraph"],
            "then": {"nodes": [node("reduce_sum", &["x"], "sum")], "outputs": ["sum"]},
            "else": {"nodes": [node("reduce_prod", &["x"], "product")], "outputs": ["product"]}}),
    ];
    for op in ["reduce_sum", "reduce_prod", "reduce_norm1", "reduce_sqnorm", "cumsum", "cumprod"] {
        nodes.push(node(op, &["x"], op));
    }
    for op in ["segment_sum", "segment_prod", "unsorted_segment_sum", "unsorted_segment_prod"] {
        nodes.push(node(op, &["x", "ids"], op));
    }
    let graph = json!({
        "functions": {"summed": {"inputs": [{"name": "x", "dtype": "uint8"}], "nodes": [node("reduce_sum", &["x"], "y")], "outputs": ["y"]}},
        "constants": {
            "x": {"dtype": "uint8", "data": [200, 200]},
            "ids": {"dtype": "int32", "data": [0, 0]},
            "yes": {"dtype": "bool", "data": true}
        },
        "outputs": Vec::from_iter(nodes.iter().map(|node| &node["outputs"][0])),
        "nodes": nodes,
    });
    for (format, dtype, sum) in [(1, DType::UInt8, "144"), (2, DType::UInt64, "400")] {
        let outputs = outputs(graph.clone(), format);
        assert_eq!(Vec::from_iter(outputs.iter().map(NDArray::dtype)), [dtype; 12]);
        outputs[..3].iter().for_each(|output| assert_eq!(output.to_scalars().unwrap()[0].to_string(), sum));
    }
}

#[test]
fn a_gradient_node_takes_the_dtype_that_its_forward_kept() {
    let graph = json!({
        "constants": {"x": {"dtype": "int32", "data": [1, 2]}},
        "nodes": [
            node("reduce_sum", &["x"], "y"),
            {"op": "reduce_sum.gradient", "inputs": ["x", null, "y", "y"], "outputs": ["dx"], "args": {"wrt": [0]}}
        ],
        "outputs": ["y", "dx"]
    });
    assert_eq!(Vec::from_iter(outputs(graph, 1).iter().map(NDArray::dtype)), [DType::Int32; 2]);
}

#[test]
fn a_function_keeps_its_meaning_when_an_op_takes_its_name() {
    let function = |op| json!({"inputs": [{"name": "x", "dtype": "float32"}], "nodes": [node(op, &["x"], "y")], "outputs": ["y"]});
    let graph = json!({
        "functions": {"silu": function("square"), "own_silu": function("silu")},
        "constants": {"x": {"dtype": "float32", "data": [3]}},
        "nodes": [
            node("own_silu", &["x"], "y"),
            {"op": "silu.gradient", "inputs": ["x", null, "x"], "outputs": ["dx"], "args": {"wrt": [0]}}
        ],
        "outputs": ["y", "dx"]
    });
    for (output, expected) in outputs(graph, 1).iter().zip([9f32, 18.0]) {
        assert_close(output, &array(Device::Cpu, &[expected], &[1]), 0.0);
    }
}
