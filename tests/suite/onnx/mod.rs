//! The ONNX importer. ONNX's own node cases and published models are run by the scripts in tests/models.

pub mod control;
mod lenient;
pub mod model;
mod pitfalls;
mod quantized;

use std::fs;

use ndgraph::{Device, Graph, NDArray, Result};
use tempfile::tempdir;

use self::model::{FLOAT, FLOAT16, Model, external_floats, floats, integers, node, raw, tensor};
use crate::modes::InEveryMode;
use crate::support::{array, assert_close, assert_fails};

fn load(model: &Model) -> Result<Graph> {
    Graph::load(model.save_in(tempdir().unwrap().path()))
}

fn run(graph: &Graph, x: &NDArray) -> NDArray {
    graph.in_every_mode(x.device()).unwrap().run(&[("x", x)]).unwrap().remove(0).1
}

fn ops(graph: &Graph) -> Vec<&str> {
    graph.nodes.iter().map(|node| node.op.as_str()).collect()
}

fn cpu(elements: &[f32], shape: &[usize]) -> NDArray {
    array(Device::Cpu, elements, shape)
}

/// `(x @ w.T + b)²` as one row, with its nodes out of order.
fn dense_layer() -> Model {
    let nodes = [
        node("Reshape", &["squares", "shape"], &["y"]),
        node("Gemm", &["x", "w", "b"], &["z"]).attribute("transB", 1),
        node("Pow", &["z", "two"], &["squares"]),
    ];
    Model::new(13, &["batch", "3"], nodes)
        .with(floats("w", &[1.0, 2.0, 3.0, 0.0, -1.0, 1.0], &[2, 3]))
        .with(floats("b", &[0.5, -2.0], &[2]))
        .with(floats("two", &[2.0], &[]))
        .with(integers("shape", &[1, -1]))
}

fn assert_is_dense_layer(graph: &Graph, device: Device) {
    let x = array(device, &[1f32, 0.0, 1.0, 0.0, 2.0, 0.0], &[2, 3]);
    assert_close(&run(graph, &x), &cpu(&[20.25, 1.0, 20.25, 16.0], &[1, 4]), 1e-6);
}

fn a_model_runs(device: Device) {
    assert_is_dense_layer(&load(&dense_layer()).unwrap(), device);
}

/// ONNX's suite asks for this: the result is -log(1 + exp(-20)), though float32 rounds that sum to 1.
fn log_softmax_keeps_tiny_results(device: Device) {
    let graph = load(&Model::new(13, &["2"], [node("LogSoftmax", &["x"], &["y"])])).unwrap();
    let y = run(&graph, &array(device, &[0f32, -20.0], &[2])).to_vec::<f32>().unwrap();
    assert!((y[0] / -2.061_153_6e-9 - 1.0).abs() < 1e-5 && y[1] == -20.0, "{y:?}");
}

on_each_device!(a_model_runs, log_softmax_keeps_tiny_results);

#[test]
fn random_nodes_have_their_distributions_and_differ_from_each_other() {
    let like = |op, output| node(op, &["x"], &[output]);
    let shaped = |op| node(op, &[], &["y"]).list_attribute("shape", &[2500, 2]);
    let counts = [
        like("Multinomial", "classes").attribute("sample_size", 2),
        node("CastLike", &["classes", "x"], &["y"]),
    ];
    let gap =
        [like("RandomUniformLike", "a"), like("RandomUniformLike", "b"), node("Sub", &["a", "b"], &["y"])];
    let second = 1.0 / (1.0 + (-0.8f32).exp());
    // The opset and the nodes, then the mean and the mean square.
    let cases = [
        (22, vec![shaped("RandomUniform")], [0.5, 1.0 / 3.0]),
        (22, vec![shaped("RandomNormal")], [0.0, 1.0]),
        (22, vec![like("RandomNormalLike", "y")], [0.0, 1.0]),
        (22, vec![like("Bernoulli", "y")], [0.6, 0.6]),
        (22, counts.into(), [second, second]),
        (22, gap.into(), [0.0, 1.0 / 6.0]),
        (6, vec![like("Dropout", "y")], [0.6, 1.04]),
    ];
    let x = cpu(&[0.2, 1.0].repeat(2500), &[2500, 2]);
    for (case, (opset, nodes, moments)) in cases.into_iter().enumerate() {
        let compiled = load(&Model::new(opset, &["n", "2"], nodes)).unwrap().compile(Device::Cpu).unwrap();
        let [y, next] = [(); 2].map(|()| compiled.run(&[("x", &x)]).unwrap().remove(0).1);
        assert_ne!(y.to_vec::<f32>().unwrap(), next.to_vec::<f32>().unwrap());
        assert_eq!(y.shape(), x.shape());
        for (power, expected) in (1..).zip(moments) {
            let mean = y.to_vec::<f32>().unwrap().iter().map(|y| y.powi(power)).sum::<f32>() / 5000.0;
            assert!(
                (mean - expected).abs() < 0.02 + 0.06 * moments[1],
                "case {case}: moment {power} is {mean}"
            );
        }
    }
}

