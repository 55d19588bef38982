//! Control flow, sequences and model-local functions. The expected values are worked out by hand.

use ndgraph::{Device, NDArray};

use super::{
    cpu, load,
    model::{INT64, Message, Model, floats, function, integers, node, subgraph, tensor},
    ops, run,
};
use crate::support::{array, assert_close, assert_fails};

fn integer(name: &str, value: i64) -> Message {
    tensor(name, INT64, &[]).ints(7, &[value])
}

fn branch(condition: &str, output: &str, then: Message, otherwise: Message) -> Message {
    node("If", &[condition], &[output])
        .graph_attribute("then_branch", subgraph(&[], &[then], &["result"]))
        .graph_attribute("else_branch", subgraph(&[], &[otherwise], &["result"]))
}

/// Sound models for the fuzzer to start from.
pub fn models() -> [Model; 6] {
    [
        doubling(),
        running_sums(),
        batched_sums(),
        sums_of_parts(),
        nested_calls(),
        squeeze_if_one(&["batch", "width"]),
    ]
}

fn check(model: &Model, x: &NDArray, expected: &[f32], shape: &[usize]) {
    assert_close(&run(&load(model).unwrap(), x), &cpu(expected, shape), 0.0);
}

/// Doubles x until its sum reaches 10, at most five times, and collects the values before each doubling.
fn doubling() -> Model {
    let body = [
        node("Add", &["v", "v"], &["twice"]),
        node("ReduceSum", &["twice"], &["sum"]),
        node("Less", &["sum", "ten"], &["more"]),
    ];
    let body = subgraph(&["i", "go", "v"], &body, &["more", "twice", "v"]);
    let repeat = node("Loop", &["five", "", "x"], &["last", "y"]).graph_attribute("body", body);
    Model::new(13, &["2"], [repeat]).with(integer("five", 5)).with(floats("ten", &[10.0], &[]))
}

fn a_loop_ends_by_count_or_by_condition(device: Device) {
    let model = doubling();
    check(&model, &array(device, &[1f32, 2.0], &[2]), &[1.0, 2.0, 2.0, 4.0], &[2, 2]);
    check(&model, &array(device, &[0f32, 0.0], &[2]), &[0.0; 10], &[5, 2]);
}

fn running_sums() -> Model {
    let body = subgraph(&["sum", "column"], &[node("Add", &["sum", "column"], &["next"])], &["next", "next"]);
    let scan = node("Scan", &["zeros", "x"], &["total", "y"])
        .graph_attribute("body", body)
        .attribute("num_scan_inputs", 1)
        .list_attribute("scan_input_axes", &[-1])
        .list_attribute("scan_input_directions", &[1])
        .list_attribute("scan_output_axes", &[1])
        .list_attribute("scan_output_directions", &[1]);
    Model::new(16, &["2", "steps"], [scan]).with(floats("zeros", &[0.0; 2], &[2]))
}

fn a_scan_follows_its_axes_and_directions(device: Device) {
    let model = running_sums();
    let x = array(device, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]);
    check(&model, &x, &[6.0, 5.0, 3.0, 15.0, 11.0, 6.0], &[2, 3]);
    check(&model, &x.slice(1, 0..0).unwrap(), &[], &[2, 0]);
}

on_each_device!(a_loop_ends_by_count_or_by_condition, a_scan_follows_its_axes_and_directions);

fn batched_sums() -> Model {
    let body = subgraph(&["sum", "item"], &[node("Add", &["sum", "item"], &["next"])], &["next", "next"]);
    let scan = node("Scan", &["lengths", "zeros", "x"], &["total", "y"])
        .graph_attribute("body", body)
        .attribute("num_scan_inputs", 1)
        .list_attribute("directions", &[1]);
    Model::new(8, &["2", "3"], [scan])
        .with(floats("zeros", &[0.0; 2], &[2]))
        .with(integers("lengths", &[3, 2]))
}

#[test]
fn a_scan_of_opset_8_has_a_length_for_each_item() {
    let model = batched_sums();
    check(&model, &cpu(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]), &[3.0, 5.0, 6.0, 5.0, 9.0, 0.0], &[2, 3]);
}

#[test]
fn scanned_sequences_must_have_one_length() {
    let body = subgraph(&["a", "b"], &[node("Add", &["a", "b"], &["sum"])], &["sum"]);
    let scan =
        node("Scan", &["x", "three"], &["y"]).graph_attribute("body", body).attribute("num_scan_inputs", 2);
    let graph = load(&Model::new(16, &["n"], [scan]).with(floats("three", &[1.0; 3], &[3]))).unwrap();
    assert_fails(
        graph.compile(Device::Cpu).unwrap().run(&[("x", &cpu(&[1.0; 2], &[2]))]),
        &["node `y`", "[2]", "[3]"],
    );
}

#[test]
fn a_loop_variable_may_gain_an_axis() {
    let step = [node("Unsqueeze", &["v", "first"], &["next"])];
    let body = subgraph(&["i", "go", "v"], &step, &["go", "next"]);
    let nodes = [
        node("Loop", &["two", "", "x"], &["deep"]).graph_attribute("body", body),
        node("Neg", &["deep"], &["y"]),
    ];
    let model = Model::new(13, &["1"], nodes).with(integer("two", 2)).with(integers("first", &[0]));
    check(&model, &cpu(&[3.0], &[1]), &[-3.0], &[1, 1, 1]);
}

