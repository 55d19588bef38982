//! Files as people save them, and `convert`.

use std::fs;

use ndgraph::Device;
use serde_json::json;

use super::{Folder, PRINTED, graph};
use crate::{
    files::npy_with_shape,
    onnx::model::{Model, external_floats, node},
    samediff::file::File,
    support::array,
};

const RUN: &str = "run graph.json -i x=x.npy";

#[test]
fn ordinary_spellings_give_the_same_result() {
    let (folder, clean) = (Folder::new(), format!("{:#}", graph()));
    let spellings = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("sum", "größe"),
        clean.replace(" 2\n", " 2.0\n").replace(": 1,", ": 1.0,"),
        clean.replace("0.5", "5E-1"),
    ];
    for text in spellings {
        assert_ne!(text, clean);
        folder.write("GRAPH.JSON", &text);
        assert_eq!(folder.succeed("run GRAPH.JSON -i x=x.npy"), PRINTED, "{text}");
    }
}

#[test]
fn what_is_not_json_gets_its_cause_and_cure() {
    let (folder, clean) = (Folder::new(), format!("{:#}", graph()));
    let cases: [(String, &[&str]); 8] = [
        (clean.replace("-3", "-3,"), &["trailing comma", "line", "remove"]),
        (format!("// A layer\n{clean}"), &["line 1", "no comments"]),
        (clean.replace("0.5", "NaN"), &["\"nan\""]),
        (clean.replace("0.5", "-Infinity"), &["\"-inf\""]),
        (clean.replace('"', "'"), &["line 2", "double quotes"]),
        (format!("```json\n{clean}\n```"), &["line 1", "```json"]),
        ("version https://git-lfs.github.com/spec/v1\n".into(), &["git lfs pull"]),
        (String::new(), &["empty"]),
    ];
    for (text, parts) in cases {
        folder.write("graph.json", text);
        folder.fail(RUN, parts);
    }
    folder.write(
        "graph.json",
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    folder.fail(RUN, &["graph.json", "not UTF-8", "save it"]);
}

#[test]
fn a_whole_number_may_have_a_point_in_args_and_data() {
    let folder = Folder::new();
    folder.edit_graph(|graph| {
        graph["constants"]["b"] = json!({"dtype": "int64", "shape": [1.0], "data": [1.0]});
        graph["nodes"] =
            json!([{"op": "gather", "inputs": ["x", "b"], "outputs": ["y"], "args": {"axis": 1.0}}]);
    });
    assert_eq!(folder.succeed(RUN), "y: float32[2, 1]\n[[2.]\n [4.]]\n");
}

#[test]
fn the_order_of_keys_means_nothing() {
    let function = |op: &str| {
        let inputs = json!([{"name": "x", "dtype": "float"}, {"name": "bias", "dtype": "x"}]);
        let nodes = json!([{"op": op, "inputs": ["x", "bias"], "outputs": ["y"]}]);
        json!({"inputs": inputs, "nodes": nodes, "outputs": ["y"], "samples": [[[3.0], [3.0]]]})
    };
    let folder = Folder::new();
    folder.edit_graph(|graph| {
        graph["functions"] = json!({"unbias": function("subtract"), "centre": function("unbias")});
        graph["nodes"][1]["op"] = json!("centre");
        graph.sort_all_objects();
    });
    assert_eq!(folder.succeed(RUN), "y: float32[2, 2]\n[[0.5 5. ]\n [2.5 7. ]]\n");
}

#[test]
fn any_layout_of_an_input_gives_the_same_result() {
    let folder = Folder::new();
    let header = String::from_utf8_lossy(&npy_with_shape("(2, 2)")[1..])
        .replace("<f4", ">f4")
        .replace("False", "True ");
    folder.write(
        "Größe.NPY",
        [b"\x93", header.as_bytes(), &[1f32, 3.0, 2.0, 4.0].map(f32::to_be_bytes).concat()].concat(),
    );
    assert_eq!(folder.succeed("run graph.json -i x=Größe.NPY"), PRINTED);
    folder.write("x.npy", npy_with_shape("(0, 2)"));
    assert_eq!(folder.succeed(RUN), "y: float32[0, 2]\n[]\n");
}

#[test]
fn a_models_extension_may_be_in_upper_case() {
    let folder = Folder::new();
    folder.write("MODEL.ONNX", Model::new(17, &[], [node("Neg", &["x"], &["y"])]).encode());
    assert_eq!(folder.succeed("run MODEL.ONNX -i x=x.npy"), "y: float32[2, 2]\n[[-1. -2.]\n [-3. -4.]]\n");
    folder.write("MODEL.FB", File::default().int("two", 2).nodes("y = add two two").encode());
    assert_eq!(folder.succeed("run MODEL.FB"), "y: int32[]\n4\n");
}

#[test]
fn a_download_that_is_not_the_file_gets_its_cause_and_cure() {
    let folder = Folder::new();
    folder.edit_graph(|graph| graph["constants"]["b"] = json!({"file": "weights.safetensors"}));
    // It is short enough to lie within the pointer.
    let external = external_floats("w", &[2], "model.onnx.data", "0");
    folder.write(
        "external.onnx",
        Model::new(17, &[], [node("Add", &["x", "w"], &["y"])]).with(external).encode(),
    );
    for (contents, parts) in [
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
            ["Git LFS pointer", "git lfs pull"],
        ),
        ("\n<!DOCTYPE html>\n<html lang=\"en\">", ["web page", "raw link"]),
    ] {
        for (file, graph) in [
            ("model.onnx", "model.onnx"),
            ("model.fb", "model.fb"),
            ("model.json", "model.json"),
            ("weights.safetensors", "graph.json"),
            ("model.onnx.data", "external.onnx"),
        ] {
            folder.write(file, contents);
            folder.fail(&format!("run {graph} -i x=x.npy"), &[file, parts[0], parts[1]]);
        }
    }
}

