//! No save destroys what it was not asked to write.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use ndgraph::{Device, Graph, NDArray, Node, save_arrays};
use serde_json::json;

use super::Folder;
use crate::{
    onnx::model::{Model, external_floats, node},
    support::{array, assert_fails},
};

/// Too many to be written inline.
fn hundred(value: i32) -> NDArray {
    array(Device::Cpu, &[value; 100], &[100])
}

/// `y` is 100 times `weight`, and each run doubles the variable `count`.
fn step(weight: i32) -> Graph {
    Graph::new()
        .constant("w", hundred(weight))
        .variable("count", hundred(1))
        .node(Node::new("reduce_sum", &["w"], &["y"]))
        .node(Node::new("add", &["count", "count"], &["next"]))
        .update("count", "next")
        .output("y")
}

impl Folder {
    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    fn assert_gives(&self, graph: &str, y: i32) {
        let printed = self.succeed(&format!("run {graph} --device cpu"));
        assert_eq!(printed.lines().last(), Some(y.to_string().as_str()), "{graph}");
    }

    /// A graph like [`step`] whose weights are in a file that its user made, and which holds `others` too.
    fn write_by_hand(&self, others: &[&str]) {
        let names = ["w", "count"].iter().chain(others);
        let arrays: Vec<_> = names.map(|&name| (name.to_owned(), hundred(3))).collect();
        save_arrays(self.path("model.safetensors"), &arrays).unwrap();
        let file = json!({"file": "model.safetensors"});
        let nodes = json!([{"op": "reduce_sum", "inputs": ["w"], "outputs": ["y"]}]);
        let graph = json!({
            "ndgraph": 1, "constants": {"w": file}, "variables": {"count": file}, "nodes": nodes, "outputs": ["y"]
        });
        self.write("model.json", graph.to_string());
    }
}

#[test]
fn a_graph_never_replaces_weights_that_its_user_made() {
    for others in [&[][..], &["unread"]] {
        for line in ["convert model.json model.json", "convert graph.json model.json"] {
            let folder = Folder::new();
            folder.write_by_hand(others);
            step(3).save(folder.path("graph.json")).unwrap();
            let before = folder.read("model.safetensors");
            folder.succeed(line);
            assert_eq!(folder.read("model.safetensors"), before);
            folder.assert_gives("model.json", 300);
        }
    }
}

#[test]
fn a_graph_replaces_its_own_weights_only_while_nothing_else_needs_them() {
    let spoilers: [fn(&Folder); 4] = [
        |folder| folder.write("backup.json", folder.read("a.json")),
        |folder| fs::set_permissions(folder.path("a.safetensors"), Permissions::from_mode(0o444)).unwrap(),
        |folder| {
            fs::rename(folder.path("a.safetensors"), folder.path("shared.safetensors")).unwrap();
            symlink("shared.safetensors", folder.path("a.safetensors")).unwrap();
        },
        |folder| {
            let mut graph: serde_json::Value = serde_json::from_slice(&folder.read("a.json")).unwrap();
            graph["variables"] = json!({});
            folder.write("a.json", graph.to_string());
        },
    ];
    for spoil in spoilers {
        let folder = Folder::new();
        let count_files = || fs::read_dir(folder.path("")).unwrap().count();
        (1..3).for_each(|weight| step(weight).save(folder.path("a.json")).unwrap());
        assert_eq!(count_files(), 4);
        spoil(&folder);
        let (weights, files) = (folder.read("a.safetensors"), count_files());
        (3..6).for_each(|weight| step(weight).save(folder.path("a.json")).unwrap());
        assert_eq!((folder.read("a.safetensors"), count_files()), (weights, files + 1));
        folder.assert_gives("a.json", 500);
    }
}

#[test]
fn a_graph_saved_through_a_link_loads_by_either_name() {
    let folder = Folder::new();
    fs::create_dir(folder.path("runs")).unwrap();
    symlink("runs/v1.json", folder.path("latest.json")).unwrap();
    for weight in 1..4 {
        if weight == 3 {
            // It would hide the file of the same name beside the target.
            folder.write("v1.safetensors", "something else");
        }
        step(weight).save(folder.path("latest.json")).unwrap();
        assert!(folder.path("latest.json").is_symlink());
        folder.assert_gives("latest.json", 100 * weight);
        folder.assert_gives("runs/v1.json", 100 * weight);
    }
}