/// How PyTorch exports `x.squeeze(1)`.
fn squeeze_if_one(x_shape: &'static [&'static str]) -> Model {
    let squeeze = node("Squeeze", &["negative", "axes"], &["result"]);
    let nodes = [
        branch("is_one", "y", squeeze, node("Identity", &["negative"], &["result"])),
        node("Neg", &["x"], &["negative"]),
        node("Shape", &["x"], &["shape"]),
        node("Gather", &["shape", "axes"], &["extent"]),
        node("Equal", &["extent", "axes"], &["is_one"]),
    ];
    Model::new(13, x_shape, nodes).with(integers("axes", &[1]))
}

#[test]
fn a_branch_on_a_fixed_extent_is_decided_on_load() {
    for (x_shape, has_branch) in [(&["batch", "1"], false), (&["batch", "width"], true)] {
        assert_eq!(ops(&load(&squeeze_if_one(x_shape)).unwrap()).contains(&"if"), has_branch);
        check(&squeeze_if_one(x_shape), &cpu(&[1.0, 2.0], &[2, 1]), &[-1.0, -2.0], &[2]);
    }
    for x_shape in [&["batch", "2"], &["batch", "width"]] {
        check(&squeeze_if_one(x_shape), &cpu(&[1.0, 2.0], &[1, 2]), &[-1.0, -2.0], &[1, 2]);
    }
}

fn sums_of_parts() -> Model {
    let step = [
        node("SequenceAt", &["parts", "i"], &["part"]),
        node("ReduceSum", &["part"], &["sum"]),
        node("SequenceInsert", &["sums", "sum"], &["longer"]),
    ];
    let body = subgraph(&["i", "go", "sums"], &step, &["go", "longer"]);
    let nodes = [
        node("SplitToSequence", &["x", "two"], &["parts"]),
        node("SequenceLength", &["parts"], &["count"]),
        node("SequenceConstruct", &["x"], &["start"]),
        node("Loop", &["count", "", "start"], &["all"]).graph_attribute("body", body),
        node("ConcatFromSequence", &["all"], &["y"]).attribute("axis", 0),
    ];
    Model::new(13, &["n"], nodes).with(integer("two", 2))
}

#[test]
fn a_loop_builds_a_sequence() {
    let model = sums_of_parts();
    check(&model, &cpu(&[1.0, 2.0, 4.0], &[3]), &[1.0, 2.0, 4.0, 3.0, 4.0], &[5]);
}

#[test]
fn pytorchs_unbind_drops_its_axis() {
    let split = node("SplitToSequence", &["x", "one"], &["rows"]).attribute("keepdims", 0);
    let nodes = [split, node("SequenceAt", &["rows", "one"], &["y"])];
    let model = Model::new(17, &["n", "2"], nodes).with(integer("one", 1));
    check(&model, &cpu(&[1.0, 2.0, 3.0, 4.0], &[2, 2]), &[3.0, 4.0], &[2]);
}

fn call(name: &str, inputs: &[&str], output: &str) -> Message {
    node(name, inputs, &[output]).domain("local")
}

fn with_functions(nodes: impl Into<Vec<Message>>, functions: impl Into<Vec<Message>>) -> Model {
    Model { functions: functions.into(), ..Model::new(13, &["1", "2"], nodes) }
}

fn nested_calls() -> Model {
    let along_last = Message::default().bytes(1, "along").int(3, -1).int(20, 2);
    let body = [
        node("Clip", &["a", "", "most"], &["x"]),
        node("Concat", &["x", "x"], &["b"]).reference("axis", "along"),
    ];
    let twice = function("Twice", &["a", "most"], &body, &["b"]).bytes(11, along_last);
    let outer = function("Outer", &["x"], &[call("Twice", &["x"], "y").reference("along", "axis")], &["y"])
        .bytes(6, "axis");
    let nodes = [
        call("Twice", &["x", "limit"], "clipped"),
        call("Outer", &["clipped"], "tall").attribute("axis", 0),
        call("Outer", &["tall"], "y"),
    ];
    with_functions(nodes, [twice, outer]).with(floats("limit", &[1.5], &[]))
}

#[test]
fn functions_pass_on_attributes_and_absent_inputs() {
    let model = nested_calls();
    check(&model, &cpu(&[1.0, 2.0], &[1, 2]), &[1.0, 1.5].repeat(8), &[2, 8]);
}

#[test]
fn faults_in_functions_and_subgraphs_are_named() {
    let refusal = |body: Message, call: Message, parts: &[&str]| {
        assert_fails(load(&with_functions([call], [function("F", &["a"], &[body], &["b"])])), parts);
    };
    let call_f = || call("F", &["x"], "y");
    refusal(call("F", &["a"], "b"), call_f(), &["node `y` (F)", "calls itself"]);
    refusal(node("Neg", &["x"], &["b"]), call_f(), &["node `b` (Neg)", "`x` is not"]);
    refusal(node("Neg", &["a"], &["b"]), call_f().attribute("axis", 1), &["no attribute `axis`"]);
    let unknown = |op| node(op, &["a"], &["result"]);
    refusal(
        branch("a", "b", unknown("Foo"), unknown("Bar")),
        call_f(),
        &["unsupported ONNX ops: Bar", "Foo"],
    );
}
