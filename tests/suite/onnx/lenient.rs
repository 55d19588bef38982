//! Unusual files that ONNX Runtime runs. The expected values are its own.

use ndgraph::{Device, Extent, Graph, NDArray};
use tempfile::tempdir;

use super::{
    cpu, load,
    model::{FLOAT, Message, Model, floats, function, integers, node},
    run,
};
use crate::{
    modes::InEveryMode,
    support::{assert_close, assert_fails},
};

/// Protobuf merges a message into the one before it, so `more` adds to the model.
fn load_with(model: &Model, more: Message) -> Graph {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, [model.encode().as_ref(), more.as_ref()].concat()).unwrap();
    Graph::load(path).unwrap()
}

/// The part of a model that declares one more input, a vector whose extent has the name `n`.
fn further_input(name: &str, dtype: i64) -> Message {
    let new = Message::default;
    let tensor = new().int(1, dtype).bytes(2, new().bytes(1, new().bytes(2, "n")));
    new().bytes(7, new().bytes(11, new().bytes(1, name).bytes(2, new().bytes(1, tensor))))
}

fn fed(graph: &Graph, feeds: &[(&str, &NDArray)]) -> NDArray {
    graph.in_every_mode(Device::Cpu).unwrap().run(feeds).unwrap().remove(0).1
}

#[test]
fn the_highest_opset_binds() {
    // In opset 11 all four elements would compete.
    let (x, expected) = (cpu(&[0.0; 4], &[1, 2, 2]), cpu(&[0.5; 4], &[1, 2, 2]));
    let import = |message: Message, field, version| message.bytes(field, Message::default().int(2, version));
    let softmax = || [node("Softmax", &["x"], &["y"])];
    for (first, second) in [(11, 13), (13, 11)] {
        let graph = load_with(&Model::new(first, &[], softmax()), import(Message::default(), 8, second));
        assert_close(&run(&graph, &x), &expected, 1e-6);
        let mut model = Model::new(13, &[], [node("F", &["x"], &["y"]).domain("local")]);
        model.functions.push(import(import(function("F", &["x"], &softmax(), &["y"]), 9, first), 9, second));
        assert_close(&run(&load(&model).unwrap(), &x), &expected, 1e-6);
    }
}

#[test]
fn a_signal_of_rank_2_is_real() {
    let stft = node("STFT", &["x", "two", "", "two"], &["y"]);
    let model = Model::new(17, &["1", "n"], [stft])
        .with(super::model::tensor("two", super::model::INT64, &[]).int(7, 2));
    let y = run(&load(&model).unwrap(), &cpu(&[1.0, 2.0, 3.0, 5.0], &[1, 4]));
    assert_close(&y, &cpu(&[3.0, 0.0, -1.0, 0.0, 8.0, 0.0, -2.0, 0.0], &[1, 2, 2, 2]), 1e-6);
}

fn batch_norm(opset: i64, outputs: &[&str], spatial: Option<i64>, shape: &[i64]) -> Graph {
    let mut step = node("BatchNormalization", &["x", "scale", "bias", "mean", "variance"], outputs);
    step = spatial.into_iter().fold(step, |step, spatial| step.attribute("spatial", spatial));
    let parameters =
        [("scale", [1.0, 2.0]), ("bias", [0.0, 1.0]), ("mean", [1.0, 0.0]), ("variance", [4.0, 1.0])];
    let with = |model: Model, (name, values): (&str, [f32; 2])| model.with(floats(name, &values, shape));
    load(&parameters.into_iter().fold(Model::new(opset, &[], [step]), with)).unwrap()
}

#[test]
fn batch_normalization_with_five_outputs_trains() {
    let mut graph = batch_norm(9, &["y", "a", "b", "c", "d"], None, &[2]);
    graph.outputs.extend(["a", "b", "c", "d"].map(String::from));
    let outputs =
        graph.compile(Device::Cpu).unwrap().run(&[("x", &cpu(&[1.0, 0.0, 3.0, 8.0], &[2, 2]))]).unwrap();
    assert_close(&outputs[0].1, &cpu(&[-1.0, -1.0, 1.0, 3.0], &[2, 2]), 1e-5);
    for (output, expected) in outputs[1..].iter().zip([[1.1, 0.4], [3.7, 2.5], [2.0, 4.0], [1.0, 0.25]]) {
        assert_close(&output.1, &cpu(&expected, &[2]), 1e-5);
    }
}

#[test]
fn batch_normalization_that_is_not_spatial_has_statistics_for_each_element() {
    let y = run(&batch_norm(7, &["y"], Some(0), &[1, 2]), &cpu(&[1.0, 0.0, 3.0, 8.0], &[2, 1, 2]));
    assert_close(&y, &cpu(&[0.0, 1.0, 1.0, 17.0], &[2, 1, 2]), 1e-5);
}

