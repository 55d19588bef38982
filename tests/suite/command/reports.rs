//! The subcommands that report: `ops`, `check`, `bench`, `inspect` and `devices`.

use ndgraph::{Device, Registry};
use serde_json::json;

use super::Folder;

/// The lines of `text`, with single spaces between their words.
pub fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn inspect_shows_subgraphs_and_what_they_read() {
    let folder = Folder::new();
    folder.edit_graph(|graph| {
        graph["inputs"]["c"] = json!({"dtype": "bool", "shape": []});
        let then = json!({"nodes": [{"op": "neg", "inputs": ["x"], "outputs": ["n"]}], "outputs": ["n"]});
        graph["nodes"] = json!([{"op": "if", "inputs": ["c"], "outputs": ["y"], "then": then, "else": {"outputs": ["x"]}}]);
    });
    let listing = folder.succeed("inspect graph.json");
    assert!(
        listing.contains("= if(c)\n      then() -> n\n        n = neg(x)\n      else() -> x\n"),
        "{listing}"
    );
    assert!(folder.succeed("inspect graph.json --dot").contains("v0 -> v3"));
}

#[test]
fn the_op_reference_is_current() {
    let written = std::fs::read_to_string("docs/ops.md").unwrap().replace("\r\n", "\n");
    assert!(written == Folder::new().succeed("ops --markdown"), "run `ndgraph ops --markdown > docs/ops.md`");
}

#[test]
fn ops_lists_every_record_and_describes_one() {
    let (folder, mut ops) = (Folder::new(), Registry::global().ops().unwrap());
    // Ops that other tests declare are linked into this binary, but not into the command.
    ops.retain(|op| !op.name().starts_with("test_"));
    let records = folder.json("ops --json");
    let names: Vec<_> =
        records.as_array().unwrap().iter().map(|record| record["name"].as_str().unwrap()).collect();
    assert_eq!(names, ops.iter().map(|op| op.name()).collect::<Vec<_>>());
    assert_eq!(folder.succeed("ops").lines().count(), ops.len());
    assert_eq!(folder.json("ops equal --json")[0]["aliases"], json!(["equal"]));
    assert!(folder.succeed("ops softmax").starts_with("softmax(x; axis="));
    folder.fail("ops sofmax", &["`softmax`?"]);
}

#[test]
fn check_prints_a_grid_with_progress() {
    let folder = Folder::new();
    let (code, stdout, stderr) = folder.outcome("check exp sequence_mask exp --device cpu");
    let lines = lines(&stdout);
    assert_eq!(code, Some(0));
    assert_eq!(lines[0], "op bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 gradient cells layouts");
    assert_eq!(lines[1], "exp - - - - - - - - - ok ok ok ok ok 14 all");
    assert!(lines.contains(&format!("uint16{}", " ok".repeat(13))), "{stdout}");

    let report = folder.json("check exp sequence_mask --json --device cpu");
    let cells = report["cells"].as_array().unwrap().len();
    assert_eq!((&report["passed"], &report["failed"]), (&json!(cells), &json!(0)));
    assert_eq!(lines.last().unwrap(), &format!("{cells} passed, 0 failed"));
    assert!(stderr.ends_with(&format!("checked {cells} of {cells} cells\n")), "{stderr}");
}

fn bench_reports_its_figures(device: Device) {
    let report = Folder::new()
        .json(&format!("bench graph.json -i x=x.npy --seconds 0.01 --threads 3 --json --device {device}"));
    let figure = |name: &str| report[name].as_f64().unwrap();
    assert!(0.0 < figure("min_ms") && figure("min_ms") <= figure("median_ms"), "{report}");
    assert!(figure("runs") >= 3.0 && figure("peak_host_bytes") > 1e6, "{report}");
    assert_eq!((&report["device"], &report["threads"]), (&json!(device.to_string()), &json!(3)));
    assert_eq!(report["peak_device_bytes"].is_u64(), device != Device::Cpu);
}

on_each_device!(bench_reports_its_figures, a_profile_times_each_node_and_its_trace_keeps_names_as_text);

#[test]
fn bench_makes_up_an_input_only_if_its_shape_is_fixed() {
    let folder = Folder::new();
    folder.fail("bench graph.json", &["input `x`", "-i"]);
    folder.edit_graph(|graph| graph["inputs"]["x"]["shape"][0] = json!(5));
    let (code, stdout, stderr) = folder.outcome("bench graph.json --seconds 0.01");
    assert_eq!(code, Some(0));
    assert!(
        stdout.starts_with("median_ms") && stderr.contains("float32[5, 2] of random values"),
        "{stdout}{stderr}"
    );
}

