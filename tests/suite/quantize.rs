//! `Graph::quantize`. python/tests/test_quantization.py checks the ONNX files against ONNX Runtime.

use ndgraph::{CompileOptions, DType, Device, Graph, NDArray, Node, Pass, Quantization, Scheme};

use crate::support::{Random, assert_fails};

on_each_device!(each_scheme_stays_close_and_reports_how_close, a_residual_network_passes_on_only_bytes);

fn uniform(random: &mut Random, shape: &[usize], bound: f32) -> NDArray {
    let number = |_: usize| (random.below(2001) as f32 / 1000.0 - 1.0) * bound;
    NDArray::from_slice(&Vec::from_iter((0..shape.iter().product()).map(number)), shape).unwrap()
}

/// An embedding and two dense layers, of which the second has its weights transposed by a node.
fn language_model() -> (Graph, NDArray) {
    let random = &mut Random(1);
    let graph = Graph::new()
        .input("ids", DType::Int64, ["tokens".into()])
        .constant("table", uniform(random, &[64, 80], 1.0))
        .constant("w", uniform(random, &[80, 80], 0.2))
        .constant("b", uniform(random, &[80], 0.2))
        .node(Node::new("gather", &["table", "ids"], &["x"]).arg("axis", 0).named("embedding"))
        .node(Node::new("xw_plus_b", &["x", "w", "b"], &["z"]).named("hidden"))
        .node(Node::new("relu", &["z"], &["h"]))
        .node(Node::new("permute", &["table"], &["tied"]).arg("permutation", [1, 0]))
        .node(Node::new("matmul", &["h", "tied"], &["y"]).named("head"))
        .output("y");
    (graph, NDArray::from_slice(&[3i64, 60, 7, 7, 21, 0], &[6]).unwrap())
}

fn residual_network() -> (Graph, NDArray) {
    let random = &mut Random(2);
    let conv = |x, w, y, padding: usize| {
        Node::new("conv2d", &[x, w], &[y])
            .arg("padding", padding)
            .arg("layout", "NCHW")
            .arg("weight_layout", "OIHW")
    };
    let graph = Graph::new()
        .input("x", DType::Float32, [2.into(), 3.into(), 18.into(), 18.into()])
        .constant("w0", uniform(random, &[32, 3, 3, 3], 0.3))
        .constant("w1", uniform(random, &[32, 32, 3, 3], 0.1))
        .constant("w2", uniform(random, &[32, 32, 1, 1], 0.3))
        .constant("w3", uniform(random, &[8, 32, 1, 1], 0.3))
        .node(conv("x", "w0", "stem", 1))
        .node(Node::new("relu", &["stem"], &["positive"]))
        .node(
            Node::new("maxpool2d", &["positive"], &["pooled"])
                .arg("kernel", 2)
                .arg("strides", 2)
                .arg("layout", "NCHW"),
        )
        .node(conv("pooled", "w1", "inner", 1))
        .node(Node::new("relu", &["inner"], &["middle"]))
        .node(conv("middle", "w2", "branch", 0))
        .node(Node::new("add", &["branch", "pooled"], &["sum"]))
        .node(Node::new("relu", &["sum"], &["block"]))
        .node(conv("block", "w3", "y", 0))
        .output("y");
    (graph, uniform(random, &[2, 3, 18, 18], 1.0))
}

fn run(graph: &Graph, device: Device, options: &CompileOptions, feeds: &[(&str, &NDArray)]) -> Vec<f32> {
    graph.compile_with(device, options).unwrap().run(feeds).unwrap()[0].1.to_vec().unwrap()
}

fn relative_error(got: &[f32], exact: &[f32]) -> f64 {
    let squares = got.iter().zip(exact).map(|(got, exact)| (got - exact).powi(2)).sum::<f32>();
    (squares / exact.iter().map(|exact| exact * exact).sum::<f32>()).sqrt().into()
}

fn each_scheme_stays_close_and_reports_how_close(device: Device) {
    let ((graph, ids), options) = (language_model(), CompileOptions::new());
    let feeds = [("ids", &ids)];
    for (scheme, bound) in [(Scheme::Int8Dynamic, 0.02), (Scheme::Int8Static, 0.02), (Scheme::Int4, 0.12)] {
        let (quantized, report) =
            graph.quantize(&Quantization::new(scheme).device(device), &[&feeds]).unwrap();
        let error = relative_error(
            &run(&quantized, device, &options, &feeds),
            &run(&graph, device, &options, &feeds),
        );
        assert!(error > 0.0 && error < bound, "{scheme:?}: {error}");
        assert!((report.outputs[0].relative / error - 1.0).abs() < 1e-3, "{report}");
        assert_eq!((report.quantized, report.layers.len()), (3, 3));
        assert!(quantized.constants.iter().all(|(_, array)| array.dtype().size() == 1 || array.len() < 300));
    }
}

