//! Differentiating whole graphs.

use ndgraph::{Args, DType, Device, Graph, NDArray, Node, Subgraph, load_arrays};
use tempfile::tempdir;

use super::{on_matrix, registry_with, squaring};
use crate::{
    modes::InEveryMode,
    support::{array, assert_close, assert_fails},
};

fn vector(elements: &[f64]) -> NDArray {
    array(Device::Cpu, elements, &[elements.len()])
}

/// A graph of the float64 vector `x`.
fn of_x<const N: usize>(nodes: [Node; N]) -> Graph {
    nodes.into_iter().fold(Graph::new().input("x", DType::Float64, ["n".into()]), Graph::node)
}

fn run(graph: &Graph, device: Device, x: &[f64]) -> Vec<(String, Vec<f64>)> {
    let outputs = graph.in_every_mode(device).unwrap().run(&[("x", &vector(x))]).unwrap();
    outputs.into_iter().map(|(name, value)| (name, value.to_vec().unwrap())).collect()
}

/// The files are written by `tests/reference/model_gradients.py`.
fn check_model(name: &str, device: Device) {
    let path = |suffix: &str| format!("tests/reference/models/{name}{suffix}");
    let batches = ["0.npz", "1.npz"].map(|suffix| load_arrays(path(suffix)).unwrap());
    let wrt: Vec<_> = batches[0].iter().filter_map(|(name, _)| name.strip_suffix("_grad")).collect();
    let folder = tempdir().unwrap();
    let saved = folder.path().join("gradients.json");
    Graph::load(path(".onnx")).unwrap().gradients("loss", &wrt).unwrap().save(&saved).unwrap();
    let compiled = Graph::load(saved).unwrap().in_every_mode(device).unwrap();
    for batch in &batches {
        let outputs = compiled.run(&[("x", &batch[0].1)]).unwrap();
        assert!(outputs.iter().map(|output| &output.0).eq(batch[1..].iter().map(|expected| &expected.0)));
        outputs.iter().zip(&batch[1..]).for_each(|(got, expected)| assert_close(&got.1, &expected.1, 2e-5));
    }
}

fn an_imported_transformer_block_has_pytorchs_gradients(device: Device) {
    check_model("block", device);
}

fn an_imported_residual_block_has_pytorchs_gradients(device: Device) {
    check_model("residual", device);
}

fn fan_out_is_summed(device: Device) {
    let graph = of_x([
        Node::new("multiply", &["x", "x"], &["square"]),
        Node::new("stop_gradient", &["x"], &["fixed"]),
        Node::new("multiply", &["x", "fixed"], &["x_grad"]),
        Node::new("concat", &["square", "x_grad", "x", "square"], &["y"]),
    ]);
    let graph = graph.constant("unused", vector(&[7.0])).gradients("y", &["x", "square", "unused"]).unwrap();
    let outputs = run(&graph, device, &[1.0, -2.0]);
    assert!(outputs[1].0.starts_with("x_grad") && outputs[1].0 != "x_grad");
    assert_eq!(outputs[1].1, [6.0, -9.0]);
    assert_eq!(outputs[2..], [("square_grad".into(), vec![2.0, 2.0]), ("unused_grad".into(), vec![0.0])]);
    assert_eq!(run(&graph, device, &[])[1].1, [0.0; 0]);
}