#[test]
fn an_initializer_is_the_default_of_its_input() {
    let model =
        Model::new(13, &["2"], [node("Add", &["x", "w"], &["y"])]).with(floats("w", &[1.0, 2.0], &[2]));
    let (graph, x) = (load_with(&model, further_input("w", FLOAT)), cpu(&[10.0, 20.0], &[2]));
    assert_close(&fed(&graph, &[("x", &x)]), &cpu(&[11.0, 22.0], &[2]), 0.0);
    assert_close(&fed(&graph, &[("x", &x), ("w", &x)]), &cpu(&[20.0, 40.0], &[2]), 0.0);

    let of_ir_3 = load_with(&model, further_input("w", FLOAT).int(1, 3)).compile(Device::Cpu).unwrap();
    assert_fails(of_ir_3.run(&[("x", &x), ("w", &x)]), &["no input `w`"]);
}

#[test]
fn an_initializer_whose_value_a_translator_needs_is_a_constant() {
    let sum = node("ReduceSum", &["x", "axes"], &["y"]).attribute("noop_with_empty_axes", 1);
    let graph = load_with(
        &Model::new(13, &["2"], [sum]).with(integers("axes", &[0])),
        further_input("axes", super::model::INT64),
    );
    assert_close(&run(&graph, &cpu(&[1.0, 2.0], &[2])), &cpu(&[3.0], &[1]), 0.0);
}

#[test]
fn axes_that_share_a_name_may_differ() {
    let model = Model::new(13, &["n"], [node("Concat", &["x", "w"], &["y"]).attribute("axis", 0)]);
    let (graph, folder) = (load_with(&model, further_input("w", FLOAT)), tempdir().unwrap());
    graph.save(folder.path().join("model.json")).unwrap();
    for graph in [graph, Graph::load(folder.path().join("model.json")).unwrap()] {
        assert_eq!(graph.inputs[1].shape, Some(vec![Extent::Labelled("n".into())]));
        assert_eq!(graph.validate().unwrap().describe("w"), "float32[n]");
        let y = fed(&graph, &[("x", &cpu(&[1.0], &[1])), ("w", &cpu(&[2.0, 3.0], &[2]))]);
        assert_close(&y, &cpu(&[1.0, 2.0, 3.0], &[3]), 0.0);
    }
}

#[test]
fn retired_ops_run() {
    let with_float = |step: Message, name: &str, value| {
        step.bytes(5, Message::default().bytes(1, name).float(2, value).int(20, 1))
    };
    let with_both = |op| with_float(with_float(node(op, &["x"], &["y"]), "alpha", 2.0), "beta", 0.5);
    let bias = Message::default().bytes(1, "bias").float(7, 1.0).int(20, 6);
    let crop = node("Crop", &["x"], &["y"]).list_attribute("border", &[1, 0, 0, 0]);
    let cases: [(Message, &[f32]); 7] = [
        (with_both("Affine"), &[0.5, 4.5, -3.5]),
        (with_both("ScaledTanh"), &[0.0, 1.523_188_3, -1.523_188_3]),
        (with_both("ParametricSoftplus"), &[1.386_294_4, 2.626_523_4, 0.626_523_4]),
        (with_float(node("ImageScaler", &["x"], &["y"]), "scale", 2.0).bytes(5, bias), &[1.0, 5.0, -3.0]),
        (crop.clone(), &[2.0, -2.0]),
        (crop.list_attribute("scale", &[1, 1]), &[2.0]),
        (node("DynamicSlice", &["x", "two", "three", "three"], &["y"]), &[-2.0]),
    ];
    for (step, expected) in cases {
        let model = Model::new(9, &[], [step]).with(integers("two", &[2])).with(integers("three", &[3]));
        let y = run(&load(&model).unwrap(), &cpu(&[0.0, 2.0, -2.0], &[1, 1, 1, 3]));
        assert_close(&y, &cpu(expected, &[1, 1, 1, expected.len()]), 1e-6);
    }
}

#[test]
fn axes_may_repeat_and_auto_pad_may_be_empty() {
    let x = cpu(&[1.0, 3.0], &[1, 1, 2]);
    let mean = node("ReduceMean", &["x"], &["y"]).list_attribute("axes", &[2, -1]);
    let pool = node("AveragePool", &["x"], &["y"])
        .list_attribute("kernel_shape", &[2])
        .text_attribute("auto_pad", "");
    for step in [mean, pool] {
        assert_close(
            &run(&load(&Model::new(13, &["1", "1", "2"], [step])).unwrap(), &x),
            &cpu(&[2.0], &[1, 1, 1]),
            0.0,
        );
    }
}

#[test]
fn the_last_initializer_of_a_name_counts() {
    let model = Model::new(13, &["1"], [node("Add", &["x", "w"], &["y"])]);
    let graph = load(&model.with(floats("w", &[1.0], &[1])).with(floats("w", &[2.0], &[1]))).unwrap();
    assert_close(&run(&graph, &cpu(&[10.0], &[1])), &cpu(&[12.0], &[1]), 0.0);
}
