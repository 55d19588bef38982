//! Ops from a graph's `functions` and from a shared library.

use std::fs;

use ndgraph::{Device, Graph, Registry};
use serde_json::{Value, json};

use super::Folder;
use crate::{
    modes::InEveryMode,
    onnx::model::{Model, node},
    programs::c_compiler,
    support::{array, assert_close, assert_fails},
};

const FUNCTIONS: &str = "examples/custom_ops/functions.json";

fn functions_fuse_differentiate_and_survive_saving(device: Device) {
    let folder = Folder::new();
    Graph::load(FUNCTIONS).unwrap().gradients("y", &["x"]).unwrap().save(folder.path("grad.json")).unwrap();
    let values = [0.5f32, -1.0, 3.0, 0.0];
    let feeds = [("x", &array(device, &values, &[1, 4]))];
    let outputs =
        Graph::load(folder.path("grad.json")).unwrap().in_every_mode(device).unwrap().run(&feeds).unwrap();
    let tanh = |x: f32| (x / 2.0).tanh();
    assert_close(
        &outputs[0].1,
        &array(device, &[values.iter().map(|&x| 2.0 * tanh(x) * x).sum::<f32>()], &[1]),
        1e-6,
    );
    assert_close(
        &outputs[1].1,
        &array(device, &values.map(|x| 2.0 * tanh(x) + x * (1.0 - tanh(x).powi(2))), &[1, 4]),
        1e-6,
    );

    let forward = Graph::load(FUNCTIONS).unwrap().compile(device).unwrap();
    forward.run(&feeds).unwrap();
    assert_eq!(forward.planned_steps(), 1);
    assert_fails(Registry::global().get("soft_clip"), &["unknown op"]);
}

on_each_device!(functions_fuse_differentiate_and_survive_saving);

#[test]
fn a_file_of_functions_is_a_plugin() {
    let folder = Folder::new();
    fs::copy(FUNCTIONS, folder.path("ops.JSON")).unwrap();
    assert!(folder.succeed("ops clipped_dot --plugin ops.JSON").contains("clipped_dot(a, b; axis=-1) -> y"));
    let report = folder.json("check soft_clip clipped_dot --json --plugin ops.JSON --device cpu");
    assert!(
        report["failed"] == 0
            && report["cells"].as_array().unwrap().iter().any(|cell| cell["gradient"] == true)
    );
}

#[test]
fn faulty_functions_are_refused_with_the_cause() {
    let function =
        |nodes: Value| json!({"inputs": [{"name": "x", "dtype": "float"}], "nodes": nodes, "outputs": ["y"]});
    let calling = |op: &str, input: &str| function(json!([{"op": op, "inputs": [input], "outputs": ["y"]}]));
    let twice = |op: String| {
        function(
            json!([{"op": op, "inputs": ["x"], "outputs": ["t"]}, {"op": op, "inputs": ["t"], "outputs": ["y"]}]),
        )
    };
    let doubling = (0..60).map(|level| {
        (format!("f{level}"), twice(if level == 0 { "neg".into() } else { format!("f{}", level - 1) }))
    });
    let folder = Folder::new();
    for (functions, parts) in [
        (json!({"relu": calling("neg", "x")}), &["`relu` is taken"][..]),
        (json!({"f": calling("f", "x")}), &["function `f`", "unknown op `f`"]),
        (json!({"f": calling("neg", "y")}), &["function `f`", "cycle"]),
        (json!({"f": calling("g", "x"), "g": calling("f", "x")}), &["function `f`", "function `g`", "cycle"]),
        (
            json!({"f": {"inputs": vec![json!({"name": "x", "dtype": "any"}); 2], "nodes": [], "outputs": ["x"]}}),
            &["`x`", "twice"],
        ),
        (json!({"f": calling("neg", "z")}), &["function `f`", "no value `z`"]),
        (
            json!({"f": {"inputs": [{"name": "x", "dtype": "flaot32"}], "nodes": [], "outputs": ["x"]}}),
            &["function `f`", "float32"],
        ),
        (json!({"f": {"cuda": "__global__ void kernel() {}"}}), &["cuda"]),
        (Value::Object(doubling.collect()), &["function `f13`", "10000"]),
    ] {
        folder.edit_graph(|graph| graph["functions"] = functions);
        folder.fail("run graph.json -i x=x.npy", parts);
    }
}