fn outputs_that_nothing_reads_add_nothing(device: Device) {
    let graph = of_x([
        Node::new("split", &["x"], &["first", "second"]).arg("count", 3),
        Node::new("greater", &["second", "first"], &["is_greater"]),
        Node::new("cast", &["is_greater"], &["gate"]).arg("dtype", "float64"),
        Node::new("multiply", &["second", "gate"], &["y"]),
    ]);
    let outputs = run(&graph.gradients("y", &["x"]).unwrap(), device, &[0.0, 9.0, 1.0, 2.0, 3.0, 4.0]);
    assert_eq!(outputs[1].1, [0.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
}

fn values_of_unknown_rank_are_differentiated(device: Device) {
    let mut graph =
        of_x([Node::new("argmax", &["x"], &["position"]), Node::new("multiply", &["x", "position"], &["y"])]);
    graph.inputs[0].shape = None;
    assert_eq!(run(&graph.gradients("y", &["x"]).unwrap(), device, &[1.0, 2.0, 5.0])[1].1, [2.0; 3]);
}

on_each_device!(
    an_imported_transformer_block_has_pytorchs_gradients,
    an_imported_residual_block_has_pytorchs_gradients,
    fan_out_is_summed,
    outputs_that_nothing_reads_add_nothing,
    values_of_unknown_rank_are_differentiated,
);

#[test]
fn only_what_is_wanted_is_computed_and_only_once() {
    let weights = NDArray::from_slice(&[0.5f64; 4], &[2, 2]).unwrap();
    let graph = Graph::new()
        .input("x", DType::Float64, [2.into(), 2.into()])
        .input("w", DType::Float64, [2.into(), 2.into()])
        .node(Node::new("matmul", &["x", "w"], &["z"]))
        .node(Node::new("softmax", &["z"], &["y"]));
    let steps = |wrt: &[&str]| {
        let compiled = graph.gradients("y", wrt).unwrap().compile(Device::Cpu).unwrap();
        compiled.run(&[("x", &weights), ("w", &weights)]).unwrap();
        compiled.planned_steps()
    };
    // Each factor's gradient is one product.
    assert_eq!([steps(&["z", "w"]), steps(&["z", "w", "x"])], [1, 2].map(|more| steps(&["z"]) + more));
}

#[test]
fn a_missing_gradient_is_an_error_that_names_the_op_and_the_node() {
    let wrapper = on_matrix("test_wrapper")
        .composite(|scope, call| Ok([scope.call("test_square", &[call.array(0)?], &Args::new())?]));
    let registry = registry_with([squaring("test_square"), wrapper]);
    for op in ["test_square", "test_wrapper"] {
        let graph = of_x([Node::new(op, &["x"], &["h"]).named("first"), Node::new("exp", &["h"], &["y"])]);
        assert_fails(
            graph.gradients_with("y", &["x"], &registry),
            &["node `first`", op, "`test_square` has no gradient"],
        );
        assert!(graph.gradients_with("y", &["h"], &registry).is_ok());
    }
}

#[test]
fn a_gradient_passes_through_the_branch_that_runs() {
    let branch = |op: &str| Subgraph::new(&[], &["inner"]).node(Node::new(op, &["x"], &["inner"]));
    let choice =
        Node::new("if", &["flag"], &["h"]).subgraph("then", branch("exp")).subgraph("else", branch("neg"));
    let graph = of_x([choice, Node::new("multiply", &["h", "w"], &["y"])])
        .constant("flag", NDArray::scalar(false).unwrap())
        .constant("w", vector(&[1.0, 1.0]));
    assert_eq!(run(&graph.gradients("y", &["x"]).unwrap(), Device::Cpu, &[3.0, 4.0])[1].1, [-1.0, -1.0]);
    assert_eq!(run(&graph.gradients("y", &["w"]).unwrap(), Device::Cpu, &[3.0, 4.0])[1].1, [-3.0, -4.0]);
}

#[test]
fn bad_requests_are_refused() {
    let graph = of_x([Node::new("exp", &["x"], &["loss"]), Node::new("argmax", &["x"], &["position"])]);
    assert_fails(graph.gradients("los", &["x"]), &["`los`", "did you mean `loss`"]);
    assert_fails(graph.gradients("loss", &["w"]), &["no value `w`"]);
    assert_fails(graph.gradients("position", &["x"]), &["`position` is int64"]);
    assert_fails(graph.gradients("loss", &["x", "x"]), &["`x` is listed twice"]);
    assert_fails(graph.gradients("loss", &[]), &["no value to take"]);
}

fn gradients_have_gradients(device: Device) {
    let mut graph = of_x([Node::new("cube", &["x"], &["y"])]).output("y");
    for expected in [[12.0, 27.0], [12.0, -18.0], [6.0, 6.0], [0.0, 0.0]] {
        graph = graph.gradients(graph.outputs.last().unwrap(), &["x"]).unwrap();
        assert_eq!(run(&graph, device, &[2.0, -3.0])[1].1, expected);
    }
}

on_each_device!(gradients_have_gradients);

#[test]
fn a_gradient_node_checks_its_inputs() {
    let node = |inputs: &[&str], wrt: usize| {
        let graph = of_x([Node::new("exp.gradient", inputs, &["dx"]).arg("wrt", wrt)]).output("dx");
        graph.constant("flag", NDArray::scalar(true).unwrap()).validate().map(drop)
    };
    assert!(node(&["x", "x", "x"], 0).is_ok());
    assert_fails(node(&["x", "x"], 0), &["2 inputs are too few"]);
    assert_fails(node(&["x", "x", "x"], 1), &["`wrt` lists input 1"]);
    assert_fails(node(&["x", "x", "flag"], 0), &["output `y`", "bool"]);
}
