//! What a release stored opens whole in every later one.
//!
//! `tests/promises/stored` has a folder for each release, written once by that release's [`store`] and never changed.

use std::{fs, path::Path};

use ndgraph::{DType, DTypeSet, Device, Graph, NDArray, Node, load_arrays, save_arrays};
use ndgraph_runtime::Scalar;
use serde_json::json;

use crate::support::array;

const RELEASES: &str = "tests/promises/stored";
const THIS_RELEASE: &str = concat!(env!("CARGO_PKG_VERSION_MAJOR"), ".", env!("CARGO_PKG_VERSION_MINOR"));

fn floats(elements: &[f32], shape: &[usize]) -> NDArray {
    array(Device::Cpu, elements, shape)
}

fn grid(dtype: DType) -> NDArray {
    NDArray::from_scalars(dtype, &[2, 3], [0, 1, 2, -3, 100, 0].map(Scalar::Int)).unwrap()
}

fn arrays() -> Vec<(String, NDArray)> {
    let others = [
        ("rank 0", floats(&[2.5], &[])),
        ("empty", floats(&[], &[2, 0])),
        ("größe/not finite", floats(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN], &[3])),
        ("widest", array(Device::Cpu, &[u64::MAX], &[1])),
    ];
    let grids = DTypeSet::ALL.iter().map(|dtype| (dtype.name(), grid(dtype)));
    grids.chain(others).map(|(name, array)| (name.into(), array)).collect()
}

/// It has every key of the format, and every op that exists only in graphs.
fn graph_with_every_key(scratch: &Path) -> Graph {
    let node =
        |op: &str, inputs: &[&str], output: &str| json!({"op": op, "inputs": inputs, "outputs": [output]});
    let with = |op, inputs, output, args| {
        let mut node = node(op, inputs, output);
        node["args"] = args;
        node
    };
    let nodes = [
        json!({"op": "scaled", "name": "thrice", "inputs": ["x"], "outputs": ["tripled"], "args": {"by": 3}}),
        with("reduce_sum", &["ramp"], "ramp_sum", json!({"axes": [0], "keep_dims": true})),
        with("cast", &["tripled"], "bytes", json!({"dtype": "uint8"})),
        json!({"op": "range", "inputs": [null, "limit"], "outputs": ["below_limit"]}),
        json!({"op": "while", "inputs": ["one"], "outputs": ["power"], "args": {"max_iterations": 9},
            "condition": {"inputs": ["v"], "nodes": [node("less", &["v", "limit"], "more")], "outputs": ["more"]},
            "body": {"inputs": ["v"], "nodes": [node("add", &["v", "v"], "next")], "outputs": ["next"]}}),
        node("noop", &["power"], "is_done"),
        json!({"op": "if", "inputs": ["is_done"], "outputs": ["chosen"],
            "then": {"nodes": [node("neg", &["one"], "negated")], "outputs": ["negated"]},
            "else": {"nodes": [], "outputs": ["one"]}}),
        with("create_list", &[], "new", json!({"size": 1, "dtype": "float32", "element_shape": [2]})),
        json!({"op": "scatter_list", "inputs": ["new", null, "x"], "outputs": ["rows"], "args": {"indices": [0]}}),
        json!({"op": "write_list", "inputs": ["rows", null, "total"], "outputs": ["written"]}),
        node("clone_list", &["written"], "cloned"),
        with("gather_list", &["cloned"], "gathered", json!({"indices": [1, 0]})),
        with("unstack_list", &["gathered"], "columns", json!({"axis": 1})),
        with("read_list", &["columns"], "last_column", json!({"index": -1})),
        json!({"op": "split_list", "inputs": ["columns", "total"], "outputs": ["split"], "args": {"sizes": [1, 1]}}),
        node("concat_list", &["split"], "joined"),
        node("stack_list", &["columns"], "stacked"),
        node("size_list", &["columns"], "size"),
        node("after", &["size", "joined"], "count"),
        node("add", &["total", "last_column"], "next_total"),
    ];
    let text = json!({
        "ndgraph": 2,
        "functions": {"scaled": {
            "doc": "The sums of x * by + offset.",
            "inputs": [{"name": "x", "dtype": "float32|float64"}], "args": {"by": 2.0, "axis": 0}, "constants": {"offset": 1},
            "nodes": [
                node("multiply", &["x", "by"], "product"),
                node("add", &["product", "offset"], "terms"),
                with("reduce_sum", &["terms"], "y", json!({"axes": "$axis"}))
            ],
            "outputs": ["y"], "samples": [[[3, 2]]]
        }},
        "inputs": {
            "x": {"dtype": "float32", "shape": ["batch", 2]},
            "limit": {"dtype": "int64", "default": "usual_limit"},
            "unused": {"dtype": "bool", "shape": [null]}
        },
        "constants": {
            "one": {"dtype": "int64", "data": 1},
            "usual_limit": {"dtype": "int64", "data": 3},
            "ramp": {"dtype": "float32", "data": Vec::from_iter(0..100)},
            "odd": {"dtype": "float16", "data": ["inf", "-inf", "nan", 0.5]}
        },
        "variables": {"total": {"dtype": "float32", "data": [10, 20]}},
        "nodes": nodes,
        "outputs": ["bytes", "ramp_sum", "below_limit", "power", "chosen", "stacked", "joined", "count", "odd"],
        "updates": {"total": "next_total"}
    });
    fs::write(scratch.join("source.json"), text.to_string()).unwrap();
    Graph::load(scratch.join("source.json")).unwrap()
}