/// Builds the example as `name`, with each of `edits` made to its source.
fn build_plugin(folder: &Folder, name: &str, edits: &[(&str, &str)]) {
    let source = fs::read_to_string("examples/custom_ops/differences.c").unwrap();
    folder.write("plugin.c", edits.iter().fold(source, |source, (old, new)| source.replace(old, new)));
    let mut compiler = c_compiler();
    compiler.args(["-shared", "-fPIC", "-Iinclude", "-o"]).args([folder.path(name), folder.path("plugin.c")]);
    assert!(compiler.status().unwrap().success());
}

#[test]
fn a_librarys_op_is_listed_checked_called_and_serves_onnx() {
    let folder = Folder::new();
    build_plugin(&folder, "ops.so", &[]);
    assert!(folder.succeed("ops --plugin ops.so").contains("row_differences"));
    assert_eq!(folder.json("check row_differences --json --plugin ops.so --device cpu")["failed"], 0);
    assert!(
        folder
            .succeed("call row_differences x.npy --arg scale=-2 --plugin ops.so")
            .contains("[[-2.]\n [-2.]]")
    );
    folder.fail("call row_differences [1.0] --plugin ops.so", &["row_differences", "must be a matrix"]);

    let nodes = [node("row_differences", &["x"], &["y"]).domain("example.org").attribute("scale", 3)];
    let model = Model::new(17, &["rows", "2"], nodes).save_in(folder.0.path());
    let line = format!("run {} -i x=x.npy", model.file_name().unwrap().display());
    assert!(folder.succeed(&format!("{line} --plugin ops.so")).contains("[[3.]\n [3.]]"));
    folder.fail(&line, &["unsupported", "example.org.row_differences"]);
}

#[test]
fn a_faulty_library_is_refused_and_adds_nothing() {
    let folder = Folder::new();
    build_plugin(&folder, "newer.so", &[("= NDGRAPH_ABI_VERSION", "= 2")]);
    build_plugin(&folder, "other.so", &[("plugin_entry", "entry")]);
    let second = "}, {.name = \"relu\", .input_count = 1, .inputs = inputs, .output_count = 1, .shape = shape, .cpu = on_cpu}};\n\nconst";
    build_plugin(&folder, "clash.so", &[("}};\n\nconst", second), ("op_count = 1", "op_count = 2")]);
    let registry = Registry::new();
    for (file, cause) in [
        ("newer.so", "ABI version 2"),
        ("other.so", "no `ndgraph_plugin_entry`"),
        ("clash.so", "`relu` is taken"),
        ("x.npy", "not a shared library"),
        ("absent.so", "No such file"),
    ] {
        // SAFETY: the libraries are the example, whose functions are never called here.
        assert_fails(unsafe { registry.load(folder.path(file)) }, &[file, cause]);
        assert_fails(registry.get("row_differences"), &["unknown op"]);
    }
}

#[test]
fn inspect_marks_a_function_with_a_part_on_the_host() {
    let folder = Folder::new();
    let graph = serde_json::json!({
        "ndgraph": 2,
        "functions": {"best_path": {
            "inputs": [{"name": "x", "dtype": "float"}, {"name": "lengths", "dtype": "integer"}],
            "nodes": [{"op": "ctc_beam_decode", "inputs": ["x", "lengths"], "outputs": ["tokens"]}],
            "outputs": ["tokens"]
        }},
        "inputs": {"x": {"dtype": "float32", "shape": [4, 1, 3]}, "n": {"dtype": "int32", "shape": [1]}},
        "nodes": [{"op": "best_path", "inputs": ["x", "n"], "outputs": ["y"]}],
        "outputs": ["y"]
    });
    folder.write("graph.json", graph.to_string());
    assert!(folder.succeed("inspect graph.json").contains("best_path(x, n)  (runs on the host)"));
    assert!(folder.succeed("inspect graph.json --dot").contains("best_path (runs on the host)"));
}
