//! Branches, loops and lists.

use std::fs;

use ndgraph::{DType, Device, Extent, Graph, NDArray, Node, Result, Subgraph};
use tempfile::tempdir;

use crate::{
    modes::InEveryMode,
    support::{array, assert_fails},
};

pub fn scalar(value: i64) -> NDArray {
    NDArray::scalar(value).unwrap()
}

/// A graph with the input `n`, and the constants `zero` and `one`.
pub fn counting() -> Graph {
    Graph::new().input("n", DType::Int64, []).constant("zero", scalar(0)).constant("one", scalar(1))
}

pub fn run(graph: &Graph, device: Device, n: i64) -> Result<NDArray> {
    Ok(graph.in_every_mode(device)?.run(&[("n", &scalar(n))])?.remove(0).1)
}

pub fn integers(graph: &Graph, device: Device, n: i64) -> Vec<i64> {
    run(graph, device, n).unwrap().to_vec().unwrap()
}

/// A loop from `initial` to `result`, whose `step` makes `next` from `state` for each `i` below `limit`.
pub fn repeat(limit: &str, initial: &str, result: &str, step: impl IntoIterator<Item = Node>) -> Node {
    let body =
        Subgraph::new(&["state", "i"], &["next", "i+1"]).node(Node::new("add", &["i", "one"], &["i+1"]));
    let condition =
        Subgraph::new(&["state", "j"], &["more"]).node(Node::new("less", &["j", limit], &["more"]));
    Node::new("while", &[initial, "zero"], &[result])
        .subgraph("condition", condition)
        .subgraph("body", step.into_iter().fold(body, Subgraph::node))
}

pub fn branch(condition: &str, output: &str, then: Node, otherwise: Node) -> Node {
    let only = |node: Node| Subgraph::new(&[], &[&node.outputs[0]]).node(node);
    Node::new("if", &[condition], &[output]).subgraph("then", only(then)).subgraph("else", only(otherwise))
}

pub fn append(list: &str, value: &str, output: &str) -> Node {
    let mut node = Node::new("write_list", &[list, "", value], &[output]);
    node.inputs[1] = None;
    node
}

/// For each number below `n`: the sum of those below it if it is above 1, and otherwise its negative.
fn nested() -> Graph {
    let sum = repeat("i", "zero", "sum", [Node::new("add", &["state", "i"], &["next"])]);
    let step = [
        Node::new("greater", &["i", "one"], &["is_large"]),
        branch("is_large", "item", sum, Node::new("neg", &["i"], &["negative"])),
        append("state", "item", "next"),
    ];
    counting()
        .node(Node::new("stack_list", &["items"], &["y"]))
        .node(repeat("n", "empty", "items", step))
        .node(Node::new("create_list", &[], &["empty"]).arg("dtype", DType::Int64))
        .output("y")
}

fn loops_and_branches_nest_and_read_outer_values(device: Device) {
    assert_eq!(integers(&nested(), device, 6), [0, -1, 1, 3, 6, 10]);
    assert_eq!(run(&nested(), device, 0).unwrap().shape(), [0]);
}

fn a_loop_variable_may_change_shape(device: Device) {
    let graph = counting()
        .constant("start", array(Device::Cpu, &[7i64], &[1]))
        .node(repeat("n", "start", "grown", [Node::new("concat", &["state", "state"], &["next"])]))
        .node(Node::new("reshape", &["grown"], &["y"]).arg("shape", [2, 4]))
        .output("y");
    assert_eq!(integers(&graph, device, 3), [7; 8]);
}

