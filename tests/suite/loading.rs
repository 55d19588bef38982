//! A loaded graph owns its weights, unless it is asked to map them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ndgraph::{DType, Device, Graph, NDArray, Node};
use serde_json::json;
use tempfile::tempdir;

use crate::{
    onnx::model::{FLOAT, Message, Model, external_floats, floats, node, raw, tensor},
    samediff::file::{self, File},
    support::array,
};

/// Enough to be mapped, and to move to a GPU.
const LEN: usize = 100_000;

fn weights() -> Vec<f32> {
    (0..LEN).map(|index| index as f32).collect()
}

/// Writes `y = x + w` in each way that can hold `w`, and returns the graphs' files.
fn write_graphs(folder: &Path) -> Vec<PathBuf> {
    let (w, shape) = (weights(), [LEN as i64]);
    let write = |name: &str, bytes: &[u8]| {
        fs::write(folder.join(name), bytes).unwrap();
        folder.join(name)
    };
    let add = || node("Add", &["x", "w"], &["y"]);
    let onnx =
        |name, initializer| write(name, Model::new(17, &[], [add()]).with(initializer).encode().as_ref());
    let value = Message::default().bytes(1, "value").bytes(5, floats("", &w, &shape)).int(20, 4);
    let constant = node("Constant", &[], &["w"]).bytes(5, value);
    write("data", &raw(&w));
    let mut samediff = File::default();
    let big_endian = w.iter().flat_map(|value| value.to_be_bytes()).collect();
    samediff.placeholder("x", file::FLOAT, &[]).stored(
        "w",
        file::FLOAT,
        &[1, LEN as i64, 1, 1 << 13, 1, 99],
        big_endian,
    );
    let mut graphs = vec![
        onnx("raw.onnx", floats("w", &w, &shape)),
        onnx("list.onnx", tensor("w", FLOAT, &shape).bytes(4, raw(&w))),
        onnx("external.onnx", external_floats("w", &shape, "data", "0")),
        write("constant.onnx", Model::new(17, &[], [constant, add()]).encode().as_ref()),
        write("graph.fb", &samediff.typed("y = add x w", 21, 0, &[file::FLOAT]).encode()),
    ];
    for (format, kind) in [
        ("safetensors", "constants"),
        ("npy", "constants"),
        ("npz", "constants"),
        ("safetensors", "variables"),
    ] {
        let file = format!("{kind}.{format}");
        array(Device::Cpu, &w, &[LEN]).save(folder.join(&file)).unwrap();
        let graph = json!({
            "ndgraph": 1,
            "inputs": {"x": {"dtype": "float32", "shape": []}},
            kind: {"w": {"file": file}},
            "nodes": [{"op": "add", "inputs": ["x", "w"], "outputs": ["y"]}],
            "outputs": ["y"]
        });
        graphs.push(write(&format!("{file}.json"), graph.to_string().as_bytes()));
    }
    graphs
}

#[track_caller]
fn assert_has_weights(graph: &Graph, device: Device) {
    let outputs = graph.compile(device).unwrap().run(&[("x", &NDArray::scalar(0f32).unwrap())]).unwrap();
    assert!(outputs[0].1.to_vec::<f32>().unwrap() == weights());
}

fn a_loaded_graph_does_not_depend_on_its_files(device: Device) {
    for damage in [vec![0xff; 8 * LEN], Vec::new()] {
        let folder = tempdir().unwrap();
        let graphs: Vec<_> =
            write_graphs(folder.path()).iter().map(|path| Graph::load(path).unwrap()).collect();
        fs::read_dir(folder.path())
            .unwrap()
            .for_each(|file| fs::write(file.unwrap().path(), &damage).unwrap());
        for graph in &graphs {
            // The host gets back the weights that have moved to a GPU.
            [device, Device::Cpu, device].into_iter().for_each(|device| assert_has_weights(graph, device));
        }
    }
}

fn a_mapped_graph_gives_the_same_and_may_be_saved_over(device: Device) {
    let folder = tempdir().unwrap();
    let saved = folder.path().join("saved.json");
    for path in write_graphs(folder.path()) {
        // SAFETY: the files are only replaced by renaming.
        let load = |path: &Path| unsafe { Graph::load_mapped(path) }.unwrap();
        load(&path).save(&saved).unwrap();
        let graph = load(&saved);
        let zeros = NDArray::zeros(DType::Float32, &[LEN], ndgraph::Order::C).unwrap();
        Graph::new()
            .constant("w", zeros)
            .node(Node::new("neg", &["w"], &["y"]))
            .output("y")
            .save(&saved)
            .unwrap();
        assert_has_weights(&graph, device);
    }
}

on_each_device!(
    a_loaded_graph_does_not_depend_on_its_files,
    a_mapped_graph_gives_the_same_and_may_be_saved_over
);

#[test]
fn a_weight_keeps_its_values_after_the_cpu_has_repacked_it() {
    let (k, n) = (37, 150);
    let values = Vec::from_iter((0..k * n).map(|index| index as f32));
    let by_rows = || array(Device::Cpu, &values, &[k, n]);
    let by_columns = array(Device::Cpu, &values, &[n, k]).permute(&[1, 0]).unwrap();
    let backwards = by_rows().slice(1, ndgraph::Slice::new(None, None, -1)).unwrap();
    for w in [by_rows(), by_columns, backwards] {
        let before = w.to_vec::<f32>().unwrap();
        let graph = Graph::new()
            .input("x", DType::Float32, [1.into(), k.into()])
            .constant("w", w.clone())
            .node(Node::new("matmul", &["x", "w"], &["y"]))
            .output("y");
        let first_row = array(Device::Cpu, &Vec::from_iter((0..k).map(|row| f32::from(row == 0))), &[1, k]);
        for _ in 0..2 {
            let outputs = graph.compile(Device::Cpu).unwrap().run(&[("x", &first_row)]).unwrap();
            assert_eq!(outputs[0].1.to_vec::<f32>().unwrap(), before[..n]);
        }
        assert_eq!(w.to_vec::<f32>().unwrap(), before);
    }
}