/// The loss is the square of the first element of `x · w`.
fn gradients() -> Graph {
    let graph = Graph::new()
        .input("x", DType::Float32, [1.into(), 2.into()])
        .constant("w", floats(&[3.0, 5.0, 4.0, 6.0], &[2, 2]))
        .node(Node::new("matmul", &["x", "w"], &["y"]))
        .node(Node::new("unstack", &["y"], &["first", "second"]).arg("axis", 1))
        .node(Node::new("reduce_sqnorm", &["first"], &["loss"]));
    graph.gradients("loss", &["w"]).unwrap()
}

fn store(folder: &Path) {
    save_arrays(folder.join("arrays.npz"), &arrays()).unwrap();
    save_arrays(folder.join("arrays.safetensors"), &arrays()).unwrap();
    grid(DType::BFloat16).save(folder.join("grid.npy")).unwrap();
    grid(DType::Float32).save(folder.join("grid.bin")).unwrap();
    gradients().save(folder.join("gradients.json")).unwrap();
    let graph = graph_with_every_key(tempfile::tempdir().unwrap().path());
    graph.save(folder.join("graph.json")).unwrap();
    let compiled = graph.compile(Device::Cpu).unwrap();
    compiled.run(&[("x", &floats(&[1.0, 2.0], &[1, 2]))]).unwrap();
    compiled.save_checkpoint(folder.join("checkpoint.safetensors")).unwrap();
}

#[track_caller]
fn assert_same(got: &[(String, NDArray)], expected: &[(impl AsRef<str>, NDArray)]) {
    assert_eq!(got.len(), expected.len());
    for (name, expected) in expected {
        let (_, got) = got.iter().find(|entry| entry.0 == name.as_ref()).unwrap();
        // As text, which tells apart all values but NaNs.
        let show = |array: &NDArray| format!("{} {:?}", array.shape_info(), array.to_scalars().unwrap());
        assert_eq!(show(got), show(expected), "{}", name.as_ref());
    }
}

fn open(folder: &Path) {
    assert_same(&load_arrays(folder.join("arrays.npz")).unwrap(), &arrays());
    assert_same(&load_arrays(folder.join("arrays.safetensors")).unwrap(), &arrays());
    assert_same(&load_arrays(folder.join("grid.npy")).unwrap(), &[("grid", grid(DType::BFloat16))]);
    assert_same(&load_arrays(folder.join("grid.bin")).unwrap(), &[("grid", grid(DType::Float32))]);

    let compile = |name| Graph::load(folder.join(name)).unwrap().compile(Device::Cpu).unwrap();
    let x = floats(&[1.0, 2.0], &[1, 2]);
    let expected = [("loss", floats(&[121.0], &[])), ("w_grad", floats(&[22.0, 0.0, 44.0, 0.0], &[2, 2]))];
    assert_same(&compile("gradients.json").run(&[("x", &x)]).unwrap(), &expected);

    let integers = |elements: &[i64], shape| array(Device::Cpu, elements, shape);
    let odd = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.5].map(Scalar::Float);
    let expected = [
        ("bytes", array(Device::Cpu, &[4u8, 7], &[2])),
        ("ramp_sum", floats(&[4950.0], &[1])),
        ("below_limit", integers(&[0, 1, 2], &[3])),
        ("power", integers(&[4], &[])),
        ("chosen", integers(&[-1], &[])),
        ("stacked", floats(&[10.0, 1.0, 20.0, 2.0], &[2, 2])),
        ("joined", floats(&[10.0, 20.0], &[2])),
        ("count", integers(&[2], &[])),
        ("odd", NDArray::from_scalars(DType::Float16, &[4], odd).unwrap()),
    ];
    let after_a_run = [("total", floats(&[30.0, 22.0], &[2]))];
    let (started, resumed) = (compile("graph.json"), compile("graph.json"));
    assert_same(&started.run(&[("x", &x)]).unwrap(), &expected);
    assert_same(&started.variables().unwrap(), &after_a_run);
    resumed.load_checkpoint(folder.join("checkpoint.safetensors")).unwrap();
    assert_same(&resumed.variables().unwrap(), &after_a_run);
}

#[test]
fn the_files_of_every_release_open() {
    let own = Path::new(RELEASES).join(THIS_RELEASE);
    if !own.exists() {
        fs::create_dir_all(&own).unwrap();
        store(&own);
        panic!("{} was missing and is now written; commit it", own.display());
    }
    fs::read_dir(RELEASES).unwrap().for_each(|release| open(&release.unwrap().path()));
}

#[test]
fn what_is_stored_now_opens() {
    let folder = tempfile::tempdir().unwrap();
    store(folder.path());
    open(folder.path());
}