#[test]
fn a_read_only_graph_keeps_its_weights() {
    let folder = Folder::new();
    step(1).save(folder.path("a.json")).unwrap();
    fs::set_permissions(folder.path("a.json"), Permissions::from_mode(0o444)).unwrap();
    assert_fails(step(2).save(folder.path("a.json")), &["a.json", "read-only"]);
    folder.assert_gives("a.json", 100);
}

#[test]
fn nothing_else_is_saved_over_a_graphs_weights() {
    let folder = Folder::new();
    folder.write_by_hand(&[]);
    symlink("model.safetensors", folder.path("link.safetensors")).unwrap();
    for option in
        ["run model.json --save-checkpoint", "run model.json -o", "bench model.json --profile --trace"]
    {
        for file in ["model.safetensors", "./link.safetensors", "model.json"] {
            folder.fail(&format!("{option} {file} --device cpu"), &[file, "loaded from this file"]);
        }
    }
    let compiled = Graph::load(folder.path("model.json")).unwrap().compile(Device::Cpu).unwrap();
    assert_fails(compiled.save_checkpoint(folder.path("model.safetensors")), &["loaded from this file"]);
    folder.assert_gives("model.json", 300);

    // This one was never loaded.
    let (graph, weights) = (step(1), folder.path("step.safetensors"));
    graph.save(folder.path("step.json")).unwrap();
    assert_fails(graph.compile(Device::Cpu).unwrap().save_checkpoint(&weights), &["weights of", "step.json"]);
    folder.fail("call neg 1 -o step.safetensors", &["weights of", "step.json"]);
    folder.assert_gives("step.json", 100);
    fs::remove_file(folder.path("step.json")).unwrap();
    hundred(1).save(&weights).unwrap();

    folder.write("w.bin", [1; 8]);
    let model = Model::new(17, &[], [node("Add", &["x", "w"], &["y"])]);
    folder.write("model.onnx", model.with(external_floats("w", &[2], "w.bin", "0")).encode());
    folder.fail("run model.onnx -i x=x.npy -o w.bin", &["w.bin", "loaded from this file"]);
}

#[test]
fn results_checkpoints_and_inputs_do_not_replace_each_other() {
    let folder = Folder::new();
    folder.edit_graph(|graph| graph["variables"]["v"] = json!({"dtype": "int32", "data": [1]}));
    let run = "run graph.json --device cpu -i x=x.npy";
    folder.fail(&format!("{run} -o c.npz --save-checkpoint ./c.npz"), &["c.npz", "is the checkpoint"]);
    folder.succeed(&format!("{run} --save-checkpoint c.npz"));
    folder.fail(&format!("{run} -o c.npz --load-checkpoint c.npz"), &["c.npz", "is the checkpoint"]);
    folder.fail(&format!("{run} --save-checkpoint x.npy"), &["x.npy", "holds inputs"]);
    folder.succeed(&format!("{run} -o x.npy --load-checkpoint c.npz --save-checkpoint c.npz"));
    fs::set_permissions(folder.path("c.npz"), Permissions::from_mode(0o444)).unwrap();
    folder.fail(&format!("{run} --save-checkpoint c.npz"), &["c.npz", "read-only"]);
}

#[test]
fn a_trace_with_no_name_replaces_only_an_earlier_trace() {
    let folder = Folder::new();
    folder.write("trace.json", r#"{"traceEvents": []}"#);
    for _ in 0..2 {
        let report = folder.json("bench graph.json -i x=x.npy --device cpu --seconds 0.01 --profile --json");
        assert_eq!(report["trace"], "trace.2.json");
    }
    assert_eq!(folder.read("trace.json"), br#"{"traceEvents": []}"#);
    assert!(folder.read("trace.2.json").len() > 100);
}
