//! A write that is killed, or that fills the disk, leaves the old file.
//!
//! A limit on the size of files stands for both. It kills the process in the middle of the write, unless the signal
//! is ignored, and then the write fails as on a full disk.

use std::fs;

use serde_json::json;

use super::Folder;

const KILL: &str = "ulimit -f";
const FULL_DISK: &str = "trap '' XFSZ; ulimit -f";

#[test]
fn results_and_checkpoints() {
    for (option, name) in [
        ("--fetch large -o", "out.npy"),
        ("--fetch large -o", "out.npz"),
        ("--fetch large -o", "out.safetensors"),
        ("--fetch large -o", "out.bin"),
        ("-o y.npy --save-checkpoint", "state.safetensors"),
    ] {
        let mut folder = Folder::new();
        folder.edit_graph(|graph| {
            graph["variables"]["large"] = json!({"dtype": "int32", "data": vec![7; 5000]})
        });
        let line = format!("run graph.json -i x=x.npy --device cpu {option} {name}");
        folder.succeed(&line);
        folder.write(name, "old");
        folder.limit(format!("{FULL_DISK} 4"));
        folder.fail(&line, &[name, "File too large"]);
        folder.limit(format!("{KILL} 4"));
        assert_eq!(folder.outcome(&line).0, None, "{line}");
        assert_eq!(fs::read(folder.path(name)).unwrap(), b"old", "{line}");
    }
}

#[test]
fn a_graph_is_never_left_with_anothers_weights() {
    // First the weights are the larger file, and then the graph is.
    for (stop, (len, padding)) in
        [KILL, FULL_DISK].into_iter().flat_map(|stop| [(stop, (700, 1)), (stop, (65, 2500))])
    {
        let mut folder = Folder::new();
        for (name, op, weight) in [("old.json", "reduce_max", 2), ("new.json", "reduce_sum", 1)] {
            let node = json!({"op": op, "name": "n".repeat(padding), "inputs": ["w"], "outputs": ["y"]});
            let constants = json!({"w": {"dtype": "int32", "data": vec![weight; len]}});
            folder.write(
                name,
                json!({"ndgraph": 2, "constants": constants, "nodes": [node], "outputs": ["y"]}).to_string(),
            );
        }
        let result =
            |folder: &Folder| folder.succeed("run out.json --device cpu").lines().last().unwrap().to_owned();
        folder.succeed("convert old.json out.json");
        let is_stopped = |blocks: &usize| {
            folder.limit(format!("{stop} {blocks}"));
            let is_stopped = folder.outcome("convert new.json out.json").0 != Some(0);
            assert_eq!(result(&folder), if is_stopped { 2 } else { len }.to_string(), "{stop} {blocks}");
            is_stopped
        };
        assert!((3..10).contains(&(0..10).take_while(is_stopped).count()));
    }
}
