//! Building, validating, saving and running graphs.

use std::{fs, thread};

use ndgraph::{Args, DType, Device, Extent, Graph, NDArray, Node, Slice, bf16};

use crate::modes::InEveryMode;
use crate::support::{array, assert_close, assert_fails};

fn vector_input(name: &str, dtype: DType) -> Graph {
    Graph::new().input(name, dtype, ["n".into()])
}

fn run(graph: &Graph, device: Device, feeds: &[(&str, &NDArray)]) -> Vec<NDArray> {
    graph.in_every_mode(device).unwrap().run(feeds).unwrap().into_iter().map(|output| output.1).collect()
}

/// The graph of the format's documentation, with its nodes in reverse order.
fn classifier() -> Graph {
    Graph::new()
        .input("x", DType::Float32, ["batch".into(), 2.into()])
        .constant("w", array(Device::Cpu, &[1f32, 0.0, 0.0, 2.0], &[2, 2]))
        .constant("b", array(Device::Cpu, &[0.5f32, -1.0], &[2]))
        .node(Node::new("softmax", &["z"], &["y"]).arg("axis", -1))
        .node(Node::new("add", &["xw", "b"], &["z"]))
        .node(Node::new("matmul", &["x", "w"], &["xw"]).named("fc"))
        .output("y")
}

fn nodes_run_in_any_order_and_with_any_layout_of_input(device: Device) {
    let compiled = classifier().in_every_mode(device).unwrap();
    // z is [1.5, 3] and [3.5, 7], and PyTorch's softmax of that is:
    let expected = array(Device::Cpu, &[0.182_425_52f32, 0.817_574_44, 0.029_312_23, 0.970_687_75], &[2, 2]);
    let dense = array(device, &[1f32, 2.0, 3.0, 4.0], &[2, 2]);
    let transposed = array(device, &[1f32, 3.0, 2.0, 4.0], &[2, 2]).permute(&[1, 0]).unwrap();
    let unaligned =
        array(device, &[0f32, 1.0, 2.0, 3.0, 4.0], &[5]).slice(0, 1..5).unwrap().reshape(&[2, 2]).unwrap();
    let reversed =
        array(device, &[3f32, 4.0, 1.0, 2.0], &[2, 2]).slice(0, Slice::new(None, None, -1)).unwrap();
    for x in [&dense, &transposed, &unaligned, &reversed, &dense, &dense] {
        assert_close(&compiled.run(&[("x", x)]).unwrap()[0].1, &expected, 1e-6);
    }
    assert_eq!(compiled.run(&[("x", &dense.slice(0, 0..0).unwrap())]).unwrap()[0].1.shape(), [0, 2]);
}

fn outputs_share_nothing_with_feeds_constants_or_later_runs(device: Device) {
    let graph = vector_input("x", DType::Int32)
        .constant("c", array(Device::Cpu, &[7], &[1]))
        .node(Node::new("neg", &["x"], &["negated"]))
        .node(Node::new("reshape", &["negated"], &["view"]).arg("shape", [1, -1]));
    let compiled =
        graph.output("x").output("c").output("negated").output("view").in_every_mode(device).unwrap();
    let feeds: Vec<_> = (0..5).map(|run| array(device, &[run, 10], &[2])).collect();
    let runs: Vec<_> = feeds.iter().map(|x| compiled.run(&[("x", x)]).unwrap()).collect();
    for ((run, x), outputs) in (0..).zip(&feeds).zip(&runs) {
        let values: Vec<_> = outputs.iter().map(|output| output.1.to_vec::<i32>().unwrap()).collect();
        assert_eq!(values, [vec![run, 10], vec![7], vec![-run, -10], vec![-run, -10]]);
        assert!(!outputs[0].1.shares_buffer(x) && !outputs[2].1.shares_buffer(&outputs[3].1));
    }
    assert!(!runs[0][1].1.shares_buffer(&runs[1][1].1));
}

fn shapes_may_follow_from_shapes_and_from_data(device: Device) {
    let graph = vector_input("lengths", DType::Int32)
        .node(Node::new("shape_of", &["lengths"], &["count"]))
        .node(Node::new("square", &["lengths"], &["squares"]))
        .node(Node::new("sequence_mask", &["squares"], &["mask"]).arg("dtype", DType::Int32))
        .node(Node::new("shape_of", &["mask"], &["width"]).arg("start", 1))
        .node(Node::new("multiply", &["count", "width"], &["size"]))
        .node(Node::new("reshape", &["mask", "size"], &["flat"]))
        .output("flat")
        .output("size");
    let compiled = graph.in_every_mode(device).unwrap();
    for (lengths, flat) in [
        (&[1, 2][..], &[1, 0, 0, 0, 1, 1, 1, 1][..]),
        (&[0, 1], &[0, 1]),
        (&[2], &[1, 1, 1, 1]),
        (&[1, 0], &[1, 0]),
    ] {
        let outputs = compiled.run(&[("lengths", &array(device, lengths, &[lengths.len()]))]).unwrap();
        assert_eq!(outputs[0].1.to_vec::<i32>().unwrap(), flat);
        assert_eq!(outputs[1].1.to_vec::<i64>().unwrap(), [flat.len() as i64]);
    }
}