#[test]
fn constant_operands_become_args_and_simpler_ops() {
    let graph = load(&dense_layer()).unwrap();
    assert_eq!(ops(&graph), ["xw_plus_b", "square", "reshape"]);
    assert_eq!(graph.constants.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["w", "b"]);
}

#[test]
fn a_model_converts_to_json_and_back() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.json");
    load(&dense_layer()).unwrap().save(&path).unwrap();
    assert_is_dense_layer(&Graph::load(&path).unwrap(), Device::Cpu);
}

#[test]
fn identity_adds_no_work_and_keeps_its_name() {
    let nodes =
        [node("Identity", &["x"], &["a"]), node("Neg", &["a"], &["b"]), node("Identity", &["b"], &["y"])];
    let mut graph = load(&Model::new(13, &["1"], nodes)).unwrap();
    let writer = graph.nodes.iter().find(|node| node.outputs == ["y"]).unwrap();
    assert_eq!((writer.op.as_str(), &writer.inputs[..]), ("neg", &[Some("x".into())][..]));
    for (name, expected) in [("a", 2.0), ("b", -2.0), ("y", -2.0)] {
        graph.outputs = vec![name.into()];
        assert_close(&run(&graph, &cpu(&[2.0], &[1])), &cpu(&[expected], &[1]), 0.0);
    }
}

#[test]
fn softmax_flattens_before_opset_13() {
    for (opset, share) in [(12, 0.125), (13, 0.5)] {
        for x_shape in [&["n", "2", "4"][..], &[]] {
            let model = Model::new(opset, x_shape, [node("Softmax", &["x"], &["y"]).attribute("axis", 1)]);
            let y = run(&load(&model).unwrap(), &cpu(&[3.0; 8], &[1, 2, 4]));
            assert_close(&y, &cpu(&[share; 8], &[1, 2, 4]), 1e-6);
        }
    }
}

/// ONNX's own cases cover only the newest form of each op.
#[test]
fn operands_are_attributes_in_older_opsets() {
    let op = |name| node(name, &["x"], &["y"]);
    let slice = op("Slice").list_attribute("starts", &[1]).list_attribute("ends", &[9]);
    let cases = [
        (9, slice.list_attribute("axes", &[1]), cpu(&[2.0, 4.0], &[2, 1])),
        (10, op("Pad").list_attribute("pads", &[0, 1, -1, 0]), cpu(&[0.0, 1.0, 2.0], &[1, 3])),
        (12, op("ReduceSum").list_attribute("axes", &[0]), cpu(&[4.0, 6.0], &[1, 2])),
        (17, op("ReduceMax").list_attribute("axes", &[1]), cpu(&[2.0, 4.0], &[2, 1])),
        (12, op("Unsqueeze").list_attribute("axes", &[1]), cpu(&[1.0, 2.0, 3.0, 4.0], &[2, 1, 2])),
    ];
    for (opset, node, expected) in cases {
        let graph = load(&Model::new(opset, &["n", "2"], [node])).unwrap();
        assert_close(&run(&graph, &cpu(&[1.0, 2.0, 3.0, 4.0], &[2, 2])), &expected, 0.0);
    }
}

#[test]
fn a_backward_slice_from_before_the_start_has_the_first_element() {
    for (start, expected) in [(-9, &[1.0][..]), (-2, &[2.0, 1.0]), (i64::MAX, &[3.0, 2.0, 1.0])] {
        let model = Model::new(13, &["n"], [node("Slice", &["x", "start", "end", "", "step"], &["y"])])
            .with(integers("start", &[start]))
            .with(integers("end", &[i64::MIN]))
            .with(integers("step", &[-1]));
        let y = run(&load(&model).unwrap(), &cpu(&[1.0, 2.0, 3.0], &[3]));
        assert_close(&y, &cpu(expected, &[expected.len()]), 0.0);
    }
}

#[test]
fn halves_in_a_list_of_integers_are_bit_patterns() {
    let nodes = [node("Cast", &["w"], &["wide"]).attribute("to", FLOAT), node("Add", &["x", "wide"], &["y"])];
    let model = Model::new(13, &["2"], nodes).with(tensor("w", FLOAT16, &[2]).ints(5, &[0x3c00, 0xc100]));
    assert_close(&run(&load(&model).unwrap(), &cpu(&[0.0; 2], &[2])), &cpu(&[1.0, -2.5], &[2]), 0.0);
}