#[test]
fn inspect_lists_nodes_in_running_order_with_their_types() {
    let expected = [
        "inputs (1)",
        "x float32[batch, 2]",
        "constants (1)",
        "b float32[2]",
        "nodes (2)",
        "sum float32[batch, 2] = add(x, b)",
        "y float32[batch, 2] = relu(sum)",
        "outputs (1)",
        "y float32[batch, 2]",
        "plan for cpu, x float32[2, 2]",
        "arena of 0 bytes, steps (1)",
        "0 map float32[2, 2] `sum` (add) + `y` (relu)",
    ];
    assert_eq!(lines(&Folder::new().succeed("inspect graph.json -i x=x.npy --device cpu")), expected);
}

#[test]
fn inspect_shows_what_a_pass_does_and_what_cannot_be_planned() {
    let folder = Folder::new();
    assert!(
        folder.succeed("inspect graph.json --without map-fusion").contains("arena of 256 bytes, steps (2)")
    );
    let (code, _, stderr) = folder.outcome("inspect graph.json --without map-fuson");
    assert!(code == Some(2) && stderr.contains("did you mean `map-fusion`"), "{stderr}");
    folder.edit_graph(|graph| {
        graph["inputs"]["shape"] = json!({"dtype": "int64", "shape": [1]});
        graph["nodes"][0] = json!({"op": "reshape", "inputs": ["sum", "shape"], "outputs": ["y"]});
    });
    let report = folder.succeed("inspect graph.json");
    assert!(
        report.contains("node `y` (reshape), called directly: the host reads one of its inputs"),
        "{report}"
    );
}

fn a_profile_times_each_node_and_its_trace_keeps_names_as_text(device: Device) {
    let (folder, name) = (Folder::new(), "\"},\n\\é");
    folder.edit_graph(|graph| {
        graph["nodes"][0] = json!({"op": "cumsum", "name": name, "inputs": ["sum"], "outputs": ["y"]})
    });
    let report = folder
        .json(&format!("bench graph.json -i x=x.npy --seconds 0.01 --profile --json --device {device}"));
    let labels = [json!("node `sum` (add)"), json!(format!("node `{name}` (cumsum)"))];
    let nodes = report["nodes"].as_array().unwrap();
    assert!(
        nodes.len() == 2 && nodes.iter().all(|node| labels.contains(&node["node"]) && node["ms"].is_f64())
    );
    let trace: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path("trace.json")).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().map(|event| &event["name"]).eq(&labels));
    assert!(events[0]["ph"] == "X" && events[0]["ts"].as_f64() <= events[1]["ts"].as_f64(), "{trace}");
}

#[test]
fn names_stay_text_in_dot() {
    let (folder, name) = (Folder::new(), "a\"]; //\n&lt;é\\");
    folder.edit_graph(|graph| {
        graph["nodes"][0]["outputs"][0] = json!(name);
        graph["outputs"][0] = json!(name);
    });
    let expected = r#"digraph {
  v0 [shape=ellipse, label="x: float32[batch, 2]"];
  v1 [shape=plaintext, label="b: float32[2]"];
  v2 [shape=box, label="add\nsum: float32[batch, 2]"];
  v0 -> v2;
  v1 -> v2;
  v3 [shape=box, label="relu\na\"]; //\n&amp;lt;é\\: float32[batch, 2]"];
  v2 -> v3;
  v4 [shape=ellipse, label="a\"]; //\n&amp;lt;é\\"];
  v3 -> v4;
}
"#;
    assert_eq!(folder.succeed("inspect graph.json --dot"), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn devices_accounts_for_the_cpu_and_each_library() {
    let lines = lines(&Folder::new().succeed("devices"));
    assert!(lines[0].starts_with("cpu ") && lines[0].contains("threads"), "{lines:?}");
    for library in ["libcuda.so.1", "libnvrtc.so.13", "libcublasLt.so.13", "libcudnn.so.9"] {
        let place = lines.iter().find_map(|line| line.strip_prefix(library)).unwrap();
        assert!(place.contains(" /") || place.starts_with(" missing CUDA needs"), "{library}{place}");
    }
}

#[test]
fn one_cell_of_the_matrix_can_be_checked() {
    let report = Folder::new().json("check add --dtypes int8,float32 --layout strided --device cpu --json");
    assert_eq!(report["passed"], 1);
    assert_eq!(report["cells"][0]["layouts"][0], "strided");
}