fn a_value_is_kept_until_its_last_reader(device: Device) {
    let mut graph = vector_input("v0", DType::Int64).node(Node::new("add", &["v0", "v0"], &["v1"]));
    for step in 2..40 {
        let [older, old, flipped, new] =
            [format!("v{}", step - 2), format!("v{}", step - 1), format!("f{step}"), format!("v{step}")];
        graph = graph.node(Node::new("reverse", &[&older], &[&flipped]).arg("axes", 0)).node(Node::new(
            "add",
            &[&flipped, &old],
            &[&new],
        ));
    }
    let start: Vec<i64> = (0..2000).collect();
    let (mut older, mut old) = (start.clone(), start.iter().map(|value| 2 * value).collect::<Vec<_>>());
    for _ in 2..40 {
        (old, older) = (older.iter().rev().zip(&old).map(|(a, b)| a + b).collect(), old);
    }
    assert_eq!(
        run(&graph.output("v39"), device, &[("v0", &array(device, &start, &[2000]))])[0]
            .to_vec::<i64>()
            .unwrap(),
        old
    );
}

fn a_failed_run_names_its_node_and_the_next_succeeds(device: Device) {
    let graph = vector_input("x", DType::Int32).node(Node::new("divide", &["x", "x"], &["y"]).named("ratio"));
    let compiled = graph.node(Node::new("neg", &["y"], &["z"])).output("z").in_every_mode(device).unwrap();
    let run = |value| {
        compiled
            .run(&[("x", &array(device, &[value], &[1]))])
            .and_then(|outputs| outputs[0].1.to_vec::<i32>())
    };
    for _ in 0..4 {
        assert_fails(run(0), &["node `ratio` (divide)", "division by zero"]);
        assert_eq!(run(3).unwrap(), [-1]);
    }
}

fn threads_share_a_graph_and_its_plans_stay_bounded(device: Device) {
    let graph = vector_input("x", DType::Int32).node(Node::new("square", &["x"], &["squares"]));
    let compiled = graph
        .node(Node::new("reduce_sum", &["squares"], &["total"]))
        .output("total")
        .compile(device)
        .unwrap();
    thread::scope(|threads| {
        for value in 1..4 {
            let compiled = &compiled;
            threads.spawn(move || {
                for len in (1..600).map(|run| 1 + run / 4) {
                    let outputs = compiled.run(&[("x", &array(device, &vec![value; len], &[len]))]).unwrap();
                    assert_eq!(
                        outputs[0].1.to_vec::<i64>().unwrap(),
                        [i64::from(value * value) * len as i64]
                    );
                }
            });
        }
    });
    assert_eq!(compiled.plan_count(), 64);
    compiled.release_caches();
    assert_eq!(compiled.plan_count(), 0);
}

on_each_device!(
    nodes_run_in_any_order_and_with_any_layout_of_input,
    outputs_share_nothing_with_feeds_constants_or_later_runs,
    shapes_may_follow_from_shapes_and_from_data,
    a_value_is_kept_until_its_last_reader,
    a_failed_run_names_its_node_and_the_next_succeeds,
    threads_share_a_graph_and_its_plans_stay_bounded,
);

#[test]
fn symbolic_dimensions_are_carried_through_validation() {
    let graph = classifier();
    assert_eq!(graph.validate().unwrap().describe("y"), "float32[batch, 2]");
    let mut wrong = classifier();
    wrong.inputs[0].shape = Some(vec!["batch".into(), 3.into()]);
    assert_fails(
        wrong.validate(),
        &["node `fc` (matmul)", "`x` is float32[batch, 3]", "`w` is float32[2, 2]"],
    );
}

#[test]
fn malformed_graphs_are_refused_with_the_cause() {
    let with = |nodes: &[(&str, &str)]| {
        let add =
            |graph: Graph, &(input, output): &(&str, &str)| graph.node(Node::new("neg", &[input], &[output]));
        nodes.iter().fold(vector_input("x", DType::Float32), add).output("y").validate().map(drop)
    };
    assert_fails(with(&[("a", "y"), ("b", "a"), ("a", "b")]), &["cycle", "node `a`", "node `b`"]);
    assert_fails(with(&[("y", "y")]), &["cycle"]);
    assert_fails(with(&[("xx", "y")]), &["node `y`", "`xx`", "did you mean `x`"]);
    assert_fails(with(&[("x", "y"), ("x", "y")]), &["`y` is written twice"]);
    assert_fails(with(&[("y", "x")]), &["`x` is written twice", "an input"]);
    assert_fails(with(&[]), &["output", "`y`"]);
    assert_fails(
        vector_input("x", DType::Float32).node(Node::new("neg", &["x"], &["y", "z"])).output("y").validate(),
        &["2 outputs"],
    );
}