/// The nodes fuse into one kernel, which can fail.
fn names_stay_text_in_kernels(device: Device) {
    let (folder, name) = (Folder::new(), "*/ \"); // %s %n \\ #error é");
    folder.edit_graph(|graph| {
        let body = json!([{"op": "neg", "inputs": ["x"], "outputs": [name]}]);
        graph["functions"]["negate"] =
            json!({"doc": name, "inputs": [{"name": "x", "dtype": "int32"}], "nodes": body, "outputs": [name]});
        graph["inputs"] = json!({"n": {"dtype": "int32", "shape": [name]}});
        graph["constants"] = json!({"/*": {"dtype": "int32", "data": [8, 9]}});
        graph["nodes"] = json!([
            {"op": "negate", "inputs": ["n"], "outputs": [name]},
            {"op": "floordiv", "name": name, "inputs": ["/*", name], "outputs": ["y"]}
        ]);
    });
    let run = format!("run graph.json -i n=n.npy --device {device}");
    array(Device::Cpu, &[-2, -3], &[2]).save(folder.path("n.npy")).unwrap();
    assert_eq!(folder.succeed(&run), "y: int32[2]\n[4 3]\n");
    array(Device::Cpu, &[-2, 0], &[2]).save(folder.path("n.npy")).unwrap();
    folder.fail(&run, &[name, "zero"]);
}

on_each_device!(names_stay_text_in_kernels);

/// A folder whose graph has a constant that is too large to write inline.
fn with_large_constant() -> Folder {
    let folder = Folder::new();
    folder.edit_graph(|graph| {
        graph["constants"]["large"] = json!({"dtype": "int32", "data": (0..5000).collect::<Vec<_>>()});
        graph["outputs"] = json!(["y", "large"]);
    });
    folder
}

#[test]
fn convert_moves_large_constants_beside_the_graph() {
    let folder = with_large_constant();
    let expected = folder.succeed(RUN);
    for source in ["graph.json", "out.json"] {
        folder.succeed(&format!("convert {source} out.json"));
        assert_eq!(folder.succeed("run out.json -i x=x.npy"), expected);
    }
    assert_eq!(folder.arrays("out.safetensors")[0].0, "large");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 4);
    folder.fail("convert graph.json out.onnx", &["out.onnx", ".json"]);
}

#[test]
fn convert_spares_weights_that_are_not_its_own() {
    let folder = with_large_constant();
    folder.write("model.safetensors", "a checkpoint");
    folder.succeed("convert graph.json model.json");
    assert_eq!(folder.succeed("run model.json -i x=x.npy"), folder.succeed(RUN));
    assert_eq!(fs::read(folder.path("model.safetensors")).unwrap(), b"a checkpoint");
}

#[test]
fn a_graph_of_any_name_loads_with_its_format_and_may_name_a_schema() {
    let (folder, mut graph) = (Folder::new(), graph());
    graph["$schema"] = "ndgraph.schema.json".into();
    folder.write("graph.txt", graph.to_string());
    folder.fail("run graph.txt -i x=x.npy", &["graph.txt", "format"]);
    assert_eq!(folder.succeed("run graph.txt --format json -i x=x.npy"), PRINTED);
    folder.succeed("convert graph.txt copy.json --format json");
    folder.fail("inspect graph.json --format onnx", &["graph.json", "ONNX"]);
    assert!(folder.json("schema")["properties"]["$schema"].is_object());
}
