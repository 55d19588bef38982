//! Input past each limit of docs/limits.md is refused, by a process that has 2 GiB and little time.

use std::fs;

use serde_json::{Value, json};

use super::{Folder, graph};
use crate::{
    files::npy_with_shape,
    onnx::model::{Message, Model, floats, function, node, subgraph},
    samediff::file::{Field, File, INT},
};

fn capped() -> Folder {
    let mut folder = Folder::new();
    folder.limit("ulimit -v 2097152; ulimit -t 30");
    folder
}

#[track_caller]
fn assert_refused(name: &str, contents: impl AsRef<[u8]>, cause: &str) {
    let folder = capped();
    folder.write(name, contents);
    let is_graph = ["json", "onnx", "fb"].iter().any(|extension| name.ends_with(extension));
    folder.fail(&format!("{} {name} --device cpu", if is_graph { "run" } else { "call neg" }), &[cause]);
}

/// A graph that has the constants `yes` and `one`, and the output `y`.
fn with_nodes(nodes: Value) -> Value {
    let constants = json!({"yes": {"dtype": "bool", "data": true}, "one": {"dtype": "int64", "data": 1}});
    json!({"ndgraph": 2, "constants": constants, "nodes": nodes, "outputs": ["y"]})
}

#[test]
fn the_size_and_nesting_of_json() {
    let folder = capped();
    fs::File::create(folder.path("large.json")).unwrap().set_len(3 << 30).unwrap();
    folder.fail("run large.json --device cpu", &["large.json", "limit of 256 MiB", ".safetensors"]);
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    assert_refused("deep.json", graph().to_string().replace("[0.5,-3]", &deep), "limit of 127");
    assert_refused(
        "rank.json",
        graph().to_string().replace("\"batch\"", &["1"; 32].join(",")),
        "limit of 32",
    );
}

#[test]
fn subgraphs_and_functions_in_json() {
    let branch = |nodes: Value, _| {
        let (then, otherwise) = (json!({"nodes": nodes, "outputs": ["y"]}), json!({"outputs": ["one"]}));
        json!([{"op": "if", "inputs": ["yes"], "outputs": ["y"], "then": then, "else": otherwise}])
    };
    let call = |op: &str, output: &str| json!({"op": op, "inputs": ["one"], "outputs": [output]});
    assert_refused(
        "nested.json",
        with_nodes((0..33).fold(json!([call("neg", "y")]), branch)).to_string(),
        "limit of 32",
    );
    for (calls, cause) in [(1, "33 deep"), (2, "16384 nodes")] {
        let mut graph = with_nodes(json!([call("f39", "y")]));
        for level in 0..40 {
            let inner = if level == 0 { "neg".into() } else { format!("f{}", level - 1) };
            let nodes = &[call(&inner, "y"), call(&inner, "z")][..calls];
            graph["functions"][format!("f{level}")] =
                json!({"inputs": [{"name": "one", "dtype": "int64"}], "nodes": nodes, "outputs": ["y"]});
        }
        assert_refused("functions.json", graph.to_string(), cause);
    }
}

fn endless_loop(args: Value) -> String {
    let [condition, body] = ["yes", "v"].map(|output| json!({"inputs": ["v"], "outputs": [output]}));
    let repeat = json!({"op": "while", "inputs": ["one"], "outputs": ["y"], "args": args, "condition": condition, "body": body});
    with_nodes(json!([repeat])).to_string()
}

#[test]
fn iterations() {
    assert_refused("endless.json", endless_loop(json!({"max_iterations": 1000})), "after 1000 iterations");
}

#[test]
#[ignore = "needs a release build to be quick"]
fn iterations_by_default() {
    assert_refused("endless.json", endless_loop(json!({})), "after 5000000 iterations");
}

#[test]
fn the_items_of_a_list() {
    for (op, inputs, args) in [
        ("create_list", json!([]), json!({"size": 1u64 << 40})),
        ("write_list", json!(["empty", null, "one"]), json!({"index": 1 << 20})),
        ("gather_list", json!(["empty", "indices"]), json!({})),
        ("unstack_list", json!(["hollow"]), json!({})),
    ] {
        let mut graph = with_nodes(json!([
            {"op": "create_list", "outputs": ["empty"]},
            {"op": "broadcast_to", "inputs": ["one"], "outputs": ["indices"], "args": {"shape": [1 << 21]}},
            {"op": op, "inputs": inputs, "outputs": ["list"], "args": args},
            {"op": "noop", "inputs": ["list"], "outputs": ["y"]}
        ]));
        graph["constants"]["hollow"] = json!({"dtype": "int8", "shape": [1u64 << 40, 0], "data": []});
        assert_refused("list.json", graph.to_string(), "limit of 1048576");
    }
}