fn list_ops_leave_earlier_lists_as_they_were(device: Device) {
    let graph = counting()
        .constant("x", array(Device::Cpu, &[1i64, 2, 3, 4, 5, 6], &[3, 2]))
        .node(Node::new("create_list", &["n"], &["unwritten"]))
        .node(Node::new("scatter_list", &["unwritten"], &["rows"]).arg("indices", [2, 0, 1]))
        .node(Node::new("read_list", &["rows", "one"], &["row"]))
        .node(Node::new("write_list", &["rows", "n", "row"], &["longer"]))
        .node(Node::new("write_list", &["longer", "zero", "row"], &["changed"]))
        .node(Node::new("stack_list", &["changed"], &["stacked"]).arg("axis", 1))
        .node(Node::new("gather_list", &["rows"], &["gathered"]).arg("indices", [0, -1]))
        .node(Node::new("size_list", &["rows"], &["size"]))
        .node(Node::new("unstack_list", &["x"], &["columns"]).arg("axis", 1))
        .node(Node::new("concat_list", &["columns"], &["joined"]))
        .node(Node::new("split_list", &["unwritten", "x"], &["parts"]).arg("sizes", [1, 2]))
        .node(Node::new("read_list", &["parts"], &["part"]).arg("index", 1));
    let mut graph = ["stacked", "gathered", "size", "joined", "part"].into_iter().fold(graph, Graph::output);
    graph.nodes[1].inputs.extend([None, Some("x".into())]);
    let outputs = graph.compile(device).unwrap().run(&[("n", &scalar(3))]).unwrap();
    let outputs: Vec<_> = outputs.iter().map(|output| output.1.to_vec::<i64>().unwrap()).collect();
    let expected: [&[i64]; 5] =
        [&[5, 5, 1, 5, 6, 6, 2, 6], &[3, 4, 1, 2], &[3], &[1, 3, 5, 2, 4, 6], &[3, 4, 5, 6]];
    assert_eq!(outputs, expected);
}

on_each_device!(
    loops_and_branches_nest_and_read_outer_values,
    a_loop_variable_may_change_shape,
    list_ops_leave_earlier_lists_as_they_were
);

#[test]
fn subgraphs_survive_saving() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("nested.json");
    nested().save(&path).unwrap();
    assert_eq!(Graph::load(&path).unwrap().nodes, nested().nodes);
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("\"body\"", "\"bodies\"")).unwrap();
    assert_fails(Graph::load(&path), &["bodies", "did you mean `body`"]);
}

#[test]
fn a_long_loop_is_planned_once() {
    let graph = counting()
        .node(Node::new("create_list", &[], &["empty"]))
        .node(repeat("n", "empty", "items", [append("state", "i", "next")]))
        .node(Node::new("stack_list", &["items"], &["y"]))
        .output("y");
    let compiled = graph.compile(Device::Cpu).unwrap();
    let y = compiled.run(&[("n", &scalar(5000))]).unwrap().remove(0).1;
    assert!(y.to_vec::<i64>().unwrap().into_iter().eq(0..5000));
    // Before the loop, for each of its chunks, and after it.
    assert_eq!(compiled.plan_count(), 3);
    compiled.release_caches();
    assert_eq!(compiled.plan_count(), 0);
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    let graph = counting()
        .constant("pair", array(Device::Cpu, &[4i64, 5], &[2]))
        .node(Node::new("equals", &["n", "one"], &["is_one"]))
        .node(branch(
            "is_one",
            "y",
            Node::new("squeeze", &["pair"], &["squeezed"]).arg("axes", [0]),
            Node::new("divide", &["pair", "n"], &["quotient"]),
        ))
        .output("y");
    assert_eq!(integers(&graph, Device::Cpu, 2), [2, 2]);
    assert_fails(run(&graph, Device::Cpu, 1), &["node `y` (if): in `then`: node `squeezed`", "extent 1"]);
}

#[test]
fn a_branch_on_shapes_leaves_what_follows_in_one_plan() {
    let graph = Graph::new()
        .input("x", DType::Float32, [Extent::Any, Extent::Any])
        .constant("four", scalar(4))
        .node(Node::new("size", &["x"], &["size"]))
        .node(Node::new("less", &["size", "four"], &["is_small"]))
        .node(branch(
            "is_small",
            "shape",
            Node::new("shape_of", &["x"], &["s"]),
            Node::new("stack", &["size"], &["s"]),
        ))
        .node(Node::new("neg", &["x"], &["negative"]))
        .node(Node::new("reshape", &["negative", "shape"], &["reshaped"]))
        .node(Node::new("abs", &["reshaped"], &["y"]))
        .output("y");
    let compiled = graph.compile(Device::Cpu).unwrap();
    let shape_for = |x: NDArray| compiled.run(&[("x", &x)]).unwrap()[0].1.shape().to_vec();
    assert_eq!(shape_for(array(Device::Cpu, &[1f32; 3], &[1, 3])), [1, 3]);
    // Before the branch, in it and after it.
    assert_eq!(compiled.plan_count(), 3);
    assert_eq!(shape_for(array(Device::Cpu, &[1f32; 6], &[2, 3])), [6]);
}

