//! JSON graphs: the examples, control flow, and a graph of one node for each reference case.

use std::fs;

use serde_json::{Value, json};

use super::{Format, files_in};

pub const FORMAT: Format =
    Format { extension: "json", originals, decode, encode: |tree| tree.to_string().into() };

fn originals() -> Vec<Vec<Vec<u8>>> {
    let mut families: Vec<_> =
        fs::read_dir("tests/reference/data").unwrap().map(|entry| entry.unwrap().path()).collect();
    families.sort();
    let lines = |path| Vec::from_iter(fs::read_to_string(path).unwrap().lines().map(Vec::from));
    let whole = [files_in("examples".as_ref(), "json"), vec![with_control_flow().to_string().into()]];
    families.into_iter().map(lines).chain(whole.into_iter().cycle().take(10)).collect()
}

fn decode(bytes: &[u8]) -> Value {
    let tree: Value = serde_json::from_slice(bytes).unwrap();
    if tree["op"].is_null() { tree } else { around_case(&tree) }
}

/// Floats are fed, so that their shapes can change. The other inputs are constants, so that their values can.
fn around_case(case: &Value) -> Value {
    let outputs =
        Vec::from_iter((0..case["outputs"].as_array().unwrap().len()).map(|position| format!("y{position}")));
    let (mut graph, mut names) =
        (json!({"ndgraph": 2, "inputs": {}, "constants": {}, "outputs": outputs}), Vec::new());
    for (position, array) in case["inputs"].as_array().unwrap().iter().enumerate() {
        let name = format!("x{position}");
        match array["dtype"].as_str() {
            Some(dtype)
                if dtype.contains("float") && array["data"].as_array().is_some_and(|data| data.len() > 2) =>
            {
                graph["inputs"][&name] = json!({"dtype": dtype, "shape": array["shape"]})
            }
            Some(_) => graph["constants"][&name] = array.clone(),
            None => {}
        }
        names.push(array.is_object().then_some(name));
    }
    graph["nodes"] = json!([{"op": case["op"], "inputs": names, "outputs": outputs, "args": case["args"]}]);
    graph
}

fn with_control_flow() -> Value {
    let node = |op: &str, inputs: &[&str], output: &str, args: Value| json!({"op": op, "inputs": inputs, "outputs": [output], "args": args});
    let branch = json!({
        "op": "if", "inputs": ["is_first"], "outputs": ["item"],
        "then": {"nodes": [node("read_list", &["rows", "i"], "row", json!({}))], "outputs": ["row"]},
        "else": {"outputs": ["total"]}
    });
    let step = [
        node("less", &["i", "one"], "is_first", json!({})),
        branch,
        node("write_list", &["list", "i", "item"], "longer", json!({})),
        node("add", &["i", "one"], "next", json!({})),
    ];
    let repeat = json!({
        "op": "while", "inputs": ["zero", "empty"], "outputs": ["count", "full"],
        "condition": {"inputs": ["i", "list"], "nodes": [node("less", &["i", "size"], "more", json!({}))], "outputs": ["more"]},
        "body": {"inputs": ["i", "list"], "nodes": step, "outputs": ["next", "longer"]}
    });
    json!({
        "ndgraph": 2,
        "inputs": {"x": {"dtype": "float32", "shape": [3, 2]}, "one": {"dtype": "int64", "shape": [], "default": "zero"}},
        "constants": {"zero": {"dtype": "int64", "data": 0}},
        "variables": {"total": {"dtype": "float32", "shape": [2], "data": [0.5, 1.5]}},
        "nodes": [
            node("unstack_list", &["x"], "rows", json!({"axis": 0})),
            node("size_list", &["rows"], "size", json!({})),
            node("create_list", &[], "empty", json!({"size": 0, "dtype": "float32", "element_shape": [2]})),
            repeat,
            node("stack_list", &["full"], "stacked", json!({"axis": 0})),
            {"op": "scatter_list", "inputs": ["empty", null, "x"], "outputs": ["placed"], "args": {"indices": [1, 2, 0]}},
            {"op": "split_list", "inputs": ["empty", "x"], "outputs": ["parts"], "args": {"sizes": [1, 2], "axis": 0}},
            node("concat_list", &["parts"], "joined", json!({"axis": 0})),
            {"op": "gather_list", "inputs": ["placed"], "outputs": ["picked"], "args": {"indices": [2, 0]}},
            node("reduce_sum", &["stacked"], "sum", json!({"axes": [0]}))
        ],
        "outputs": ["joined", "picked", "count"],
        "updates": {"total": "sum"}
    })
}