/// A model with `levels` functions. The first is `innermost`, and each other calls the one before `calls` times.
fn with_functions(levels: usize, calls: usize, innermost: Message) -> Message {
    let call = |level: usize, output| node(&format!("F{level}"), &["x"], &[output]).domain("local");
    let define = |level: usize| {
        let nodes = match level {
            0 => vec![innermost.clone()],
            _ => [call(level - 1, "y"), call(level - 1, "z")][..calls].into(),
        };
        function(&format!("F{level}"), &["x"], &nodes, &["y"])
    };
    Model { functions: (0..levels).map(define).collect(), ..Model::new(17, &[], [call(levels - 1, "y")]) }
        .encode()
}

#[test]
fn onnx_models() {
    let negate = || node("Neg", &["x"], &["y"]);
    assert_refused("doubling.onnx", with_functions(60, 2, negate()), "limit of 1000000 nodes");
    assert_refused("chain.onnx", with_functions(5000, 1, negate()), "limit of 64");
    let value =
        Message::default().bytes(1, "value").bytes(5, floats("", &[0.0; 10_000], &[10_000])).int(20, 4);
    assert_refused(
        "copies.onnx",
        with_functions(18, 2, node("Constant", &[], &["y"]).bytes(5, value)),
        "limit of 256 MiB",
    );
    let branch =
        |inner, _| node("If", &["x"], &["y"]).graph_attribute("then_branch", subgraph(&[], &[inner], &["y"]));
    assert_refused(
        "nested.onnx",
        Model::new(17, &[], [(0..2000).fold(negate(), branch)]).encode(),
        "limit of 100",
    );
    let empty_tensors = Message::default().bytes(5, "").as_ref().repeat(20_000_000);
    assert_refused("records.onnx", Message::default().bytes(7, empty_tensors), "limit of 4000000");
}

#[test]
fn samediff_graphs() {
    let with_list =
        |slot, count: usize| Field::Table(vec![(slot, Field::Vector(count, vec![0; 4 * count]))]).into_file();
    assert_refused("variables.fb", with_list(1, 4_000_001), "limit of 4000000");
    assert_refused("nodes.fb", with_list(2, 1_000_001), "limit of 1000000 nodes");
    let mut file = File::default();
    file.placeholder("v0", INT, &[]);
    for depth in 1..100 {
        file.nodes(&format!("p{depth} = less v{0} v{0}\nv{depth} = switch v{0} p{depth}", depth - 1));
    }
    assert_refused("nested.fb", file.encode(), "limit of 32");
}

#[test]
fn array_files() {
    assert_refused("rank.npy", npy_with_shape(&format!("({})", "1, ".repeat(33))), "limit of 32");
    assert_refused("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit of 10000");
    assert_refused("claims.npy", npy_with_shape("(1073741824,)"), "needs 4294967296 bytes, but 0 are there");
    assert_refused("header.safetensors", [(3u64 << 30).to_le_bytes(); 2].concat(), "limit of 100 MB");
}

#[test]
fn entries_of_an_archive_that_share_their_bytes() {
    let folder = capped();
    folder.succeed("call sequence_mask [1] --arg maxlen=100000 -o one.npz --device cpu");
    let archive = fs::read(folder.path("one.npz")).unwrap();
    let [directory, end] = [b"PK\x01\x02", b"PK\x05\x06"]
        .map(|mark| archive.windows(4).rposition(|bytes| bytes == mark).unwrap());
    // Each copy of the directory's record has other characters at the start of its name.
    const COUNT: u16 = 40_000;
    let renamed = |index| {
        [&archive[directory..][..46], format!("{index:04x}").as_bytes(), &archive[directory + 50..end]]
            .concat()
    };
    let records: Vec<_> = (0..COUNT).flat_map(renamed).collect();
    let totals =
        [&COUNT.to_le_bytes()[..], &COUNT.to_le_bytes(), &(records.len() as u32).to_le_bytes()].concat();
    let shared =
        [&archive[..directory], &records, &archive[end..][..8], &totals, &archive[end + 16..]].concat();
    assert_refused("shared.npz", shared, "bytes cannot hold");
}

/// The row and its result take 1 GiB, and widening them would take 2 GiB more.
#[test]
fn the_scratch_memory_of_a_long_row() {
    let args = json!({"shape": [1 << 28], "value": 1, "dtype": "bfloat16"});
    let nodes = json!([{"op": "fill", "outputs": ["x"], "args": args}, {"op": "softmax", "inputs": ["x"], "outputs": ["y"]}]);
    assert_refused("row.json", with_nodes(nodes).to_string(), "2147483648 bytes is too large to allocate");
}