#[test]
fn unsupported_ops_are_listed_together() {
    let nodes = [
        node("StringSplit", &["x"], &["a"]),
        node("Relu", &["a"], &["b"]).domain("com.example"),
        node("StringSplit", &["b"], &["c"]),
        node("Relu", &["c"], &["y"]),
    ];
    let listed = "unsupported ONNX ops: StringSplit (node `a` and 1 more), com.example.Relu (node `b`)";
    assert_fails(load(&Model::new(20, &["1"], nodes)), &[listed]);
}

#[test]
fn what_a_translator_does_not_read_is_refused() {
    let cases = [
        (6, node("Add", &["x", "x"], &["y"]).attribute("broadcast", 1), "attribute `broadcast`"),
        (13, node("Squeeze", &["x"], &["y"]).attribute("axes", 0), "attribute `axes`"),
        (11, node("ReduceSum", &["x", "x"], &["y"]), "input 1 (`x`)"),
        (13, node("Relu", &["x"], &["y", "extra"]), "output 1 (`extra`)"),
        (13, node("LeakyRelu", &["x"], &["y"]).attribute("alpha", 1), "`alpha` must be a float"),
        (13, node("Cast", &["x"], &["y"]).attribute("to", 8), "string"),
    ];
    for (opset, node, cause) in cases {
        assert_fails(load(&Model::new(opset, &["1"], [node])), &["model.onnx: node `y`", cause]);
    }
}

#[test]
fn pooling_that_runtimes_disagree_on_is_refused() {
    let pool = node("MaxPool", &["x"], &["y"]).list_attribute("kernel_shape", &[3]).attribute("ceil_mode", 1);
    let model = Model::new(12, &["1", "1", "6"], [pool.text_attribute("auto_pad", "VALID")]);
    assert_fails(load(&model), &["node `y` (MaxPool)", "`ceil_mode`", "VALID"]);
}

#[test]
fn faulty_graphs_are_refused() {
    let neg = |from, to| node("Neg", &[from], &[to]);
    let model = |nodes: &[_]| Model::new(13, &["2"], nodes);
    let with_weight = |weight| model(&[node("Add", &["x", "w"], &["y"])]).with(weight);
    let cases = [
        (model(&[neg("y", "a"), neg("a", "y")]), &["cycle", "`a`"][..]),
        (model(&[neg("nowhere", "y")]), &["node `y` (Neg)", "`nowhere`"]),
        (model(&[neg("x", "y"), neg("x", "y")]), &["`y` is written twice"]),
        (model(&[neg("x", "a")]), &["outputs", "`y`"]),
        (Model::new(99, &["2"], [neg("x", "y")]), &["opset 99"]),
        (with_weight(floats("w", &[0.0; 3], &[3])), &["node `y` (Add)", "[3]"]),
        (with_weight(floats("w", &[0.0; 3], &[2])), &["initializer `w`", "8 bytes"]),
        (with_weight(floats("w", &[], &[1 << 40])), &["initializer `w`", "elements"]),
        (with_weight(floats("w", &[], &[-2])), &["initializer `w`", "negative"]),
    ];
    for (model, parts) in cases {
        assert_fails(load(&model), parts);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let (folder, whole) = (tempdir().unwrap(), dense_layer().encode());
    let path = folder.path().join("cut.onnx");
    for len in 1..whole.as_ref().len() {
        fs::write(&path, &whole.as_ref()[..len]).unwrap();
        assert_fails(Graph::load(&path), &["cut.onnx", "cut off"]);
    }
}

#[test]
fn external_data_is_read_only_from_the_models_folder() {
    let root = tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    fs::create_dir(&folder).unwrap();
    let data = [&[0; 3][..], &raw(&[10.0, 20.0])].concat();
    fs::write(folder.join("weights.bin"), &data).unwrap();
    fs::write(&outside, &data).unwrap();
    let load = |location: &str, offset: &str| {
        let model = Model::new(13, &["2"], [node("Add", &["x", "w"], &["y"])]);
        Graph::load(model.with(external_floats("w", &[2], location, offset)).save_in(&folder))
    };

    let y = run(&load("weights.bin", "3").unwrap(), &cpu(&[1.0, 2.0], &[2]));
    assert_close(&y, &cpu(&[11.0, 22.0], &[2]), 0.0);
    assert_fails(load("weights.bin", "4"), &["initializer `w`", "weights.bin", "cut off"]);
    assert_fails(load("weights.bin", &usize::MAX.to_string()), &["initializer `w`", "cut off"]);
    assert_fails(load("weights.bin", "-1"), &["initializer `w`", "offset"]);
    assert_fails(load("absent.bin", "3"), &["initializer `w`", "absent.bin"]);
    for location in ["../outside.bin", outside.to_str().unwrap()] {
        assert_fails(load(location, "3"), &["initializer `w`", "leaves the graph's folder"]);
    }
}