fn a_residual_network_passes_on_only_bytes(device: Device) {
    let ((graph, x), options) = (residual_network(), CompileOptions::new());
    let (feeds, settings) = ([("x", &x)], Quantization::new(Scheme::Int8Static).worst_layers(0));
    let (quantized, report) = graph.quantize(&settings, &[&feeds]).unwrap();
    assert!(report.outputs[0].relative < 0.03, "{report}");
    assert_eq!(quantized.nodes.iter().filter(|node| node.op == "relu").count(), 0);
    // The float ops differ only where a sum is within a rounding of a tie.
    let in_floats = run(&quantized, Device::Cpu, &options.clone().without(Pass::IntegerProducts), &feeds);
    assert!(relative_error(&run(&quantized, device, &options, &feeds), &in_floats) < 1e-3);
}

#[test]
fn the_layer_with_an_outlier_is_ranked_first_and_can_be_left_out() {
    let (mut graph, ids) = language_model();
    // The table's first feature is 0, so the outliers coarsen the other weights and add nothing themselves.
    for (name, array) in graph.constants.iter_mut().take(2) {
        let mut numbers = array.to_vec::<f32>().unwrap();
        match name.as_str() {
            "table" => numbers.iter_mut().step_by(80).for_each(|number| *number = 0.0),
            _ => numbers[..80].fill(30.0),
        }
        *array = NDArray::from_slice(&numbers, array.shape()).unwrap();
    }
    let (feeds, settings) = ([("ids", &ids)], Quantization::new(Scheme::Int8Dynamic));
    let all = graph.quantize(&settings, &[&feeds]).unwrap().1;
    let others = graph.quantize(&settings.exclude("hid*"), &[&feeds]).unwrap().1;
    assert_eq!(all.layers[0].name, "hidden");
    assert_eq!(others.left, [("hidden".to_owned(), "it is excluded")]);
    assert!(all.outputs[0].relative > 0.2 && others.outputs[0].relative < 0.02, "{all}\n{others}");
}

#[test]
fn random_draws_do_not_count_as_error() {
    let (mut graph, ids) = language_model();
    graph.outputs = vec!["dropped".into()];
    let graph = graph.node(Node::new("dropout", &["y"], &["dropped"]).arg("keep_probability", 0.5));
    let report = graph.quantize(&Quantization::new(Scheme::Int8Dynamic), &[&[("ids", &ids)]]).unwrap().1;
    assert!(report.outputs[0].relative < 0.03 && report.layers[0].relative < 0.03, "{report}");
}

#[test]
fn a_scaled_matmul_is_reported_as_left_in_floats() {
    let (graph, _) = language_model();
    let scaled = Node::new("matmul", &["h", "w"], &["halved"]).arg("alpha", 0.5).named("scaled");
    let graph = graph.node(scaled).output("halved");
    let report = graph.quantize(&Quantization::new(Scheme::Int8Dynamic), &[]).unwrap().1;
    assert_eq!(
        report.left,
        [("scaled".to_owned(), "it has an `alpha`, or transposes its input or its result")]
    );
}

#[test]
fn bad_settings_and_inputs_are_refused() {
    let ((mut graph, x), settings) = (residual_network(), Quantization::new);
    assert_fails(graph.quantize(&settings(Scheme::Int8Static), &[]), &["inputs to calibrate"]);
    assert_fails(graph.quantize(&settings(Scheme::Int4), &[]), &["`stem`", "int4 has no convolutions"]);
    assert_fails(graph.quantize(&settings(Scheme::Int4).block_size(48), &[]), &["48"]);
    assert_fails(
        graph.quantize(&settings(Scheme::Int8Dynamic).exclude("stemm"), &[]),
        &["`stemm`", "`stem`"],
    );
    let infinite = NDArray::scalar(f32::INFINITY).unwrap();
    let batches = [&[("x", &x)][..], &[("x", &infinite.broadcast_to(x.shape()).unwrap())]];
    assert_fails(
        graph.quantize(&settings(Scheme::Int8Static), &batches),
        &["batch 1", "cannot be calibrated"],
    );
    graph.constants[0].1 = infinite.broadcast_to(&[32, 3, 3, 3]).unwrap();
    assert_fails(graph.quantize(&settings(Scheme::Int8Dynamic), &[]), &["`stem`", "not all finite"]);
}