#[test]
fn after_keeps_a_check_that_nothing_else_reads() {
    let graph = counting()
        .node(Node::new("divide", &["one", "n"], &["check"]))
        .node(Node::new("noop", &["check"], &["done"]))
        .node(Node::new("after", &["one", "done"], &["y"]))
        .output("y");
    assert_eq!(integers(&graph, Device::Cpu, 5), [1]);
    assert_fails(run(&graph, Device::Cpu, 0), &["node `check`", "zero"]);
}

#[test]
fn an_input_with_a_default_need_not_be_fed() {
    let mut graph = counting().node(Node::new("neg", &["n"], &["y"])).output("y");
    graph.inputs[0].default = Some("one".into());
    assert_eq!(graph.compile(Device::Cpu).unwrap().run(&[]).unwrap()[0].1.to_vec::<i64>().unwrap(), [-1]);
    assert_eq!(integers(&graph, Device::Cpu, 3), [-3]);
    graph.inputs[0].default = Some("y".into());
    assert_fails(graph.validate(), &["default `y`", "not a constant"]);
}

#[test]
fn iterations_and_nesting_have_limits() {
    let step = || Node::new("add", &["state", "one"], &["next"]);
    let graph = counting().node(repeat("n", "zero", "y", [step()]).arg("max_iterations", 10)).output("y");
    assert_eq!(integers(&graph, Device::Cpu, 10), [10]);
    assert_fails(run(&graph, Device::Cpu, 11), &["node `y` (while)", "after 10 iterations"]);

    let nested = |depth| {
        let innermost = Node::new("add", &["state", "one"], &["next"]);
        let node = (1..depth).fold(innermost, |inner, _| repeat("n", "state", "next", [inner]));
        counting().node(repeat("n", "zero", "y", [node])).output("y")
    };
    let folder = tempdir().unwrap();
    nested(32).save(folder.path().join("deep.json")).unwrap();
    assert_eq!(integers(&Graph::load(folder.path().join("deep.json")).unwrap(), Device::Cpu, 1), [1]);
    assert_fails(nested(33).validate(), &["limit of 32"]);
}

#[test]
fn mistakes_are_named() {
    let check = |node: Node, parts: &[&str]| {
        let graph = counting().node(Node::new("create_list", &["n"], &["list"])).node(Node::new(
            "less",
            &["zero", "n"],
            &["flag"],
        ));
        assert_fails(run(&graph.node(node).output("y"), Device::Cpu, 2), parts);
    };
    let neg = |input| Node::new("neg", &[input], &["next"]);
    let to_float = || Node::new("cast", &["n"], &["next"]).arg("dtype", DType::Float32);
    check(Node::new("if", &["flag"], &["y"]), &["node `y` (if)", "takes [\"then\", \"else\"]"]);
    check(branch("n", "y", neg("n"), neg("n")), &["`condition`", "bool", "int64"]);
    check(branch("flag", "y", neg("n"), neg("onee")), &["`onee`", "did you mean `one`"]);
    check(branch("flag", "y", neg("n"), neg("y")), &["cycle"]);
    check(branch("flag", "y", neg("n"), to_float()), &["output 0", "int64", "float32"]);
    check(branch("flag", "y", neg("n"), neg("n").arg("axis", 1)), &["in `else`", "unknown arg `axis`"]);
    check(repeat("n", "zero", "y", [to_float()]), &["`body`", "int64", "float32"]);
    check(Node::new("neg", &["list"], &["y"]), &["not a list"]);
    check(Node::new("size_list", &["n"], &["y"]), &["must be a list"]);
    check(Node::new("clone_list", &["list"], &["y"]), &["output `y` is a list"]);
    check(Node::new("read_list", &["list", "one"], &["y"]), &["item 1", "never written"]);
    check(Node::new("read_list", &["list", "n"], &["y"]), &["index 2", "2 items"]);
}
