//! Fusion through views and concatenations, and for several readers.

use ndgraph::{Args, DType, Device, NDArray, Node, call};

use super::{node, random, reduce, run};
use crate::support::assert_close;

/// How many steps give the last node's result and `also`, which must be what the nodes give one by one in float64.
fn steps(device: Device, shapes: &[(&str, &[usize])], nodes: &[Node], also: &[&str]) -> usize {
    let arrays = Vec::from_iter(
        shapes.iter().zip(0..).map(|(input, seed)| random(DType::Float32, input.1, 1.0, seed)),
    );
    let feeds = Vec::from_iter(shapes.iter().map(|input| input.0).zip(&arrays));
    let outputs = [also, &[&nodes[nodes.len() - 1].outputs[0]]].concat();
    let (got, steps) = run(device, &feeds, nodes, &outputs).unwrap();

    let widened = |array: &NDArray| {
        call("cast", &[array], &Args::new().with("dtype", DType::Float64)).unwrap().remove(0)
    };
    let mut values =
        std::collections::HashMap::<_, _>::from_iter(feeds.iter().map(|feed| (feed.0, widened(feed.1))));
    for node in nodes {
        let inputs = Vec::from_iter(node.inputs.iter().flatten().map(|name| &values[name.as_str()]));
        let results = call(&node.op, &inputs, &node.args).unwrap();
        values.extend(node.outputs.iter().map(String::as_str).zip(results));
    }
    outputs.iter().zip(&got).for_each(|(name, got)| assert_close(&widened(got), &values[name], 1e-5));
    steps
}

fn reshape(input: &str, output: &str, shape: &[usize]) -> Node {
    node("reshape", &[input], output).arg("shape", shape.to_vec())
}

fn fusion_sees_through_reshapes_and_transposes(device: Device) {
    let group_norm = [
        node("add", &["x", "shift"], "h"),
        reshape("h", "groups", &[2, 2, 60]),
        reduce("reduce_mean", "groups", "mean", &[2]),
        node("subtract", &["groups", "mean"], "centred"),
        reshape("centred", "image", &[2, 6, 4, 5]),
        node("multiply", &["image", "shift"], "y"),
    ];
    assert_eq!(steps(device, &[("x", &[2, 6, 4, 5]), ("shift", &[6, 1, 1])], &group_norm, &[]), 1);
    let transposed = [
        node("tanh", &["x"], "h"),
        node("transpose", &["h"], "columns"),
        node("softmax", &["columns"], "weights"),
        node("transpose", &["weights"], "back"),
        node("multiply", &["back", "h"], "y"),
    ];
    assert_eq!(steps(device, &[("x", &[70, 90])], &transposed, &[]), 1);
    // No loops run through both [6, 4] with a value for each row and [4, 6] with one for each column.
    let unrelated =
        [node("add", &["x", "a"], "h"), reshape("h", "other", &[4, 6]), node("add", &["other", "b"], "y")];
    assert_eq!(steps(device, &[("x", &[6, 4]), ("a", &[6, 1]), ("b", &[6])], &unrelated, &[]), 2);
}

fn fusion_sees_through_slices_and_concatenations(device: Device) {
    let halves = |input| Node::new("split", &[input], &["left", "right"]).arg("axis", 1).arg("count", 2);
    let gate = [
        node("add", &["x", "w"], "h"),
        halves("h"),
        node("gelu", &["left"], "open"),
        node("multiply", &["open", "right"], "y"),
    ];
    let shapes: [(&str, &[usize]); 2] = [("x", &[100, 64]), ("w", &[64])];
    assert_eq!(steps(device, &shapes, &gate, &[]), 1);
    let rotary = [
        halves("x"),
        node("neg", &["right"], "negated"),
        node("concat", &["negated", "left"], "turned").arg("axis", 1),
        node("multiply", &["turned", "w"], "scaled"),
        node("add", &["scaled", "x"], "y"),
    ];
    // There is a map for each half, and CUDA launches the two together.
    assert_eq!(steps(device, &shapes, &rotary, &[]), if device == Device::Cpu { 2 } else { 1 });
    let stacked = [
        node("tanh", &["x"], "h"),
        node("concat", &["h", "x"], "both").arg("axis", 0),
        node("softmax", &["both"], "y"),
    ];
    assert_eq!(steps(device, &shapes, &stacked, &[]), 2);
}

fn a_value_with_several_readers_does_not_stop_fusion(device: Device) {
    let shapes: [(&str, &[usize]); 2] = [("x", &[9, 9]), ("w", &[9, 9])];
    let diamond = [
        node("exp", &["x"], "h"),
        node("tanh", &["h"], "a"),
        node("sin", &["h"], "b"),
        node("add", &["a", "b"], "y"),
    ];
    assert_eq!([&[][..], &["h", "a"]].map(|also| steps(device, &shapes, &diamond, also)), [1, 1]);
    // The product lies between `h` and its last reader, which must then wait for it.
    let around = [
        node("exp", &["x"], "h"),
        node("matmul", &["h", "w"], "product"),
        node("multiply", &["h", "product"], "a"),
        reduce("reduce_sum", "a", "y", &[1]),
    ];
    assert_eq!(steps(device, &shapes, &around, &["a"]), 3);
    let beside =
        [node("exp", &["x"], "h"), node("matmul", &["h", "w"], "product"), node("softmax", &["h"], "y")];
    assert_eq!(steps(device, &shapes, &beside, &["product"]), 2);
    // A reader at other positions needs the stored value.
    let mirrored =
        [node("softmax", &["x"], "h"), node("transpose", &["h"], "t"), node("add", &["h", "t"], "y")];
    assert_eq!(steps(device, &shapes, &mirrored, &[]), 2);
}

on_each_device!(
    fusion_sees_through_reshapes_and_transposes,
    fusion_sees_through_slices_and_concatenations,
    a_value_with_several_readers_does_not_stop_fusion,
);
