//! Graphs that passes rewrite give what their nodes give when they are called one by one.

use std::collections::HashMap;

use ndgraph::{Args, Caller, DType, Device, Graph, NDArray, Node, call};

use crate::modes::InEveryMode;
use crate::support::{array, assert_close, assert_fails, wave};

fn cast(x: NDArray, dtype: DType) -> NDArray {
    call("cast", &[&x], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

/// Runs `nodes`, which are in order and end in the output, both ways. Returns how many launches a run took.
fn launches(
    device: Device,
    x: NDArray,
    constants: &[(&str, NDArray)],
    nodes: &[Node],
    extra_outputs: &[&str],
) -> usize {
    let mut graph = Graph::new().input("x", x.dtype(), x.shape().iter().map(|_| ndgraph::Extent::Any));
    graph.constants.extend(constants.iter().map(|(name, array)| (name.to_string(), array.clone())));
    graph.nodes.extend_from_slice(nodes);
    graph
        .outputs
        .extend(extra_outputs.iter().map(|&name| name.into()).chain(nodes.last().unwrap().outputs.clone()));

    let mut values: HashMap<_, _> =
        graph.constants.iter().cloned().chain([("x".into(), x.clone())]).collect();
    for node in nodes {
        let inputs = node.inputs.iter().flatten().map(|name| &values[name]);
        let output = Caller::new(&node.op).inputs(inputs).args(node.args.clone()).run().unwrap().remove(0);
        values.insert(node.outputs[0].clone(), output);
    }
    let compiled = graph.in_every_mode(device).unwrap();
    for (name, output) in compiled.run(&[("x", &x)]).unwrap() {
        assert_eq!(output.dtype(), values[&name].dtype());
        assert_close(&output, &values[&name], 2e-5);
    }
    compiled.planned_steps()
}

fn node(op: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op, inputs, &[output])
}

fn a_chain_of_maps_is_one_launch_even_if_a_value_is_needed_elsewhere(device: Device) {
    let nodes = [
        node("multiply", &["x", "w"], "scaled"),
        node("add", &["scaled", "w"], "shifted"),
        node("gelu", &["shifted"], "active"),
        node("multiply", &["active", "shifted"], "gated"),
        node("multiply", &["gated", "gated"], "y"),
    ];
    let run = |outputs| launches(device, wave(&[40, 48], 0.0), &[("w", wave(&[48], 1.0))], &nodes, outputs);
    assert_eq!([run(&[]), run(&["scaled"]), run(&["active"])], [1, 1, 1]);
}

fn fused_maps_round_wrap_and_read_views_as_separate_ones_do(device: Device) {
    let halves = [node("add", &["x", "big"], "sum"), node("subtract", &["sum", "big"], "y")];
    let big = [("big", cast(array(device, &[1024f32], &[]), DType::Float16))];
    assert_eq!(launches(device, cast(wave(&[9], 0.0), DType::Float16), &big, &halves, &[]), 1);

    let bytes =
        [node("square", &["x"], "wrapped"), node("cast", &["wrapped"], "y").arg("dtype", DType::Int32)];
    assert_eq!(launches(device, array(device, &[100i8, -128, 11], &[3]), &[], &bytes, &[]), 1);

    let views = [node("exp", &["x"], "e"), node("transpose", &["e"], "t"), node("add", &["e", "t"], "y")];
    assert!(launches(device, wave(&[5, 5], 0.0), &[], &views, &[]) > 1);
}

fn a_product_takes_the_addends_that_fit_it(device: Device) {
    let nodes = [
        node("matmul", &["x", "w"], "product"),
        node("add", &["b", "product"], "affine"),
        node("add", &["affine", "x"], "residual"),
        node("relu", &["residual"], "y"),
    ];
    let run = |b: NDArray| {
        launches(device, wave(&[6, 16], 0.0), &[("w", wave(&[16, 16], 1.0)), ("b", b)], &nodes, &[])
    };
    assert_eq!(run(wave(&[16], 2.0)), 1);
    // An addend that widens the shape stays separate. One that widens the dtype is a formula, which cuBLASLt cannot take.
    assert_eq!(run(wave(&[3, 1, 16], 2.0)), 2);
    assert_eq!(run(cast(wave(&[16], 2.0), DType::Float64)), if device == Device::Cpu { 1 } else { 2 });
}

fn a_convolution_adds_along_the_last_axis_and_keeps_nan(device: Device) {
    let conv = node("conv2d", &["x", "w"], "features").arg("padding", 1);
    let nodes = [conv, node("add", &["features", "row"], "sum"), node("relu", &["sum"], "y")];
    for dtype in [DType::Float32, DType::Float64] {
        let row = array(device, &[0.5, -1.0, f32::NAN, 2.0, 0.0, 1.0, -2.0, 3.0], &[8]);
        let constants = [("w", cast(wave(&[3, 3, 8, 8], 1.0), dtype)), ("row", cast(row, dtype))];
        launches(device, cast(wave(&[2, 8, 8, 8], 0.0), dtype), &constants, &nodes, &[]);
    }
}

fn spelled_out_layer_norm_is_one_launch(device: Device) {
    let run = |axis: i64, gain: &[usize], outputs| {
        let mean =
            |input, output| node("reduce_mean", &[input], output).arg("axes", [axis]).arg("keep_dims", true);
        let nodes = [
            mean("x", "mean"),
            node("subtract", &["x", "mean"], "centred"),
            node("square", &["centred"], "squares"),
            mean("squares", "variance"),
            node("add", &["variance", "epsilon"], "padded"),
            node("sqrt", &["padded"], "deviation"),
            node("divide", &["centred", "deviation"], "normalized"),
            node("multiply", &["gain", "normalized"], "scaled"),
            node("add", &["scaled", "bias"], "y"),
        ];
        let constants = [
            ("epsilon", array(device, &[0.25f32], &[])),
            ("gain", wave(gain, 1.0)),
            ("bias", wave(&[7], 2.0)),
        ];
        launches(device, wave(&[3, 7, 7], 0.0), &constants, &nodes, outputs)
    };
    assert_eq!(run(-1, &[7], &[]), 1);
    // These are not recognised as the op, and are fused like any other formulas.
    assert_eq!([run(1, &[7], &[]), run(-1, &[7, 1], &[]), run(-1, &[7], &["centred"])], [1, 1, 1]);
}

fn number(value: f64) -> NDArray {
    array(Device::Cpu, &[value as f32], &[])
}

fn gelu_joins_the_product_or_convolution_before_it(device: Device) {
    let erf = [node("divide", &["z", "root"], "inner"), node("erf", &["inner"], "odd")];
    let tanh = [
        node("cube", &["z"], "cubed"),
        node("multiply", &["cubed", "cubic"], "term"),
        node("add", &["z", "term"], "sum"),
        node("multiply", &["slope", "sum"], "inner"),
        node("tanh", &["inner"], "odd"),
    ];
    let conv = || node("conv2d", &["x", "w"], "z").arg("padding", 1);
    let cases: [(Node, &[usize], &[usize]); 3] = [
        (node("matmul", &["x", "w"], "z"), &[7, 8], &[8, 40]),
        (conv().arg("layout", "NHWC"), &[1, 4, 4, 8], &[3, 3, 8, 8]),
        (conv().arg("layout", "NHWC").arg("groups", 8), &[1, 4, 4, 8], &[3, 3, 1, 8]),
    ];
    for ((linear, x, w), [a, b, c]) in
        cases.into_iter().zip([["z", "gate", "half"], ["half", "z", "gate"], ["gate", "half", "z"]])
    {
        for odd in [&erf[..], &tanh] {
            let gating = [
                node("add", &["odd", "one"], "gate"),
                node("multiply", &[a, b], "pair"),
                node("multiply", &["pair", c], "y"),
            ];
            let nodes = [std::slice::from_ref(&linear), odd, &gating].concat();
            let run = |error: f64| {
                let numbers = [
                    ("root", 2f64.sqrt() + error),
                    ("cubic", 0.044_715 + error),
                    ("slope", 0.797_884_560_8),
                    ("one", 1.0),
                    ("half", 0.5),
                ];
                let constants =
                    [&numbers.map(|(name, value)| (name, number(value)))[..], &[("w", wave(w, 1.0))]]
                        .concat();
                launches(device, wave(x, 0.0), &constants, &nodes, &[])
            };
            // cuBLASLt takes no formula.
            let steps = if device == Device::Cpu || w[2..].contains(&1) { 1 } else { 2 };
            assert_eq!([run(0.0), run(0.01)], [steps; 2]);
        }
    }
}

fn spelled_out_attention_is_one_launch(device: Device) {
    let reshape = |x, shape: &[i64], y| node("reshape", &[x], y).arg("shape", shape);
    let run = |x: NDArray, flat: &[i64], mask: &NDArray, axis: i64, guarded: bool, outputs| {
        let nodes = [
            node("permute", &["x"], "heads").arg("permutation", [0, 2, 1, 3]),
            reshape("heads", flat, "flat"),
            node("permute", &["flat"], "swapped").arg("permutation", [0, 2, 1]),
            reshape("swapped", &[2, 3, 8, 5], "keys"),
            node("multiply", &["heads", "factor"], "q"),
            node("multiply", &["factor", "keys"], "scaled_keys"),
            node("matmul", &["q", "scaled_keys"], "product"),
            node("divide", &["product", "factor"], "scores"),
            node("add", &["mask", "scores"], "masked"),
            node("softmax", &["masked"], "weights").arg("axis", axis),
            node("isnan", &["weights"], "undefined"),
            node("select", &["undefined", "zero", "weights"], "guarded"),
            node("matmul", &[if guarded { "guarded" } else { "weights" }, "v"], "attended"),
            node("permute", &["attended"], "y").arg("permutation", [0, 2, 1, 3]),
        ];
        let constants = [
            ("factor", number(0.6)),
            ("zero", number(0.0)),
            ("mask", mask.clone()),
            ("v", wave(&[5, 4], 1.0)),
        ];
        launches(device, x, &constants, &nodes, outputs)
    };
    let x = || wave(&[2, 5, 3, 8], 0.0);
    let rows = array(device, &[0.0, f32::NEG_INFINITY, f32::MIN, f32::NAN, f32::INFINITY], &[5, 1]);
    for guarded in [false, true] {
        assert_eq!(run(x(), &[6, 5, 8], &rows, -1, guarded, &[]), 1);
    }
    let mask = wave(&[2, 1, 5, 5], 2.0);
    assert_eq!(run(x(), &[6, 5, 8], &mask, 3, true, &[]), 1);
    // These reshapes are no transpose, so their copy is needed.
    assert!(run(x(), &[6, 8, 5], &mask, -1, true, &[]) > 1);
    assert!(run(x(), &[6, 5, 8], &mask, 2, true, &[]) > 3);
    assert!(run(x(), &[6, 5, 8], &mask, -1, true, &["weights"]) > 3);
}

on_each_device!(
    gelu_joins_the_product_or_convolution_before_it,
    spelled_out_attention_is_one_launch,
    a_chain_of_maps_is_one_launch_even_if_a_value_is_needed_elsewhere,
    fused_maps_round_wrap_and_read_views_as_separate_ones_do,
    a_product_takes_the_addends_that_fit_it,
    a_convolution_adds_along_the_last_axis_and_keeps_nan,
    spelled_out_layer_norm_is_one_launch,
);

#[test]
fn an_error_in_a_fused_group_names_the_node_at_fault() {
    let graph = Graph::new()
        .input("x", DType::Float32, ["rows".into(), 4.into()])
        .constant("w", wave(&[4, 4], 0.0))
        .constant("b", wave(&[3, 4], 0.0))
        .node(node("matmul", &["x", "w"], "product"))
        .node(node("add", &["product", "b"], "y").named("shift"))
        .output("y");
    assert_fails(
        graph.compile(Device::Cpu).unwrap().run(&[("x", &wave(&[2, 4], 0.0))]),
        &["node `shift` (add)", "[2, 4]", "[3, 4]"],
    );
}