#[test]
fn feeds_are_checked_against_the_declared_inputs() {
    let graph = vector_input("a", DType::Int32).input("b", DType::Int32, ["n".into()]).input(
        "unused",
        DType::Bool,
        [Extent::Any],
    );
    let compiled =
        graph.node(Node::new("add", &["a", "b"], &["sum"])).output("sum").compile(Device::Cpu).unwrap();
    let (one, two) = (array(Device::Cpu, &[1], &[1]), array(Device::Cpu, &[1, 2], &[2]));
    assert_eq!(compiled.run(&[("b", &two), ("a", &two)]).unwrap()[0].1.to_vec::<i32>().unwrap(), [2, 4]);
    assert_fails(
        compiled.run(&[("a", &two), ("b", &one)]),
        &["dimension `n`", "2 in input `a`", "1 in input `b`"],
    );
    assert_fails(compiled.run(&[("a", &two)]), &["missing input `b`"]);
    assert_fails(compiled.run(&[("a", &two), ("bb", &two)]), &["no input `bb`", "did you mean `b`"]);
    assert_fails(compiled.run(&[("a", &array(Device::Cpu, &[1.0], &[1]))]), &["`a`", "int32", "float64"]);
    assert_fails(compiled.run(&[("a", &two.reshape(&[1, 2]).unwrap())]), &["`a`", "[n]", "[1, 2]"]);
}

#[test]
fn a_chain_deeper_than_the_stack_runs() {
    let link = |graph: Graph, step: usize| {
        graph.node(Node::new("neg", &[&format!("v{step}")], &[&format!("v{}", step + 1)]))
    };
    let graph = (0..50_001).rev().fold(vector_input("v0", DType::Int32), link).output("v50001");
    assert_eq!(
        run(&graph, Device::Cpu, &[("v0", &array(Device::Cpu, &[5], &[1]))])[0].to_vec::<i32>().unwrap(),
        [-5]
    );
}

#[test]
fn a_saved_graph_loads_with_every_bit() {
    let cpu = Device::Cpu;
    let graph = classifier()
        .constant(
            "specials",
            array(cpu, &[f32::NAN, f32::NEG_INFINITY, -0.0, 0.1, f32::MIN_POSITIVE / 4.0], &[5]),
        )
        .constant("\"quoted\" é", array(cpu, &[u64::MAX, 0], &[2, 1]))
        .constant("halves", array(cpu, &[bf16::from_f32(0.3)], &[]))
        .constant("empty", array::<bool>(cpu, &[], &[0, 3]))
        .constant(
            "large",
            array(cpu, &(0..200).map(f64::from).collect::<Vec<_>>(), &[10, 20]).permute(&[1, 0]).unwrap(),
        )
        .node(Node::new("clip_by_value", &["y"], &["clipped"]).arg("min", f64::MIN_POSITIVE).arg("max", 2));
    let folder = tempfile::tempdir().unwrap();
    graph.save(folder.path().join("model.json")).unwrap();
    assert!(folder.path().join("model.safetensors").is_file());

    let loaded = Graph::load(folder.path().join("model.json")).unwrap();
    assert_eq!(
        (&loaded.inputs, &loaded.nodes, &loaded.outputs),
        (&graph.inputs, &graph.nodes, &graph.outputs)
    );
    let contents = |graph: &Graph| -> Vec<_> {
        graph
            .constants
            .iter()
            .map(|(name, array)| format!("{name} {} {:?}", array.shape_info(), array.to_scalars()))
            .collect()
    };
    assert_eq!(contents(&loaded), contents(&graph));
}

#[test]
fn json_is_read_as_people_write_it_and_its_mistakes_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: String| {
        fs::write(folder.path().join("graph.json"), text).unwrap();
        Graph::load(folder.path().join("graph.json"))
    };
    let text = r#"{"ndgraph": 2, "inputs": {}, "constants": {"c": {"dtype": "int8", "shape": [2], "data": [1, 2]}},
        "nodes": [{"op": "reduce_sum", "inputs": ["c", null], "outputs": ["y"], "args": {"axes": [0]}}], "outputs": ["y"]}"#;
    let relaxed = load(format!("\u{feff}{}", text.replace("2]", "2.0]").replace('\n', "\r\n"))).unwrap();
    assert_eq!(relaxed.nodes[0].args, Args::new().with("axes", [0]));
    assert_eq!(run(&relaxed, Device::Cpu, &[])[0].to_vec::<i64>().unwrap(), [3]);

    assert_fails(
        load(text.replace("\"args\"", "\"arg\"")),
        &["graph.json", "unknown key `arg`", "did you mean `args`", "line 2"],
    );
    assert_fails(load(text.replace("[0]}", "[0], \"axes\": []}")), &["`axes` is written twice"]);
    assert_fails(load(text.replace("\"ndgraph\": 2", "\"ndgraph\": 3, \"later\": 0")), &["format 3"]);
    assert_fails(load(text.replace("[1, 2]", "[1, 200]")), &["constant `c`", "int8 cannot hold 200"]);
    assert_fails(load(text.replace("[1, 2]", "[1, 2, 3]")), &["constant `c`", "2 elements", "3"]);
    assert_fails(load(text[..100].into()), &["cut off"]);
}
